import numpy as np
import pytest
from msgspec.structs import replace

from tests.support.traffic import POLICY, traffic_records, traffic_table
from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Sample
from thinkrate.policies.bandit import state as evidence
from thinkrate.policies.bandit.arms import Arm, arms_from
from thinkrate.policies.bandit.selection import Bandit
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.router.offline.simulation.arm_table import ArmTable
from thinkrate.router.offline.simulation.run import MODEL, Conditions, regrets, simulate, stream
from thinkrate.router.replay.datasets import questions_from

ARMS = arms_from()
WEIGHTS = CostWeights(0.01)


def run(*kinds, weights=WEIGHTS, **options):
    """The bandit's regret and the frozen policy's, by request, and the run."""
    conditions = Conditions(**{"requests": 4000, **options})
    phases = stream([traffic_table(kind) for kind in kinds], conditions, 0)
    regret, result = regrets(phases, ARMS, weights), simulate(phases, ARMS, weights, conditions, 0)
    return (result.shares * regret).sum(axis=1), regret[:, 0], result


def report(result):
    return Bandit(POLICY, ARMS, result.state).report(MODEL, WEIGHTS)


def test_with_nothing_to_learn_from_it_is_the_frozen_policy():
    learning, frozen, _ = run("scattered", feedback=0)
    assert np.array_equal(learning, frozen)


@pytest.mark.parametrize("answers", [False, True])
def test_feedback_teaches_that_the_majority_misleads(answers):
    learning, frozen, result = run("misleading", weights=CostWeights(0.005), answers=answers)
    assert frozen.mean() > 0.03
    assert learning[-2000:].mean() < 0.3 * frozen.mean()
    assert report(result).exchange < 0.6


def test_audits_alone_teach_that_deeper_votes_pay():
    learning, frozen, result = run("scattered", weights=CostWeights(0.03), feedback=0, audits=0.01)
    assert frozen.mean() > 0.03
    assert learning[-2000:].mean() < 0.3 * frozen.mean()
    assert 0 < result.audit_cost.mean() < 0.01 * 24 * 0.03


def test_it_follows_an_unannounced_change():
    learning, frozen, _ = run("scattered", "misleading", weights=CostWeights(0.005), requests=12_000)
    assert learning[-1000:].mean() < 0.3 * frozen[-1000:].mean()


def test_late_feedback_is_not_learned_early():
    *_, result = run("scattered", delay=2000)
    assert (result.shares[:2000, 0] == 1).all()
    assert (result.shares[2500:, 0] < 1).any()


def test_noise_reaches_the_rewards():
    *_, result = run("certain", noise=0.25, feedback=1)
    assert sum(v for key, v in result.state.items() if "|reward|" in key) == pytest.approx(3000, abs=120)


def test_the_state_stays_bounded():
    *_, result = run("certain", requests=20_000)
    epochs = evidence.histories(result.state)[MODEL]
    assert len(epochs) <= evidence.EPOCHS < max(epochs)


def test_a_recorded_arm_is_learned_from_feedback():
    records = [
        replace(record, arms={"reflect": [Sample(6000, "1")]}) for record in traffic_records("misleading")
    ]
    table, arms = (
        ArmTable(questions_from(records), POLICY, 4),
        (*arms_from(["single"]), Arm("reflect", fixed=object())),
    )
    conditions = Conditions(requests=4000, audits=0.002)
    result = simulate(stream([table], conditions, 0), arms, WEIGHTS, conditions, 0)
    assert result.shares[-500:, 2].mean() > 0.85
    with pytest.raises(InputError, match="30 questions have no recorded run"):
        traffic_table("certain").runs(arms[2], WEIGHTS)
