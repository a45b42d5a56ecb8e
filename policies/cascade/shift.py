"""Notices that the level of a series has moved."""

from msgspec import Struct

RECENT, SETTLED = 40, 1000
"""The memories of the two means."""
SURPRISE = 4.0
"""The standard errors by which they must differ."""


class Shift(Struct):
    count: int = 0
    recent: float = 0.0
    settled: float = 0.0
    variance: float = 0.0

    def add(self, value: float) -> None:
        self.count += 1
        deviation, memory = value - self.settled, min(self.count, SETTLED)
        self.recent += (value - self.recent) / min(self.count, RECENT)
        self.settled += deviation / memory
        self.variance += (deviation * (value - self.settled) - self.variance) / memory

    @property
    def moved(self) -> bool:
        return (self.recent - self.settled) ** 2 > SURPRISE**2 * self.variance / (2 * RECENT) + 1e-9
