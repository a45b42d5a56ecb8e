"""Questions on which every tier was run, as arrays, with each reply's chance of being right.

A slot is one call of such a run. A tier that is sampled twice has two, and the last is the reference's.
"""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from thinkrate.estimators.difficulty.prompts import SHAPE_FEATURES
from thinkrate.estimators.records import Tier
from thinkrate.estimators.stats.frontier import Floats
from thinkrate.estimators.tiers.accuracy import chances_of
from thinkrate.estimators.tiers.patterns import SILENT, pattern_of

MODEL_WEIGHT = 8
"""The labels of one pattern that count for as much as the estimate made without any."""

Places = NDArray[np.intp]


class TierRow(Struct, array_like=True, gc=False):
    """One question. It holds no text."""

    question: int
    pattern: str
    tokens: list[int]
    prompt_tokens: list[int]
    shape: list[float]
    request: int = 0
    verdicts: list[float | None] | None = None
    """By slot, from 0 for wrong to 1 for right, where a label or feedback tells."""


def shape_of(features: Sequence[float]) -> list[float]:
    """The prompt features that a row keeps."""
    return list(features[: len(SHAPE_FEATURES)]) or [0.0] * len(SHAPE_FEATURES)


class Table:
    """The first axis of each array is the question, and the second is the slot."""

    def __init__(self, rows: Sequence[TierRow], slots: Sequence[int], tiers: Sequence[Tier]) -> None:
        known: dict[str, int] = {}
        self.kinds: Places = np.array([known.setdefault(row.pattern, len(known)) for row in rows])
        """Each question's place in `patterns`."""
        self.patterns, self.slots = list(known), slots
        self.shapes: Floats = np.array([row.shape for row in rows], float)
        tokens = np.array([row.tokens for row in rows], float)
        prompts = np.array([row.prompt_tokens for row in rows], float)
        self.lengths: Floats = np.log1p(tokens)
        prices = np.array([(tiers[tier].cost(1, 0), tiers[tier].cost(0, 1)) for tier in slots])
        costs = prompts * prices[:, 0] + tokens * prices[:, 1] + 1e-12
        self.costs: Floats = costs / costs[:, -1].mean()
        """As shares of the reference's mean."""
        letters = np.array([list(pattern) for pattern in self.patterns])
        equal = (letters[:, :, None] == letters[:, None, :]) & ~np.isin(letters, SILENT)[:, :, None]
        self.disagreement: Floats = 1 - equal[:, *np.tril_indices(len(slots), -1)].mean(axis=1)[self.kinds]
        """The share of pairs of replies that do not agree."""
        self.differs = (letters != letters[:, -1:])[self.kinds]
        """Whether the reply's answer is not the reference's."""
        self.rated = np.array([row.verdicts is not None for row in rows])
        self._estimate(slots, equal)
        if self.rated.any():
            verdicts = np.array([row.verdicts for row in rows if row.verdicts is not None], float)
            self._correct(verdicts, equal[self.kinds[self.rated]])

    def _estimate(self, slots: Sequence[int], equal: NDArray[np.bool_]) -> None:
        """A model repeats its own mistakes, so only each tier's first reply is evidence of what is right."""
        firsts = [slots.index(tier) for tier in dict.fromkeys(slots)]
        chances = chances_of(
            [pattern_of(pattern[slot] for slot in firsts) for pattern in self.patterns],
            np.bincount(self.kinds).astype(float),
        )
        sources = (equal | np.eye(len(slots), dtype=bool))[:, :, firsts].astype(float)
        sources /= np.maximum(sources.sum(axis=2, keepdims=True), 1)
        self.right: Floats = (sources @ chances.right[:, :, None])[self.kinds, :, 0]
        self.modelled = chances.modelled
        self._slopes, self._influence = sources @ chances.slopes, chances.influence

    def _correct(self, verdicts: Floats, equal: NDArray[np.bool_]) -> None:
        """A verdict on one answer bears on the others, and on the unrated questions of its pattern."""
        before, known, sizes = self.right[self.rated], ~np.isnan(verdicts), equal.sum(axis=2)
        shares = known * (sizes > 0) / np.maximum(sizes, 1)
        left, was_left = (1 - (shares * np.nan_to_num(each)).sum(axis=1) for each in (verdicts, before))
        after = np.where(known, verdicts, before * (left.clip(0) / was_left.clip(1e-6))[:, None]).clip(0, 1)
        members = np.eye(len(self.patterns))[self.kinds[self.rated]]
        shifts = members.T @ (after - before) / (members.sum(axis=0)[:, None] + MODEL_WEIGHT)
        self.right = (self.right + shifts[self.kinds]).clip(0, 1)
        self.right[self.rated] = after

    def gaps(self, chosen: Places) -> Floats:
        """What returning these slots gains over the reference, question by question.

        Each question's pull on the estimates of the others is added to it, so that the variance of the result
        is that of its mean.
        """
        gains = self.right[np.arange(len(chosen)), chosen] - self.right[:, -1]
        slopes = (self._slopes[self.kinds, chosen] - self._slopes[self.kinds, -1])[~self.rated].sum(axis=0)
        found: Floats = gains + (self._influence @ slopes)[self.kinds] / len(chosen)
        return found
