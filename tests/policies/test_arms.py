import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.traffic import POLICY, traffic_records
from thinkrate.estimators.errors import InputError
from thinkrate.policies.bandit.arms import MAX_ARMS, arms_from
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.policies.strategies.race import Race
from thinkrate.policies.strategies.vote import Vote
from thinkrate.router.files.policies import load_policy
from thinkrate.router.replay.datasets import permutations, questions_from
from thinkrate.router.replay.driver import replay


def test_a_name_describes_its_strategy_and_auto_comes_first():
    auto, race, vote = arms_from(["race:lead=3,samples=9", "auto", "vote:wait=true", "vote:wait=true"])
    assert (auto.name, race.fixed, vote.fixed) == ("auto", Race(lead=3, samples=9), Vote(wait=True))


def test_auto_runs_at_a_multiple_of_both_prices_under_the_same_ceiling():
    policy = load_policy(None)
    arm = arms_from(["auto:times=4"])[1]
    assert arm.strategy(policy, CostWeights(0.002, 0.001, 3), 7) == policy.auto(
        CostWeights(0.008, 0.004, 3), 7
    )


def test_nested_samples_count_against_a_cap():
    arm = arms_from(["vote:samples=3,of=first_finish"])[1]
    assert (arm.replayable, arm.samples) == (True, 12)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("guess", "Unknown strategy"),
        ("race:lead=0", "lead"),
        ("race:leed=2", "leed"),
        ("auto:samples=2", "only `times`"),
        ("auto:times=0", "only `times`"),
        ("auto:times=NaN", "only `times`"),
        ("auto:times=true", "only `times`"),
        ("vote|8", "Write it like"),
        ("", "Write it like"),
        ("vote:samples=" + "9" * 5000, "Write it like"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_name_is_refused_with_its_cause(name, cause):
    with pytest.raises(InputError, match=cause):
        arms_from([name])


def test_too_many_arms_are_refused():
    with pytest.raises(InputError, match=f"at most {MAX_ARMS}"):
        arms_from([f"vote:samples={n + 1}" for n in range(MAX_ARMS)])


@given(st.from_regex(r"(auto|race|vote)(:(times|lead|of|samples)=[-0-9a-z.]{1,6})?", fullmatch=True))
def test_any_name_is_an_arm_or_an_input_error(name):
    try:
        assert arms_from([name])[-1].name == name
    except InputError as error:
        assert str(error)


def test_a_fixed_arm_runs_under_an_effort_s_ceiling_only_if_its_task_can_afford_it():
    (question,) = questions_from(traffic_records("certain", 1))
    _, cheap, dear = arms_from(["vote:samples=3,wait=true", "vote:samples=8,wait=true"])

    def samples(arm, effort):
        (episode,) = replay(arm.served(POLICY, POLICY.efforts[effort], 40), permutations([question], 1))
        return len(episode.ledger.calls)

    assert (samples(cheap, "medium"), samples(dear, "high")) == (3, 8)
    assert samples(dear, "medium") <= 3
