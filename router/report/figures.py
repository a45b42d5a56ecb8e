"""A row's figures, from its period's sums alone."""

from math import sqrt

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.stats.interval import Interval
from thinkrate.estimators.stats.regression import Pairs, unseen_total
from thinkrate.estimators.stats.running import Z, wilson
from thinkrate.router.outcomes.task_sums import (
    CostPart,
    ReferenceSums,
    ShadowSums,
    TaskPlace,
    TaskSums,
    add_amounts,
)

PROMPT_BIAS, REPLY_BIAS, ANY_REPLY_BIAS = 0.02, 0.05, 0.3
"""How far the reference's costs on other requests may be from those on the ones that it never saw.

On the recorded cascades its prompts were within 2%. Its replies were within 4% where a cheaper tier had
agreed with it and that tier's length was allowed for, and else up to 50% dearer: it gets the hard questions.
"""
EVIDENCE_BIAS = 0.1
"""The same for a route's evidence, which is of just such requests, but may be from another time."""
FEW_PAIRS = 5
"""With fewer, the reference's replies that have no cheaper reply beside them tell more."""
GUESS_ERROR = 0.25
"""Of a prompt's cost from its size, or a reply's from the last, where no call has tested such guesses."""


class Figures(Struct, frozen=True):
    reference_cost: Interval | None = None
    saving: Interval | None = None
    changed: Interval | None = None
    accuracy: Interval | None = None
    reference_accuracy: Interval | None = None


def figures_of(place: TaskPlace, sums: TaskSums) -> Figures:
    if place.kind == "unknown":
        return Figures()
    if place.mode == "shadow":
        runs = forecast_runs(sums)
        cost = runs.cost.interval()
        return Figures(
            Interval(sums.spent, sums.spent, sums.spent),
            cost and Interval(1 - cost.value, 1 - cost.high, 1 - cost.low),
            runs.changed.interval(),
            runs.accuracy.interval(),
            sums.accuracy.interval(),
        )
    reference = _reference_cost(sums.reference)
    return Figures(
        reference,
        reference and _saving(sums.spent + sums.checking, reference),
        sums.changed.interval(),
        sums.accuracy.interval(),
        _reference_accuracy(sums),
    )


def forecast_runs(sums: TaskSums) -> ShadowSums:
    """The shadow runs since a cheaper tier was first used, if there are enough for an interval. Else all."""
    if sums.shadows.cost.count > 1:
        return sums.shadows
    both = add_amounts(msgspec.to_builtins(sums.shadows), msgspec.to_builtins(sums.early_shadows))
    return msgspec.convert(both, ShadowSums)


def _reference_cost(sums: ReferenceSums) -> Interval | None:
    """Its own calls where it ran, and an estimate for the rest."""
    if not sums.seen or (replies := _unseen_replies(sums)) is None:
        return None
    parts = [(sums.cost, 0.0), _unseen_prompts(sums.prompts), replies]
    if (scaled := sums.scaled.interval()) is not None:
        parts.append((0.0, ((scaled.high - scaled.value) * sums.scaled.below / Z) ** 2))
    repeated = sums.repeated.interval()
    error = GUESS_ERROR if repeated is None else (repeated.high - repeated.value) / Z
    parts.append((sums.repeats, (error * sums.repeats) ** 2))
    cost, variance = (sum(column) for column in zip(*parts, strict=True))
    # Costs are skewed and never negative, so the interval is even on a scale of logs.
    factor = 1 + Z * sqrt(variance) / cost if cost else 1.0
    return Interval(cost, cost / factor, cost * factor)


def _unseen_prompts(own: CostPart) -> tuple[float, float]:
    found = unseen_total(own.unseen, own.known, own.drawn, own.similar, PROMPT_BIAS)
    return found or (own.known, (GUESS_ERROR * own.known) ** 2)


def _unseen_replies(sums: ReferenceSums) -> tuple[float, float] | None:
    own = sums.replies
    if copies := sums.spared_copies:  # Copies of the same evidence tell no more than one does.
        spared = replace(sums.spared, weight_squares=copies * sums.spared.weight_squares)
        return unseen_total(own.unseen, own.known, own.drawn, spared, EVIDENCE_BIAS, selection=0.0)
    paired = unseen_total(own.unseen, own.known, own.drawn, own.similar, REPLY_BIAS)
    if own.drawn.count + own.similar.count >= FEW_PAIRS:
        return paired
    alone = unseen_total(own.unseen, 0, Pairs(), sums.any_replies, ANY_REPLY_BIAS)
    return min(filter(None, (paired, alone)), key=lambda found: found[1], default=None)


def _saving(spent: float, reference: Interval) -> Interval | None:
    if reference.low <= 0:
        return None
    return Interval(1 - spent / reference.value, 1 - spent / reference.low, 1 - spent / reference.high)


def _reference_accuracy(sums: TaskSums) -> Interval | None:
    """The replies' own, less what they won on the answers that changed, and plus what they lost."""
    rated = sums.accuracy.count
    if not rated or not (sums.changed.known or sums.changed.found):
        return None
    ours, unknown = sums.accuracy.total / rated, Interval(0.5, 0.0, 1.0)
    won, lost = sums.won.interval() or unknown, sums.lost.interval() or unknown
    value, least, most = (
        min(1.0, max(0.0, ours + change))
        for change in (lost.value - won.value, lost.low - won.high, lost.high - won.low)
    )
    return Interval(value, wilson(least, rated, -Z), wilson(most, rated, Z))
