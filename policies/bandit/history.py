"""One model's sums as arrays, weighed by age and by whether the traffic has changed since."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from thinkrate.policies.bandit.state import ANY, CELLS, EPOCHS, EVIDENCE, History, epoch

DECAY = 0.93
CHANGE = 5.0
"""Standard errors between earlier and later traffic that count as a change."""
AFTER_CHANGE = 0.02
WATCHED = (("log_tokens", "plays", 1.0), ("reward", "rewards", 0.4))
"""What drift is measured on: a sum, its count, and the spread of one observation."""
WOBBLE = 0.03
"""The part of that spread by which steady traffic moves anyway, however many requests there are."""

Floats = NDArray[np.float64]


class Memory:
    def __init__(self, history: History) -> None:
        newest = max(history)
        epochs = [history[each] for each in sorted(history) if each > newest - EPOCHS]
        self._columns: dict[str, int] = {}
        entries: dict[str, list[tuple[int, int, int, float]]] = {}
        for place, sums in enumerate(epochs):
            for (cell, setting, name), value in sums.items():
                column = self._columns.setdefault(setting, len(self._columns))
                entries.setdefault(name, []).append((place, cell, column, value))
        # The last column stays empty, and stands for every setting that has no sums.
        self._empty = np.zeros((len(epochs), CELLS, len(self._columns) + 1))
        self._sums = {name: self._filled(rows) for name, rows in entries.items()}

        self.epoch = epoch(history)
        """Where new sums are filed."""
        self.weights = DECAY ** np.arange(len(epochs) - 1.0, -1, -1)
        self.drift = self._forget_before_change()
        self.evidence = sum(worth * float(self.total(name, [ANY]).sum()) for name, worth in EVIDENCE.items())

    def by_epoch(self, name: str, settings: Sequence[str]) -> Floats:
        """A weighted sum by epoch, cell and setting."""
        columns = [self._columns.get(setting, -1) for setting in settings]
        return self._all(name)[:, :, columns] * self.weights[:, None, None]

    def total(self, name: str, settings: Sequence[str]) -> Floats:
        """A weighted sum by cell and setting."""
        total: Floats = self.by_epoch(name, settings).sum(axis=0)
        return total

    def _all(self, name: str) -> Floats:
        return self._sums.get(name, self._empty)

    def _filled(self, rows: list[tuple[int, int, int, float]]) -> Floats:
        places, cells, columns, values = zip(*rows, strict=True)
        array = self._empty.copy()
        array[places, cells, columns] = values
        return array

    def _forget_before_change(self) -> float:
        """Return the sharpest shift in what is remembered, having discounted all that preceded a change."""
        first, sharpest = 0, 0.0
        while first < len(self.weights) - 1:
            shifts = np.max([self._shifts(first, *watched) for watched in WATCHED], axis=0)
            sharpest = max(sharpest, float(shifts.max()))
            if shifts.max() < CHANGE:
                break
            first += int(shifts.argmax()) + 1
        self.weights[:first] *= AFTER_CHANGE
        return sharpest

    def _shifts(self, first: int, name: str, count: str, spread: float) -> Floats:
        """Later against earlier, at each boundary. Like is compared with like, so a new arm is no drift."""
        counts, sums = (self._all(each)[first:].cumsum(axis=0) for each in (count, name))
        before, after = np.maximum(counts[:-1], 0), np.maximum(counts[-1] - counts[:-1], 0)
        both = np.maximum(before + after, 1)
        precision = np.maximum((before * after / both).sum(axis=(1, 2)), 1)
        shift = (((sums[-1] - sums[:-1]) * before - sums[:-1] * after) / both).sum(axis=(1, 2)) / precision
        shifts: Floats = np.abs(shift) / (spread * np.sqrt(1 / precision + WOBBLE**2))
        return shifts
