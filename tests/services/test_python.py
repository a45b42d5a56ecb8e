import copy
import json
import logging

import pandas
import pytest

from tests.support.traces import made_up_traces, write_lines
from tests.support.wire import MODEL, boxed
from thinkrate.policies.episode import Outcome, finish
from thinkrate.services import python
from thinkrate.services.python import InputError, ask, connect, evaluate, read_traces, record, train

QUICK = {"efforts": "medium", "repeats": 2, "workers": 1}
TRACES = [trace | {"prompt": f"What is {n} divided by itself?"} for n, trace in enumerate(made_up_traces())]


@pytest.fixture(scope="module")
def policy():
    return train(TRACES)


def test_a_policy_in_memory_answers(wire, policy):
    assert ask("What is 6 times 7?", wire.url, policy=policy).receipt["policy"] == policy.version


def test_a_cascade_in_memory_answers(wire):
    tiers = [{"model": MODEL, "name": e, "fields": {"reasoning_effort": e}} for e in ("low", "high")]
    for options, tier in (
        ({"cascade": {"main": tiers}}, "high"),
        ({"tiers": f"{MODEL}=effort"}, f"{MODEL}:high"),
    ):
        assert ask("6 times 7?", wire.url, strategy="single", **options).receipt["tier"] == tier
        assert wire.bodies[-1]["reasoning_effort"] == "high"


@pytest.mark.parametrize(
    "prompts",
    [["A?", [{"role": "user", "content": "B?"}]], iter([{"question": "A?"}, {"prompt": "B?"}])],
    ids=["list", "iterator"],
)
def test_prompts_in_memory_are_recorded(wire, tmp_path, prompts):
    wire.respond = lambda body, index: boxed(index)
    assert record(prompts, wire.url, str(tmp_path / "t.jsonl"), samples=2).questions == 2
    assert [trace.prompt for trace in read_traces(str(tmp_path / "t.jsonl"))] == ["A?", "B?"]


def test_a_dry_run_of_a_data_frame_needs_no_engine(tmp_path):
    frame = pandas.DataFrame({"question": ["A?", "B?"], "answer": [1, None]})
    shown = record(frame, [], tmp_path / "t.jsonl", samples=2, system="S", dry_run=True).preview
    assert (shown.prompts, shown.labelled, shown.answer) == (2, 1, "1")
    assert [message["content"] for message in shown.request["messages"]] == ["S", "A?"]
    assert not list(tmp_path.iterdir())


def test_traces_in_memory_score_as_their_file_does_and_are_left_as_they_were(tmp_path):
    path, found = str(write_lines(tmp_path / "unnamed.jsonl", TRACES)), str(tmp_path / "found.json")
    records = read_traces(path)
    records[0].samples[0].signals = {}
    records[0].samples[0].text = "kept"
    before = copy.deepcopy(records)
    curves = [evaluate(given, json=found, **QUICK).slices[0].curves for given in (path, TRACES, records)]
    assert curves[0] == curves[1] == curves[2]
    assert python.load_evaluation(found).slices[0].curves[0].strategy == "auto"
    assert records == before


def test_a_renamed_copy_of_the_training_file_is_noticed(policy, tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        evaluate(write_lines(tmp_path / "held-out.jsonl", TRACES[::-1]), policy, **QUICK)
    assert "trained on" in caplog.text


class FirstSample:
    def run(self, episode):
        call = episode.start()
        yield from finish(call)
        return Outcome(call, "only")


def test_a_strategy_of_ones_own_is_replayed():
    own = {"mine": FirstSample(), "named": {"strategy": "single"}}
    curves = evaluate(TRACES, strategies=own, **QUICK).slices[0].curves
    points = {p.setting: (p.accuracy.value, p.tokens.value) for curve in curves for p in curve.points}
    assert points["mine"] == points["named"] and 0.5 < points["mine"][0] < 1


MISTAKES = [
    (lambda url: record(["A?"], url, "t.jsonl", sampels=2), "`sampels` .* record.* mean `samples`"),
    (lambda url: record(["A?"], url, "t.jsonl"), "how many samples"),
    (lambda url: record(["A?"], url, "t.jsonl", samples="8"), "`samples` must be a number"),
    (lambda url: record(["A?", 7], url, "t.jsonl", samples=2), "Prompt 2: must be an object"),
    (lambda url: record(["A?"], url, None, samples=2), "`out` must be a path"),
    (lambda url: train(TRACES, output="policy"), "mean `out`"),
    (lambda url: train([{"id": "a", "prompt": "A?"}]), "Trace 1: no `samples`"),
    (lambda url: evaluate(TRACES, effort="low"), "mean `efforts`"),
    (lambda url: evaluate(TRACES, json.dumps), "`policy` must be a path"),
    (lambda url: evaluate(TRACES, strategies={"mine": FirstSample}), "'mine' must be an object"),
    (lambda url: connect(url, cascades={}), "mean `cascade`"),
    (lambda url: ask("A?", url, sampels=2), "sampels"),
    (lambda url: ask("A?", url, temperature=0), "pass it in `fields`"),
]


@pytest.mark.parametrize(("call", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_is_named(wire, call, message):
    with pytest.raises(InputError, match=message):
        call(wire.url)
    assert not wire.bodies
