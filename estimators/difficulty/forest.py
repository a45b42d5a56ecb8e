"""LightGBM's trees, evaluated with numpy alone: importing LightGBM would cost a server a second and 100 MB.

A tree has at most eight tests, so their outcomes fit one byte, which indexes a table of its leaves' values.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

TESTS = 8
MAX_TREES = 4000
_PLAIN = "2"  # LightGBM's code for a numeric test with no rule for missing values.
_OUTCOMES = np.arange(1 << TESTS)

Tree = tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.float64]]


class Forest:
    """Several models over the same rows. It raises `ValueError` on text that is not such a model."""

    def __init__(self, models: Sequence[str], width: int) -> None:
        texts = [model.partition("end of trees")[0].split("\nTree=")[1:] for model in models]
        if not all(0 < len(trees) <= MAX_TREES for trees in texts):
            raise ValueError(f"a model must have from 1 to {MAX_TREES} trees")
        trees = [_tree(text, width) for trees in texts for text in trees]
        self._features, self._thresholds, self._values = map(np.concatenate, zip(*trees, strict=True))
        self._tables = np.arange(len(trees)) << TESTS
        self._firsts = np.cumsum([0, *map(len, texts[:-1])])

    def predict(self, rows: Sequence[Sequence[float]]) -> list[list[float]]:
        """Each row's raw score from each model."""
        passed = np.array(rows, float).take(self._features, axis=1) > self._thresholds
        leaves = self._values.take(np.packbits(passed, axis=1, bitorder="little") + self._tables)
        scores: list[list[float]] = np.add.reduceat(leaves, self._firsts, axis=1).tolist()
        return scores


def _tree(text: str, width: int) -> Tree:
    fields = {key: value.split() for key, _, value in (line.partition("=") for line in text.splitlines())}
    features, left, right = (
        np.array(fields.get(key, ()), int) for key in ("split_feature", "left_child", "right_child")
    )
    thresholds, values = (np.array(fields.get(key, ()), float) for key in ("threshold", "leaf_value"))
    tests = len(features)
    if not (tests == len(left) == len(right) == len(thresholds) == len(values) - 1 <= TESTS):
        raise ValueError(f"a tree must be whole, with at most {TESTS} tests")
    if fields.get("decision_type") != [_PLAIN] * tests or not all(0 <= each < width for each in features):
        raise ValueError("a tree has a test that thinkrate does not make")
    # A child is a later test, or the complement of a leaf's number.
    reached = np.full(len(_OUTCOMES), 0 if tests else -1)
    for test in range(tests):
        reached = np.where(reached == test, np.where(_OUTCOMES >> test & 1, right[test], left[test]), reached)
    if reached.max() >= 0 or ~reached.min() > tests or not np.isfinite(values).all():
        raise ValueError("a tree has a branch that ends in no value")
    spare = np.zeros(TESTS - tests, int)
    return np.concatenate([features, spare]), np.concatenate([thresholds, spare]), values[~reached]
