"""Votes, budgets, cancelling and usage, against the engine's own counts."""

import asyncio
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.support.serving import PROBLEM
from tests.support.wire import MODEL, PROMPT_TOKENS, Say, boxed, eventually, running_wire


def vote(samples, **more):
    return {"strategy": "vote", "samples": samples} | more


def test_equal_values_vote_together_in_twenty_requests_at_once(served, wire):
    answers, turns = ["0.5", "1/2", "\\frac12", "0.50", "3", "3"], {}

    def respond(body, _):
        turn = turns[body["user"]] = turns.get(body["user"], -1) + 1
        return boxed(answers[turn], 5 if answers[turn] == "3" else 20)

    wire.respond = respond
    with ThreadPoolExecutor(20) as pool:
        receipts = list(
            pool.map(lambda i: served.chat(user=str(i), thinkrate=vote(6, wait=True)).thinkrate, range(20))
        )
    assert all(receipt["answer"] in answers[:4] and receipt["votes"] == 4 for receipt in receipts)


def test_cut_samples_neither_vote_nor_agree(served, wire):
    cut = Say("<think>maybe \\boxed{8}", 10, finish="length")
    wire.script(cut, cut, cut, boxed(5, 50))
    assert served.chat(thinkrate=vote(4)).thinkrate["answer"] == "5"


def test_an_answer_too_large_to_work_out_is_compared_as_text(served, wire):
    wire.script(boxed("7^{7^{7^{7}}}"), boxed("7^{7^{7^{7}}}"), boxed(3, 5))
    receipt = served.chat(thinkrate=vote(3, wait=True)).thinkrate
    assert (receipt["answer"], receipt["votes"]) == ("7^{7^{7^{7}}}", 2)


def test_first_finish_skips_a_sample_with_no_answer_and_cancels_the_rest(served, wire):
    wire.script(Say("", 5), boxed(7, 40, pace=0.005), Say(tokens=900, stall_at=30))
    assert served.chat(thinkrate={"strategy": "first_finish", "samples": 3}).thinkrate["answer"] == "7"
    eventually(lambda: (wire.open, wire.aborted) == (0, 1))


@pytest.mark.parametrize("counts", [True, False])
def test_usage_counts_cancelled_samples_and_says_that_it_is_an_estimate(serve, counts):
    release = threading.Event()
    with running_wire(counts=counts) as wire, ThreadPoolExecutor() as pool:
        wire.script(*[boxed(1, 100, after=release)] * 3, *[Say(tokens=900, stall_at=80)] * 5)
        asking = pool.submit(
            serve(wire.url).chat, thinkrate={"strategy": "race", "lead": 3, "spare": 5, "samples": 8}
        )
        eventually(lambda: wire.generated >= 3 * (96 if counts else 99) + 5 * 80)
        release.set()
        reply = asking.result()
        eventually(lambda: wire.aborted == 5)
    assert wire.generated == 700
    assert abs(reply.usage.completion_tokens - 700) <= 5 * 2 * (32 if counts else 1)
    assert reply.thinkrate["estimated"]
    assert reply.thinkrate["total_tokens"] == reply.usage.completion_tokens


def test_plain_and_streamed_usage_are_equal(served, wire):
    wire.script(boxed(1, 30), boxed(2, 50), boxed(1, 70))
    plain = served.chat(thinkrate=vote(3, wait=True))
    *_, last = served.chat(thinkrate=vote(3, wait=True), stream=True, stream_options={"include_usage": True})
    assert plain.usage == last.usage
    assert (plain.usage.prompt_tokens, plain.usage.completion_tokens) == (PROMPT_TOKENS, 150)
    assert last.choices == []
    expected = {"all_prompt_tokens": 3 * PROMPT_TOKENS, "returned_tokens": 30, "sequential_tokens": 70}
    assert last.thinkrate.items() >= (expected | {"estimated": False}).items()


@pytest.mark.parametrize("strategy", ["auto", "vote", "first_finish", "last_finish", "race"])
@pytest.mark.parametrize("length", [100, 400, 999])
def test_a_budget_is_a_hard_cap_and_one_sample_can_finish(served, wire, strategy, length):
    wire.respond = lambda _, index: boxed(index, length)
    reply = served.chat(thinkrate={"strategy": strategy, "samples": 8, "budget": 1000})
    eventually(lambda: not wire.open)
    assert wire.generated <= 1000
    assert reply.usage.completion_tokens <= 1000
    assert reply.choices[0].finish_reason == "stop"


def test_a_budget_too_small_for_any_answer_gives_an_honest_length(served, wire):
    wire.script(Say(tokens=900))
    reply = served.chat(thinkrate=vote(8, budget=200))
    assert (reply.choices[0].finish_reason, reply.thinkrate["reason"]) == ("length", "budget")
    assert (reply.thinkrate["answer"], wire.generated) == (None, 200)


def test_samples_start_together_when_the_budget_covers_their_limits(served, wire):
    release = threading.Event()
    wire.script(Say(after=release))
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(served.chat, max_tokens=100, thinkrate=vote(8, budget=800))
        eventually(lambda: wire.open == 8)
        release.set()
        assert asking.result().thinkrate["answer"] == "42"


def test_a_request_cannot_raise_the_operators_caps(serve, wire):
    wire.script(Say(tokens=900))
    served = serve(wire.url, max_budget=500, max_samples=4)
    assert served.chat(thinkrate={"budget": 10_000}).usage.completion_tokens == 500
    assert served.post(thinkrate=vote(5)).json()["error"]["param"] == "thinkrate.samples"
    wire.script(Say(tokens=5))
    nested = vote(4, of={"strategy": "last_finish", "samples": 200})
    assert served.chat(thinkrate=nested).thinkrate["samples"] == 4


def test_max_tokens_bounds_each_sample_and_nothing_else_does(serve, wire):
    served = serve(wire.url, extra_tokens=100)
    wire.script(Say(tokens=9000))
    assert served.chat(max_completion_tokens=20_000).choices[0].finish_reason == "stop"
    assert wire.bodies[0]["max_completion_tokens"] == 20_000
    assert served.chat().choices[0].finish_reason == "stop"
    reply = served.chat(max_tokens=200, thinkrate=vote(3))
    assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("length", 600)


def test_a_limit_past_the_window_shrinks_and_only_a_prompt_past_it_is_refused(serve):
    def respond(body, _):
        if wire.prompt_tokens + body.get("max_tokens", 1) > 4096:
            return Say(status=400, error="This model's maximum context length is 4096 tokens.")
        return Say(tokens=150)

    with running_wire(window=4096, prompt_tokens=3900, respond=respond) as wire:
        served = serve(wire.url)
        assert served.chat(thinkrate={"budget": 2048}).thinkrate["answer"] == "42"
        wire.prompt_tokens = 5000
        with pytest.raises(openai.BadRequestError, match="maximum context length"):
            served.chat(thinkrate={"budget": 2048})


def test_a_deadline_returns_the_best_answer_so_far(served, wire):
    wire.script(boxed(3, 10), Say(stall_at=5), Say(stall_at=5))
    receipt = served.chat(thinkrate=vote(3, deadline=2)).thinkrate
    assert (receipt["answer"], receipt["reason"]) == ("3", "deadline")
    eventually(lambda: wire.aborted == 2)


@pytest.mark.parametrize("options", [vote(3), {"strategy": "single"}])
@pytest.mark.parametrize("choices", [1, 2])
def test_a_deadline_with_nothing_to_show_is_an_error_that_is_not_retried(served, wire, options, choices):
    wire.script(Say(stall_at=0))
    reply = served.post(thinkrate=options | {"deadline": 0.2}, n=choices)
    assert (reply.status_code, reply.headers["x-should-retry"]) == (408, "false")


@pytest.mark.parametrize(("options", "calls"), [(vote(8), 8), ({"strategy": "single"}, 1)])
@pytest.mark.parametrize("stream", [False, True])
def test_every_call_is_closed_when_the_client_hangs_up(served, wire, options, calls, stream):
    wire.script(Say(stall_at=5))
    results = []
    served.router.observers.append(results.append)
    message = {"role": "user", "content": PROBLEM}
    body = json.dumps({"model": MODEL, "messages": [message], "stream": stream, "thinkrate": options})
    head = "POST /v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json"
    with socket.create_connection(("127.0.0.1", int(served.url.rpartition(":")[2]))) as client:
        client.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        eventually(lambda: wire.open == calls)
    eventually(lambda: (wire.open, wire.aborted) == (0, calls))
    assert eventually(lambda: results)[0].abandoned
    assert not any(call.open for call in results[0].ledger.calls)


async def test_attempts_that_the_sdk_abandons_stop_and_none_of_ours_are_added(served, wire):
    wire.script(Say(stall_at=5))
    async with openai.AsyncOpenAI(
        base_url=f"{served.url}/v1", api_key="unused", timeout=1, max_retries=1
    ) as client:
        with pytest.raises(openai.APITimeoutError):
            messages = [{"role": "user", "content": PROBLEM}]
            await client.chat.completions.create(
                model=MODEL, messages=messages, extra_body={"thinkrate": vote(4)}
            )
    await asyncio.to_thread(eventually, lambda: not wire.open)
    assert 0 < len(wire.bodies) <= 8


def test_cached_tokens_are_never_more_than_the_prompt(served, wire):
    usage = wire.usage
    wire.usage = lambda tokens: usage(tokens) | {"prompt_tokens_details": {"cached_tokens": 500}}
    reported = served.chat().usage
    assert reported.prompt_tokens_details.cached_tokens == reported.prompt_tokens == PROMPT_TOKENS


def test_autos_first_samples_share_a_request_and_one_that_is_cancelled_stops(served, wire):
    wire.script(boxed(42, 20, pace=0.002), boxed(42, 5000, pace=0.002))
    receipt = served.chat(thinkrate={"effort": "low"}).thinkrate
    assert (receipt["answer"], receipt["samples"], wire.requests) == ("42", 2, 1)
    assert receipt["cancelled_tokens"] > 0
    eventually(lambda: wire.aborted == 1)
