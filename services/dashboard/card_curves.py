"""A policy's card in the shape of an evaluation. It has means, but no intervals or measures of control."""

import math

import numpy as np

from thinkrate.estimators.stats import metrics
from thinkrate.estimators.stats.frontier import accuracy_at, tokens_for
from thinkrate.estimators.stats.interval import Interval
from thinkrate.policies.cost_weights import CostWeights, Metrics
from thinkrate.policies.policy import Policy
from thinkrate.router.offline.evaluation.scorecard import (
    Bin,
    Calibration,
    Comparison,
    Curve,
    Evaluation,
    Point,
    Rival,
    Slice,
)

FEATURED = "effort medium"
UNKNOWN = math.nan
"""JSON's null."""


def evaluation_from_card(policy: Policy) -> Evaluation:
    card = policy.card
    efforts = {weights: effort for effort, weights in policy.efforts.items()}

    def point(setting: str, parameters: dict[str, str | int | float | bool], result: Metrics) -> Point:
        tokens, wait = _exactly(result.tokens * card.typical), _exactly(result.wait * card.typical)
        return Point(
            setting,
            parameters,
            _exactly(result.accuracy),
            tokens,
            wait,
            UNKNOWN,
            UNKNOWN,
            UNKNOWN,
            UNKNOWN,
            UNKNOWN,
        )

    ours = [point(*_named(each.weights, efforts.get(each.weights)), each.result) for each in card.curve]
    fixed = {
        strategy: [point(setting, {}, result) for setting, result in results.items()]
        for strategy, results in card.fixed.items()
    }
    rivals = {strategy: [*fixed["single"], *points] for strategy, points in fixed.items()}
    if rivals:
        rivals["best"] = [each for points in fixed.values() for each in points]
    whole = Slice(
        model=card.models[0] if len(card.models) == 1 else None,
        dataset=None,
        questions=card.questions,
        labelled=card.labelled,
        measure="accuracy" if card.labelled == card.questions else "mixed" if card.labelled else "agreement",
        summary=card.verdict,
        curves=[curve_of(strategy, points) for strategy, points in ({"auto": ours} | fixed).items()],
        comparisons=[Comparison(p.setting, [_rival(p, *rival) for rival in rivals.items()]) for p in ours],
        pass_at_k={},
        calibration=_calibration(card.calibration),
    )
    return Evaluation(
        policy=policy.version, folds=None, repeats=1, budget=None, setting=FEATURED, slices=[whole]
    )


def _exactly(value: float) -> Interval:
    return Interval(value, value, value)


def _named(weights: CostWeights, effort: str | None) -> tuple[str, dict[str, str | int | float | bool]]:
    prices: dict[str, str | int | float | bool] = {"price": weights.price, "wait_price": weights.wait_price}
    if effort is not None:
        return f"effort {effort}", prices | {"effort": effort}
    return f"price {weights.price:.3g}" + (
        f", wait price {weights.wait_price:.3g}" if weights.wait_price else ""
    ), prices


def curve_of(strategy: str, points: list[Point]) -> Curve:
    points = sorted(points, key=lambda point: point.tokens.value)
    slope = metrics.scaling([p.tokens.value for p in points], [p.accuracy.value for p in points])
    return Curve(strategy, points, slope)


def _calibration(bins: list[tuple[float, float, int]]) -> list[Calibration]:
    if not bins:
        return []
    error = metrics.calibration_error(bins)
    return [Calibration("prompt", None, None, UNKNOWN, error, [Bin(*each) for each in bins])]


def _rival(ours: Point, strategy: str, theirs: list[Point]) -> Rival:
    tokens, accuracy = np.array([[[p.tokens.value for p in theirs]], [[p.accuracy.value for p in theirs]]])
    spent, scored = ours.tokens.value, ours.accuracy.value
    reached = float(accuracy_at(tokens, accuracy, np.array([spent]))[0])
    saving = float(tokens_for(tokens, accuracy, np.array([scored]))[0]) / max(spent, 1)
    reaches = bool(accuracy.max() >= scored)
    return Rival(strategy, _exactly(reached), _exactly(scored - reached), _exactly(saving), reaches)
