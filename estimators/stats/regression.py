"""The total of an amount that was not seen, from something that was, and from pairs of the two."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.stats.frontier import Floats

STEADYING = 0.2
"""The slope starts out proportional, as if two pairs about 30% from the mean had shown it to be."""
SCATTER = 0.5
"""Likewise the scatter starts from one pair that is off by this share, so that few pairs claim little."""
SELECTION = 0.2
"""The standard deviations by which members that were not drawn at random may also be off, on the mean."""


class Pairs(Struct, omit_defaults=True):
    """Weighted sums, so that two of these can be added."""

    count: int = 0
    weight: float = 0.0
    weight_squares: float = 0.0
    x: float = 0.0
    y: float = 0.0
    xx: float = 0.0
    xy: float = 0.0
    yy: float = 0.0

    @classmethod
    def of(cls, x: Floats, y: Floats, weights: Floats) -> "Pairs":
        sums = np.stack([weights, x, y, x * x, x * y, y * y]) @ weights
        return cls(int(np.count_nonzero(weights)), float(weights.sum()), *sums.tolist())

    def add(self, x: float, y: float, weight: float = 1.0) -> None:
        self.count += 1
        self.weight += weight
        self.weight_squares += weight * weight
        self.x += weight * x
        self.y += weight * y
        self.xx += weight * x * x
        self.xy += weight * x * y
        self.yy += weight * y * y

    def merge(self, other: "Pairs") -> None:
        for name in self.__struct_fields__:
            setattr(self, name, getattr(self, name) + getattr(other, name))

    def scaled(self, factor: float) -> "Pairs":
        """With each y multiplied by this."""
        return replace(self, y=factor * self.y, xy=factor * self.xy, yy=factor**2 * self.yy)

    @property
    def effective(self) -> float:
        """Kish's count: as many equal pairs would tell as much."""
        return self.weight**2 / self.weight_squares

    def centred(self) -> tuple[float, float, float]:
        """The sums xx, xy and yy about the means, as those of `effective` equal pairs."""
        scale, x, y = self.effective / self.weight, self.x / self.weight, self.y / self.weight
        return scale * (self.xx - x * self.x), scale * (self.xy - x * self.y), scale * (self.yy - y * self.y)


class _Line(Struct, frozen=True):
    slope: float
    scatter: float
    """The variance of one y about it."""
    spread: float
    """The sum of squares of x that the slope rests on."""

    def mean_at(self, x: float, pairs: Pairs) -> tuple[float, float]:
        """The mean y where the mean x is this, and its variance."""
        step = x - pairs.x / pairs.weight
        leverage = step * step / self.spread if self.spread else 0.0
        # A stray pair in a small group moves its mean far, and must then weaken it too.
        scatter = max(self.scatter, _squares(*pairs.centred(), self.slope) / max(1.0, pairs.effective - 1))
        return pairs.y / pairs.weight + self.slope * step, scatter * (1 / pairs.effective + leverage)


def unseen_total(
    count: int, x: float, drawn: Pairs, similar: Pairs, bias: float, selection: float = SELECTION
) -> tuple[float, float] | None:
    """The sum of y over `count` members whose x add up to this, and its variance. None with no pairs.

    `drawn` are a random sample of such members. `similar` are others, whose y may differ by about the
    share `bias`. They count for less the more are drawn, and for little if the drawn ones contradict them.
    """
    if count <= 0:
        return 0.0, 0.0
    if not (groups := [pairs for pairs in (drawn, similar) if pairs.weight > 0]):
        return None
    line = _fit(groups)
    selected = selection**2 * line.scatter
    mean, variance = line.mean_at(x / count, groups[0])
    if groups[0] is similar:
        variance += (bias * mean) ** 2 + selected
    elif len(groups) == 2:
        other, other_variance = line.mean_at(x / count, similar)
        other_variance += (bias * other) ** 2 + selected
        other_variance = max(other_variance, (mean - other) ** 2 - variance)
        weight = variance / (variance + other_variance) if variance else 0.0
        mean, variance = mean + weight * (other - mean), (1 - weight) * variance
    return count * max(0.0, mean), count * count * variance + count * line.scatter


def _squares(xx: float, xy: float, yy: float, slope: float) -> float:
    return max(0.0, yy - 2 * slope * xy + slope * slope * xx)


def _fit(groups: Sequence[Pairs]) -> _Line:
    """One slope for all the groups, each about its own means."""
    xx, xy, yy = (sum(column) for column in zip(*(pairs.centred() for pairs in groups), strict=True))
    count = sum(pairs.effective for pairs in groups)
    x = sum(pairs.effective * pairs.x / pairs.weight for pairs in groups) / count
    y = sum(pairs.effective * pairs.y / pairs.weight for pairs in groups) / count
    spread = max(0.0, xx) + STEADYING * x * x
    slope = (xy + STEADYING * x * y) / spread if spread else 0.0
    squares = _squares(xx, xy, yy, slope) + (SCATTER * y) ** 2
    return _Line(slope, squares / max(1.0, count - len(groups)), spread)
