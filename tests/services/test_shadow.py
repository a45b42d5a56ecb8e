"""Shadow mode changes no reply, and the report says what switching would do, and then what it did."""

import json
import threading
from random import Random

import pytest

from tests.services.test_tasks import words
from tests.support.learning import entry_of, rate, store_of
from tests.support.serving import PROBLEM
from tests.support.wire import Say, boxed, eventually
from thinkrate.estimators.errors import InputError
from thinkrate.router.report.build import build_report
from thinkrate.services.cli.main import app

DAY = 86400


def rows(served, requests):
    def found():
        own = build_report(store_of(served), DAY).rows
        return sum(row.requests for row in own) == requests and own

    return eventually(found)


def test_the_client_has_its_one_sample_before_the_shadow_run_ends(serve, wire):
    served, held = serve(wire.url, shadow=1), threading.Event()
    wire.respond = lambda _, index: boxed(1) if index == 0 else boxed(2, after=held)
    reply = served.chat(f"{PROBLEM} It is private.")
    assert (reply.thinkrate["answer"], reply.thinkrate["reason"]) == ("1", "shadow mode")
    assert reply.usage.completion_tokens == 20
    held.set()
    entry = entry_of(served, reply.id)
    shadow = entry.episode.shadow
    assert (shadow.changed, shadow.spent, shadow.cost >= 60) == (True, wire.generated - 20, True)
    assert [body.get("priority") for body in wire.bodies] == [None] + [100] * (len(wire.bodies) - 1)
    assert "private" not in repr(entry)
    assert shadow.answer != "2"


def test_only_the_share_is_shadowed(serve, wire):
    served = serve(wire.url, shadow=0)
    reply = served.chat()
    episode = entry_of(served, reply.id).episode
    assert (episode.in_shadow, episode.shadow, len(wire.bodies)) == (True, None, 1)


def test_a_stream_in_shadow_mode_is_live(serve, wire):
    served, held = serve(wire.url, shadow=1), threading.Event()
    wire.script(Say(filler="so ", after=held))
    for chunk in served.chat(stream=True):
        if chunk.choices[0].delta.content:
            held.set()
    assert chunk.thinkrate["samples"] == 1


def test_matching_a_vote_is_shadowed_at_no_further_cost(serve, wire):
    served = serve(wire.url, shadow=1, match="vote:8")
    receipts = [served.chat().thinkrate for _ in range(50)]
    assert {(receipt["samples"], receipt["votes"]) for receipt in receipts} == {(8, 8)}
    (row,) = rows(served, 50)
    assert (row.mode, row.reference, row.spent, row.checking) == ("shadow", "a vote of 8", 8000, 0)
    assert (row.saving.value > 0.3, row.changed.value, wire.generated) == (True, 0, 8000)


def test_a_failed_shadow_run_loses_no_request(serve, wire):
    served = serve(wire.url, shadow=1)
    wire.respond = lambda _, index: Say(status=500 if index else 200)
    episode = entry_of(served, served.chat().id).episode
    assert (episode.chosen, episode.shadow) == (0, None)


def test_the_report_compares_a_vote_with_its_first_sample(served, wire):
    for _ in range(4):
        wire.respond = lambda body, _: boxed(1, 10) if body["seed"] == 1 else boxed(2, 20, pace=0.002)
        reply = served.chat(seed=1, thinkrate={"effort": "high", "task": "sums"})
        rate(served, reply.id, answer="2")
    (row,) = eventually(lambda: (own := rows(served, 4))[0].rated == 4 and own)
    assert (row.task, row.mode, row.reference_cost.value, row.changed.value) == ("sums", "serving", 40, 1)
    assert (row.accuracy.value, row.reference_accuracy.value) == (1, 0)
    assert row.saving.value == pytest.approx(1 - row.spent / 40)


def test_serving_a_cascade_then_saves_what_was_forecast_and_the_forecast_stands(
    serve_cascade, wire, tmp_path, capsys
):
    def respond(body, _):
        prompt = body["messages"][0]["content"]
        wrong = body["model"] != "large" and Random(prompt + body["model"]).random() < 0.08
        return boxed(
            body["model"] if wrong else len(prompt) * 1000 + sum(prompt.encode()),
            Random(prompt).randint(10, 30),
        )

    def send(served, seeds):
        for seed in seeds:
            served.chat(f"{PROBLEM} {words(seed)}", temperature=0, thinkrate={"task": "sums"})

    wire.respond, state = respond, tmp_path / "kept"
    watching = serve_cascade(shadow=1, state=state)
    send(watching, range(300))
    (before,) = rows(watching, 300)
    assert (before.mode, "before a cheaper tier" in before.evidence) == ("shadow", True)
    serving = serve_cascade(state=state)
    send(serving, range(300, 600))
    after, past = sorted(rows(serving, 600), key=lambda row: row.mode)
    assert (past.saving, "Switch" in past.advice) == (before.saving, False)
    assert before.saving.value == pytest.approx(after.saving.value, abs=0.03)
    assert after.saving.value > 0.6

    app(["report", "--state", str(state), "--json", str(written := tmp_path / "report.json")])
    shown = capsys.readouterr().out
    assert ("Would save" in shown, "Saved" in shown, "Task sums, model main" in shown) == (True, True, True)
    assert {row["mode"] for row in json.loads(written.read_text())["rows"]} == {"shadow", "serving"}


def test_a_bad_period_is_refused_by_name():
    with pytest.raises(InputError, match="--period is 'a week'"):
        app(["report", "--period", "a week"], exit_on_error=False)
