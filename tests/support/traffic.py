"""Made-up traffic whose best arm is known."""

from functools import cache
from random import Random

from msgspec.structs import replace

from thinkrate.estimators.records import Record, Sample
from thinkrate.policies.auto.fallback import Measured
from thinkrate.policies.card import Position
from thinkrate.policies.cost_weights import CostWeights, Metrics
from thinkrate.router.files.policies import load_policy
from thinkrate.router.offline.simulation.arm_table import ArmTable
from thinkrate.router.replay.datasets import questions_from

RACES = {
    0.04: Measured(1, 2, 0, Metrics(0.852, 1.0, 1.0)),
    0.01: Measured(2, 4, 0, Metrics(0.877, 2.8, 1.7)),
    0.005: Measured(2, 8, 0, Metrics(0.884, 3.6, 2.3)),
    0.002: Measured(3, 16, 0, Metrics(0.890, 6.3, 3.0)),
}
_SHIPPED = load_policy(None)
POLICY = replace(
    _SHIPPED,
    predictor=None,
    races=list(RACES.values()),
    disagreement=0.11,
    card=replace(
        _SHIPPED.card, curve=[Position(CostWeights(price), race.result) for price, race in RACES.items()]
    ),
)
"""Races at known prices, so that retraining the policy that ships changes no test of the bandit."""
ANSWERS = {
    "scattered": ["1"] * 12 + [str(n) for n in range(2, 14)],
    "misleading": ["1"] * 9 + ["2"] * 15,
    "certain": ["1"] * 24,
}
"""The right answer is 1. A vote repairs scattered mistakes, and repeats a misleading one."""
LENGTHS = {"scattered": 1000, "misleading": 3000, "certain": 300}


def traffic_records(kind, count=30):
    rng = Random(0)
    return [
        Record(
            f"{kind}-{number}",
            [Sample(int(LENGTHS[kind] * rng.uniform(0.7, 1.3)), answer) for answer in ANSWERS[kind]],
            answer="1",
            model=kind,
        )
        for number in range(count)
    ]


@cache
def traffic_table(kind):
    return ArmTable(questions_from(traffic_records(kind)), POLICY, 12)
