"""Every strategy on real vLLM, with its plugin, and scoring by a real pooling model."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

import httpx2
import pytest

from tests.support.engines import ENVIRONMENT, SMALL_MODEL, cpu_settings, start_vllm
from thinkrate.policies.catalog import STRATEGIES

pytestmark = pytest.mark.engine

PROGRAMS = Path(__file__).parent / "programs"
SMALL = {
    "race": {"samples": 3},
    "beam": {"steps": 2, "step_tokens": 12},
    "dvts": {"steps": 2, "step_tokens": 12, "width": 2},
    "checked_steps": {"steps": 2, "step_tokens": 12, "scorer": "logprob"},
    "self_refine": {"rounds": 1},
    "vote_refine": {"rounds": 1},
    "tree_of_thoughts": {"depth": 2, "width": 1, "thought_tokens": 8},
    "forced_race": {"max_thinking": 12},
}


def together(work, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(work, items))


def run_program(name, *arguments):
    command = [ENVIRONMENT / "bin" / "python", PROGRAMS / name, *arguments]
    done = subprocess.run(command, env=cpu_settings(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]


@pytest.fixture
def routed(routed):
    routed.client.timeout = 500
    return routed


def test_every_strategy_answers_and_its_ledger_matches_the_engines_counter(vllm, routed):
    def ask(name):
        options = {"strategy": name, "samples": 2} | SMALL.get(name, {})
        return routed.chat(thinkrate=options, max_tokens=40)

    before = vllm.settled()
    replies = together(ask, list(STRATEGIES))
    for name, reply in zip(STRATEGIES, replies, strict=True):
        assert reply.thinkrate["strategy"] == name
        assert reply.choices[0].message.content or reply.choices[0].message.reasoning, name
        assert 0 < reply.thinkrate["returned_tokens"] <= 40
    made = vllm.settled() - before
    assert sum(reply.usage.completion_tokens for reply in replies) == pytest.approx(made, rel=0.03)


def test_a_vote_in_one_request_is_counted_exactly_and_its_samples_differ(vllm, routed):
    before, requests = vllm.settled(), vllm.counter("request_params_n_count")
    options = {"strategy": "vote", "samples": 4, "wait": True, "answer_room": 0, "trace": True}
    runs = []
    routed.router.observers.append(runs.append)
    reply = routed.chat("Tell a story.", options, temperature=1, max_tokens=40)
    assert reply.usage.completion_tokens == vllm.settled() - before
    assert (vllm.counter("request_params_n_count") - requests, reply.thinkrate["estimated"]) == (1, False)
    assert len({sample.text() for sample in runs[0].replies.values()}) == 4


@pytest.mark.parametrize("strategy", ["single", "vote"])
def test_samples_that_are_cut_off_are_charged_within_5_percent_and_stop(vllm, routed, strategy):
    before, options = (
        vllm.settled(),
        {"strategy": strategy, "deadline": 15} | {"vote": {"samples": 4}}.get(strategy, {}),
    )
    reply = routed.chat("Tell a story.", options, {"ignore_eos": True}, temperature=1)
    assert reply.thinkrate["estimated"]
    assert reply.usage.completion_tokens == pytest.approx(vllm.settled() - before, rel=0.05, abs=8)


def test_calls_that_share_a_request_are_counted_exactly_and_steps_hit_the_prefix_cache(vllm, routed):
    before, hits = vllm.settled(), vllm.counter("prefix_cache_hits_total")
    options = {
        "strategy": "beam",
        "samples": 4,
        "steps": 3,
        "step_tokens": 8,
        "separator": "",
        "trace": True,
    }
    reply = routed.chat("Tell a long story. " * 30, thinkrate=options, max_tokens=40, seed=None)
    assert reply.usage.completion_tokens == vllm.settled() - before
    continuations = sum("parent" in call for call in reply.thinkrate["trace"]["calls"])
    assert (
        vllm.counter("prefix_cache_hits_total") - hits >= continuations * (reply.usage.prompt_tokens - 32) > 0
    )


def test_a_sample_that_meets_the_cap_answers_within_it(vllm, routed):
    before = vllm.settled()
    prompt = "A van carries 16 crates with 28 melons in each. Explain at length how many melons it carries."
    reply = routed.chat(
        prompt, {"strategy": "single", "budget": 32, "answer_room": 16, "comparable": True}, temperature=0
    )
    assert (reply.choices[0].finish_reason, reply.thinkrate["forced"]) == ("stop", True)
    assert reply.thinkrate["answer"]
    assert reply.usage.completion_tokens == vllm.settled() - before <= 32


def test_budget_forcing_controls_the_length_of_thinking(vllm, routed):
    def ask(case):
        target, seed = case
        options = {
            "strategy": "budget_forcing",
            "min_thinking": target,
            "max_thinking": target,
            "answer_tokens": 6,
        }
        return routed.chat("What is 2 + 3?", options | {"trace": True}, seed=seed).thinkrate

    cases, before = [(target, seed) for target in (16, 40, 80) for seed in range(3)], vllm.settled()
    receipts = together(ask, cases)
    assert vllm.settled() - before == sum(receipt["total_tokens"] for receipt in receipts)
    thought = [
        sum(call["tokens"] for call in r["trace"]["calls"] if call["role"] == "thinking") for r in receipts
    ]
    assert thought == [receipt["thinking_tokens"] for receipt in receipts]
    assert fmean(tokens == target for tokens, (target, _) in zip(thought, cases, strict=True)) == 1
    assert any(receipt["waits"] for receipt in receipts)
    assert any(receipt["reason"] == "max_thinking" for receipt in receipts)


@pytest.mark.parametrize(("plugin", "way"), [(True, "plugin"), (False, "logit_bias")])
def test_logprobs_show_the_penalty_for_its_duration_and_no_longer(vllm, routed, plugin, way):
    """At each place, the word's logprob less another token's is compared with the unpenalised model's."""
    word, strength, duration, prompt = ",", 1.5, 4, "Describe the sea."
    options = {"strategy": "thought_penalty", "words": [word], "strength": strength, "duration": duration}
    options |= {"plugin": plugin, "answer_room": 0}
    reply = routed.chat(prompt, options, max_tokens=32, temperature=0, logprobs=True, top_logprobs=20)
    assert reply.thinkrate["penalty"] == way
    entries = reply.choices[0].logprobs.content
    tokens = [entry.token for entry in entries]
    with httpx2.Client(base_url=vllm.url, timeout=500) as engine:
        ids = engine.post("/tokenize", json={"messages": [{"role": "user", "content": prompt}]}).json()[
            "tokens"
        ]
        head = engine.post("/detokenize", json={"tokens": ids}).json()["prompt"]
        prompts = [head + "".join(tokens[:place]) for place in range(len(tokens))]
        body = {"prompt": prompts, "max_tokens": 1, "temperature": 0, "logprobs": 20}
        plain = [
            c["logprobs"]["top_logprobs"][0]
            for c in engine.post("/v1/completions", json=body).json()["choices"]
        ]
    seen = set()
    for place, (entry, before) in enumerate(zip(entries, plain, strict=True)):
        after = {top.token: top.logprob for top in entry.top_logprobs}
        if word in before and word in after:
            other = next(token for token in after if token.strip() != word.strip() and token in before)
            lowered = (before[word] - before[other]) - (after[word] - after[other])
            due = (
                "start" if place < duration else "again" if word in tokens[place - duration : place] else None
            )
            assert lowered == pytest.approx(strength if due else 0, abs=0.05), (place, tokens)
            seen.add(due)
    assert seen == {"start", "again", None}, tokens


def test_a_process_reward_model_on_the_pooling_api_steers_the_search(vllm, serve, tmp_path):
    run_program("tiny_reward_model.py", SMALL_MODEL, tmp_path / "prm")
    pooling = ("--runner", "pooling", "--pooler-config", '{"task": "token_classify", "step_tag_id": 3}')
    with start_vllm(tmp_path / "prm.log", *pooling, model=str(tmp_path / "prm")) as prm:
        served = serve(vllm.url, model=vllm.model, scorer=[f"steps=prm:{prm.url}#marker=<repo_name>"])
        served.client.timeout = 500

        def ask(name):
            options = {"strategy": name, "samples": 4, "trace": True} | SMALL.get(name, {})
            return served.chat(
                "What is 2 + 3? Answer in a few words.", options, max_tokens=48, seed=1
            ).thinkrate

        receipts = together(ask, ["best_of_n", "beam", "dvts"])
    for receipt in receipts:
        scores = [call["score"] for call in receipt["trace"]["calls"] if call.get("role") == "score"]
        assert (receipt["scorer"], receipt.get("warnings")) == ("steps", None)
        assert len(set(scores)) > 1 and all(0 < score < 1 for score in scores)
    assert receipts[0]["score"] == max(call.get("score", 0) for call in receipts[0]["trace"]["calls"])


def test_the_plugin_does_the_same_under_vllms_second_model_runner():
    run_program("second_runner.py")
