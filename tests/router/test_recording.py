import shlex
import subprocess
import sys

import pytest

from tests.support.commands import PROGRAMS
from tests.support.traces import read_lines, thinkrate, write_lines
from tests.support.wire import MODEL, Say, boxed, eventually
from thinkrate.router.files.traces import read_traces
from thinkrate.router.offline.recording.grading import command_grader
from thinkrate.router.offline.recording.journal import open_journal
from thinkrate.services import python
from thinkrate.services.python import EngineError, InputError

PROMPTS = [{"id": f"q{n}", "question": f"What is {n} + 0?", "answer": n} for n in range(10)]


def numbered(body, index):
    """Each call's answer is its own number, so that a lost or doubled sample shows."""
    return boxed(index)


@pytest.fixture
def prompts(tmp_path):
    return write_lines(tmp_path / "sums.jsonl", PROMPTS)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "traces.jsonl"


@pytest.fixture
def record(wire, prompts, out, monkeypatch):
    monkeypatch.setattr("thinkrate.router.offline.recording.patience.PAUSES", (0, 0))
    wire.respond = numbered
    return lambda **options: python.record(prompts, wire.url, out, **{"samples": 4} | options)


def answers(out):
    return sorted(int(sample["answer"]) for trace in read_lines(out) for sample in trace["samples"])


def test_a_trace_has_text_signals_and_timing(record, wire, out):
    status = record(sampling={"temperature": 0.6}, seed=1)
    assert (status.samples, status.tokens, status.questions) == (40, wire.generated, 10)
    trace = read_traces([out])[3]
    assert (trace.id, trace.prompt, trace.answer) == ("q3", "What is 3 + 0?", "3")
    assert (trace.model, trace.dataset, trace.sampling) == (MODEL, "sums", {"temperature": 0.6})
    for sample in trace.samples:
        assert sample.text.endswith(f"\\boxed{{{sample.answer}}}") and sample.tokens == 20
        assert sample.signals["logprob_mean"] == -0.25 and sample.seconds is not None
    assert len({body["seed"] for body in wire.bodies}) == 40
    assert sorted(path.name for path in out.parent.iterdir()) == ["sums.jsonl", "traces.jsonl"]


def test_the_pilot_estimates_the_spend_and_its_samples_are_kept(record, wire, out):
    status = record(pilot_only=True)
    assert status.estimate == 40 * 20 and status.samples == len(wire.bodies) < 20 and not out.exists()
    record()
    assert answers(out) == list(range(40))


def test_a_second_run_pays_only_for_what_is_new(record, wire, out):
    record(limit=5)
    record(samples=6)
    record(samples=2, limit=1)
    assert answers(out) == list(range(60)) and len(wire.bodies) == 60


def test_other_settings_are_never_mixed_in(record, out):
    record()
    before = out.read_bytes()
    with pytest.raises(InputError, match="another prompt, model or sampling"):
        record(samples=5, sampling={"temperature": 1.5})
    assert out.read_bytes() == before


def test_a_killed_run_resumes_with_nothing_lost_or_paid_for_twice(record, wire, prompts, out):
    wire.respond = lambda body, index: boxed(index, stall_at=None if index < 23 else 0)
    command = [PROGRAMS / "thinkrate", "record", prompts, "--upstream", wire.url, "--samples", "4"]
    with subprocess.Popen([*command, "--out", out, "--concurrency", "3"]) as process:
        try:
            eventually(lambda: len(wire.bodies) == 23 + 3, 120)
        finally:
            process.kill()
    with out.with_name("traces.jsonl.partial").open("a") as journal:
        journal.write('{"format":1,"slot":["q9"')
    wire.respond = numbered
    assert record().tokens == wire.generated == 40 * 20
    assert answers(out) == [*range(23), *range(26, 43)]


def test_the_token_cap_holds_across_runs_and_cuts_no_sample_short(record, wire, out):
    for cap in (300, 300, 610):
        status = record(token_cap=cap, sampling={"max_tokens": 50})
        assert status.capped and cap - 50 < wire.generated == status.tokens <= cap and not status.cut
    assert not record(token_cap=1000, sampling={"max_tokens": 50}).capped
    assert answers(out) == list(range(40))


def test_a_cap_needs_a_bound_on_each_sample(record, wire):
    with pytest.raises(InputError, match="--max-tokens"):
        record(token_cap=100)
    assert not wire.bodies


def test_an_engine_whose_samples_are_all_the_same_is_refused(record, wire, out):
    with pytest.raises(InputError, match="temperature 0"):
        record(sampling={"temperature": 0})
    wire.script(boxed(1))
    with pytest.raises(InputError, match="Every sample of a prompt is the same"):
        record()
    assert len(wire.bodies) < 20 and not list(out.parent.glob("traces*"))


def test_sure_answers_alone_are_not_taken_for_a_fault(record, wire):
    wire.respond = lambda body, index: boxed(1 if "+" in body["messages"][0]["content"] else index)
    assert record().questions == 10


def test_a_faltering_engine_is_retried_and_a_dead_one_loses_nothing(record, wire, out):
    wire.respond = lambda body, index: boxed(index, status=500 if index == 3 or index > 30 else 200)
    with pytest.raises(EngineError):
        record(concurrency=1)
    wire.respond, calls = numbered, len(wire.bodies)
    record()
    assert answers(out) == [0, 1, 2, *range(4, 31), *range(calls, calls + 10)]


def test_an_engine_with_no_logprobs_is_recorded_without_them(record, wire, out):
    refusal = Say(status=400, error="logprobs are not supported")
    wire.respond = lambda body, index: refusal if body.get("logprobs") else boxed(index)
    assert record().questions == 10
    assert "logprob_mean" not in read_traces([out])[0].samples[0].signals


def test_the_command_records_the_rest_and_names_a_refused_prompt(wire, prompts, out):
    def respond(body, index):
        asked = body["messages"][0]["content"]
        return boxed(index, 99 if "5" in asked else 20, status=400 if "7" in asked else 200, error="Too long")

    wire.respond = respond
    run = thinkrate(
        "record", prompts, "--upstream", wire.url, "--samples", 3, "--out", out, "--max-tokens", 30
    )
    assert "27 of 30 samples are recorded" in run.stdout and "3 samples were cut" in run.stdout
    assert "By the pilot" in run.stderr and "Sampling: 15 of 30" in run.stderr
    assert run.returncode == 1 and "'q7': Too long" in run.stderr and len(read_lines(out)) == 9


def test_two_runs_cannot_share_a_file_and_prompts_are_never_overwritten(record, wire, prompts, out):
    with open_journal(out), pytest.raises(InputError, match="Another run"):
        record()
    with pytest.raises(InputError, match="Name another file"):
        python.record(prompts, wire.url, prompts, samples=2)


def test_an_arm_is_recorded_whole_and_replays_exactly(record, wire, out):
    arm = "last_finish:samples=2"
    record()
    wire.script(boxed(3, 10), boxed(3, 30))
    record(arms=[arm], arm_runs=1, concurrency=1)
    assert {(run.tokens, run.wait) for trace in read_traces([out]) for run in trace.arms[arm]} == {(40, 30)}
    curve = python.evaluate(out, efforts=["low"], repeats=2).slices[0].curves[-1]
    [point] = curve.points
    assert (point.setting, point.accuracy.value, point.tokens.value, point.wait.value) == (arm, 0.1, 40, 30)


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        ("auto", "need not be recorded"),
        ("nonesuch", "Unknown strategy"),
        ("best_of_n:scorer=x", "scorer 'x'"),
    ],
)
def test_an_arm_that_cannot_run_is_refused_before_the_recording(record, wire, arm, message):
    with pytest.raises(InputError, match=message):
        record(arms=[arm])
    assert len(wire.bodies) < 20


def test_a_run_in_which_a_call_failed_is_made_again(record, wire, out):
    record(limit=1)
    wire.script(boxed(1, status=500), boxed(1), boxed(2), boxed(2))
    record(limit=1, arms=["last_finish:samples=2"], arm_runs=1)
    [run] = read_traces([out])[0].arms["last_finish:samples=2"]
    assert (run.answer, run.tokens) == ("2", 40)


def test_an_arm_that_the_engine_refuses_stops_the_pilot(record, wire):
    wire.respond = lambda body, index: boxed(index, status=400 if "reasoning_effort" in body else 200)
    with pytest.raises(InputError, match="refused every prompt of the pilot"):
        record(arms=["reasoning:level=high"])
    assert sum(not body.get("logprobs") for body in wire.bodies) <= 20


def test_each_sample_is_graded_once_and_a_grader_can_come_later(record, wire, out):
    seen = []

    def even(case):
        seen.append(case)
        return int(case["response"].strip()[7:-1]) % 2 == 0

    record(limit=5)
    record(grader=even)
    record(grader=even)
    assert len(seen) == len(wire.bodies) == 40 and all(case["row"] in PROMPTS for case in seen)
    assert all(s.correct == (int(s.answer) % 2 == 0) for trace in read_traces([out]) for s in trace.samples)


def program(code, seconds=60):
    return command_grader(shlex.join([sys.executable, "-Sc", f"import json, os, sys, time\n{code}"]), seconds)


def test_a_grader_command_gets_the_sample_and_none_of_the_keys(monkeypatch):
    monkeypatch.setenv("THINKRATE_UPSTREAM_KEY", "secret")
    grade = program("print('noise'); print(json.load(sys.stdin)['response'] == 'good')")
    assert [grade({"id": "q", "response": text}) for text in ("good", "bad")] == [True, False]
    assert not program("print('THINKRATE_UPSTREAM_KEY' in os.environ)")({"id": "q"})
    assert not program("time.sleep(600); print(True)", 0.1)({"id": "q"})


def test_a_broken_grader_stops_the_pilot_and_its_samples_are_kept(record, wire, out):
    with pytest.raises(InputError, match=r"(?s)must print true or false.*ZeroDivisionError"):
        record(grader=program("1 / 0"), concurrency=1)
    record()
    assert answers(out) == list(range(40))


def test_a_router_is_not_taken_for_an_engine(served, wire, prompts, out):
    with pytest.raises(InputError, match="is a thinkrate router"):
        python.record(prompts, served.url, out, samples=2)
    assert not wire.bodies and not out.exists()


def test_traces_are_not_taken_for_a_spreadsheet(wire, prompts, tmp_path):
    with pytest.raises(InputError, match="Traces are JSON lines"):
        python.record(prompts, [wire.url], tmp_path / "traces.CSV", samples=2)
    with pytest.raises(InputError, match="run `thinkrate record` on it first"):
        read_traces([tmp_path / "prompts.csv.gz"])
