"""What the policy's own estimates say of each arm, before any traffic.

The policy buys tokens for as long as it expects them to be worth their price. So if it is right, the
tokens that it adds between two prices buy accuracy at a rate between those prices, and the curve of
spend against price in its card gives the whole frontier. Each stretch of that frontier may prove
steeper or flatter on real traffic, and neighbouring stretches err together.
"""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from thinkrate.policies.bandit.arms import Arm
from thinkrate.policies.bandit.history import Floats
from thinkrate.policies.card import Position
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.policies.policy import Policy
from thinkrate.policies.strategies.first_finish import FirstFinish
from thinkrate.policies.strategies.race import Race
from thinkrate.policies.strategies.single import Single

LOG_PRICES = np.linspace(0, -16, 49)
SLOPE_ERROR = 0.5
"""How far the frontier's slope may be out, as a share of itself."""
SLOPE_REACH = 3.0
"""Doublings of the price over which that error persists."""
AUTO_ERROR = 0.06
EFFICIENCY = {"race": 0.9, "first": 0.2, "other": 0.75}
"""The share of the frontier's gain that a fixed arm is expected to get for the same tokens."""
FIXED_ERROR = 0.006
UNKNOWN_ERROR = 0.03
UNKNOWN_TOKENS = 4.0
WAIT_SHARE = 0.57
"""The wait that goes with each further token of `auto`."""
UNANSWERED = 0.005
"""What a lone sample loses by sometimes giving no answer."""
KINSHIP = 0.7
"""The correlation between the errors of arms that run the same strategy."""

_Guess = tuple[float, float, float, float]
"""The tokens at which the frontier gains as much, the arm's own tokens and wait, and its efficiency."""
_STRETCHES = (LOG_PRICES[1:] + LOG_PRICES[:-1]) / 2
_SLOPES = SLOPE_ERROR**2 * np.exp(-np.abs(_STRETCHES[:, None] - _STRETCHES) / SLOPE_REACH)


class Prior(Struct, frozen=True):
    """By arm. Tokens and wait are in typical samples."""

    tokens: Floats
    wait: Floats
    gain: Floats
    """Accuracy over the first answer."""
    efficiency: Floats
    covariance: Floats
    """Of utility."""


def prior(policy: Policy, arms: Sequence[Arm], weights: CostWeights) -> Prior:
    curve = [
        position for position in policy.card.curve if position.weights == CostWeights(position.weights.price)
    ]
    spend = _spend(curve)
    depth, tokens, wait, efficiency = np.transpose(
        [_fixed(arm, policy) if arm.fixed else _auto(arm, policy, weights, spend) for arm in arms]
    )
    bought = np.clip(depth[:, None] - spend[:-1], 0, np.diff(spend)) * 2**_STRETCHES * efficiency[:, None]
    gain = bought.sum(axis=1) - UNANSWERED * np.array([isinstance(arm.fixed, Single) for arm in arms])
    own = np.array([_own_error(arm, each) for arm, each in zip(arms, gain, strict=True)])
    kin = np.array([[a.fixed is not None and type(a.fixed) is type(b.fixed) for a in arms] for b in arms])
    correlation = np.maximum(KINSHIP * kin, np.eye(len(arms)))
    return Prior(
        tokens, wait, gain, efficiency, bought @ _SLOPES @ bought.T + np.outer(own, own) * correlation
    )


def _spend(curve: Sequence[Position]) -> Floats:
    """Tokens at each of `LOG_PRICES`: the curve made monotonic, and one sample beyond its end."""
    prices = np.sort([_doublings(position.weights) for position in curve])
    tokens = np.sort([max(position.result.tokens, 1) for position in curve])
    spend: Floats = np.interp(-LOG_PRICES, [min(prices, default=1) - 1, *prices], [1, *tokens])
    return spend


def _doublings(weights: CostWeights) -> float:
    return -math.log2(max(weights.price + WAIT_SHARE * weights.wait_price, 1e-9))


def _auto(arm: Arm, policy: Policy, weights: CostWeights, spend: Floats) -> _Guess:
    """As deep as with no price on the wait, less the wait that the nearest measured position saved."""

    def depth(at: CostWeights) -> float:
        return min(float(np.interp(_doublings(at), -LOG_PRICES, spend)), at.ceiling or math.inf)

    def distance(position: Position) -> float:
        other = position.weights
        haste = other.wait_price * 2 ** _doublings(other) - weights.wait_price * 2 ** _doublings(weights)
        return abs(_doublings(other) - _doublings(weights)) + 3 * abs(haste)

    own = depth(arm.weights(weights))
    tokens, wait = own, 1 + WAIT_SHARE * (own - 1)
    if weights.wait_price and (near := min(policy.card.curve, key=distance, default=None)):
        theirs = depth(near.weights)
        likeness = min(own / theirs, 1)
        tokens += likeness * (near.result.tokens - theirs)
        wait += likeness * (near.result.wait - 1 - WAIT_SHARE * (theirs - 1))
    return own, max(tokens, 1), max(wait, 0.5), 1.0


def _fixed(arm: Arm, policy: Policy) -> _Guess:
    """As training measured the same race, where it did."""
    strategy, samples = arm.fixed, arm.samples
    if not arm.replayable:
        return UNKNOWN_TOKENS, UNKNOWN_TOKENS, 2.0, EFFICIENCY["other"]
    shape, kind, tokens, wait = None, "other", max(1, 0.9 * samples), 1.5 if samples > 1 else 1
    if isinstance(strategy, FirstFinish):
        shape, kind, tokens, wait = (1, samples, samples - 1), "first", samples**0.7, samples**-0.3
    elif isinstance(strategy, Race):
        shape, kind = (strategy.lead, samples, strategy.spare), "race" if strategy.lead > 1 else "first"
        tokens = min(tokens, strategy.lead**1.65 + 0.7 * strategy.spare)
    for race in policy.races:
        if (race.lead, race.samples, race.spare) == shape:
            tokens, wait = race.result.tokens, race.result.wait
    return tokens, tokens, wait, EFFICIENCY[kind]


def _own_error(arm: Arm, gain: float) -> float:
    """What the frontier cannot explain."""
    if isinstance(arm.fixed, Single):
        return UNANSWERED
    if arm.fixed is None:
        return AUTO_ERROR * gain
    return FIXED_ERROR if arm.replayable else UNKNOWN_ERROR
