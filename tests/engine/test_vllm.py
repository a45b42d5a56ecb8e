"""The router in front of real vLLM, checked against the engine's own counters."""

import re
import subprocess

import openai
import pytest

from tests.support.commands import PROGRAMS
from thinkrate.router.execution.requests.chunk_sizes import GUESS

pytestmark = pytest.mark.engine

STORY = "Write a long story about a lighthouse."
# vLLM's own field: samples run to their limit, unless a stop string ends them.
ENDLESS = {"ignore_eos": True}
FIRST_CHUNK = GUESS


def test_samples_differ_and_a_seed_repeats_them(routed):
    def stories():
        reply = routed.chat(STORY, n=4, seed=7, temperature=1, max_tokens=12)
        return [choice.message.content for choice in reply.choices]

    first = stories()
    assert len(set(first)) == 4
    assert stories() == first


@pytest.mark.parametrize("strategy", ["single", "last_finish", "vote", "auto"])
def test_usage_equals_the_engines_counters(vllm, routed, strategy):
    tokens, prompts = vllm.settled(), vllm.counter("prompt_tokens_total")
    reply = routed.chat(thinkrate={"strategy": strategy, "samples": 4, "trace": True}, seed=1, max_tokens=48)
    receipt = reply.thinkrate
    cancelled = sum(call["end"] == "cancelled" for call in receipt["trace"]["calls"])
    made = vllm.settled() - tokens
    assert reply.usage.completion_tokens == receipt["total_tokens"] > 0
    assert abs(reply.usage.completion_tokens - made) <= 2 * FIRST_CHUNK * cancelled
    # A sample that is made to answer sends its prompt again.
    assert 0 < reply.usage.prompt_tokens * receipt["samples"] <= receipt["all_prompt_tokens"]
    if not cancelled:
        assert vllm.counter("prompt_tokens_total") - prompts == receipt["all_prompt_tokens"]


def test_losers_are_aborted(vllm, routed):
    """A stop string ends the samples at very different lengths, so most are far from done when one wins."""
    tokens, ended = vllm.settled(), vllm.counter("request_success_total", finished_reason="stop")
    options = {"strategy": "first_finish", "samples": 6, "trace": True}
    reply = routed.chat(STORY, options, ENDLESS, seed=3, temperature=1, stop=[" sea"], max_tokens=1500)
    cancelled = sum(call["end"] == "cancelled" for call in reply.thinkrate["trace"]["calls"])
    made = vllm.settled() - tokens
    assert reply.choices[0].finish_reason == "stop"
    assert cancelled >= 3
    assert vllm.counter("request_success_total", finished_reason="stop") - ended <= 3
    assert abs(reply.usage.completion_tokens - made) <= 2 * FIRST_CHUNK * cancelled


def test_a_budget_holds_at_the_engine(vllm, routed):
    tokens = vllm.settled()
    reply = routed.chat(STORY, {"strategy": "vote", "samples": 4, "budget": 50}, ENDLESS)
    assert 0 < vllm.settled() - tokens <= 50
    assert reply.usage.completion_tokens <= 50
    assert reply.choices[0].finish_reason == "length"


def test_leaving_a_stream_stops_the_engine(vllm, routed):
    tokens = vllm.settled()
    with routed.chat(STORY, {"strategy": "single"}, ENDLESS, stream=True, max_tokens=1500) as stream:
        next(chunk for chunk in stream if chunk.choices and chunk.choices[0].delta.content)
    assert vllm.settled() - tokens < 500


def test_a_stream_is_the_plain_answer_in_pieces(routed):
    plain = routed.chat(temperature=0, max_tokens=16)
    chunks = list(
        routed.chat(temperature=0, max_tokens=16, stream=True, stream_options={"include_usage": True})
    )
    pieces = [choice.delta.content for chunk in chunks for choice in chunk.choices if choice.delta.content]
    assert len(pieces) > 1
    assert "".join(pieces) == plain.choices[0].message.content
    assert chunks[-1].usage.completion_tokens == plain.usage.completion_tokens
    assert chunks[-1].thinkrate["total_tokens"] == plain.usage.completion_tokens


def test_a_prompt_beyond_the_window_is_the_callers_error(routed):
    with pytest.raises(openai.BadRequestError, match="2048"):
        routed.chat("word " * 3000, {"strategy": "vote", "samples": 3})


def test_check_finds_no_fault_and_sees_a_sample_cancelled(vllm):
    command = [PROGRAMS / "thinkrate", "check", "--upstream", vllm.url]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    for topic in ("Samples differ", "Running token count", "Raw continuation", "Load metrics", "Cancelling"):
        assert re.search(f"{topic} +yes", report), report
