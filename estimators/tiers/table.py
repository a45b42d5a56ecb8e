"""Rows as arrays, with what each reply would cost and lose against the reference's."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from thinkrate.estimators.records import Tier
from thinkrate.estimators.stats.frontier import Floats
from thinkrate.estimators.tiers.accuracy import chances_of
from thinkrate.estimators.tiers.rows import (
    BAD,
    FAILED,
    SILENT,
    UNREAD,
    Row,
    needing_judge,
    pattern_of,
    usable,
)

MODEL_WEIGHT = 8
"""The labels of one pattern that count for as much as the estimate made without any."""
POOLED_WEIGHT = 4
"""The same for the labels of all the patterns in which one slot differs from the reference."""
DRIFT = 1.0
"""The standard errors by which a slot may differ more often than it did on the graded rows."""

MODEL_BIAS = 0.06
"""What each changed answer is presumed to lose, beyond an estimate that is made from how the tiers agree."""

Places = NDArray[np.intp]
Flags = NDArray[np.bool_]


class Table:
    """The first axis of each array is the row, and the second is the slot."""

    def __init__(
        self, rows: Sequence[Row], slots: Sequence[int], tiers: Sequence[Tier], *, judge: bool
    ) -> None:
        """`judge` says whether the judge's verdicts can be relied on."""
        self.rows, self.slots, self.judge = rows, slots, judge
        self.steps: Floats = np.array([row.steps for row in rows], float)
        self.weights: Floats = self.steps * [row.weight for row in rows]
        self.marks = np.array([list(row.pattern) for row in rows])
        self.usable: Flags = np.array(
            [[usable(*each, judge=judge) for each in zip(r.pattern, r.calls, strict=True)] for r in rows]
        )
        self._price([tiers[tier] for tier in slots])
        self._estimate()
        grades = np.array([[call.grade for call in row.calls] for row in rows], float)
        self.graded: Flags = ~np.isnan(grades).all(axis=1)
        self._surprises = np.zeros(grades.shape)
        """How far each grade moves the estimates of the ungraded rows, in all."""
        self._say: Floats = np.ones(len(rows))
        """What the estimate made without labels still counts for."""
        unlabelled = self.right[:, -1:] - self.right
        if self.graded.any():
            self._correct(grades[self.graded])
        self._compare(grades, unlabelled)
        if any(row.rated for row in rows):
            self._doubt_ratings(grades, Table(list(map(_unrated, rows)), slots, tiers, judge=judge))

    def mean(self, values: Floats | Flags) -> Floats:
        """Over the task's requests, of which the rows are a weighted sample."""
        found: Floats = self.weights @ values / self.weights.sum()
        return found

    def outcomes_of(self, chosen: Places) -> tuple[Floats, Floats]:
        """What returning these slots loses, row by row, and what each row adds to the variance of the sum.

        Where losses are estimates, a row adds variance through its pull on the estimates of the others.
        """
        rows, patterns = np.arange(len(chosen)), self._patterns
        losses = self.losses[rows, chosen]
        slopes = (self._slopes[patterns, -1] - self._slopes[patterns, chosen]) * self._say[:, None]
        pulls = (self._influence @ slopes.sum(axis=0))[patterns] / len(chosen)
        pulls += self._surprises[:, -1] - self._surprises[rows, chosen]
        return losses, pulls * (pulls + 2 * losses)

    def _price(self, tiers: Sequence[Tier]) -> None:
        counts = np.array(
            [[(c.prompt_tokens, c.tokens, c.cached_tokens) for c in r.calls] for r in self.rows]
        )
        prices = np.array([(tier.cost(1, 0), tier.cost(0, 1), tier.cost(0, 0, 1)) for tier in tiers])
        self.tokens, parts = counts[:, :, 1], counts * prices
        unit = self.mean(parts[:, -1].sum(axis=1)) + 1e-12
        self.costs: Floats = parts.sum(axis=2) / unit
        """As shares of the reference's mean."""
        self.cold_costs: Floats = parts[:, :, :2].sum(axis=2) / unit
        """The same for a tier that has nothing cached."""

    def _estimate(self) -> None:
        """A model repeats its own mistakes, so only each tier's first reply is evidence of what is right."""
        slots = self.slots
        patterns, self._patterns = np.unique([row.pattern for row in self.rows], return_inverse=True)
        letters = np.array([list(pattern) for pattern in patterns])
        self._equal = (letters[:, :, None] == letters[:, None, :]) & ~np.isin(letters, SILENT)[:, :, None]
        firsts = [slots.index(tier) for tier in dict.fromkeys(slots)]
        chances = chances_of(
            [pattern_of(pattern[slot] for slot in firsts) for pattern in patterns.tolist()],
            np.bincount(self._patterns, self.weights).astype(float),
            self._collisions(),
        )
        sources = (self._equal | np.eye(len(slots), dtype=bool))[:, :, firsts].astype(float)
        sources /= np.maximum(sources.sum(axis=2, keepdims=True), 1)
        self.right: Floats = (sources @ chances.right[:, :, None])[self._patterns, :, 0]
        """Each reply's chance of being right."""
        self.modelled = chances.modelled
        self._slopes, self._influence = sources @ chances.slopes, chances.influence

    def _collisions(self) -> float:
        """The chance that two wrong answers are the same for want of others: 1/3 among four options."""
        counts = Counter(row.calls[-1].labels for row in self.rows if row.calls[-1].labels)
        same = sum(count * (count - 1) for count in counts.values()) / (counts.total() ** 2 + 1)
        return min(same / (1 - same), 0.9)

    def _correct(self, grades: Floats) -> None:
        """A grade on one answer bears on the others, and on the ungraded rows of its pattern."""
        patterns = self._patterns[self.graded]
        before, known, sizes = self.right[self.graded], ~np.isnan(grades), self._equal[patterns].sum(axis=2)
        shares = known * (sizes > 0) / np.maximum(sizes, 1)
        left, was_left = (1 - (shares * np.nan_to_num(each)).sum(axis=1) for each in (grades, before))
        after = np.where(known, grades, before * (left.clip(0) / was_left.clip(1e-6))[:, None]).clip(0, 1)
        members, moves = np.eye(len(self._equal))[patterns], after - before
        sizes = members.sum(axis=0) + MODEL_WEIGHT
        ungraded = np.bincount(self._patterns[~self.graded], minlength=len(sizes))
        shifts = members.T @ moves / sizes[:, None]
        # With no model each difference is presumed a loss, and rare patterns would soon outweigh the labels.
        pooling = (not self.modelled) * MODEL_WEIGHT / sizes[:, None] * ~self._equal[:, :, -1]
        pooled_size = pooling[patterns].sum(axis=0) + POOLED_WEIGHT
        shifts += pooling * (pooling[patterns] * (moves - moves[:, -1:])).sum(axis=0) / pooled_size
        surprises = moves - shifts[patterns]
        pooled_reach = pooling[patterns] * (ungraded @ pooling) / pooled_size
        self._surprises[self.graded] = surprises * (ungraded / sizes)[patterns, None]
        self._surprises[self.graded] += (surprises - surprises[:, -1:]) * pooled_reach
        self._say = (MODEL_WEIGHT / sizes)[self._patterns] * ~self.graded
        self.right = (self.right + shifts[self._patterns]).clip(0, 1)
        self.right[self.graded] = after

    def _unvouched(self, differs: Flags) -> Floats:
        """By slot, the share of its ungraded differences that are more than the graded rows account for.

        Labels may show that a tier's differences are harmless, but not those that it has added since.
        """
        if self.graded.all() or not self.graded.any():
            return np.zeros(differs.shape[1])
        sides = self.weights * self.graded, self.weights * ~self.graded
        graded, ungraded = (weights @ differs / weights.sum() for weights in sides)
        both = self.mean(differs)
        error = np.sqrt(both * (1 - both) * sum(1 / weights.sum() for weights in sides))
        found: Floats = (ungraded - graded - DRIFT * error).clip(0) / ungraded.clip(1e-9)
        return found

    def _compare(self, grades: Floats, unlabelled: Floats) -> None:
        """Where the answers are alike and there is free text, the judge decides. Unjudged, it is a loss.

        `unlabelled` are the losses as they were estimated with no grades.
        """
        alike = (self.marks == self.marks[:, -1:]) & ~np.isin(self.marks, (BAD, FAILED))
        free = np.zeros(alike.shape, bool)
        for place, row in enumerate(self.rows):
            free[place, needing_judge(row)] = True
        verdicts = np.array([[call.judged for call in row.calls] for row in self.rows], float)
        verdicts = np.where(self.judge & ~np.isnan(verdicts), verdicts, 1.0)
        by_grade = grades[:, -1:] - grades
        verdicts = np.where(np.isnan(by_grade) | (self.marks != UNREAD), verdicts, by_grade)
        self.losses: Floats = np.where(free, verdicts, self.right[:, -1:] - self.right)
        self.changed: Flags = np.where(free, verdicts > 0, ~alike)
        """Whether the reply's answer is not the reference's, or was judged worse."""
        bias = MODEL_BIAS * self.modelled * ~alike
        self.losses += bias * self._say[:, None]
        unvouched = (~alike & ~self.graded[:, None]) * self._unvouched(~alike)
        self.losses += unvouched * (unlabelled + bias - self.losses).clip(0)
        self.losses[:, -1], self.changed[:, -1] = 0, False
        self.free_share = float(np.average(free.any(axis=1), weights=self.weights))
        """Of the requests, those that it takes a judge to compare."""

    def _doubt_ratings(self, grades: Floats, unrated: "Table") -> None:
        """Users choose what to rate, and rate only the answer that they got.

        So ratings lower a pattern's loss only as far as they prove, were all that they leave open a loss.
        """
        worst = np.nan_to_num(grades[:, -1:], nan=1.0) - np.nan_to_num(grades)
        worst[self._equal[self._patterns, :, -1]] = 0
        members = np.eye(len(self._equal))[self._patterns].T * self.weights
        short, room = (members @ (each - self.losses) for each in (unrated.losses, worst))
        shares = (short / room.clip(1e-9)).clip(0, 1) * (room > 0)
        self.losses += shares[self._patterns] * (worst - self.losses)
        self._say, self._surprises = unrated._say, unrated._surprises


def _unrated(row: Row) -> Row:
    if not row.rated:
        return row
    return replace(row, calls=[replace(call, grade=None) for call in row.calls], rated=False)
