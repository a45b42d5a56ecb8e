"""Sum replayed scores up as curves, comparisons at equal budgets, and one line."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from thinkrate.estimators.stats import metrics
from thinkrate.estimators.stats.frontier import Floats, accuracy_at, interval, tokens_for, tokens_no_slower
from thinkrate.estimators.stats.interval import Interval
from thinkrate.router.offline.evaluation.scorecard import (
    Bin,
    Calibration,
    Comparison,
    Curve,
    Measure,
    Point,
    Rival,
    Slice,
)
from thinkrate.router.offline.evaluation.trials import (
    AFTER,
    BEFORE,
    DIFFERS,
    WRONG,
    Scores,
)
from thinkrate.router.replay.bench import ACCURACY, SAMPLES, TOKENS, WAIT, resampled
from thinkrate.router.replay.datasets import Question

AUTO, BEST = "auto", "best"
MEASURES: dict[Measure, str] = {
    "accuracy": "accuracy",
    "agreement": "agreement with a deep vote",
    "mixed": "accuracy (agreement with a deep vote where there is no label)",
}


class Column(Struct, frozen=True):
    """One of the settings in `Scores`."""

    strategy: str
    setting: str
    parameters: dict[str, str | int | float | bool]
    target: float | None
    """The tokens that it was asked to spend, if any."""
    bounds: tuple[float, float] | None


def score_slice(
    names: tuple[str | None, str | None],
    questions: Sequence[Question],
    scores: Scores,
    columns: Sequence[Column],
    featured: str,
) -> Slice:
    means = resampled(scores.means, questions)
    places: dict[str, list[int]] = {}
    for place in np.argsort(means[0, :, TOKENS], kind="stable").tolist():
        places.setdefault(columns[place].strategy, []).append(place)
    places = {column.strategy: places[column.strategy] for column in columns}
    curves = [
        _curve(strategy, [_point(columns[p], means[:, p], scores.tokens[:, p].astype(float)) for p in own])
        for strategy, own in places.items()
    ]
    fixed = {name: [*places["single"], *own] for name, own in places.items() if name != AUTO}
    fixed[BEST] = [place for place, column in enumerate(columns) if column.strategy != AUTO]
    comparisons = [
        Comparison(
            columns[p].setting, [_rival(name, means[:, p], means[:, own]) for name, own in fixed.items()]
        )
        for p in places[AUTO]
    ]
    labelled = sum(question.labelled for question in questions)
    measure: Measure = "accuracy" if labelled == len(questions) else "mixed" if labelled else "agreement"
    shown = [comparison.setting for comparison in comparisons].index(featured)
    no_slower = _saving_no_slower(means[:, places[AUTO][shown]], means[:, fixed[BEST]])
    summary = _summary(curves[0].points[shown], comparisons[shown], no_slower, measure)
    return Slice(
        *names,
        len(questions),
        labelled,
        measure,
        summary,
        curves,
        comparisons,
        _pass_at_k(questions),
        _calibration(scores.forecasts.reshape(-1, 4).astype(float)),
        saving_no_slower=no_slower,
    )


def _point(column: Column, means: Floats, generated: Floats) -> Point:
    target = column.target or max(1.0, float(means[0, TOKENS]))
    return Point(
        column.setting,
        column.parameters,
        interval(means[:, ACCURACY]),
        interval(means[:, TOKENS]),
        interval(means[:, WAIT]),
        float(means[0, SAMPLES]),
        float(target),
        metrics.control(generated, *(column.bounds or (0, target))),
        metrics.mean_deviation(generated, target),
        metrics.rmse(generated, target),
    )


def _curve(strategy: str, points: list[Point]) -> Curve:
    slope = metrics.scaling([p.tokens.value for p in points], [p.accuracy.value for p in points])
    return Curve(strategy, points, slope)


def _rival(strategy: str, ours: Floats, theirs: Floats) -> Rival:
    tokens, accuracy = theirs[..., TOKENS], theirs[..., ACCURACY]
    reached = accuracy_at(tokens, accuracy, ours[:, TOKENS])
    saving = np.maximum(tokens_for(tokens, accuracy, ours[:, ACCURACY]), 1) / np.maximum(ours[:, TOKENS], 1)
    reaches = bool(accuracy[0].max() >= ours[0, ACCURACY] - 1e-9)
    return Rival(
        strategy, interval(reached), interval(ours[:, ACCURACY] - reached), interval(saving), reaches
    )


def _saving_no_slower(ours: Floats, theirs: Floats) -> Interval | None:
    """A resample in which no mix keeps up counts as needing the dearest setting's tokens."""
    tokens = theirs[..., TOKENS]
    needed = tokens_no_slower(
        tokens, theirs[..., ACCURACY], theirs[..., WAIT], ours[:, ACCURACY], ours[:, WAIT]
    )
    if np.isinf(needed[0]):
        return None
    return interval(np.minimum(needed, tokens.max(axis=1)).clip(1) / ours[:, TOKENS].clip(1))


def _summary(point: Point, comparison: Comparison, no_slower: Interval | None, measure: Measure) -> str:
    rivals = {rival.strategy: rival for rival in comparison.rivals}

    def times(saving: Interval) -> str:
        return f"{saving.value:.2f}x the tokens ({saving.low:.2f} to {saving.high:.2f})"

    def needs(rival: Rival) -> str:
        return (
            f"needs {times(rival.saving)}"
            if rival.reaches
            else f"falls short, and peaks at {times(rival.saving)}"
        )

    as_soon = "and is slower" if no_slower is None else f"or {times(no_slower)} to answer as soon"
    return (
        f"At {point.setting} the policy has {point.accuracy.value:.1%} {MEASURES[measure]} for "
        f"{point.tokens.value:,.0f} tokens a query: to match it, a fixed vote {needs(rivals['vote'])}; "
        f"the best fixed strategy {needs(rivals[BEST])}{f', {as_soon}' if rivals[BEST].reaches else ''}."
    )


def _pass_at_k(questions: Sequence[Question]) -> dict[int, Interval]:
    counts = [(len(question.correct), sum(question.correct)) for question in questions]
    sizes = [2**power for power in range(min(samples for samples, _ in counts).bit_length())]
    chances = np.array([[metrics.pass_at_k(samples, right, k) for k in sizes] for samples, right in counts])
    means = resampled(chances, questions)
    return {k: interval(means[:, place]) for place, k in enumerate(sizes)}


def _calibration(forecasts: Floats) -> list[Calibration]:
    found = []
    for column in (BEFORE, AFTER):
        made = forecasts[~np.isnan(forecasts[:, column])]
        if not len(made):
            continue
        graded = made[~np.isnan(made[:, WRONG])]
        bins = metrics.reliability(made[:, column], made[:, DIFFERS])
        found.append(
            Calibration(
                "prompt" if column == BEFORE else "samples",
                metrics.auc(made[:, column], made[:, DIFFERS]),
                metrics.auc(graded[:, column], graded[:, WRONG]),
                metrics.brier(made[:, column], made[:, DIFFERS]),
                metrics.calibration_error(bins),
                [Bin(*row) for row in bins],
            )
        )
    return found
