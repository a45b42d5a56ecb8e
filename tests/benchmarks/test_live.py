"""The benchmarks of real engines, on fake ones whose right figures are known."""

import json
import re
from collections import Counter
from contextlib import ExitStack
from zlib import crc32

import pytest
from aiohttp import web

from benchmarks.live import agent, caches, judge, logprobs
from tests.support import wire as wires
from tests.support.commands import PROGRAMS
from tests.support.tiers import list_models
from tests.support.wire import Say, running_wire

COUNTERS = ("generation_tokens_total", "num_requests_running", "request_success_total", *caches.COUNTERS)


@pytest.fixture
def engine():
    """`engine(model, respond)` is a URL. `respond` is given the body, and the counters of `/metrics`."""
    with ExitStack() as stack:

        def start(model, respond):
            counts = Counter()

            async def metrics(_):
                return web.Response(text="".join(f"vllm:{name} {counts[name]}\n" for name in COUNTERS))

            wire = running_wire(respond=lambda body, _: respond(body, counts), routes={"/metrics": metrics})
            list_models(wire := stack.enter_context(wire), {model: None})
            return wire.url

        yield start


def rows(printed):
    return [line.strip("| ").split(" | ") for line in printed.splitlines() if line.startswith("|")][2:]


def test_a_cheap_tier_that_is_unsure_just_where_it_is_wrong_is_routed_by_that(engine, monkeypatch, capsys):
    answers = dict(logprobs.questions(800))

    def unsure(body):
        return body["model"] == "small" and crc32(body["messages"][-1]["content"].encode()) % 5 == 0

    def respond(body, _):
        return Say("1" if unsure(body) else answers[body["messages"][-1]["content"]], 1)

    def entries(body, _):
        entry = {"token": respond(body, _).text, "logprob": -2.0 if unsure(body) else -0.01}
        return {"content": [entry]} if body.get("logprobs") else None

    monkeypatch.setattr(wires, "logprobs", lambda body, tokens: entries(body, None) if tokens else None)
    logprobs.main(["--engines", engine("small", respond), engine("large", respond), "--weighed", "40"])
    printed = capsys.readouterr().out
    asked, right, moved = (sum(int(row[place]) for row in rows(printed)) for place in (1, 2, 3))
    assert 0 < moved == asked - right
    assert f"With the median logprob, {moved} of {asked} " in printed


def test_an_agent_is_billed_and_its_first_tokens_are_timed_before_and_after_trust(capsys):
    agent.main(["--delay", "0.02", "--conversations", "2", "--billed", "20", "--effort", "low"])
    saving, waits = capsys.readouterr().out.split("\n\n", 1)
    assert 0.4 < float(re.search(r"([\d.]+) times cheaper", saving)[1]) <= 1
    assert saving.endswith("It had not paid yet.")
    found = rows(waits)
    assert [row[2] for row in found] == ["large 2", "large 2", "small 2", "small 2"]
    assert all(int(cell.split()[0]) >= 20 for row in found for cell in row[3:5])


def test_a_session_finds_all_of_its_earlier_turns_cached(engine, capsys):
    def caching():
        held = Counter()

        def respond(body, counts):
            opening, length = body["messages"][0]["content"], len(body["messages"])
            counts.update(dict(zip(caches.COUNTERS, (length, held[opening]), strict=True)))
            held[opening] = length
            return Say("Soon.", 1)

        return engine("model", respond)

    sizes = ["--conversations", "4", "--turns", "3"]
    caches.main(["--engines", caching(), caching(), *sizes, "--other", str(PROGRAMS / "thinkrate")])
    _, named, other = rows(capsys.readouterr().out)
    assert (named[1:3], other[0]) == (["50%", "24"], "The other")


@pytest.mark.parametrize("sees", [True, False])
def test_a_judge_counts_only_if_it_catches_what_is_planted(engine, capsys, sees):
    def respond(body, _):
        pair = json.loads(body["messages"][-1]["content"])
        right = judge.NOTES[pair["messages"][0]["content"]]["large"]
        verdict = "tie" if not sees else "first" if pair["first"].strip() == right else "second"
        return Say(json.dumps({"reason": "", "verdict": verdict}), 1)

    judge.main(["--engine", engine("judge", respond), "--requests", "30"])
    ((*_, caught, counts, worse, served),) = rows(capsys.readouterr().out)
    assert (counts, served) == ("yes" if sees else "no", "0 of 30")
    assert all(re.fullmatch(r"([1-9]\d*) of \1" if sees else r"0 of \d+", cell) for cell in (caught, worse))
