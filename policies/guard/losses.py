"""The one meaning of "no worse": a test that rules out a loss of accuracy as large as the effort's margin."""

from math import log, sqrt
from statistics import NormalDist

import numpy as np

from thinkrate.estimators.stats.frontier import Floats

MARGINS = {"low": 0.08, "medium": 0.03, "high": 0.01}
"""By effort, the loss that must be ruled out."""
RISK = 0.1
"""The most that the chance may be of trusting what loses a whole margin."""
ONE_LOOK = NormalDist().inv_cdf(1 - RISK)
KEEPING = 0.4
"""The standard errors by which what is trusted must stay inside the margin. Few, lest it flap."""
SHOWN = 2.5
"""The standard errors beyond the margin at which a loss is shown."""
BOLDEST = 0.6
"""The largest bet. A larger one would trust a flawless route sooner, and one with a few losses never."""
BETS = np.geomspace(0.02, BOLDEST, 14)


class Losses:
    """A weighted sample of what requests lost against the reference, each from -1 to 1.

    The tests bet that each loss is under the margin. Were the mean loss the margin, the bets would be fair,
    so a fortune that has grown tenfold is evidence at a risk of a tenth.
    """

    def __init__(
        self,
        values: Floats,
        weights: Floats | None = None,
        counts: Floats | None = None,
        variance: float = 0.0,
    ) -> None:
        """A value stands for `counts` requests, and no weight is above 1.

        `variance` is the further variance of their sum, where the values are only estimates.
        """
        self._values, self._variance = values, variance
        self._weights = np.ones(len(values)) if weights is None else weights
        self._counts = np.ones(len(values)) if counts is None else counts
        shares = self._weights * self._counts
        self.size = float(shares.sum())
        self.mean = float(shares @ values) / (self.size or 1)
        self._square = (float(shares @ values**2) + variance) / (self.size or 1)

    @property
    def error(self) -> float:
        """Of the mean. One loss is added, since a few requests with none do not show that there are none."""
        return sqrt((max(self._square - self.mean**2, 0.0) + 1 / (self.size + 1)) / (self.size + 1))

    def earns(self, margin: float) -> bool:
        """The sequential test, whose risk holds however often it is looked at."""
        bet = min(BOLDEST, margin / (self._square + max(margin - self.mean, 0.0) / 2 + 1e-9))
        return self.mean < margin and bool(self._fortunes(np.array([bet]), margin)[0] >= -log(RISK))

    def passes(self, margin: float) -> bool:
        """The test for a single look, as at a recording. Half a loss is added, as counts are whole."""
        fortunes = self._fortunes(BETS, margin) + 0.5 * np.log1p(BETS * (margin - 1))
        return bool(fortunes.max() >= ONE_LOOK**2 / 2)

    def keeps(self, margin: float) -> bool:
        """The test for what is trusted already."""
        return self.mean < margin and bool(self._fortunes(BETS, margin).max() >= KEEPING**2 / 2)

    def exceeds(self, margin: float) -> bool:
        """Whether a larger loss is shown."""
        return self.mean > margin and bool(self._fortunes(-BETS, margin).max() >= SHOWN**2 / 2)

    def pass_chance(self, margin: float) -> float:
        """Roughly, the chance that more evidence will earn trust: that the loss is under half the margin."""
        return NormalDist(self.mean, self.error).cdf(margin / 2)

    def _fortunes(self, bets: Floats, margin: float) -> Floats:
        """Their logs, for each size of bet."""
        returns = np.log1p(np.outer(bets, self._weights * (margin - self._values.clip(-1, 1))))
        found: Floats = returns @ self._counts - bets**2 * self._variance / 2
        return found
