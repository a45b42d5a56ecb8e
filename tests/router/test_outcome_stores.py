"""One contract, kept by SQLite and by Redis."""

import itertools
import random
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.outcomes import batch_of, episode, learn_all, verdicts
from tests.support.redis import Address, RedisServer
from tests.support.wire import eventually, in_thread
from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Note, Sample
from thinkrate.router.outcomes.entries import Audit, Feedback
from thinkrate.router.outcomes.opening import LOG_FILE, open_store
from thinkrate.router.outcomes.redis import PREFIX, RedisStore
from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.outcomes.store import Batch, Counts, Filter, StoreError, scan
from thinkrate.router.outcomes.totals import LATENCY_BOUNDS, Sums

AWKWARD = 'a "quoted" \\ naïve\n|{}[]:\'; DROP TABLE 😀/'
DAY = 86400


def rate(store, id, reward=None, **fields):
    return store.rate(Feedback(id, fields.pop("time", time.time()), reward, **fields))


def ids(entries):
    return [entry.id for entry in entries]


def test_an_episode_comes_back_whole(store):
    samples = [
        Sample(7, "x", text=AWKWARD + "\0", signals={"a": 0.1 + 0.2}),
        Sample(3, role="judge", parent=0),
    ]
    logged = episode("a", AWKWARD, samples, key=AWKWARD, notes=[Note(7, "lead of 1")], names={"h": "x"})
    store.append(batch_of(logged))
    assert store.entry("a").episode == logged
    assert store.entry("b") is None
    assert ids(store.recent(Filter(model=AWKWARD, key=AWKWARD)).entries) == ["a"]
    assert [(total.key, total.model) for total in store.totals("day")] == [(AWKWARD, AWKWARD)]


def test_a_batch_sent_twice_is_written_once(store):
    batch = batch_of(episode("a"))
    store.append(batch)
    store.append(batch)
    store.append(batch_of(episode("b"), writer=batch.writer, number=2))
    store.append(batch)
    assert store.counts() == Counts(2, 0)
    assert store.totals("day", by=[])[0].requests == 2


def test_repeated_and_corrected_feedback_counts_once(store):
    store.append(batch_of(episode("a")))
    for reward in (1, 1, 0.25):
        assert rate(store, "a", reward)
        learn_all(store)
        assert store.state("test") == {"count": 1, "reward": reward}
        (total,) = store.totals("minute")
        assert (total.requests, total.feedback, total.reward) == (1, 1, reward)
    assert store.entry("a").feedback.reward == 0.25


def test_feedback_may_come_before_its_episode(store):
    assert rate(store, "a", answer="right")
    learn_all(store)
    assert store.entry("a") is None
    assert store.state("test") == {}
    store.append(batch_of(episode("a")))
    learn_all(store)
    assert store.state("test") == {"count": 1, "reward": 1}
    assert ids(scan(store, Filter(rated=True))) == ["a"]


def test_an_audit_joins_its_episode(store):
    deep = [Sample(100, "right"), Sample(90, "other"), Sample(80, "other")]
    audit = Audit(id="a", tokens=130, samples=deep, names={"hash": "other"}, agreement=0)
    store.append(batch_of(audited := episode("a"), episode("b")))
    store.append(batch_of(audits=[audit], audited=[audited]))
    rate(store, "a", answer="hash")
    learn_all(store)
    (entry,) = scan(store, Filter(audited=True))
    assert (entry.reward, entry.trace().answer, entry.trace().samples) == (0, "other", deep)
    (total,) = store.totals("day")
    assert (total.audits, total.agreement, total.audit_tokens, total.completion_tokens) == (1, 0, 130, 280)


def test_any_order_of_events_on_many_connections_leaves_the_last_feedback(store, store_options):
    def work(seed):
        rng, last = random.Random(seed), {}
        events = [
            (f"{seed}-{n}", kind) for n in range(15) for kind in ("log", "rate", "rate", "learn", "learn")
        ]
        rng.shuffle(events)
        with closing(open_store(**store_options)) as own:
            for id, kind in events:
                if kind == "log":
                    own.append(batch_of(episode(id)))
                elif kind == "rate":
                    last[id] = rng.randrange(5) / 4
                    rate(own, id, last[id])
                else:
                    own.learn(verdicts)
        return sum(last.values())

    with ThreadPoolExecutor(4) as threads:
        reward = sum(threads.map(work, range(4)))
    learn_all(store)
    assert store.state("test") == {"count": 60, "reward": reward}
    (total,) = store.totals("day", by=[])
    assert (total.requests, total.feedback, total.reward) == (60, 60, reward)
    assert store.counts() == Counts(60, 0)


def test_a_learner_that_dies_mid_update_loses_nothing(store):
    def die(entry):
        raise KeyboardInterrupt

    rate(store, "a", 1)
    with pytest.raises(KeyboardInterrupt):
        store.learn(die)
    assert store.counts().unlearned == 1
    eventually(lambda: store.learn(verdicts))
    assert store.state("test") == {"count": 1, "reward": 1}


def test_every_filter_pages_through_exactly_its_matches(store):
    rng = random.Random(0)
    rows = [(str(n), rng.choice("ab"), rng.choice("cd"), rng.choice("ef"), n % 3 == 0) for n in range(40)]
    store.append(batch_of(*(episode(id, model, strategy=s, key=key) for id, model, s, key, _ in rows)))
    for row in rows[::3]:
        rate(store, row[0], 1)
    for wanted in itertools.product([None, "a", "z"], [None, "d"], [None, "e"], [None, True, False]):
        found, before = [], None
        while before is not None or not found:
            page = store.recent(Filter(*wanted), before, 7)
            found, before = [*found, ids(page.entries)], page.next
        matches = [
            row[0] for row in rows if all(w in (None, x) for w, x in zip(wanted, row[1:], strict=True))
        ]
        assert [id for page in found for id in page] == matches[::-1]
        assert all(len(page) == 7 for page in found[:-1])


def test_totals_group_by_any_dimensions(store):
    today = time.time() // DAY * DAY
    store.append(
        batch_of(
            episode("a", time=today - 5, key="k1", seconds=0.3, prompt_tokens=9, difficulty=1.0),
            episode("b", time=today, key="k1", seconds=0.5, control=True),
            episode("c", time=today + 1, key="k2", seconds=9999),
        )
    )
    by_key = {total.key: total for total in store.totals("day", by=["key"])}
    first = by_key["k1"]
    assert (first.start, first.model, first.requests, first.prompt_tokens) == (None, None, 2, 9)
    assert (first.completion_tokens, first.cancelled_tokens, first.returned_tokens) == (280, 80, 200)
    assert first.latency[LATENCY_BOUNDS.index(0.5)] == 2 == sum(first.latency)
    assert (by_key["k2"].latency[-1], by_key["k2"].returned_tokens) == (1, 100)
    split = store.totals("day", by=["control", "band", "start"])
    assert {(t.start, t.band, t.control) for t in split} == {
        (today - DAY, 4, False),
        (today, 0, True),
        (today, 0, False),
    }
    assert [total.requests for total in store.totals("minute", today, by=["start"])] == [2]
    assert store.totals("day", today + DAY, by=[]) == []


def test_trimming_keeps_the_unlearned_and_the_totals(store):
    old = time.time() - 10 * DAY
    store.append(batch_of(*(episode(str(n), time=old + n) for n in range(3)), episode("new")))
    rate(store, "1", 1, time=old + 1)
    assert store.trim(time.time() - DAY, 100) == 2
    assert ids(scan(store)) == ["new", "1"]
    assert not rate(store, "2", 1, time=old + 2)
    learn_all(store)
    assert store.trim(time.time() - DAY, 100) == 1
    assert not rate(store, "1", 1, time=old + 1)
    assert ids(scan(store, Filter(rated=True))) == []
    (total,) = store.totals("day", by=[])
    assert (total.requests, total.feedback, store.state("test")["count"]) == (4, 1, 1)
    assert store.totals("minute", by=[])[0].requests == 1


def test_trimming_bounds_the_number_of_episodes(store):
    store.append(batch_of(*(episode(str(n)) for n in range(10))))
    assert store.trim(0, 3) == 7
    assert ids(scan(store)) == ["9", "8", "7"]
    assert store.counts().episodes == 3


def test_states_add_exactly_and_forget(store):
    for amount in (0.1, 1e-9, 123456789.125):
        store.append(Batch(sums=Sums(states={"one": {AWKWARD: amount, "b": 1}, "two": {"b": -1}})))
    assert store.state("one") == {AWKWARD: 0.1 + 1e-9 + 123456789.125, "b": 3}
    store.forget("one", [AWKWARD])
    assert (store.state("one"), store.state("two"), store.state("three")) == ({"b": 3}, {"b": -3}, {})


def test_counters_add_and_expire(store):
    later = time.time() + 600
    assert store.count({}) == {}
    assert store.count({"a": (5, later), "b": (1, later)}) == {"a": 5, "b": 1}
    assert store.count({"a": (2.5, later), "b": (1, time.time() - 1)}) == {"a": 7.5}
    assert store.count({"b": (1, later)}) == {"a": 7.5, "b": 1}


def test_values_and_blobs(store):
    assert store.values() == {}
    assert store.swap_value("a", None, "1")
    assert not store.swap_value("a", None, "2")
    assert store.swap_value("a", "1", AWKWARD)
    store.set_value("b", "")
    assert store.values() == {"a": AWKWARD, "b": ""}
    store.put("kept", b"\xff\0")
    store.put("brief", b"x", 0.01)
    eventually(lambda: store.get("brief") is None)
    assert store.get("kept") == b"\xff\0"


def test_a_swap_takes_only_if_nothing_has_changed(store):
    assert not store.swap("a", b"", b"x")
    assert store.swap("a", None, b"")
    assert not store.swap("a", None, b"x")
    assert store.swap("a", b"", b"\xff\0")
    assert not store.swap("a", b"\xff", b"x")
    assert store.swap("a", b"\xff\0", b"brief", 0.01)
    eventually(lambda: store.get("a") is None)
    with ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(lambda n: store.swap("a", None, b"%d" % n), range(8))) == 1


async def test_replicas_share_counters_and_values(store_options):
    later = time.time() + 600
    with closing(Shared(open_store(**store_options))) as a, closing(Shared(open_store(**store_options))) as b:
        a.add("tokens", 5, later)
        b.add("tokens", 7, later)
        await a.set_value("switch", "on")
        assert (a.counter("tokens"), a.value("switch"), b.value("switch")) == (5, "on", None)
        for replica in (a, b, a):
            await replica.exchange()
        assert (a.counter("tokens"), b.counter("tokens"), b.value("switch")) == (12, 12, "on")


async def test_a_charge_whose_reply_is_lost_is_added_once(store, monkeypatch):
    def lose_the_reply(*arguments):
        count(*arguments)
        raise StoreError

    shared, count, later = Shared(store), store.count, time.time() + 600
    with monkeypatch.context() as broken:
        broken.setattr(store, "count", lose_the_reply)
        for amount in (100, 20):
            shared.add("tokens", amount, later)
            with pytest.raises(StoreError):
                await shared.exchange()
    shared.add("tokens", 3, later)
    await shared.exchange()
    assert shared.counter("tokens") == store.count({})["tokens"] == 123
    shared.close()


def test_writes_go_on_after_a_failover_behind_one_address(redis_server, tmp_path):
    with closing(RedisServer(tmp_path)) as second, in_thread(Address(redis_server.port)) as address:
        redis_server.client.config_set("repl-diskless-sync-delay", 0)
        second.client.replicaof("127.0.0.1", redis_server.port)
        with closing(RedisStore(address.url)) as store:
            store.set_value("before", "1")
            eventually(lambda: second.client.hget(f"{PREFIX}values", "before"))
            redis_server.client.execute_command("FAILOVER")
            eventually(lambda: redis_server.client.info()["master_failover_state"] == "no-failover")
            assert second.client.info()["role"] == "master"
            address.port = second.port
            store.set_value("after", "2")
            assert store.values() == {"before": "1", "after": "2"}


def test_a_newer_sqlite_log_is_refused_by_name(tmp_path):
    open_store(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / LOG_FILE)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="format 99"):
        open_store(tmp_path)


def test_a_newer_redis_log_is_refused_by_name(redis_server):
    redis_server.client.set(f"{PREFIX}format", 99)
    with pytest.raises(InputError, match="format 99"):
        RedisStore(redis_server.url).values()


def test_a_read_that_timed_out_does_not_answer_the_next(redis_server):
    store = RedisStore(f"{redis_server.url}?socket_timeout=1")
    store.put("first", b"1")
    store.put("second", b"2")
    redis_server.freeze()
    with pytest.raises(StoreError):
        store.get("first")
    redis_server.thaw()
    assert store.get("second") == b"2"
