"""The report says what happened in its period, from totals alone."""

import json
import time
from contextlib import closing

import pytest
from prometheus_client import CollectorRegistry, Counter

from tests.support.billing import LARGE, SMALL
from tests.support.cascades import Models, trusting
from tests.support.learning import add_version, policy_named
from tests.support.outcomes import batch_of, episode, learn_all
from tests.support.reports import CascadeTraffic, ago, cascade_request
from thinkrate.estimators.records import Sample
from thinkrate.estimators.stats.regression import Pairs
from thinkrate.policies.cascade.events import Event
from thinkrate.policies.cascade.summary import Summary
from thinkrate.router.learning.log.writer import LogWriter
from thinkrate.router.learning.versions import releases
from thinkrate.router.outcomes.entries import Audit, Feedback, Shadow
from thinkrate.router.outcomes.opening import open_store
from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.outcomes.store import encode
from thinkrate.router.outcomes.task_sums import KEPT_SECONDS, TaskPlace, TaskSums
from thinkrate.router.report import build
from thinkrate.router.report.build import REST, build_report
from thinkrate.router.report.figures import figures_of
from thinkrate.router.report.period import task_history
from thinkrate.router.tasks import stored
from thinkrate.router.tasks.registry import TaskKey
from thinkrate.router.tasks.task import TaskState
from thinkrate.services.cli.main import app
from thinkrate.services.cli.report_text import show_report

HOUR, DAY = 3600, 86400
CHEAP, DEAR = (SMALL, "right", 20), (LARGE, "right", 20)
WITHDRAWN = {"change": "withdrawn", "tiers": ["small"], "cause": "Half of its audited answers changed."}


@pytest.fixture
def sqlite(tmp_path):
    with closing(open_store(tmp_path / "state")) as opened:
        yield opened


@pytest.fixture
def state(monkeypatch):
    """Sets what every task's present state is."""
    return lambda **fields: monkeypatch.setattr(build, "_summary", lambda *_: Summary(requests=0, **fields))


def row_of(store, seconds=DAY):
    (row,) = build_report(store, seconds).rows
    return row


def writer_of(store):
    dropped = Counter("dropped", "", registry=CollectorRegistry())
    return LogWriter(Shared(store), lambda episodes: batch_of(*episodes).sums, dropped)


def test_the_saving_is_the_bill_s_and_the_changes_are_covered(store):
    traffic = CascadeTraffic().send(300, 1, cheap=False).send(2500, 0.02, wrong=0.01)
    store.append(traffic.batch())
    row = row_of(store)
    assert (row.requests, row.reference, row.spent) == (2800, "large", pytest.approx(traffic.billed))
    assert row.checking == pytest.approx(sum(audit.cost for audit in traffic.audits))
    assert row.saving.value == pytest.approx(1 - traffic.billed / traffic.unrouted, abs=0.02)
    assert row.reference_cost.low < traffic.unrouted < row.reference_cost.high
    assert row.changed.low <= traffic.changed / 2800 <= row.changed.high < row.changed.low + 0.1
    assert row.advice == "Keep routing."


def reference_cost(traffic):
    sums, requests = TaskSums(), {logged.record.id: logged for logged in traffic.episodes}
    for logged in traffic.episodes:
        sums.add_request(logged)
    for audit in traffic.audits:
        sums.add_audit(requests[audit.id], audit)
    return figures_of(TaskPlace.of(logged), sums).reference_cost


def with_evidence(traffic, seed, dearer=1.0):
    """Each audit brings 300 other requests, on which the reference's replies were so many times dearer."""
    earlier, pairs = CascadeTraffic(f"earlier {seed}").send(300, 1), Pairs()
    for logged, audit in zip(earlier.episodes, earlier.audits, strict=True):
        pairs.add(logged.returned_tokens, audit.reference_reply_cost)
    for audit in traffic.audits:
        audit.spared = pairs.scaled(dearer)
    return traffic


@pytest.mark.parametrize("learning", [0, 100])
def test_the_reference_s_cost_is_covered_with_few_audits(learning):
    covered = 0
    for seed in range(100):
        traffic = CascadeTraffic(seed).send(1, 1).send(learning, 1, cheap=False).send(250, 0.02)
        cost = reference_cost(traffic)
        covered += cost.low <= traffic.unrouted <= cost.high
    assert covered >= 92


def test_the_route_s_evidence_halves_the_error_of_a_period_with_few_audits():
    covered, alone, helped = 0, 0.0, 0.0
    for seed in range(100):
        traffic = CascadeTraffic(seed).send(1, 1).send(250, 0.02)
        alone += abs(reference_cost(traffic).value - traffic.unrouted)
        cost = reference_cost(with_evidence(traffic, seed))
        helped += abs(cost.value - traffic.unrouted)
        covered += cost.low <= traffic.unrouted <= cost.high
    assert covered >= 92 and helped < alone / 2


@pytest.mark.parametrize("dearer", [0.5, 2])
def test_evidence_that_the_period_s_audits_contradict_counts_for_little(dearer):
    periods = [with_evidence(CascadeTraffic(seed).send(2500, 0.02), seed, dearer) for seed in range(20)]
    found = [(reference_cost(traffic), traffic.unrouted) for traffic in periods]
    assert sum(cost.low < true < cost.high for cost, true in found) >= 17
    assert sum(cost.value / true for cost, true in found) / 20 == pytest.approx(1, abs=0.03)


def test_with_no_audit_the_reference_s_other_calls_price_it_and_any_answer_may_have_changed(sqlite, capsys):
    sqlite.append(batch_of(*(cascade_request(CHEAP) for _ in range(300))))
    assert (row_of(sqlite).reference_cost, row_of(sqlite).changed) == (None, None)
    sqlite.append(batch_of(*(cascade_request(DEAR) for _ in range(100))))
    row = row_of(sqlite)
    assert row.reference_cost.low < row.reference_cost.value == pytest.approx(400 * LARGE.cost(200, 20))
    assert (row.changed.low, row.changed.high, "No audit compared" in row.evidence) == (0, 0.75, True)
    show_report(build_report(sqlite, DAY))
    assert ("between 0.0% and 75.0%" in capsys.readouterr().out, "Keep routing" in row.advice) == (
        True,
        False,
    )


def test_a_question_that_the_reference_has_answered_before_is_priced_as_it_was_then(sqlite):
    again = [cascade_request(CHEAP, reply_guess=LARGE.cost(0, 900)) for _ in range(9)]
    sqlite.append(batch_of(cascade_request((LARGE, "right", 900)), *again, cascade_request(DEAR)))
    assert row_of(sqlite).reference_cost.value == pytest.approx(
        10 * LARGE.cost(200, 900) + LARGE.cost(200, 20)
    )


def test_an_audit_that_could_not_compare_is_not_taken_for_no_change(sqlite):
    requests = [cascade_request(CHEAP, audit_chance=1) for _ in range(10)]
    verdicts = [True, None, None, None, *[False] * 6]
    audits = [Audit(id=r.record.id, tokens=1, changed=v) for r, v in zip(requests, verdicts, strict=True)]
    sqlite.append(batch_of(*requests, audits=audits))
    assert (row_of(sqlite).changed.low, row_of(sqlite).changed.high) == (0.1, 0.4)


def test_where_the_reference_ran_too_the_log_s_answers_tell(sqlite):
    outvoted, same = (cascade_request((SMALL, answer, 20), DEAR, chosen=0) for answer in ("other", "right"))
    letter = cascade_request(CHEAP, DEAR, chosen=0)
    letter.record.samples[0].free_text = True
    escalated = cascade_request((SMALL, "other", 20), DEAR)
    sqlite.append(batch_of(outvoted, same, letter, escalated))
    row = row_of(sqlite)
    assert (row.changed.low, row.changed.high) == (0.25, 0.5)
    assert row.saving.value == pytest.approx(-SMALL.cost(200, 20) / LARGE.cost(200, 20))


def test_a_vote_is_unchanged_for_sure_only_with_a_majority_of_all_its_samples(sqlite):
    def vote(id, agreeing):
        fields = {"requested": "auto", "unit": "tokens", "match": 8, "reference_votes": 8}
        return episode(id, samples=[Sample(10, "right")] * agreeing, cost=10, reference_cost=80, **fields)

    audit = Audit(id="b", tokens=50, agreement=0.0)
    sqlite.append(batch_of(vote("a", 5), vote("b", 2), vote("c", 4), audits=[audit]))
    row = row_of(sqlite)
    assert (row.changed.low, row.changed.high) == pytest.approx((1 / 3, 2 / 3), abs=0.01)
    assert (row.reference, row.checking) == ("a vote of 8", 25)


def test_a_period_in_which_a_tier_was_bad_has_its_changes_and_its_incident(sqlite, state, tmp_path, capsys):
    traffic = CascadeTraffic().send(600, 0.02).send(900, 0.1, wrong=0.5)
    sqlite.append(traffic.batch())
    state(trusted=True)
    row = row_of(sqlite)
    assert 0.2 < row.changed.low <= traffic.changed / 1500 <= row.changed.high
    assert row.advice.startswith("More answers changed than the margin of 3%.")

    events = [Event(ago(2 * DAY), **WITHDRAWN), Event(ago(9), **WITHDRAWN), Event(ago(1), "trusted", [], "")]
    state(trusted=True, events=events)
    assert row_of(sqlite).events == events[1:]
    app(["report", "--period", "1d", "--state", str(tmp_path / "state"), "--json", str(tmp_path / "r.json")])
    shown = " ".join(capsys.readouterr().out.split())
    assert (shown.count(WITHDRAWN["cause"]), "Keep routing" in shown) == (1, False)
    written = json.loads((tmp_path / "r.json").read_text())
    assert written.keys() == {"since", "until", "complete", "uncosted", "rows"}
    assert [event["change"] for event in written["rows"][0]["events"]] == ["withdrawn", "trusted"]


def test_an_incident_is_never_all_well_though_no_audit_saw_a_change(sqlite, state):
    sqlite.append(CascadeTraffic().send(1000, 0.05).batch())
    state(trusted=True, events=[Event(ago(9), **WITHDRAWN)])
    assert row_of(sqlite).advice == "Look into the incident in this period."


def test_a_loss_is_shown_as_one(sqlite, state):
    """The reference's prompts would have been cached, and the cheap tier's are not."""
    warm = LARGE.cost(5000, 0, 4800)
    requests = [cascade_request(CHEAP, prompt=5000, prompt_guess=warm, audit_chance=0.1) for _ in range(200)]
    found = {
        "tokens": 20,
        "cost": 0,
        "reference_prompt_cost": warm,
        "reference_reply_cost": LARGE.cost(0, 20),
    }
    sqlite.append(batch_of(*requests, audits=[Audit(id=r.record.id, **found) for r in requests[::10]]))
    state(trusted=True)
    row = row_of(sqlite)
    assert row.saving.value == pytest.approx(1 - SMALL.cost(5000, 20) / LARGE.cost(5000, 20, 4800))
    assert row.advice.startswith("Routing costs more than the reference")


async def test_a_forecast_leaves_out_runs_from_before_trust_and_stands_after_the_switch(sqlite, state):
    writer = writer_of(sqlite)
    for share in [1] * 200 + [0.25, 1, 0.25, 0.5] * 50:
        shadow = Shadow(cost=share * LARGE.cost(200, 20), spent=0.001, changed=False)
        writer.add(cascade_request(DEAR, in_shadow=True, shadow=shadow, time=ago(5)))
    await writer.flush()
    state(trusted=True)
    before = row_of(sqlite)
    assert (before.saving.value, before.checking) == pytest.approx((0.5, 0.4))
    assert ("leaving out 200" in before.evidence, before.advice[:6]) == (True, "Switch")

    sqlite.append(batch_of(cascade_request(DEAR, requested="vote")))
    assert "Switch" in next(row.advice for row in build_report(sqlite, DAY).rows if row.mode == "shadow")
    sqlite.append(CascadeTraffic().send(300, 0.1).batch())
    state(trusted=False, possible_cost=0.1)
    after = next(row for row in build_report(sqlite, DAY).rows if row.mode == "shadow")
    assert (after.saving, after.changed, after.evidence) == (before.saving, before.changed, before.evidence)
    assert "Switch" not in after.advice


def test_after_a_rollback_the_advice_rests_on_the_serving_policy_s_evidence(sqlite):
    releases.begin(sqlite, first := policy_named("first"), first, folder="")
    releases.promote(sqlite, add_version(sqlite, policy_named("second")))
    trusts = trusting(Models([9, 9, 9]), count=300).cascades["task"]
    trusts.latest.reviews = {"second": trusts.latest.reviews[""]}
    stored.merge(
        sqlite, TaskKey("local", "main", "tickets"), None, encode(TaskState(trust=trusts)).encode(), []
    )
    sqlite.append(batch_of(*(cascade_request(DEAR) for _ in range(100))))
    assert "earned trust" not in row_of(sqlite).advice
    releases.rollback(sqlite)
    assert row_of(sqlite).advice.startswith("No cheaper tier has earned trust")


def test_the_report_outlives_the_log_and_reads_no_request(store, monkeypatch):
    store.append(CascadeTraffic().send(100, 1, cheap=False).send(300, 0.1, wrong=0.05).batch())
    before = row_of(store)
    learn_all(store)
    assert store.trim(0, 0) == 400
    monkeypatch.delattr(type(store), "recent")
    assert (row_of(store), build_report(store, DAY).complete) == (before, True)


async def test_an_audit_counts_at_once_with_no_learner_and_after_its_request_was_trimmed(store):
    writer, requests = writer_of(store), [cascade_request(CHEAP, audit_chance=1) for _ in range(2)]
    writer.add(requests[0])
    await writer.flush()
    assert store.trim(0, 0) == 1
    writer.add(requests[1])
    for request in requests:
        writer.add(Audit(id=request.record.id, tokens=7, cost=0.25, changed=True), request)
    await writer.flush()
    for _ in range(2):
        (total,), row = store.totals("day", by=[]), row_of(store)
        assert (row.checking, row.changed.low, total.audit_cost, total.audit_tokens) == (0.5, 1, 0.5, 14)
        learn_all(store)


@pytest.mark.parametrize(("seconds", "step"), [(600, 60), (5 * HOUR, 60), (7 * DAY, HOUR), (90 * DAY, DAY)])
def test_any_period_has_exactly_the_requests_since_its_stated_start(store, seconds, step):
    times = [ago(seconds + step * away / 4) for away in range(-8, 9)] + [
        ago(seconds * n / 9) for n in range(9)
    ]
    store.append(batch_of(*(cascade_request(DEAR, time=each) for each in times)))
    store.trim(time.time(), 0)
    report = build_report(store, seconds)
    assert 0 <= report.until - seconds - report.since < step
    assert report.rows[0].requests == sum(each >= report.since for each in times)


def test_minutes_and_hours_are_dropped_in_time_and_days_are_kept(store, monkeypatch):
    store.append(batch_of(cascade_request(DEAR, time=ago(2 * HOUR))))
    for span in ("minute", "hour"):
        assert len(store.task_totals(span)) == 1
        monkeypatch.setitem(KEPT_SECONDS, span, HOUR)
    store.trim(0, 9)
    assert [len(store.task_totals(span)) for span in ("minute", "hour", "day")] == [0, 0, 1]


def test_feedback_gives_both_accuracies_and_a_correction_replaces_it(store):
    requests = [cascade_request((SMALL, "right" if n else "other", 20), DEAR, chosen=0) for n in range(4)]
    store.append(batch_of(*requests))
    for right in ("other", "right"):
        for request in requests:
            store.rate(Feedback(request.record.id, request.time, answer=right))
        learn_all(store)
    row = row_of(store)
    assert (row.rated, row.accuracy.value, row.reference_accuracy.value) == (4, 0.75, 1)


def test_a_task_s_requests_and_spend_are_kept_by_tier_over_time(store):
    earlier = cascade_request(CHEAP, DEAR, time=ago(HOUR))
    store.append(batch_of(earlier, cascade_request(CHEAP), cascade_request(CHEAP, task="another")))
    first, second = task_history(store, TaskKey("local", "main", "tickets"), "hour", 0)
    assert {name: own.answers for name, own in first.tiers.items()} == {"small": 0, "large": 1}
    assert [own.spent for own in second.tiers.values()] == [pytest.approx(SMALL.cost(200, 20))]
    assert (second.start - first.start, first.spent) == (HOUR, pytest.approx(earlier.cost))


def test_past_the_most_rows_the_smallest_tasks_share_one_and_a_key_sees_only_its_own(sqlite, monkeypatch):
    monkeypatch.setattr(build, "MAX_ROWS", 1)
    sqlite.append(
        batch_of(*(cascade_request(DEAR, task=task) for task in "aaabc"), cascade_request(DEAR, key="k"))
    )
    assert [(row.task, row.requests) for row in build_report(sqlite, DAY, "local").rows] == [
        ("a", 3),
        (REST, 2),
    ]
