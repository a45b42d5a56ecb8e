"""What each effort asks of a route: a test that it must pass, and then how it ranks among those that do.

A gap is a route's accuracy less the reference's, from -1 to 1, and a cost is a share of the reference's.
"""

from math import log, sqrt
from statistics import NormalDist

import numpy as np
from msgspec import Struct

from thinkrate.estimators.stats.frontier import Floats

RISK = 0.1
"""The most that the chance may be of trusting a route that is a whole margin less accurate."""
RECORDED_RISK = 0.15
"""The same for a recording, which cannot wait for more evidence."""
BOUND = NormalDist().inv_cdf(1 - RISK)
Z = NormalDist().inv_cdf(1 - RECORDED_RISK)


class Preference(Struct, frozen=True):
    floor: float
    """The lowest estimate of the gap that is accepted."""
    worth: float
    """Of accuracy, in logs of cost: at 40, a point is worth paying half as much again."""
    caution: float = 0.0
    """The standard errors that are first taken off the gap."""
    worst: float = -1.0
    """The lowest that is accepted for the gap's lower bound."""
    ceiling: float = 1.0
    """The most that a route may cost."""

    def merits(self, costs: Floats, gaps: Floats, variances: Floats) -> Floats:
        """The reference's is 0."""
        errors = np.sqrt(variances)
        allowed = (gaps >= self.floor) & (gaps - BOUND * errors >= self.worst) & (costs < self.ceiling)
        return np.where(allowed, self.worth * (gaps - self.caution * errors) - np.log(costs), -np.inf)


class Standard(Struct, frozen=True):
    margin: float
    """The loss that the test must rule out."""
    labelled: Preference
    unlabelled: Preference
    """An estimate made without labels may be biased, so it is allowed less loss, and its gains count less."""

    def evidence(self, gap: float, variance: float) -> float:
        """The log likelihood ratio of no loss to the loss of a margin, given an estimate and its variance."""
        return self.margin * (gap + self.margin / 2) / variance

    def earned(self, gap: float, variance: float, step: float) -> bool:
        """Wald's sequential test, whose risk holds however often it is looked at.

        `step` is how far one more loss would move the gap. A worse route would have shown more losses, and
        so more variance: the test uses that of a route midway.
        """
        return self.evidence(gap, variance + step * self.margin / 2) >= -log(RISK)

    def holds(self, gap: float, variance: float) -> bool:
        """The test for a single look: at a recording, or at a route that has earned its trust already."""
        return gap - Z * sqrt(variance) >= -self.margin


STANDARDS = {
    "low": Standard(0.08, Preference(-0.04, 10), Preference(-0.03, 5)),
    "medium": Standard(0.03, Preference(-0.016, 40, caution=1), Preference(-0.006, 15, worst=-0.016)),
    "high": Standard(0.01, Preference(0.0, 150, 1, ceiling=2), Preference(0.0, 100, 1, ceiling=2)),
}
