"""Holds the mean query to a number of tokens. It has no clock, so serving and replay run the same loop."""

import math

from msgspec import Struct

MEMORY = 300
"""Queries over which means are taken."""
PRIOR = 10
"""Queries' worth of prior that spend is as it was expected to be."""
MAX_DEBT = 2000
"""Queries' allowances. More is forgiven, or a target that could not be met would punish later traffic."""
MOST_SAMPLES = 40
RIPE = 40
"""Queries that have ended for each that is running, after which their mean cost is trusted."""
STEP = 1 / 24
"""Between the logarithms of two settings. They are few, so that policies can cache them."""


def clamp(value: float, least: float, most: float) -> float:
    return max(least, min(most, value))


class DecayedRatio(Struct):
    """Of two sums, in which the latest terms count most."""

    above: float = 0.0
    below: float = 0.0

    def add(self, above: float, below: float) -> None:
        kept = 1 - 1 / MEMORY
        self.above, self.below = kept * self.above + above, kept * self.below + below

    def value(self, prior: float, strength: float = 1e-9) -> float:
        return (self.above + strength * prior) / (self.below + strength)


class MeanSpend:
    """Chooses the argument of `Policy.weights_for`: the single samples that the mean query should cost.

    It learns what one such sample costs, and asks for as many as would pay off the debt over the next few
    queries. Running queries count at their expected cost, because the dearest report last. The debt stays
    bounded, so the mean's error falls as queries add up; and if each replica holds its mean, all do.
    """

    def __init__(self, target: float) -> None:
        self.target, self.seen = target, 0
        self._cost = DecayedRatio()
        self._running = 0
        self._debt = self._running_samples = 0.0

    def samples(self, typical: float) -> float:
        """The setting for the next query, given the best guess at the tokens in a sample."""
        target, cost = self.target, self.expected(1, typical)
        debt = self._debt + max(0, cost * self._running_samples - target * self._running)
        if self._running > self.seen / 10:  # What the first to end have saved, the others may yet spend.
            debt = max(0, debt)
        wanted = clamp(target - debt / self._horizon, target / 100, 2 * target) / cost
        # The first to end are the cheap ones, so spend rises past the guess only once many have ended.
        most = max(1, target / typical) * MOST_SAMPLES ** min(1, self.seen / (RIPE * self._running + 1))
        return math.exp(STEP * round(math.log(clamp(wanted, 1, min(most, MOST_SAMPLES))) / STEP))

    def expected(self, samples: float, typical: float) -> float:
        return samples * self._cost.value(typical, PRIOR)

    def start(self, samples: float) -> None:
        """Where queries overlap, count one in while it runs."""
        self._running += 1
        self._running_samples += samples

    def end(self, samples: float) -> None:
        self._running -= 1
        self._running_samples -= samples

    def observe(self, samples: float, spent: float) -> None:
        self.seen += 1
        self._cost.add(spent, samples)
        debt = self._debt + spent - self.target
        self._debt = clamp(debt, -2 * self._horizon * self.target, MAX_DEBT * self.target)

    def charge(self, tokens: float) -> None:
        """Add to the debt, with no allowance to set against it."""
        self._debt += tokens

    @property
    def _horizon(self) -> float:
        """Short at first, then long: a steady price buys more accuracy for the same tokens."""
        return clamp(self.seen / 10, 20, 200)
