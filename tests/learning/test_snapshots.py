"""What cascades fit online, as versions: published, tried, promoted and rolled back."""

import itertools
import json
import os
import subprocess
import sys
import time
from contextlib import closing
from random import Random

import msgspec
import pytest
from msgspec.structs import replace

from tests.support.billing import words
from tests.support.cascades import FLAT, PAIR, TASK, Models, Service, recorded, shipped, trusting
from tests.support.learning import add_version, policy_command, policy_named, store_of
from tests.support.tiers import TIERS
from tests.support.wire import Say, eventually
from thinkrate.estimators.errors import InputError
from thinkrate.policies.cascade.evidence import FROZEN, LIVE
from thinkrate.policies.policy import versioned
from thinkrate.router.files.policies import encode_policy, load_policy, save_policy
from thinkrate.router.learning.learner import snapshots
from thinkrate.router.learning.learner.jobs import REFITTED
from thinkrate.router.learning.learner.retraining import retrain
from thinkrate.router.learning.learner.snapshots import FIRST_WAIT, snapshot, snapshot_due
from thinkrate.router.learning.versions import releases
from thinkrate.router.offline.training.cascade import fit_cascades
from thinkrate.router.outcomes.opening import open_store
from thinkrate.router.replay.datasets import questions_from
from thinkrate.router.tasks import stored
from thinkrate.router.tasks.registry import TaskKey

KEY = TaskKey("local", "main", TASK)
KINDS = ["billing", "shipping", "account", "product"]
SCHEMA = {"type": "object", "properties": {"label": {"enum": KINDS}}, "required": ["label"]}
FORM = {"type": "json_schema", "json_schema": {"name": "result", "schema": SCHEMA}}


@pytest.fixture
def store(tmp_path):
    with closing(open_store(tmp_path)) as store:
        releases.promote(store, add_version(store, shipped()))
        yield store


def teach(store, service, models, count):
    """Serve so many requests, store their task, and return its evidence."""
    for _ in range(count):
        service.serve(models.ask())
    stored.merge(store, KEY, stored.read(store, KEY), msgspec.json.encode(service.task.state), [])
    stored.enlist(store, [KEY])
    return service.task.state.trust.latest


def newest(store):
    return releases.load(store, releases.read(store).versions[-1].name)


def test_a_snapshot_holds_the_predictors_that_serve_and_no_trust(store):
    service, models = Service(PAIR), Models([9, 9])
    teach(store, service, models, 60)
    assert snapshot(store) == ""
    with pytest.raises(InputError, match="No candidate was trained"):
        retrain(store, 0, promote=False)

    standing = teach(store, service, models, 400).reviews[LIVE].standing
    assert f"for 1 task fitted on {standing.rows} audited questions" in retrain(store, 0, promote=True)
    policy, listed = newest(store), releases.read(store)
    assert list(policy.fitted.values()) == [standing.predictor]
    assert encode_policy(replace(policy, version=shipped().version, fitted={})) == encode_policy(shipped())
    assert (listed.serving, listed.versions[-1].source) == (shipped().version, "online")
    assert snapshot(store) == ""
    with pytest.raises(InputError, match="promote a version from `online`"):
        releases.rollback(store)


def test_a_trained_cascade_s_refit_is_kept_beside_its_recordings(store):
    models = Models([9, 9])
    trained = trusting(models, PAIR, 200)
    releases.promote(store, add_version(store, trained))
    evidence = teach(store, Service(PAIR, policy=trained), models, 20)
    snapshot(store)
    assert list(newest(store).fitted.values()) == [evidence.reviews[trained.version].standing.predictor]
    assert newest(store).cascades.keys() == {TASK}


def test_a_promoted_snapshot_stays_as_it_is_until_the_operator_resumes(store):
    service, models = Service(PAIR, effort="low"), Models([9, 9])
    teach(store, service, models, 250)
    snapshot(store)
    first = newest(store).version
    assert releases.promote(store, first).origin == f"{first}{FROZEN}"
    teach(store, service, models, 1500)
    assert snapshot(store) == ""
    assert releases.resume(store).origin == first
    assert snapshot(store).startswith("Published")
    assert releases.promote(store, newest(store).version).frozen
    releases.resume(store)
    assert releases.rollback(store).origin == f"{first}{FROZEN}"
    assert not releases.rollback(store).frozen


def test_the_guard_is_not_flattered_by_a_predictor_that_has_seen_the_rows():
    """The prompts' features are noise, so a predictor can only have learned the errors by heart."""
    for seed in range(5):
        models, rng = Models([4.2, 9], seed), Random(seed)
        asked = [models.ask(features=[rng.gauss(0, 1) for _ in FLAT]) for _ in range(200)]
        review = fit_cascades(questions_from(recorded(asked, PAIR)))[TASK].latest.review(LIVE, None)
        live = review.run()
        kept = replace(review, predictor=live.predictor).run()
        cheap = [own.options["medium"].choice and own.options["medium"].choice.cheap for own in (live, kept)]
        assert cheap[0] == cheap[1]


def test_snapshots_wait_for_a_refit_and_for_longer_each_time(store):
    def due(after):
        return snapshot_due(store.values().get, time.time() + after)

    assert not due(10 * FIRST_WAIT)
    teach(store, Service(PAIR, effort="low"), Models([9, 9]), 250)
    store.set_value(REFITTED, str(time.time()))
    assert (due(0), due(FIRST_WAIT)) == (False, True)
    snapshot(store)
    assert not due(10 * FIRST_WAIT)
    store.set_value(REFITTED, str(time.time()))
    assert (due(FIRST_WAIT), due(2 * FIRST_WAIT)) == (False, True)


def test_snapshots_do_not_push_out_trained_versions(store):
    add_version(store, policy_named("trained"))
    for number in range(releases.VERSIONS):
        releases.add(store, policy_named(f"s{number}"), releases.Version(f"s{number}", "online"))
    names = [version.name for version in releases.read(store).versions]
    assert names[1] == "trained" and len(names) == releases.SNAPSHOTS + 3
    with pytest.raises(InputError, match="does not hold"):
        releases.load(store, "s0")


def test_a_policy_has_one_name_in_every_process(tmp_path):
    save_policy(trusting(Models([2, 3, 4]), count=100), tmp_path)
    code = (
        "import pathlib; from thinkrate.policies.policy import versioned; "
        "from thinkrate.router.files.policies import load_policy; "
        f"print(versioned(load_policy(pathlib.Path({str(tmp_path)!r}))).version)"
    )
    named = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": "1"})
    assert named.decode().strip() == versioned(load_policy(tmp_path)).version


class Tickets:
    """Two tiers that sort tickets alike, until the small one goes `bad`."""

    def __init__(self, wire):
        self.bad, self._numbers = False, itertools.count()
        wire.respond = self._respond

    def ask(self, served, count=10):
        """The receipts of so many new tickets."""
        texts = (f"{n} {words(Random(n), 12)}" for n in itertools.islice(self._numbers, count))
        fields = {"thinkrate": {"task": TASK}, "response_format": FORM, "temperature": 0}
        receipts = [served.chat(text, **fields).thinkrate for text in texts]
        eventually(lambda: not served.router.audits)
        return {(receipt["policy"], receipt["tier"]) for receipt in receipts}

    def _respond(self, body, _):
        number = int(body["messages"][-1]["content"].split()[0]) + (self.bad and body["model"] == "small")
        return Say(json.dumps({"label": KINDS[number % 4]}), 2)


def test_replicas_follow_a_snapshot_and_no_version_brings_trust_back(
    wire, serve_cascade, redis_server, tmp_path, monkeypatch, capsys
):
    import mlflow

    monkeypatch.setattr(snapshots, "FIRST_WAIT", 0)
    tickets, uri = Tickets(wire), f"sqlite:///{tmp_path}/mlflow.db"
    monkeypatch.chdir(tmp_path)
    shared = {"redis": redis_server.url, "effort": "low", "secret": "one for both replicas"}
    first = serve_cascade(TIERS[::2], mlflow=uri, **shared)
    second = serve_cascade(TIERS[::2], learner=False, **shared)
    store, base, where = store_of(first), shipped().version, ["--redis", redis_server.url, "--mlflow", "off"]

    eventually(lambda: tickets.ask(first) == {(base, "small")}, 120)
    version = eventually(lambda: (listed := releases.read(store).versions)[-1].number and listed[1], 300)
    monkeypatch.setattr(snapshots, "FIRST_WAIT", 3600)
    name, policy = version.name, releases.load(store, version.name)
    registered = mlflow.MlflowClient(uri, uri).get_model_version("thinkrate", str(version.number))
    assert (registered.tags["thinkrate.source"], registered.description) == ("online", version.note)
    assert not any(kind in msgspec.json.encode(policy.fitted).decode() for kind in KINDS)

    def kept_to():
        tickets.ask(second)
        reviewed = second.router.tasks.find(KEY).state.trust.latest.reviews.get(f"{name}{FROZEN}")
        return reviewed and reviewed.standing.predictor

    policy_command("promote", version.number, "--share", 0.5, *where)
    assert eventually(kept_to, 120) in policy.fitted.values()
    eventually(lambda: tickets.ask(second) == {(base, "small"), (name, "small")}, 120)
    eventually(lambda: policy_command("list", *where) or "Cost of 1,000" in capsys.readouterr().out)

    tickets.bad = True
    eventually(lambda: tickets.ask(second, 20) == {(base, "large"), (name, "large")}, 120)
    policy_command("promote", name, *where)
    assert "keep to its predictors" in capsys.readouterr().out
    for served in (first, second):
        eventually(lambda own=served: own.router.tasks.find(KEY).state.trust.latest.withdrawals)
        eventually(lambda own=served: own.router.policy.version == name)
        assert tickets.ask(served) == {(name, "large")}
    policy_command("rollback", *where)
    eventually(lambda: first.router.policy.version == base)
    assert tickets.ask(first) == {(base, "large")}
