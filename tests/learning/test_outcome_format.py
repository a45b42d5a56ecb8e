"""What the log holds of a request, and that its earlier formats still open whole."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from tests.support.billing import LARGE, SMALL
from tests.support.learning import entry_of, rate, settle, store_of
from tests.support.outcomes import batch_of, episode, learn_all
from tests.support.reports import ago, cascade_request
from tests.support.wire import MODEL, Say, boxed, eventually
from thinkrate.estimators.records import Sample, Tier
from thinkrate.router.engines.client import EngineError
from thinkrate.router.learning.log.episodes import PassthroughResult, logged_passthrough
from thinkrate.router.learning.log.redaction import redacted, without_parameters
from thinkrate.router.outcomes import backfill
from thinkrate.router.outcomes.entries import ABANDONED, Entry, Feedback, Shadow
from thinkrate.router.outcomes.opening import open_store
from thinkrate.router.outcomes.redis import PREFIX
from thinkrate.router.outcomes.store import Batch, Filter
from thinkrate.router.outcomes.totals import Sums
from thinkrate.router.report.build import build_report

AGES = 10**9
FORMATS = Path(__file__).parent.parent / "formats"


def test_what_was_asked_for_is_logged_beside_what_ran(wire, served):
    wire.script(boxed(42, 30), boxed(42, 20))
    reply = served.chat(thinkrate={"task": "crates", "effort": "high"})
    logged, receipt = entry_of(served, reply.id).episode, reply.thinkrate
    assert (logged.task, logged.requested, logged.effort, logged.status) == ("crates", "auto", "high", 200)
    assert (logged.strategy, logged.confidence) == (receipt["strategy"], receipt["confidence"])
    assert (logged.cost, logged.unit) == (reply.usage.completion_tokens, "tokens")
    store = store_of(served)
    assert [e.id for e in store.recent(Filter(task="crates", requested="auto")).entries] == [reply.id]
    assert not store.recent(Filter(task="other")).entries


def test_a_failure_keeps_the_engine_s_message_and_is_counted_apart(wire, served):
    served.chat(thinkrate={"samples": 1})
    wire.script(Say(status=500, error="CUDA out of memory, in 'rows of 7 apples'"))
    status = served.post(thinkrate={"samples": 1}).status_code
    settle(store := store_of(served), 2)
    (failed,) = store.recent(Filter(failed=True)).entries
    assert failed.episode.status == status
    assert "CUDA out of memory" in failed.episode.error
    assert "apples" not in failed.episode.error
    (total,) = store.totals("day", by=[])
    assert (total.requests, total.failures, sum(total.latency)) == (1, 1, 1)


def test_totals_keep_failures_shadows_and_units_apart(store):
    shadow = Shadow(cost=30, spent=20, changed=True)
    passed = PassthroughResult(
        endpoint="embeddings",
        key="local",
        model=MODEL,
        body={},
        seconds=1,
        prompt_tokens=9,
        completion_tokens=0,
    )
    refused = msgspec.structs.replace(passed, error=EngineError("No.", 400))
    store.append(
        batch_of(
            episode("a", task="t", cost=100, reference_cost=800, unit="tokens", shadow=shadow),
            episode("b", task="t", cost=140, unit="tokens", chosen=None, status=ABANDONED),
            episode("c", task="t", cost=140, unit="tokens", chosen=None, status=503),
            *(
                logged_passthrough(each, Tier("", "", {}, 1e6), listed=True, text=False)
                for each in (passed, refused)
            ),
        )
    )
    chat, other = sorted(
        store.totals("day", by=["endpoint", "unit", "task"]), key=lambda total: total.endpoint
    )
    assert (chat.endpoint, chat.task, chat.requests, chat.failures, chat.abandoned) == ("chat", "t", 1, 1, 1)
    assert (chat.cost, chat.unanswered_cost, chat.unanswered_tokens) == (100, 280, 280)
    assert (chat.shadows, chat.shadow_cost, chat.shadow_spent, chat.shadow_changed) == (1, 30, 20, 1)
    assert (other.endpoint, other.unit, other.requests, other.failures, other.cost) == (
        "embeddings",
        "money",
        1,
        1,
        9,
    )
    assert {entry.episode.status for entry in store.recent(Filter(failed=True)).entries} == {400, 503}
    assert len(store.recent(Filter(failed=False)).entries) == 3


def test_a_reply_cut_by_its_deadline_is_not_also_cancelled(store):
    store.append(batch_of(episode("a", samples=[Sample(70, end="cancelled"), Sample(60, end="cancelled")])))
    (total,) = store.totals("day", by=[])
    assert (total.completion_tokens, total.returned_tokens, total.cancelled_tokens) == (130, 70, 60)


def test_first_feedback_is_shown_once_among_replicas(wire, serve, store_options):
    replicas, shown = [serve(wire.url, **store_options) for _ in range(2)], []
    for replica in replicas:
        replica.app.state.learning.feedback_observers.append(shown.append)
    ids = [replicas[0].chat().id for _ in range(2)]
    for replica in (*replicas, *replicas):
        assert rate(replica, ids[0], reward=1).status_code == 200
    eventually(lambda: shown)
    for id in ids:
        rate(replicas[1], id, reward=0)
    eventually(lambda: ids[1] in [entry.id for entry in shown])
    assert [(entry.id, entry.episode.key) for entry in shown] == [(id, "local") for id in ids]


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ("Maximum context length is 4096 tokens.", "Maximum context length is 4096 tokens."),
        ("Invalid value: 'Ann Lee, ann@clinic.org' (role)", "Invalid value: '…' (role)"),
        ("Bad input \\u75c5\\u6b74 at 病歴", "Bad input … at …"),
    ],
)
def test_an_error_loses_only_the_request_s_words(message, kept):
    assert redacted(message, ["The maximum for Ann Lee (ann@clinic.org)", {"x": ["彼の病歴です"]}]) == kept


def test_an_error_of_a_huge_request_keeps_only_common_words():
    assert redacted("The prompt is too long: Zed", "x" * 300_000) == "The prompt is too long: …"


def test_a_note_loses_the_strategy_s_text():
    given = {"of": {"strategy": "vote", "hint": "psst"}, "wait": 'a"b'}
    assert without_parameters('A vote said "a"b", then psst.', given) == 'A vote said "…", then ….'


def old_store(options, request):
    """A store as format 1 left it, with one request whose reward of 1 it has counted."""
    with closing(sqlite3.connect(options["state"].parent / "old.db")) as db:
        db.executescript((FORMATS / "outcomes-1.sql").read_text())
        day = db.execute("SELECT * FROM totals WHERE span = 'day'").fetchone()
        place, row = json.dumps(day[:8], separators=(",", ":")), list(day[8:])
        taught = json.dumps({"totals": {place: [0] * 5 + [280, 1, 1, 1, 1] + [0] * 16}})
        db.execute("UPDATE marks SET taught = ?", [taught])
        db.commit()
        ((id, body),) = db.execute("SELECT id, body FROM episodes")
        ((audit, feedback),) = db.execute("SELECT audit, feedback FROM marks")
    if options["redis"] is None:
        options["state"].mkdir()
        (options["state"].parent / "old.db").rename(options["state"] / "outcomes.db")
        return id
    client = request.getfixturevalue("redis_server").client
    with closing(open_store(**options)) as store:
        store.append(Batch(sums=Sums({place: row})))
    client.xadd(f"{PREFIX}log", {"id": id, "time": 1, "lists": '["all"]', "body": body}, "1-0")
    client.hset(f"{PREFIX}places", id, 1)
    client.zadd(f"{PREFIX}by:all", {1: 1})
    client.hset(f"{PREFIX}bounds", "seq", 1)
    mark = {"audit": audit, "feedback": feedback, "taught": taught, "revision": 1, "learned": 1}
    client.hset(f"{PREFIX}mark:{id}", mapping=mark)
    client.set(f"{PREFIX}format", 1)
    return id


def test_a_store_of_format_1_opens_whole_and_its_feedback_can_be_corrected(store_options, request):
    id = old_store(store_options, request)
    with closing(open_store(**store_options)) as store:
        entry = store.entry(id)
        assert entry == msgspec.json.decode((FORMATS / "outcome-1.json").read_bytes(), type=Entry)
        (before,) = store.totals("day")
        assert (before.requests, before.feedback, before.reward, sum(before.latency)) == (2, 1, 1, 2)
        store.rate(Feedback(id, entry.episode.time, 0.25))
        learn_all(store)
        assert store.totals("day") == [msgspec.structs.replace(before, reward=0.25)]
        store.append(batch_of(episode("new", task="t")))
        assert {total.task: total.requests for total in store.totals("day", by=["task"])} == {"": 2, "t": 1}
        assert (build_report(store, AGES).rows, build_report(store, AGES).uncosted) == ([], 3)


def test_the_kept_files_of_format_2_open(tmp_path):
    entry = msgspec.json.decode((FORMATS / "outcome-2.json").read_bytes(), type=Entry)
    assert (entry.episode.task, entry.episode.shadow.changed, entry.episode.unit) == (
        "crates",
        False,
        "money",
    )
    entry.episode.reference_votes = entry.episode.match
    with closing(sqlite3.connect(tmp_path / "outcomes.db")) as db:
        db.executescript((FORMATS / "outcomes-2.sql").read_text())
    with closing(open_store(tmp_path)) as store:
        assert store.recent(Filter(task="crates")).entries == [entry]
        (row,) = build_report(store, AGES).rows
        assert (row.requests, row.spent, row.reference_cost.value, row.rated) == (1, 0.002, 0.008, 1)
        (total,) = store.totals("day", by=[])
        assert (total.requests, total.cost, total.shadow_compared, total.feedback) == (1, 0.002, 1, 1)


def test_the_kept_files_of_format_3_open(tmp_path):
    entry = msgspec.json.decode((FORMATS / "outcome-3.json").read_bytes(), type=Entry)
    with closing(sqlite3.connect(tmp_path / "outcomes.db")) as db:
        db.executescript((FORMATS / "outcomes-3.sql").read_text())
    with closing(open_store(tmp_path)) as store:
        assert store.recent(Filter(task="tickets")).entries == [entry]
        (row,) = build_report(store, AGES).rows
    assert (row.checking, row.changed.value, row.accuracy.value) == (entry.audit.cost, 1, 1)
    assert row.spent == pytest.approx(entry.episode.costs[0].cost + entry.audit.cost)


def test_a_field_that_a_later_version_adds_is_passed_over():
    entry = json.loads((FORMATS / "outcome-3.json").read_text())
    later = entry | {part: entry[part] | {"new": [1]} for part in ("episode", "audit")}
    assert msgspec.convert(later, Entry) == msgspec.convert(entry, Entry)


def both_ran(**fields):
    """As format 2 logged it, with the whole request's cost as the reference's."""
    logged = cascade_request((SMALL, "right", 20), (LARGE, "right", 20), **fields)
    unknown = dict.fromkeys(("format", "audit_chance", "prompt_guess", "reference_prompt_cost"))
    return msgspec.structs.replace(logged, costs=[], reference_cost=logged.cost, **unknown)


@pytest.fixture
def format_2(store_options, request):
    """A store of format 2 that has logged 30 requests, and trimmed 10 of them from three days ago."""
    episodes = [both_ran(time=ago(3 * 86400)) for _ in range(12)] + [both_ran() for _ in range(18)]
    with closing(open_store(**store_options)) as store:
        rows = {place: row[:41] for place, row in batch_of(*episodes).sums.totals.items()}
        store.append(Batch(episodes, sums=Sums(rows)))
        store.rate(Feedback(episodes[-1].record.id, episodes[-1].time, 1))
        learn_all(store)
        store.trim(0, 20)
    if store_options["redis"]:
        request.getfixturevalue("redis_server").client.set(f"{PREFIX}format", 2)
        return episodes
    with closing(sqlite3.connect(store_options["state"] / "outcomes.db")) as db:
        db.executescript("DROP TABLE task_totals; ALTER TABLE totals DROP sum41; PRAGMA user_version = 2")
    return episodes


def test_a_store_of_format_2_is_mended_and_summed_once_by_any_number_of_processes(
    format_2, store_options, monkeypatch
):
    def report(_):
        with closing(open_store(**store_options)) as own:
            return build_report(own, 7 * 86400)

    monkeypatch.setattr(backfill, "PAGE", 3)
    with closing(open_store(**store_options)) as store, ThreadPoolExecutor(3) as threads:
        store.append(batch_of(new := cascade_request((LARGE, "right", 20))))
        first, *others = threads.map(report, range(3))
        assert [each.rows for each in others] == [first.rows] * 2
        (kept, trimmed), whole, alone = first.rows, format_2[0].cost, LARGE.cost(200, 20)
        assert store.entry(format_2[-1].record.id).episode.reference_cost == pytest.approx(alone)
        assert (kept.requests, kept.rated, "20 requests are from an earlier" in kept.evidence) == (
            21,
            1,
            True,
        )
        assert (kept.spent, kept.reference_cost.value) == pytest.approx((20 * whole + new.cost, 21 * alone))
        assert (trimmed.requests, trimmed.spent, trimmed.saving) == (10, pytest.approx(10 * whole), None)
        store.rate(Feedback(format_2[-1].record.id, format_2[-1].time, 1))
        learn_all(store)
        assert report(0).rows == first.rows
        assert [row.requests for row in build_report(store, 3600).rows] == [19]


def test_a_router_sums_an_upgraded_log_before_it_trims_it(format_2, store_options, serve, wire):
    store = store_of(serve(wire.url, keep_requests=1, **store_options))
    eventually(lambda: store.counts().episodes == 1)
    assert [row.requests for row in build_report(store, 7 * 86400).rows] == [20, 10]
