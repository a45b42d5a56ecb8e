"""How much better than `auto` an arm is on one task, given what has been seen.

Rewards alone are far too noisy to tell two depths apart. So the estimate has two factors, each well measured:
how much more an arm's answers are agreed with, which every request shows, and how much accuracy agreement is
worth on this task, which all feedback shows, whatever its arm. Rewards have the last word.
"""

import math

from msgspec import Struct

from thinkrate.policies.bandit.arms import AUTO, Arm
from thinkrate.policies.bandit.history import CONTEST_NOISE, DecayedSums
from thinkrate.policies.bandit.state import ANY, setting
from thinkrate.policies.cost_weights import CostWeights

SURPRISE = 2.0
"""Standard errors from a prior past which evidence shows it to be wrong, and it gives way."""
EXCHANGE = 0.8
"""The accuracy that a unit of agreement is worth, until feedback says otherwise."""
EXCHANGE_ERROR = 0.25
POLICY_ERROR = 1.5
"""How far the policy may misjudge what a change in cost buys, as a multiple of that change."""
UNEXPLAINED = 0.002
UNKNOWN_ERROR = 0.03
"""The error in an arm's accuracy that agreement cannot reveal: for plain samples, and for the rest."""
REWARD_NOISE = 0.15
GAIN_NOISE = 0.5
"""The variance of one request's gain in agreement, as a multiple of the mean gain."""
LEAST_GAIN = 0.02
AUDIT_WORTH = 3.0
"""An audit scores both arms on one question, so it is worth this many pairs of requests."""


class Normal(Struct, frozen=True):
    mean: float
    variance: float

    def given(self, observed: float, precision: float) -> "Normal":
        if not precision:
            return self
        doubt = max(self.variance, (observed - self.mean) ** 2 - SURPRISE**2 / precision)
        variance = 1 / (1 / doubt + precision)
        return Normal(self.mean + variance * precision * (observed - self.mean), variance)

    @property
    def error(self) -> float:
        return math.sqrt(self.variance)


class Advantage(Struct, frozen=True):
    """An arm less another. Utility is accuracy less cost, and tokens are in typical samples."""

    utility: Normal
    cost: float
    tokens: float


NO_LEAD = Advantage(Normal(0.0, 0.0), 0.0, 0.0)


def exchange(memory: DecayedSums) -> Normal:
    """The accuracy that a unit of agreement is worth."""
    weight, won = max(memory.total(ANY, "contest"), 0), memory.total(ANY, "contest_won")
    return Normal(EXCHANGE, EXCHANGE_ERROR**2).given(won / (weight or 1), weight / CONTEST_NOISE)


def mean_of(memory: DecayedSums, where: str, name: str, prior: float) -> float:
    return (memory.total(where, name) + prior) / (max(memory.total(where, "plays"), 0) + 1)


def lead(memory: DecayedSums, arm: Arm, weights: CostWeights) -> Advantage:
    ours, auto = setting(arm.name, weights), setting(AUTO, weights)
    cost, _, count = _cost(memory, ours, auto, weights)
    usual = weights.price * mean_of(memory, auto, "tokens", 2) + weights.wait_price
    cost_variance = (usual + max(cost, 0)) ** 2 / (count + 1)
    if not arm.replayable:
        return _rewarded(memory, ours, auto, weights, Normal(0.0, UNKNOWN_ERROR**2 + cost**2))
    # The policy buys agreement for as long as it is worth its cost. So a small change should break even.
    paid = cost / EXCHANGE
    prior = Normal(paid, UNEXPLAINED**2 + POLICY_ERROR**2 * (paid**2 + cost_variance))
    noise = GAIN_NOISE * max(LEAST_GAIN, *(mean_of(memory, each, "gain", 0) for each in (ours, auto)))
    agreement = prior.given(_measured(memory, ours, auto, "gain", "audit_agreement")[0], count / noise)
    rate = exchange(memory)
    variance = (rate.mean**2 + rate.variance) * agreement.variance + agreement.mean**2 * rate.variance
    utility = Normal(rate.mean * agreement.mean - cost, variance + cost_variance + UNEXPLAINED**2)
    return _rewarded(memory, ours, auto, weights, utility)


def rewarded_lead(
    memory: DecayedSums, arm: str, against: str, weights: CostWeights, expected: float
) -> Advantage:
    """One arm less another, where agreement tells nothing, and recordings gave the `expected` utility."""
    prior = Normal(expected, UNKNOWN_ERROR**2)
    return _rewarded(memory, setting(arm, weights), setting(against, weights), weights, prior)


def _rewarded(
    memory: DecayedSums, ours: str, theirs: str, weights: CostWeights, utility: Normal
) -> Advantage:
    cost, tokens, _ = _cost(memory, ours, theirs, weights)
    accuracy, rewards = memory.contrast(ours, theirs, "reward", "rewards")
    return Advantage(utility.given(accuracy - cost, rewards / REWARD_NOISE), cost, tokens)


def _cost(memory: DecayedSums, ours: str, theirs: str, weights: CostWeights) -> tuple[float, float, float]:
    """The extra cost and tokens, and the pairs of requests that they were measured on."""
    tokens, count = _measured(memory, ours, theirs, "tokens", "audit_tokens")
    wait, _ = _measured(memory, ours, theirs, "wait", "audit_wait")
    return weights.price * tokens + weights.wait_price * wait, tokens, count


def _measured(memory: DecayedSums, ours: str, theirs: str, served: str, audited: str) -> tuple[float, float]:
    by_requests, plays = memory.contrast(ours, theirs, served, "plays")
    by_audits, audits = memory.contrast(ours, theirs, audited, "audits")
    count = plays + AUDIT_WORTH * audits
    return (by_requests * plays + AUDIT_WORTH * by_audits * audits) / (count or 1), count
