"""Estimates with 95% intervals, from running sums, for logs that are too long to hold."""

from math import sqrt

from msgspec import Struct

from thinkrate.estimators.stats.interval import Interval

Z = 1.96


def wilson(share: float, count: float, z: float) -> float:
    """Wilson's bound on a share: the lower one if `z` is negative."""
    spread = z * sqrt(max(0.0, share * (1 - share)) / count + z * z / (4 * count * count))
    return min(1.0, max(0.0, (share + z * z / (2 * count) + spread) / (1 + z * z / count)))


class RunningShare(Struct, omit_defaults=True):
    """Of outcomes from 0 to 1, some of which are unknown."""

    count: int = 0
    total: float = 0.0
    unknown: int = 0

    def add(self, outcome: float | None) -> None:
        self.count += 1
        if outcome is None:
            self.unknown += 1
        else:
            self.total += outcome

    def interval(self) -> Interval | None:
        """Wilson's, widened so that it holds whatever the unknown outcomes were."""
        if self.count == self.unknown:
            return None
        least, most = self.total / self.count, (self.total + self.unknown) / self.count
        return Interval((least + most) / 2, wilson(least, self.count, -Z), wilson(most, self.count, Z))


class Ratio(Struct, omit_defaults=True):
    """Of the sums of paired amounts."""

    count: int = 0
    above: float = 0.0
    below: float = 0.0
    above_squares: float = 0.0
    below_squares: float = 0.0
    products: float = 0.0

    def add(self, above: float, below: float = 1.0) -> None:
        self.count += 1
        self.above += above
        self.below += below
        self.above_squares += above * above
        self.below_squares += below * below
        self.products += above * below

    def interval(self) -> Interval | None:
        """By the delta method."""
        if self.count < 2 or self.below <= 0:
            return None
        ratio = self.above / self.below
        squares = self.above_squares - 2 * ratio * self.products + ratio * ratio * self.below_squares
        margin = Z * sqrt(max(squares, 0.0) * self.count / (self.count - 1)) / self.below
        return Interval(ratio, max(0.0, ratio - margin), ratio + margin)
