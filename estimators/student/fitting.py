"""Fit a student's classifier. Its leave-one-out scores come in closed form from the same inverse."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from thinkrate.estimators.student.classifier import Classifier, Indices, Targets, nearest
from thinkrate.estimators.student.examples import StudentExample
from thinkrate.estimators.student.vectors import Quantised, Vectors, blended, unit, unpacked

MIN_EXAMPLES = 30
RIDGE = 0.3
"""Coverage hardly changes from 0.1 to 0.5."""
NGRAM_SHARES = (0.0, 0.8)
"""N-grams cost coverage in a language that the encoder knows, and may double it in one that it does not."""
COMPARED = 1000
"""The latest examples, on which the shares are compared."""
UNFAMILIAR = 0.02
"""The share of its own examples that are too far from all others to be answered."""
MIN_SKILL = 0.05
"""The share of a field's variance that held-out scores must explain. On noise they explain less than none."""
BLOCK_ROWS = 256


class _Solution(NamedTuple):
    sharpness: float
    weights: Vectors
    errors: Vectors
    """Each example's target, less its leave-one-out score."""
    neighbours: Indices
    closest: Vectors
    """Each example's cosine to its nearest neighbour."""


@cache
def load_solver() -> ThreadpoolController:
    """SciPy is slow to import, so only a router with a student does. Return the control of its threads."""
    import scipy.linalg  # noqa: F401

    return ThreadpoolController()


def fit(examples: Sequence[StudentExample]) -> Classifier | str:
    """A classifier, or else why there is none, in a sentence for the report."""
    usable = [example for example in sorted(examples, key=lambda example: example.time) if example.vector]
    # One text under two questions' hashes must count once, or it would vouch for itself when held out.
    distinct = {example.vector: example for example in sorted(usable, key=lambda example: example.corrected)}
    numbers = {vector: unpacked(vector) for vector in distinct}
    dimensions = len(numbers[usable[-1].vector]) if usable else 0
    rows = [
        each for each in usable if distinct[each.vector] is each and len(numbers[each.vector]) == dimensions
    ]
    if len(rows) < MIN_EXAMPLES:
        return f"It is still learning, and needs at least {MIN_EXAMPLES} of the reference's answers."
    targets = Targets([row.label for row in rows])
    values = [span.stop - span.start - 1 for span in targets.spans]
    if max(values, default=0) < 2 or not min(values):
        return "The reference has not yet given two different labels several times each."
    vectors, wanted = np.stack([numbers[row.vector] for row in rows]), targets.one_hot()
    with load_solver().limit(limits=1):
        share = min(NGRAM_SHARES, key=lambda share: _squared_error(vectors, wanted, share))
        vectors = np.ascontiguousarray(blended(vectors, share))
        solved = _solve(vectors, wanted)
    if _skill(targets, wanted, solved.errors) < MIN_SKILL:
        return "It cannot predict the reference's answers from the text of the questions."
    familiar = max(0.0, float(np.quantile(solved.closest, UNFAMILIAR)))
    guesses = targets.guesses(wanted - solved.errors, solved.neighbours, held_out=True)
    by_vector = {
        row.vector: guess if closest > familiar else None
        for row, guess, closest in zip(rows, guesses, solved.closest, strict=True)
    }
    return Classifier(
        targets=targets,
        dimensions=dimensions,
        ngram_share=share,
        vectors=vectors,
        norms=np.maximum(np.linalg.norm(vectors.astype(np.float32), axis=1), 1),
        sharpness=solved.sharpness,
        weights=solved.weights,
        familiar=familiar,
        held_out={example.question: by_vector.get(example.vector) for example in usable},
    )


def _squared_error(vectors: Quantised, wanted: Vectors, ngram_share: float) -> float:
    solved = _solve(blended(vectors[-COMPARED:], ngram_share), wanted[-COMPARED:])
    return float(np.square(solved.errors).sum())


def _solve(vectors: Quantised, wanted: Vectors) -> _Solution:
    from scipy.linalg import lu_factor, lu_solve

    directions, count = unit(vectors), len(vectors)
    matrix = directions @ directions.T
    # Encoders differ in how widely their cosines spread, so the kernel is scaled by the mean distance.
    sharpness = 1 / max(1 - float(matrix.mean()), 1e-3)
    np.fill_diagonal(matrix, -1)
    neighbours = np.concatenate([nearest(matrix[at : at + BLOCK_ROWS]) for at in range(0, count, BLOCK_ROWS)])
    closest = matrix[np.arange(count), neighbours[:, 0]]
    matrix -= 1
    matrix *= sharpness
    np.exp(matrix, out=matrix)
    np.fill_diagonal(matrix, 1 + RIDGE)
    # SciPy's Cholesky routines and `inv` are quicker, but they hold the GIL throughout. These do not.
    factors = lu_factor(matrix.T, overwrite_a=True, check_finite=False)
    inverse = lu_solve(factors, np.eye(count, dtype=np.float32).T, overwrite_b=True, check_finite=False)
    weights = inverse @ wanted
    return _Solution(sharpness, weights, weights / inverse.diagonal()[:, None], neighbours, closest)


def _skill(targets: Targets, wanted: Vectors, errors: Vectors) -> float:
    """The held-out R² of the field that is predicted worst, of those that have varied."""
    skills = []
    for span in targets.spans:
        own = slice(span.start + 1, span.stop)
        if own.stop - own.start > 1:
            skills.append(1 - np.square(errors[:, own]).mean() / wanted[:, own].var(axis=0).mean())
    return float(min(skills))
