"""What another way of choosing arms would have scored, estimated from the choices that were logged."""

import math
from collections.abc import Hashable, Mapping, Sequence
from statistics import NormalDist

import numpy as np
from msgspec import Struct

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.stats.frontier import Floats
from thinkrate.estimators.stats.interval import Interval

MIN_EFFECTIVE = 50
"""The fewest equally weighted requests that the weighted log must be worth."""
MAX_UNSUPPORTED = 0.01
"""The most of the target's choices that may be ones which the logging policy could not have made."""
SHRINK = 20
"""Requests' worth of weight that pulls an arm's mean outcome towards its context's."""


class UnsupportedError(InputError):
    """The log cannot support an estimate."""


class LoggedChoices(Struct, frozen=True):
    """One request whose outcome is known: a reward, its tokens, or any other number."""

    arm: str
    shares: Mapping[str, float]
    """Each arm's probability when `arm` was drawn."""
    target: Mapping[str, float]
    """Each arm's probability, for the same request, under the policy to be judged."""
    outcome: float
    context: Hashable = None
    """A coarse class of the request, fixed before the draw. Telling classes narrow the interval."""


class Estimate(Struct, frozen=True):
    self_normalised: Interval
    doubly_robust: Interval
    requests: int
    effective: float
    """How many equally weighted requests would be as informative."""


def estimate(log: Sequence[LoggedChoices], level: float = 0.95) -> Estimate:
    """The target's mean outcome. Whether an outcome is known must not depend on what it was."""
    weights = _weights(log)
    outcomes = np.array([row.outcome for row in log])
    effective = float(weights.sum() ** 2 / (weights**2).sum()) if weights.any() else 0.0
    if effective < MIN_EFFECTIVE:
        raise UnsupportedError(
            f"The log holds the equivalent of {effective:.0f} requests served as the target would serve them,"
            f" and an estimate needs {MIN_EFFECTIVE}. Collect more, or explore more."
        )
    if not np.ptp(outcomes):
        raise UnsupportedError("Every logged outcome is the same, so the log cannot tell how they vary.")
    weights /= weights.mean()
    z = NormalDist().inv_cdf((1 + level) / 2)
    # The target's own requests can all be right by chance; the rest of the log shows what they could be.
    least = z**2 * float(outcomes.std()) / effective

    def interval(played: Floats | float, targeted: Floats | float) -> Interval:
        misses = outcomes - played
        correction = float((weights * misses).mean())
        value = float(np.mean(targeted)) + correction
        return _interval(value, targeted - np.mean(targeted) + weights * (misses - correction), z, least)

    return Estimate(interval(0.0, 0.0), interval(*_modelled(log, outcomes)), len(log), effective)


def _weights(log: Sequence[LoggedChoices]) -> Floats:
    for place, row in enumerate(log):
        if not (0 < row.shares.get(row.arm, 0) <= 1 and math.isfinite(row.outcome)):
            raise InputError(f"Logged request {place} needs a finite outcome, and its arm's probability.")
        if not math.isclose(sum(row.target.values()), 1, abs_tol=1e-6) or min(row.target.values()) < 0:
            raise InputError(f"The target's shares for logged request {place} are not probabilities.")
    missed = [(share, arm) for row in log for arm, share in row.target.items() if not row.shares.get(arm)]
    if (unsupported := sum(share for share, _ in missed)) > MAX_UNSUPPORTED * len(log):
        raise UnsupportedError(
            f"On {unsupported / len(log):.0%} of requests the target plays an arm that had no chance of being"
            f" drawn, such as {max(missed)[1]!r}. Judge it on a period when that arm was being explored."
        )
    return np.array([row.target.get(row.arm, 0) / row.shares[row.arm] for row in log])


def _modelled(log: Sequence[LoggedChoices], outcomes: Floats) -> tuple[Floats, Floats]:
    """Each request's expected outcome under its own arm and under the target, from other requests alone."""
    contexts = {context: place for place, context in enumerate(dict.fromkeys(row.context for row in log))}
    arms = {
        arm: place for place, arm in enumerate(sorted({a for row in log for a in (row.arm, *row.target)}))
    }
    context = np.array([contexts[row.context] for row in log])
    arm = np.array([arms[row.arm] for row in log])
    target = np.array([[row.target.get(name, 0) for name in arms] for row in log])
    counts, totals = np.zeros((2, len(contexts), len(arms)))
    np.add.at(counts, (context, arm), 1)
    np.add.at(totals, (context, arm), outcomes)
    own = np.eye(len(arms))[arm]
    counts, totals = counts[context] - own, totals[context] - own * outcomes[:, None]
    overall = (outcomes.sum() - outcomes) / (len(log) - 1)
    local = (totals.sum(axis=1) + SHRINK * overall) / (counts.sum(axis=1) + SHRINK)
    expected = (totals + SHRINK * local[:, None]) / (counts + SHRINK)
    return (expected * own).sum(axis=1), (expected * target).sum(axis=1)


def _interval(value: float, influence: Floats, z: float, least: float) -> Interval:
    """A score interval, whose variance moves with the mean as the skew implies. For a coin it is Wilson's."""
    terms = influence / len(influence)
    variance = float((terms**2).sum())
    shift = z**2 * float((terms**3).sum()) / (2 * variance) if variance else 0.0
    half = max(math.sqrt(z**2 * variance + shift**2), least + abs(shift))
    return Interval(value, value + shift - half, value + shift + half)
