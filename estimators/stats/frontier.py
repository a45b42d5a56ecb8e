"""Compare curves of accuracy against tokens, with a bootstrap over questions.

A curve is two arrays of shape (resamples, settings). A strategy may split its traffic between two
settings, so what it offers is the upper hull of its points.
"""

import numpy as np
from numpy.typing import NDArray

from thinkrate.estimators.stats.interval import Interval

RESAMPLES = 1000
_BLOCK = 100
_EXACT = 1e-9

Floats = NDArray[np.float64]


def bootstrap(values: Floats, keys: NDArray[np.int64]) -> Floats:
    """The mean over the first axis, followed by that mean for each resample of the keys.

    Rows with one key are drawn together. Every column sees the same draws, so differences are paired.
    """
    _, members, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    count = len(sizes)
    sums = np.zeros((count, values[0].size))
    np.add.at(sums, members, values.reshape(len(values), -1))
    random = np.random.default_rng(0)
    means = [sums.sum(axis=0, keepdims=True) / len(values)]
    for _ in range(RESAMPLES // _BLOCK):
        weights = random.multinomial(count, np.full(count, 1 / count), _BLOCK).astype(float)
        means.append(weights @ sums / (weights @ sizes)[:, None])
    return np.concatenate(means).reshape(-1, *values.shape[1:])


def interval(estimates: Floats, level: float = 0.95) -> Interval:
    """Sum up one column of `bootstrap`."""
    low, high = np.quantile(estimates[1:], ((1 - level) / 2, (1 + level) / 2))
    return Interval(float(estimates[0]), float(low), float(high))


def unbeaten(costs: Floats) -> list[int]:
    """The rows that no other betters in one column without being worse in another; of equals, the first."""
    no_worse = (costs[:, None] <= costs + _EXACT).all(axis=2)
    earlier = np.triu(np.ones_like(no_worse), 1)
    return list(map(int, np.flatnonzero(~(no_worse & (earlier | ~no_worse.T)).any(axis=0))))


def accuracy_at(tokens: Floats, accuracy: Floats, budget: Floats) -> Floats:
    """The best accuracy for at most `budget` mean tokens; the cheapest setting's, if none is so cheap."""
    return _highest(tokens, accuracy, np.maximum(budget, tokens.min(axis=1)))


def tokens_for(tokens: Floats, accuracy: Floats, target: Floats) -> Floats:
    """The fewest mean tokens that reach the target accuracy, or else the curve's best accuracy."""
    return -_highest(-accuracy, -tokens, -np.minimum(target, accuracy.max(axis=1)))


def tokens_no_slower(tokens: Floats, accuracy: Floats, wait: Floats, target: Floats, limit: Floats) -> Floats:
    """The fewest mean tokens that reach the target accuracy within a mean wait; infinite if none do."""
    slacks = accuracy - target[:, None] + _EXACT, limit[:, None] - wait + _EXACT
    fewest: Floats = np.full(len(tokens), np.inf)
    for point in range(tokens.shape[1]):
        # The shares of traffic that can move from this point to each other, with neither slack negative.
        low, high = np.zeros_like(tokens), np.ones_like(tokens)
        for slack in slacks:
            own = slack[:, [point]]
            edge = np.divide(
                own, own - slack, out=np.full_like(slack, np.inf), where=(own < 0) != (slack < 0)
            )
            low = np.where(own < 0, np.maximum(low, edge), low)
            high = np.where(own < 0, high, np.minimum(high, edge))
        extra = tokens - tokens[:, [point]]
        mixed = tokens[:, [point]] + extra * np.where(extra > 0, low.clip(0, 1), high)
        fewest = np.minimum(fewest, np.where(low <= high, mixed, np.inf).min(axis=1))
    return fewest


def _highest(x: Floats, y: Floats, limit: Floats) -> Floats:
    """The highest y of a mix of two points whose x is at most the limit."""
    best: Floats = np.full(len(x), -np.inf)
    for point in range(x.shape[1]):
        room, run = limit - x[:, point], x - x[:, [point]]
        share = np.divide(room[:, None], run, out=np.zeros_like(run), where=run > _EXACT).clip(0, 1)
        mixed = y[:, point] + (share * (y - y[:, [point]])).max(axis=1)
        best = np.where(room >= -_EXACT, np.maximum(best, mixed), best)
    return best
