"""What a restart, or two operators at once, may do to the versions. Two replicas share each kind of store."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support.learning import add_version, policy_command, policy_named
from thinkrate.router.files.policies import load_policy
from thinkrate.router.learning import evaluations, releases
from thinkrate.router.learning.releases import StaleError, decode_releases
from thinkrate.router.offline.evaluation.scorecard import encode_evaluation

FORMATS = Path(__file__).parent.parent / "formats"
FIRST, SECOND, THIRD = map(policy_named, ("first", "second", "third"))


def start(store, policy, folder="policy"):
    releases.begin(store, policy, policy, folder=folder)
    listed = releases.read(store)
    return listed.serving, listed.candidate, listed.held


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


def test_both_formats_of_the_list_are_read():
    old, new = (decode_releases((FORMATS / f"releases-{number}.json").read_text()) for number in (1, 2))
    assert [version.promoted for version in old.versions] == [False, True]
    assert (old.format, old.history, old.held) == (new.format, new.history, new.held)
    assert (new.folder, new.versions[1].evaluation) == ("/srv/policy", "0123456789ab")
