"""Promotion, trials and rollback, and what a replica does with them."""

import re
import threading
import time
from collections import Counter

import pytest

from tests.support.learning import (
    add_version,
    bandit_sum,
    metric,
    policy_named,
    rate,
    report_of,
    settle,
    store_of,
)
from tests.support.serving import serving, settings_from
from tests.support.wire import MODEL, Say, eventually, in_thread
from thinkrate.estimators.errors import InputError
from thinkrate.router.files.policies import encode_policy, load_policy, save_policy
from thinkrate.router.learning.learner import leases
from thinkrate.router.learning.versions import releases
from thinkrate.router.outcomes.store import Batch
from thinkrate.router.outcomes.totals import Sums

LEARNED = "thinkrate_outcomes_learned"
SHIPPED = load_policy(None).version
NEW, NEWER = (policy_named(name) for name in ("new", "newer"))


def serves(served, version):
    eventually(lambda: served.chat().thinkrate["policy"] == version)


@pytest.fixture
def replica(wire, serve):
    return serve(wire.url, mlflow="off")


def test_a_rollback_restores_that_version_and_its_bandit_state(replica):
    store, ids = store_of(replica), [replica.chat().id for _ in range(5)]
    for id in ids[1:4]:
        rate(replica, id, reward=1)
    eventually(lambda: metric(replica.http, LEARNED) == 3)
    releases.promote(store, add_version(store, NEW))
    serves(replica, NEW.version)
    rate(replica, replica.chat().id, reward=0)
    rate(replica, ids[4], reward=1)
    eventually(lambda: metric(replica.http, LEARNED) == 1)

    assert releases.rollback(store).held
    serves(replica, SHIPPED)
    eventually(lambda: metric(replica.http, LEARNED) == 4)
    assert (bandit_sum(store, "rewards"), bandit_sum(store, "reward")) == (4, 4)
    eventually(lambda: report_of(replica).rewards == 4)
    with pytest.raises(InputError, match="no earlier version"):
        releases.rollback(store)
    assert not releases.resume(store).held


def test_a_request_that_is_running_keeps_its_version(wire, replica):
    held, replies = threading.Event(), []
    wire.respond = lambda body, _: Say(after=held if body.get("seed") is not None else None)
    running = threading.Thread(target=lambda: replies.append(replica.chat(seed=1)))
    running.start()
    eventually(lambda: wire.open)
    releases.promote(store_of(replica), add_version(store_of(replica), NEW))
    serves(replica, NEW.version)
    held.set()
    running.join()
    assert replies[0].thinkrate["policy"] == SHIPPED


def test_a_candidate_takes_its_share_until_it_is_rolled_back(replica):
    store = store_of(replica)
    releases.promote(store, add_version(store, NEW), 0.3)
    eventually(lambda: metric(replica.http, "thinkrate_policy_share", version=NEW.version) == 0.3)
    served = Counter(replica.post().json()["thinkrate"]["policy"] for _ in range(80))
    assert 6 < served[NEW.version] < 46
    listed = releases.rollback(store)
    assert [listed.state(version) for version in listed.versions] == ["serving", "rolled back"]
    eventually(lambda: metric(replica.http, "thinkrate_policy_share", version=SHIPPED) == 1)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) // 2], "policy"),
        (lambda data: re.sub(rb'"format":\d+', b'"format":99', data, count=1), "format 99"),
        (lambda data: encode_policy(NEWER), "is the policy"),
    ],
)
def test_a_corrupt_or_incompatible_policy_is_refused(replica, damage, message, caplog):
    store = store_of(replica)
    add_version(store, NEW)
    store.put(f"policy:{NEW.version}", damage(encode_policy(NEW)))
    with pytest.raises(InputError, match=message):
        releases.promote(store, NEW.version)
    releases.change(store, lambda listed: listed.serve(NEW.version))
    eventually(lambda: metric(replica.http, "thinkrate_policies_refused_total") == 1)
    assert "is refused" in caplog.text
    assert replica.chat().thinkrate["policy"] == SHIPPED
    rate(replica, replica.chat().id, reward=1)
    eventually(lambda: metric(replica.http, LEARNED) == 1)


def test_a_bandit_state_of_another_format_leaves_the_policy_serving(replica):
    states = {f"bandit:{SHIPPED}": {"9|future": 1}, "progress": {f"stamp:{SHIPPED}": 1}}
    store_of(replica).append(Batch(sums=Sums(states=states)))
    eventually(lambda: metric(replica.http, "thinkrate_policies_refused_total") == 1)
    assert replica.chat().thinkrate["policy"] == SHIPPED


def test_what_serves_after_a_restart(wire, tmp_path):
    def started(policy=None, then=lambda store: None):
        if policy:
            save_policy(policy, tmp_path / policy.version)
        options = {
            "state": tmp_path / "state",
            "policy": policy and tmp_path / policy.version,
            "mlflow": "off",
        }
        with in_thread(serving(settings_from(upstream=[wire.url], **options), MODEL)) as served:
            eventually(lambda: served.app.state.learning.releases.serving)
            version = served.chat().thinkrate["policy"]
            then(store_of(served))
        return version

    assert started(then=lambda store: releases.promote(store, add_version(store, NEW))) == SHIPPED
    assert started() == NEW.version
    assert started(NEWER, then=releases.rollback) == NEWER.version
    assert started(NEWER) == NEW.version
    assert started(NEW, then=releases.resume) == NEW.version
    assert started() == SHIPPED


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_with_redis_down_or_hanging_it_starts_and_serves_on_the_last_good_policy(
    wire, redis_server, serve, tmp_path, fault
):
    options = {"state": tmp_path, "redis": redis_server.url, "mlflow": "off"}
    with in_thread(serving(settings_from(upstream=[wire.url], **options), MODEL)) as before:
        releases.promote(store_of(before), add_version(store_of(before), NEW))
        serves(before, NEW.version)
        eventually(lambda: list(tmp_path.glob("last-good/*/policy.json")))
    logged = redis_server.client.xlen("{thinkrate}:log")
    getattr(redis_server, fault)()
    served = serve(wire.url, **options)
    replies = [served.chat() for _ in range(3)]
    assert {reply.thinkrate["policy"] for reply in replies} == {NEW.version}
    refused = rate(served, replies[0].id, reward=1)
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    assert served.http.get("/readyz").status_code == 200
    assert metric(served.http, "thinkrate_learning_failing") > 0

    redis_server.start() if fault == "kill" else redis_server.thaw()
    assert rate(served, replies[0].id, reward=1).status_code == 200
    settle(store_of(served), logged + 3)
    eventually(lambda: metric(served.http, LEARNED) == 1)


def test_a_redis_that_has_lost_everything_is_told_what_serves(wire, redis_server, serve):
    served = serve(wire.url, redis=redis_server.url, mlflow="off")
    releases.promote(store_of(served), add_version(store_of(served), NEW))
    serves(served, NEW.version)
    redis_server.client.flushall()
    eventually(lambda: releases.read(store_of(served)).history == [SHIPPED, NEW.version])


def test_old_versions_go_unless_a_rollback_could_need_them(store, monkeypatch):
    monkeypatch.setattr(releases, "VERSIONS", 3)
    names = []
    for number in range(5):
        names.append(add_version(store, policy_named(f"p{number}")))
        if number < 2:
            releases.promote(store, names[-1])
    assert [version.name for version in releases.read(store).versions] == [*names[:2], names[4]]
    with pytest.raises(InputError, match="does not hold"):
        releases.load(store, names[2])
    for version, share, message in (
        ("none", 1, "no policy version"),
        (names[4], 0, "share"),
        (names[1], 0.5, "other"),
    ):
        with pytest.raises(InputError, match=message):
            releases.promote(store, version, share)


def test_a_lease_has_one_holder_and_passes_on_when_its_holder_dies(store):
    inside, most = [], []

    def work():
        with leases.lease(store, "job"):
            inside.append(1)
            time.sleep(0.05)
            most.append(len(inside))
            inside.pop()

    store.set_value("job", f"{time.time() + 0.3} dead")
    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert most == [1, 1, 1]
