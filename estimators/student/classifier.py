"""Kernel ridge regression onto each field's values, and the rules by which it passes. It needs only numpy."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from thinkrate.estimators.student.labels import Label
from thinkrate.estimators.student.vectors import Quantised, Vectors, blended, unit, unpacked

FEWEST = 3
"""Examples of a value, below which it has hardly been seen."""
MAX_COLUMNS = 512
NEAREST, NEIGHBOURS = 3, 10
RARER = 4
"""A value is rare beside one that has this many times its examples."""
ROW_BYTES = 200
"""What a held-out guess takes in memory."""

Indices = NDArray[np.intp]


class Guess(NamedTuple):
    label: Label
    margin: float
    """The best value's lead over the next, in the field where it is least: from 0 to a little over 1."""


class Targets:
    """The examples' labels as columns. A field's first column takes all its values that are hardly seen."""

    def __init__(self, labels: Sequence[Label | None]) -> None:
        self.labels, self.seen = labels, Counter(labels)
        self.values: list[int] = []
        self.spans: list[slice] = []
        """The columns of each field."""
        fields = max(len(label or ()) for label in labels)
        self.columns: Indices = np.zeros((len(labels), fields), np.intp)
        for field in range(fields):
            counts = Counter(label[field] for label in labels if label).most_common(MAX_COLUMNS // fields)
            first, common = len(self.values), [value for value, count in counts if count >= FEWEST]
            places = {value: place for place, value in enumerate(common, first + 1)}
            self.columns[:, field] = [places.get(label[field], first) if label else first for label in labels]
            self.values += [-1, *common]
            self.spans.append(slice(first, len(self.values)))
        self.counts = np.bincount(self.columns.ravel(), minlength=len(self.values))

    def one_hot(self) -> Vectors:
        wanted = np.zeros((len(self.labels), len(self.values)), np.float32)
        np.put_along_axis(wanted, self.columns, 1, axis=1)
        return wanted

    def guesses(self, scores: Vectors, neighbours: Indices, *, held_out: bool) -> list[Guess | None]:
        """A guess for each row of scores. If `held_out`, row i is example i, which is not counted."""
        margins, passes, chosen = np.full(len(scores), np.inf), np.zeros(len(scores), bool), []
        for field, span in enumerate(self.spans):
            best, near = span.start + scores[:, span].argmax(axis=1), self.columns[neighbours, field]
            count = self.counts[best] - (self.columns[:, field] == best if held_out else 0)
            passes |= (best == span.start) | (count < FEWEST) | (near[:, :NEAREST] == span.start).any(axis=1)
            # Regression shrinks a rare value's score, so its lead understates the risk beside such examples.
            rare_share = (self.counts[near] * RARER <= count[:, None]).mean(axis=1)
            second, top = np.sort(scores[:, span], axis=1)[:, -2:].T
            margins = np.minimum(margins, (top - second) * (1 - rare_share))
            chosen.append([self.values[column] for column in best])
        guesses: list[Guess | None] = []
        for row, label in enumerate(zip(*chosen, strict=True)):
            # Fields may depend on each other, so only a combination that the reference gave is written.
            given = self.seen[label] - int(held_out and self.labels[row] == label)
            guesses.append(Guess(label, float(margins[row])) if given and not passes[row] else None)
        return guesses


@dataclass(frozen=True)
class Classifier:
    targets: Targets
    dimensions: int
    """Of an unpacked vector."""
    ngram_share: float
    vectors: Quantised
    """The examples, blended."""
    norms: Vectors
    sharpness: float
    weights: Vectors
    familiar: float
    """The cosine to its nearest example that a text must exceed."""
    held_out: dict[int, Guess | None]
    """For each question that it was fitted on, the guess of a fit that leaves that one out."""

    @property
    def size(self) -> int:
        """In bytes of memory."""
        return self.vectors.nbytes + self.weights.nbytes + ROW_BYTES * len(self.held_out)

    def knows(self, label: Label | None) -> bool:
        return label is not None and self.targets.seen[label] >= FEWEST

    def guess(self, vector: bytes, unfitted: Sequence[bytes] = ()) -> Guess | None:
        """`unfitted` are examples that have come since the fit, with labels that it does not know."""
        if (own := self._direction(vector)) is None:
            return None
        # Unlike `@`, `einsum` neither copies the matrix as floats nor wakes a pool of BLAS threads.
        cosines = np.einsum("ij,j->i", self.vectors, own, dtype=np.float32) / self.norms
        neighbours = nearest(cosines[None])
        if cosines[neighbours[0, 0]] <= self.familiar:
            return None
        for other in map(self._direction, unfitted):
            if other is not None and other @ own >= cosines[neighbours[0, NEAREST - 1]]:
                return None
        scores = np.einsum("i,ij->j", np.exp(self.sharpness * (cosines - 1)), self.weights)
        return self.targets.guesses(scores[None], neighbours, held_out=False)[0]

    def _direction(self, vector: bytes) -> Vectors | None:
        """None if an upstream has changed the size of its embeddings."""
        numbers = unpacked(vector)
        return unit(blended(numbers, self.ngram_share)) if len(numbers) == self.dimensions else None


def nearest(cosines: Vectors) -> Indices:
    """For each row, the columns of its neighbours, the nearest first."""
    found = np.argpartition(cosines, -NEIGHBOURS, axis=1)[:, -NEIGHBOURS:]
    order = np.argsort(-np.take_along_axis(cosines, found, axis=1), axis=1)
    return np.take_along_axis(found, order, axis=1)
