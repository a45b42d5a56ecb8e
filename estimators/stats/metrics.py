"""Metrics of test-time scaling, and of a predictor."""

import itertools
import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from numpy.typing import ArrayLike

APART = 0.2
"""The share by which two budgets must differ. Between closer ones, the slope is mostly noise."""


def pass_at_k(samples: int, right: int, k: int) -> float:
    """The unbiased estimate of the chance that one of `k` samples is right (arXiv 2107.03374)."""
    return 1 - math.comb(samples - right, k) / math.comb(samples, k)


def control(generated: ArrayLike, low: float, high: float) -> float:
    """The share of queries whose tokens lie within the bounds, both included."""
    tokens = np.asarray(generated)
    return float(np.mean((low <= tokens) & (tokens <= high)))


def mean_deviation(generated: ArrayLike, target: float) -> float:
    return float(np.mean(np.abs(np.asarray(generated) / target - 1)))


def rmse(generated: ArrayLike, target: float) -> float:
    """The root of the mean squared deviation, as a share of the target."""
    return math.sqrt(np.mean((np.asarray(generated) / target - 1) ** 2))


def scaling(budgets: Sequence[float], accuracies: Sequence[float]) -> float | None:
    """The mean slope of accuracy over all pairs of budgets that are `APART`. None if there is none."""
    pairs = itertools.combinations(zip(budgets, accuracies, strict=True), 2)
    slopes = [
        (second - first) / (b - a) for (a, first), (b, second) in pairs if abs(b - a) > APART * max(a, b)
    ]
    return fmean(slopes) if slopes else None


def underthinking(wrong: Sequence[tuple[float | None, float]]) -> float:
    """The mean share of a wrong response that came after its first correct thought (arXiv 2501.18585).

    Each response is (tokens up to the end of that thought, or None if it had none; all its tokens).
    """
    return fmean(0.0 if useful is None else 1 - useful / total for useful, total in wrong)


def auc(predicted: ArrayLike, happened: ArrayLike) -> float | None:
    """The area under the ROC curve. None if the event always happened, or never did."""
    chances, events = np.asarray(predicted, float), np.asarray(happened, bool)
    if events.all() or not events.any():
        return None
    others = np.sort(chances[~events])
    outranked = (np.searchsorted(others, chances[events], side) for side in ("left", "right"))
    return float(np.mean(list(outranked)) / len(others))


def brier(predicted: ArrayLike, happened: ArrayLike) -> float:
    return float(np.mean((np.asarray(predicted, float) - np.asarray(happened, float)) ** 2))


def reliability(predicted: ArrayLike, happened: ArrayLike, bins: int = 10) -> list[tuple[float, float, int]]:
    """(Mean prediction, share that happened, count) for each occupied bin of equal width."""
    chances, events = np.asarray(predicted, float), np.asarray(happened, float)
    place = np.clip((chances * bins).astype(int), 0, bins - 1)
    members = (place == index for index in np.unique(place))
    return [(float(chances[m].mean()), float(events[m].mean()), int(m.sum())) for m in members]


def calibration_error(bins: Sequence[tuple[float, float, int]]) -> float:
    """The expected calibration error: the mean gap between prediction and outcome, over the bins."""
    return fmean([abs(said - seen) for said, seen, _ in bins], [count for _, _, count in bins])
