"""What a restart, or two operators at once, may do to the versions. Two replicas share each kind of store."""

from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support.learning import add_version, policy_command, policy_named, rate, report_of, store_of
from tests.support.serving import serving, settings_from
from tests.support.wire import MODEL, eventually, in_thread
from thinkrate.router.files.policies import load_policy, save_policy
from thinkrate.router.learning.settings import StoreLocation
from thinkrate.router.learning.versions import evaluations, releases
from thinkrate.router.learning.versions.publishing import publish, publish_evaluation
from thinkrate.router.learning.versions.releases import StaleError, decode_releases
from thinkrate.router.offline.evaluation.scorecard import encode_evaluation

FORMATS = Path(__file__).parent.parent / "formats"
FIRST, SECOND, THIRD = map(policy_named, ("first", "second", "third"))


def start(store, policy, folder="policy"):
    releases.begin(store, policy, policy, folder=folder)
    listed = releases.read(store)
    return listed.serving, listed.candidate, listed.held


@pytest.fixture
def replicas(wire, store_options, tmp_path):
    """`with replicas()` starts two routers on the folder `policy`. On Redis they share no state."""
    save_policy(FIRST, tmp_path / "policy")

    @contextmanager
    def started():
        options = {"upstream": [wire.url], "policy": tmp_path / "policy", "mlflow": "off"} | store_options
        other = {"state": tmp_path / "other"} if store_options["redis"] else {}
        with ExitStack() as stack:
            pair = [
                stack.enter_context(in_thread(serving(settings_from(**options | own), MODEL)))
                for own in ({}, other)
            ]
            eventually(lambda: all(each.app.state.learning.releases.serving for each in pair))
            yield pair

    return started


def train_over_the_folder(policy, store_options, tmp_path):
    save_policy(policy, tmp_path / "policy")
    publish(policy, StoreLocation(mlflow="off", **store_options))


def shares(replica):
    learning = replica.app.state.learning
    return replica.router.policy.version, learning.releases.candidate, learning.releases.share


@pytest.mark.parametrize("undone", [False, True], ids=["on trial", "rolled back"])
def test_a_restart_changes_nothing(replicas, store_options, tmp_path, undone):
    with replicas() as (replica, _):
        train_over_the_folder(SECOND, store_options, tmp_path)
        releases.promote(store_of(replica), "second", 1 if undone else 0.1)
        if undone:
            releases.rollback(store_of(replica))
    with replicas() as pair:
        assert list(map(shares, pair)) == [("first", None, 0) if undone else ("first", "second", 0.1)] * 2
        assert releases.read(store_of(pair[0])).held == undone


@pytest.mark.parametrize("store_options", ["redis"], indirect=True)
def test_a_restart_with_redis_down_does_not_serve_the_trial(
    replicas, store_options, redis_server, wire, serve, tmp_path
):
    with replicas() as (replica, _):
        train_over_the_folder(SECOND, store_options, tmp_path)
        releases.promote(store_of(replica), "second", 0.1)
        eventually(lambda: list(store_options["state"].glob("last-good/*/folder")))
    redis_server.kill()
    served = serve(wire.url, policy=tmp_path / "policy", mlflow="off", **store_options)
    assert served.chat().thinkrate["policy"] == "first"


def test_two_admins_who_roll_back_the_same_version_undo_only_that(replicas):
    with replicas() as pair:
        store = store_of(pair[0])
        for policy in (SECOND, THIRD):
            releases.promote(store, add_version(store, policy))
        eventually(lambda: all(each.app.state.learning.releases.undoable == "third" for each in pair))
        assert releases.rollback(store, "third").serving == "second"
        with pytest.raises(StaleError, match="second serves now, not third"):
            releases.rollback(store_of(pair[1]), "third")
        eventually(lambda: [replica.chat().thinkrate["policy"] for replica in pair] == ["second"] * 2)


def test_every_rating_across_a_restart_is_counted(replicas):
    def rate_some(pair):
        for number in range(10):
            id = pair[number % 2].chat(thinkrate={"task": "crates"}).id
            assert rate(pair[1 - number % 2], id, answer=42).status_code == 200

    with replicas() as pair:
        rate_some(pair)
    with replicas() as pair:
        rate_some(pair)
        eventually(lambda: all((report := report_of(each)) and report.rewards == 20 for each in pair))


def test_an_evaluation_follows_its_version_to_every_replica(replicas, store_options, tmp_path):
    evaluation = replace(evaluations.beside(load_policy(None), None), policy="first")
    (tmp_path / "policy" / "evaluation.json").write_bytes(encode_evaluation(evaluation))
    with replicas():
        train_over_the_folder(SECOND, store_options, tmp_path)
    with replicas() as pair:
        store = store_of(pair[1])
        assert evaluations.of_version(store, "first") == evaluation
        assert evaluations.of_version(store, "second") is None
        publish_evaluation(replace(evaluation, policy="second"), StoreLocation(mlflow="off", **store_options))
        assert evaluations.of_version(store, "second").policy == "second"


def test_a_new_policy_at_start_is_a_deployment(store):
    start(store, FIRST)
    assert start(store, SECOND) == ("second", None, False)
    assert start(store, FIRST) == ("first", None, False)


def test_a_policy_trained_over_the_old_folder_overrules_no_decision(store):
    start(store, FIRST)
    releases.promote(store, add_version(store, SECOND), 0.1)
    assert start(store, SECOND) == start(store, THIRD) == ("first", "second", False)
    releases.rollback(store)
    assert start(store, SECOND) == start(store, THIRD) == start(store, FIRST) == ("first", None, True)
    releases.resume(store)
    assert start(store, SECOND) == start(store, SECOND, "another") == ("first", None, False)


def test_a_trial_that_lost_to_another_version_stays_lost(store):
    start(store, FIRST)
    releases.promote(store, add_version(store, SECOND), 0.1)
    releases.promote(store, add_version(store, THIRD))
    assert start(store, SECOND) == ("third", None, False)


def test_a_new_policy_in_a_new_folder_is_asked_for_even_after_a_rollback(store):
    start(store, FIRST)
    releases.promote(store, add_version(store, SECOND))
    releases.rollback(store)
    assert start(store, THIRD, "another") == ("third", None, False)


def test_commands_name_the_version_that_they_expect(store, store_options):
    where = ["--mlflow", "off", "--state", store_options["state"]]
    where += ["--redis", store_options["redis"]] if store_options["redis"] else []
    start(store, FIRST)
    for policy in (SECOND, THIRD):
        add_version(store, policy)
    policy_command("promote", "second", "--expect", "first", *where)
    with pytest.raises(StaleError, match="the serving version is second, not first"):
        policy_command("promote", "third", "--expect", "first", *where)
    policy_command("promote", "third", "--share", "0.1", "--expect", "second", *where)
    with pytest.raises(StaleError, match="third is on trial now, not second"):
        policy_command("rollback", "--expect", "second", *where)
    policy_command("rollback", "--expect", "third", *where)
    with pytest.raises(StaleError, match="second serves now, not third"):
        policy_command("rollback", "--expect", "third", *where)
    assert releases.read(store).history == ["first", "second"]


def test_an_evaluation_in_the_folder_is_kept_only_if_it_is_of_that_policy(store, tmp_path):
    shipped = evaluations.beside(load_policy(None), None)
    scored = shipped.slices[0]
    same = replace(SECOND, card=replace(SECOND.card, questions=scored.questions, labelled=scored.labelled))
    other = replace(THIRD, card=replace(same.card, questions=scored.questions + 1))
    for policy, named, kept in ((FIRST, "second", False), (other, None, False), (same, None, True)):
        (tmp_path / "evaluation.json").write_bytes(encode_evaluation(replace(shipped, policy=named)))
        add_version(store, policy)
        evaluations.adopt(store, policy, tmp_path)
        assert (evaluations.stored(store, policy.version) is not None) == kept


def test_every_format_of_the_list_is_read():
    old, new, newest = (decode_releases((FORMATS / f"releases-{n}.json").read_text()) for n in (1, 2, 3))
    assert newest.versions[:2] == new.versions and (newest.frozen, new.frozen) == (True, False)
    assert [version.promoted for version in old.versions] == [False, True]
    assert (old.format, old.history, old.held) == (new.format, new.history, new.held)
    assert (new.folder, new.versions[1].evaluation) == ("/srv/policy", "0123456789ab")
