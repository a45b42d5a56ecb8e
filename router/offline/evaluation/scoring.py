"""Sum replayed scores up as curves, comparisons at equal budgets, and one line."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from thinkrate.estimators.stats import metrics
from thinkrate.estimators.stats.frontier import (
    Floats,
    accuracy_at,
    interval,
    tokens_for,
    tokens_no_slower,
    unbeaten,
)
from thinkrate.estimators.stats.interval import Interval
from thinkrate.policies.cascade.summary import IDLE
from thinkrate.router.offline.evaluation.protocol import Protocol
from thinkrate.router.offline.evaluation.scorecard import (
    AUTO,
    BEST,
    SINGLE,
    Bin,
    Calibration,
    Comparison,
    Curve,
    Point,
    Rival,
    Slice,
    TierUse,
)
from thinkrate.router.offline.evaluation.trials import AFTER, BEFORE, DIFFERS, WRONG, Column, Conduct, Scores
from thinkrate.router.replay.bench import ACCURACY, COST, SAMPLES, TOKENS, WAIT, resampled
from thinkrate.router.replay.datasets import Question

FREE = 1e-12


class Layout(Struct, frozen=True):
    """What the settings in `Scores` are. The first is the featured one."""

    columns: Sequence[Column]
    options: Mapping[str, str | None]
    """What serves each of the policy's settings."""
    protocol: Protocol


def score_slice(
    names: tuple[str | None, str | None],
    questions: Sequence[Question],
    scores: Scores,
    conduct: Sequence[Conduct],
    layout: Layout,
) -> Slice:
    means, columns = resampled(scores.means, questions), layout.columns
    places: dict[str, list[int]] = {column.strategy: [] for column in columns}
    for place in np.argsort(means[0, :, COST], kind="stable").tolist():
        places[columns[place].strategy].append(place)
    [single] = places[SINGLE]
    if "race" in places:  # There are dozens, and most are worse than another in every way.
        places["race"] = _unbeaten(means, places["race"], COST, WAIT)
    curves = [
        _curve(name, [_point(layout, p, means[:, p], means[:, single], scores.tokens[:, p]) for p in own])
        for name, own in places.items()
    ]
    fixed = {name: [single, *own] for name, own in places.items() if name != AUTO}
    fixed[BEST] = sorted({place for own in fixed.values() for place in own})
    rivals = {name: means[:, _unbeaten(means, own, COST)] for name, own in fixed.items()}
    comparisons = [
        Comparison(columns[p].setting, [_rival(name, means[:, p], theirs) for name, theirs in rivals.items()])
        for p in places[AUTO]
    ]
    unlabelled = [question for question in questions if not question.labelled]
    alone = all(question.is_cascade and len(question.reference) == 1 for question in unlabelled)
    requests, gated = scores.tokens[:, 0].size, sum((own.gated for own in conduct), Counter[str]())
    part = Slice(
        *names,
        len(questions),
        len(questions) - len(unlabelled),
        "accuracy" if not unlabelled else "mixed" if len(unlabelled) < len(questions) else "agreement",
        "",
        curves,
        comparisons,
        {} if unlabelled or questions[0].is_cascade else _pass_at_k(questions),
        _calibration(np.reshape([row for own in conduct for row in own.forecasts], (-1, 4))),
        saving_no_slower=_saving_no_slower(means[:, 0], means[:, _unbeaten(means, fixed[BEST], COST, WAIT)]),
        referee=None if not unlabelled else "reference" if alone else "held-out vote",
        gated={reason: count / requests for reason, count in gated.most_common()},
        tiers=list(_tiers(questions[0], conduct, requests)),
    )
    return replace(
        part, summary=_summary(part, places[AUTO].index(0), priced=questions[0].context.tiers[-1].priced)
    )


def _unbeaten(means: Floats, places: Sequence[int], *costs: int) -> list[int]:
    own = means[0, places]
    return [places[place] for place in unbeaten(np.column_stack([-own[:, ACCURACY], own[:, costs]]))]


def _point(
    layout: Layout, place: int, means: Floats, single: Floats, generated: NDArray[np.float32]
) -> Point:
    column, protocol, tokens = layout.columns[place], layout.protocol, generated.astype(float)
    target = float(column.parameters.get("mean_tokens") or protocol.budget or max(1.0, means[0, TOKENS]))
    return Point(
        column.setting,
        column.parameters,
        interval(means[:, ACCURACY]),
        interval(means[:, TOKENS]),
        interval(means[:, WAIT]),
        float(means[0, SAMPLES]),
        target,
        metrics.control(tokens, *(protocol.bounds or (0, target))),
        metrics.mean_deviation(tokens, target),
        metrics.rmse(tokens, target),
        interval(means[:, COST]),
        interval(means[:, ACCURACY] - single[:, ACCURACY]),
        layout.options[column.setting] if column.strategy == AUTO else None,
    )


def _curve(strategy: str, points: list[Point]) -> Curve:
    slope = metrics.scaling([p.tokens.value for p in points], [p.accuracy.value for p in points])
    return Curve(strategy, points, slope)


def _relative_cost(ours: Floats, theirs: Floats) -> Floats:
    relative: Floats = theirs[..., COST].clip(FREE) / ours[:, [COST]].clip(FREE)
    return relative


def _rival(strategy: str, ours: Floats, theirs: Floats) -> Rival:
    cost, accuracy = _relative_cost(ours, theirs), theirs[..., ACCURACY]
    reached = accuracy_at(cost, accuracy, np.ones(len(cost)))
    saving = tokens_for(cost, accuracy, ours[:, ACCURACY])
    reaches = bool(accuracy[0].max() >= ours[0, ACCURACY] - 1e-9)
    return Rival(
        strategy, interval(reached), interval(ours[:, ACCURACY] - reached), interval(saving), reaches
    )


def _saving_no_slower(ours: Floats, theirs: Floats) -> Interval | None:
    """A resample in which no mix keeps up counts as needing the dearest setting's cost."""
    cost = _relative_cost(ours, theirs)
    needed = tokens_no_slower(
        cost, theirs[..., ACCURACY], theirs[..., WAIT], ours[:, ACCURACY], ours[:, WAIT]
    )
    return None if np.isinf(needed[0]) else interval(np.minimum(needed, cost.max(axis=1)))


def _tiers(question: Question, conduct: Sequence[Conduct], requests: int) -> Iterator[TierUse]:
    tiers = question.context.tiers if question.is_cascade else ()
    for place, tier in enumerate(tiers):
        called = sum(own.called[place] for own in conduct) / requests
        answered = sum(own.answered[place] for own in conduct) / requests
        earns = None if tier is tiers[-1] else max(called, answered) >= IDLE
        yield TierUse(tier.name, tier.model, called, answered, earns)


def _summary(part: Slice, shown: int, *, priced: bool) -> str:
    point, [single], spend = part.points(AUTO)[shown], part.points(SINGLE), "cost" if priced else "tokens"
    rivals = {rival.strategy: rival for rival in part.comparisons[shown].rivals}
    opening = f"At {point.setting} the policy has {point.accuracy.value:.1%} {part.noun}"
    if part.tiers and part.referee == "reference" and not part.labelled:
        return f"{opening} with {part.tiers[-1].name}, for {point.spend / single.spend:.2f}x its {spend}."
    if part.tiers:
        return (
            f"{opening} against {single.accuracy.value:.1%} for {part.tiers[-1].name} alone, "
            f"for {point.spend / single.spend:.2f}x its {spend}."
        )
    opening += f" for {point.tokens.value:,.0f} tokens a query"
    if "vote" not in rivals:
        return f"{opening}."

    def times(saving: Interval) -> str:
        return f"{saving.value:.2f}x the {spend} ({saving.low:.2f} to {saving.high:.2f})"

    def needs(rival: Rival) -> str:
        return (
            f"needs {times(rival.saving)}"
            if rival.reaches
            else f"falls short, and peaks at {times(rival.saving)}"
        )

    no_slower = part.saving_no_slower
    as_soon = "and is slower" if no_slower is None else f"or {times(no_slower)} to answer as soon"
    return (
        f"{opening}: to match it, a fixed vote {needs(rivals['vote'])}; "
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
