import asyncio
import gzip
import itertools
import json
import sqlite3
import stat
import threading
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from prometheus_client import CollectorRegistry

from tests.support.learning import entry_of, rate, settle, store_of
from tests.support.outcomes import episode
from tests.support.serving import PROBLEM, serving, settings_from
from tests.support.wire import MODEL, Say, boxed, eventually, in_thread
from thinkrate.estimators.difficulty.features import HASHED
from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Sample
from thinkrate.policies.bandit.selection import EXPLORE
from thinkrate.policies.catalog import STRATEGIES
from thinkrate.router.files.traces import read_traces
from thinkrate.router.learning.bandit.updates import request_sums
from thinkrate.router.learning.log import writer as writing
from thinkrate.router.learning.log.export import export
from thinkrate.router.learning.metrics import LearningMetrics
from thinkrate.router.learning.settings import LearningSettings
from thinkrate.router.learning.versions.releases import decode_releases
from thinkrate.router.outcomes.entries import Entry
from thinkrate.router.outcomes.opening import open_store
from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.outcomes.store import StoreError

FORMATS = Path(__file__).parent.parent / "formats"
SECRET = "zanzibar9931"


def test_a_request_is_logged_with_all_that_learning_needs(wire, served):
    served.chat(seed=1)  # With a seed, each sample has its own request.
    wire.script(boxed(42, 30), boxed("42.0", 20))
    reply = served.chat(temperature=0.6, seed=1)
    logged, receipt = entry_of(served, reply.id).episode, reply.thinkrate
    assert (logged.policy, logged.strategy, logged.key) == (receipt["policy"], receipt["strategy"], "local")
    assert (logged.draw.arm, logged.draw.shares, logged.typical) == ("auto", {"auto": 1}, 20)
    assert (logged.completion_tokens, logged.prompt_tokens) == (reply.usage.completion_tokens, 16)
    assert store_of(served).totals("day", by=[])[0].all_prompt_tokens == 16 * len(wire.bodies)
    record = logged.record
    assert (record.model, record.sampling, len(record.samples)) == (
        MODEL,
        {"temperature": 0.6},
        receipt["samples"],
    )
    assert record.features and logged.notes
    assert logged.answer.startswith(HASHED)
    assert {sample.answer for sample in record.samples if sample.end == "finished"} == {logged.answer}
    assert entry_of(served, served.chat().id).episode.answer != logged.answer


def test_text_is_kept_when_asked_for_and_with_a_local_engine(wire, serve):
    for served, kept in (
        (serve(wire.url, keep_text=True), True),
        (serve(wire.url, local="a-model"), True),
        (serve(wire.url, local="a-model", keep_text=False), False),
    ):
        logged = entry_of(served, served.chat().id).episode
        assert (logged.record.prompt == PROBLEM) == (logged.answer == "42") == kept
        assert ("boxed" in (logged.record.samples[logged.chosen].text or "")) == kept


def test_a_planted_secret_turns_up_nowhere(wire, serve, store_options, tmp_path, request, caplog):
    served = serve(wire.url, audits=1, **store_options)
    wire.script(
        *(Say(f"{SECRET}.\n\nScore: 7\n\n\\boxed{{{SECRET}{end}}}", reasoning=SECRET) for end in "aab")
    )
    prompt = f"{PROBLEM} My password is {SECRET}."
    messages = [{"role": "system", "content": SECRET}, {"role": "user", "content": prompt}]
    planted = {
        "messages": messages,
        "user": SECRET,
        "reasoning_effort": SECRET,
        "min_p": SECRET,
        "stop": SECRET,
    }
    replies = [served.post(**planted, thinkrate={"strategy": name}) for name in ("auto", "auto", *STRATEGIES)]
    ids = [reply.json()["id"] for reply in replies if reply.status_code == 200]
    assert len(ids) > 6
    for id in ids:
        assert rate(served, id, answer=f"{SECRET}b").status_code == 200
        entry_of(served, id, lambda entry: entry.audit or entry.id not in ids[:2])
    wire.script(Say(status=400, error=f"Cannot read '{prompt}', from {SECRET}."))
    assert served.post(**planted).status_code == 400
    wire.script(Say(status=404, error=f"There is no model {SECRET}."))
    assert served.post(model=SECRET).status_code == 404
    store = store_of(served)
    eventually(
        lambda: store.recent().entries[0].episode.record.model == "unknown" and not store.counts().unlearned
    )
    export(store, tmp_path / "all.jsonl", everything=True)

    folders = [
        tmp_path,
        *([request.getfixturevalue("redis_server").folder] if store_options["redis"] else []),
    ]
    files = {path: path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}
    assert sum(ids[0].encode() in data for data in files.values()) >= 2
    assert [path for path, data in files.items() if SECRET.encode() in data.lower()] == []
    assert SECRET not in caplog.text + served.http.get("/metrics").text


def test_a_strategy_s_text_parameters_are_logged_only_with_text(writer, serve):
    writer.write = lambda turn: "7}" if turn.begun.endswith("{") else "hm\n\nhm\n\n</think>So \\boxed{9}"
    for keep_text in (True, False):
        served = serve(writer.url, keep_text=keep_text)
        entry = entry_of(served, served.chat(thinkrate={"strategy": "budget_forcing", "wait": SECRET}).id)
        assert (SECRET in str(entry.episode.notes)) == (SECRET in str(entry)) == keep_text


def test_the_state_folder_is_private_and_shutdown_flushes_the_log(wire, tmp_path):
    state = tmp_path / "state"
    with in_thread(serving(settings_from(upstream=[wire.url], state=state), MODEL)) as served:
        ids = [served.chat().id for _ in range(5)]
    with closing(open_store(state)) as store:
        assert [entry.id for entry in store.recent().entries] == ids[::-1]
    assert not [path for path in (state, *state.iterdir()) if stat.S_IMODE(path.stat().st_mode) & 0o077]


def test_the_learner_keeps_the_log_within_its_bounds(wire, serve, tmp_path):
    with in_thread(
        serving(settings_from(upstream=[wire.url], state=tmp_path, learner=False), MODEL)
    ) as served:
        ids = [served.chat().id for _ in range(6)]
        rate(served, ids[0], reward=1)
        eventually(lambda: store_of(served).counts().episodes == 6)
        store_of(served).trim(0, 3)
        assert [entry.id for entry in store_of(served).recent().entries] == [ids[5], ids[4], ids[0]]
    store = store_of(serve(wire.url, state=tmp_path, keep_requests=2))
    settle(store, 2)
    assert [(total.requests, total.feedback) for total in store.totals("day", by=[])] == [(6, 1)]


class Flaky:
    """A store whose writes fail, before or after they have happened."""

    def __init__(self, store):
        self.store, self.fault = store, None

    def append(self, batch):
        if self.fault != "before":
            self.store.append(batch)
        if self.fault:
            raise StoreError("down")

    def close(self):
        pass


async def test_the_writer_holds_a_bounded_backlog_and_writes_it_once(store, monkeypatch):
    monkeypatch.setattr(writing, "HELD_BYTES", 200_000)
    monkeypatch.setattr(writing, "BATCH_BYTES", 30_000)
    monkeypatch.setattr(writing, "TEXT_BYTES", 50_000)
    registry, flaky = CollectorRegistry(), Flaky(store)
    with closing(Shared(flaky)) as shared:
        log = writing.LogWriter(
            shared, lambda e: request_sums(lambda _: None, e), LearningMetrics(registry).dropped
        )
        log.add(episode("long", samples=[Sample(9, "x", text="x" * 60_000)]))
        for number, flaky.fault in zip(range(300), itertools.cycle(["before", "after"])):
            log.add(episode(str(number)))
            if number % 25 == 0:
                with pytest.raises(StoreError):
                    await log.flush()
        flaky.fault = None
        await log.flush()
    dropped, written = registry.get_sample_value("thinkrate_outcomes_dropped_total"), store.counts().episodes
    assert 80 < written < 120
    assert written + dropped == 301
    assert store.totals("day", by=[])[0].requests == written
    assert store.entry("long").episode.record.samples == [Sample(9, "x")]


async def test_a_slow_redis_read_that_is_cancelled_leaves_the_next_read_its_own_value(redis_server, tmp_path):
    with closing(Shared(open_store(tmp_path, redis_server.url))) as shared:
        shared.store.put("first", b"1")
        shared.store.put("second", b"2")
        redis_server.freeze()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(shared.call(shared.store.get, "first"), 0.1)
        threading.Timer(0.1, redis_server.thaw).start()
        assert [await shared.call(shared.store.get, "second") for _ in range(3)] == [b"2"] * 3


def test_audits_export_as_traces_that_can_be_read_again(wire, serve, tmp_path):
    served = serve(wire.url, audits=1)
    wire.script(boxed(42), boxed(42), boxed(42), boxed(41))
    ids = [entry_of(served, served.chat().id, lambda entry: entry.audit).id for _ in range(3)]
    served.chat("Write a poem.")
    rate(served, ids[0], answer=41)
    rate(served, ids[1], answer=42)
    rate(served, ids[2], reward=0)
    settle(store := store_of(served), 4)
    out = tmp_path / "out" / "log.jsonl.gz"
    assert (export(store, out, everything=False), export(store, tmp_path / "all.jsonl", everything=True)) == (
        3,
        4,
    )
    traces = {trace.id: trace for trace in read_traces([out])}
    assert [sum(s.answer == traces[id].answer for s in traces[id].samples) for id in ids] == [4, 12, 0]
    assert sum(sample.correct is False for sample in traces[ids[2]].samples) == 12
    before = gzip.decompress(out.read_bytes())
    with pytest.raises(InputError, match="exists already"):
        export(store, out, everything=True)
    assert gzip.decompress(out.read_bytes()) == before
    with pytest.raises(InputError, match="JSON lines"):
        export(store, tmp_path / "log.csv", everything=True)


def test_the_operator_is_told_of_a_redis_that_could_lose_feedback(wire, redis_server, serve, caplog):
    assert store_of(serve(wire.url, redis=redis_server.url)).caveat() is None
    redis_server.client.config_set("appendonly", "no")
    serve(wire.url, redis=redis_server.url)
    eventually(lambda: "--appendonly yes" in caplog.text)


def test_a_damaged_state_folder_is_named_and_left_alone(wire, serve, tmp_path):
    (tmp_path / "outcomes.db").write_bytes(b"not a database" * 100)
    with pytest.raises(InputError, match=r"outcomes\.db cannot be used"):
        serve(wire.url, state=tmp_path)
    assert (tmp_path / "outcomes.db").read_bytes() == b"not a database" * 100
    with pytest.raises(InputError, match=r"It is a file\. Give another --state"):
        serve(wire.url, state=tmp_path / "outcomes.db")


@pytest.mark.parametrize(
    "options",
    [{"audits": 2}, {"explore": -1}, {"keep_days": 0}, {"audits": float("nan")}, {"secret": "short"}],
)
def test_an_option_out_of_range_is_named(options):
    with pytest.raises(InputError, match=f"--{next(iter(options)).replace('_', '-')}"):
        LearningSettings(**options)


def test_the_default_for_exploring_is_the_bandit_s():
    assert LearningSettings().explore == EXPLORE


def test_the_stored_formats_are_still_read(tmp_path):
    entry = msgspec.json.decode((FORMATS / "outcome-1.json").read_bytes(), type=Entry)
    assert (entry.reward, entry.episode.draw.arm, len(entry.trace().samples)) == (1, "auto", 16)

    text = (FORMATS / "releases-1.json").read_text()
    listed = decode_releases(text)
    assert [listed.state(version) for version in listed.versions] == ["serving", "rolled back"]
    with pytest.raises(InputError, match="Upgrade thinkrate"):
        decode_releases(json.dumps(json.loads(text) | {"format": 99}))

    with closing(sqlite3.connect(tmp_path / "outcomes.db")) as db:
        db.executescript((FORMATS / "outcomes-1.sql").read_text())
    with closing(open_store(tmp_path)) as store:
        assert store.recent().entries == [entry]
        assert store.totals("day", by=[])[0].feedback == 1
