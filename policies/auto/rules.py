"""How a forecast and the prices become a decision.

The predictor says what a whole deep vote would gain. How much of that the next sample buys, and how many
should be in flight, follow the rules here. Their constants are the same for every model. Each one stays
because replay is measurably worse without it.
"""

import math

from thinkrate.estimators.difficulty.features import FeatureState
from thinkrate.estimators.difficulty.predictor import Forecast
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.policies.episode import QueryContext

DEPTH_DISCOUNT, LEAD_DISCOUNT = 0.6, 0.25
"""The next sample's share of the gain falls by this power of the votes so far, and this rate in the lead."""
NEEDED = 0.5
"""Samples that will be needed even if they all agree, for each unit of surplus."""
SPARE = 1.4
"""Samples that may not be needed, for each unit of haste."""
PROGRESS = 0.8
"""What a running sample adds to its surplus by having reached its forecast length."""
TRIES = 8
"""Samples with no answer after which a query is taken to have none."""
RETRY = 0.5
"""The accuracy that a second try is expected to gain, after a sample with no answer."""
_FREE = 1e-7


class StoppingRules:
    """A `surplus` is the log of what the next sample gains over what it costs."""

    __slots__ = ("_length_price", "_saving", "_start_price", "haste")

    def __init__(self, weights: CostWeights, context: QueryContext) -> None:
        price, wait_price = max(weights.price, _FREE), weights.wait_price
        self._length_price = price + wait_price
        self._start_price = price * context.start_cost / context.typical if context.typical else 0.0
        # Where a sample's tokens are spent either way, cancelling it saves only the wait.
        self._saving = 1.0 if context.cancel_saves else wait_price / self._length_price
        # A spare sample wastes its prompt too, and runs to its end where it cannot be cancelled.
        waste = (price + self._start_price) * (1 if context.cancel_saves else 2)
        self.haste = math.log1p(wait_price / waste)
        """Grows with the price of the wait. At 0, samples run one at a time."""

    def surplus(self, forecast: Forecast, state: FeatureState) -> float:
        cost, ended = self._length_price * forecast.length + self._start_price, state.ended
        if ended and state.leader is None:
            return -1.0 if ended >= TRIES or RETRY / ended < cost else 0.0
        discount = DEPTH_DISCOUNT * math.log(ended or 1) + LEAD_DISCOUNT * max(state.margin, 0)
        return math.log(forecast.gain / cost) - discount

    def width(self, state: FeatureState, surplus: float) -> int:
        """How many samples should be in flight."""
        if state.ended and surplus < 0:
            return 0
        width = int(1 + NEEDED * max(surplus, 0) + SPARE * self.haste) if self.haste else 1
        # Some answers can be read only from what two samples share, so one with none is no cause for haste.
        return 1 if state.ended == 1 and state.leader is None else width

    def keeps(self, surplus: float, progress: float) -> bool:
        """Whether a running sample, at this share of its forecast length, is worth finishing."""
        return math.exp(surplus + PROGRESS * min(progress, 1)) >= self._saving
