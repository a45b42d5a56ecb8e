import pytest

from tests.support.traffic import POLICY
from thinkrate.estimators.records import Record, Sample
from thinkrate.policies.bandit.arms import arms_from
from thinkrate.policies.bandit.selection import Draw
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.router.learning.bandit.rewards import (
    ServedRequest,
    audit_update,
    feedback_update,
    request_update,
)


def played(answers, returned="a", complete=False, cap=None, together=1):
    """A dash stands for a sample that was cancelled, and a question mark for one with no answer."""
    samples = [
        Sample(
            100, each if each.isalpha() else None, "cancelled" if each == "-" else "finished", n // together
        )
        for n, each in enumerate(answers)
    ]
    draw = Draw("auto", {"auto": 1.0}, CostWeights(0.01), 0.1, cap)
    return ServedRequest(
        Record("r", samples, complete=complete), draw, returned, 100 * len(samples), 200, 100.0
    )


def named(update, arm=None):
    return {name: value for (at, name), value in update.items() if arm in (None, at.split("@")[0])}


def test_a_request_is_compared_with_its_own_first_sample():
    overturned, confirmed = (named(request_update(played(answers))) for answers in ("baaa", "abaa"))
    assert 0.5 < overturned["gain"] < 1
    assert (confirmed["gain"], confirmed["tokens"], confirmed["wait"]) == (0, 4, 2)


def test_samples_that_began_together_share_the_comparison():
    alone = named(request_update(played("baaa")))["gain"]
    for answers in ("baaa", "abaa"):
        assert named(request_update(played(answers, together=2)))["gain"] == pytest.approx(alone / 2)


def test_samples_that_give_no_answer_are_no_gain_and_still_a_cost():
    one, many = (named(request_update(played("?" * count, None))) for count in (1, 8))
    assert one["gain"] < many["gain"] == 0
    assert many["tokens"] == 8


def test_a_request_with_a_low_cap_says_nothing_of_its_arm():
    capped = played("aa", cap=2)
    assert named(request_update(capped) | feedback_update(capped, 1.0)) == {"requests": 1, "feedback": 1}


def test_an_audit_scores_every_arm_that_its_samples_can_replay():
    arms = arms_from(["single", "vote:samples=16,wait=true", "vote:samples=17"])
    update = audit_update(played("aaab" * 4, complete=True), POLICY, arms)
    vote, single = named(update, "vote:samples=16,wait=true"), named(update, "single")
    assert (vote["audits"], vote["audit_tokens"], single["audit_tokens"]) == (1, 16, 1)
    assert single["audit_agreement"] < vote["audit_agreement"] < 1
    assert named(update, "auto")["audits"] == 1
    assert not named(update, "vote:samples=17")


@pytest.mark.parametrize("request_", [played("a" * 20), played("a" * 15 + "-", complete=True)])
def test_only_a_whole_audit_is_replayed(request_):
    assert audit_update(request_, POLICY, arms_from()) == {}


def test_the_right_answer_grades_every_sample():
    def shown(feedback):
        sums = named(feedback_update(played("baaa"), feedback))
        return sums["reward"], sums["contest_won"] / sums["contest"] ** 0.5

    assert shown("a") == shown(1.0) == pytest.approx((1, 1))
    assert shown("b") == pytest.approx((0, -1))
    assert shown("c") == (0, 0)
    assert -1 < shown(0.0)[1] < 0


@pytest.mark.parametrize("request_", [played("aaa"), played("", returned=None)])
def test_without_disagreement_a_reward_is_only_a_reward(request_):
    assert named(feedback_update(request_, 0.25)) == {"feedback": 1, "rewards": 1, "reward": 0.25}
