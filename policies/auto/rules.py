"""How a forecast and the prices become a decision.

The predictor says what a whole deep vote would gain. How much of that the next sample buys, and how many
should be in flight, follow the rules here. Their constants are the same for every model: they were searched
once, by replay, for the most accuracy net of cost.
"""

import math

from thinkrate.estimators.difficulty.features import FeatureState
from thinkrate.estimators.difficulty.predictor import Forecast
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.policies.episode import QueryContext

MARKS = (0.4, 0.64, 1.0, 1.6, 2.6, 4.2)
"""Typical lengths at which a first sample's running on is worth another forecast."""
UNKNOWN_DEPTH = 3
TRIES = 4
"""Samples with no answer after which a query is taken to have none."""
RETRY = 0.5
"""The accuracy that a second try is expected to gain, after a sample with no answer."""
_FREE = 1e-7
_WIDEST = 6


class Rules:
    """A `surplus` is the log of what the next sample gains over what it costs."""

    __slots__ = ("_eager", "_markup", "_price", "_start", "_sunk", "haste")

    def __init__(self, weights: CostWeights, context: QueryContext) -> None:
        self._price = max(weights.price, _FREE)
        self._start = context.start_cost / context.typical if context.typical else 0.0
        self._sunk = not context.cancel_saves
        # The wait adds less than its price to a sample's cost, since samples in flight share it.
        self._markup: float = (1 + weights.wait_price / self._price) ** 0.74
        # A spare sample wastes its prompt too, and runs to its end where it cannot be cancelled.
        ratio = weights.wait_price / (self._price * (1 + self._start) * (2 if self._sunk else 1))
        self.haste = math.log1p(ratio)
        """Grows with the price of the wait, and buys samples that may not be needed."""
        self._eager = ratio / (ratio + 0.3)
        """Nears 1 once the wait has any price, and starts at once the samples that will be needed."""

    def surplus(self, forecast: Forecast, state: FeatureState) -> float:
        cost, ended = self._price * (self._markup * forecast.length + self._start), state.ended
        if ended and state.leader is None:
            return -1.0 if ended >= TRIES or RETRY / ended < cost else 0.0
        # The log of how many samples share the gain: more as votes come in and the lead widens.
        sharing = 0.15 + 0.62 * math.log(ended) if ended > 1 else 0.19 + 0.1 * self.haste
        return math.log(forecast.gain / cost) - sharing - 0.22 * min(max(state.margin, 0), _WIDEST)

    def width(self, forecast: Forecast, state: FeatureState, surplus: float) -> int:
        """How many samples should be in flight."""
        if not state.ended:
            needed, spare = 0.4 * max(surplus, 0), 1.6 + 0.32 * max(surplus, -2) + 1.44 * forecast.difficulty
        elif surplus < 0:
            return 0
        else:
            needed = 0.54 * surplus
            spare = 0.1 + 0.16 * surplus + 2.1 * forecast.difficulty + 0.45 * math.log(state.ended)
        return int(1 + self._eager * needed + self.haste * spare)

    def keeps(self, state: FeatureState, surplus: float, running: int, progress: float) -> bool:
        """Whether the youngest running sample, at this share of its forecast length, is worth finishing.

        A deep vote is slower to cancel: dropping long samples would tilt it toward the short ones' answer.
        """
        surplus += -0.1 + 0.63 * min(progress, 1) + 0.6 * math.log(running) + 0.4 * math.log(state.ended)
        # Where its tokens are spent either way, only the wait's share of the cost counts.
        return math.exp(surplus) >= (1 - 1 / self._markup if self._sunk else 1)


def depth_allowed(weights: CostWeights, context: QueryContext, *, agreed: bool) -> int:
    """The most samples that keep the mean query within the knob's ceiling.

    A query whose first two samples agree takes no more, so all that is left goes to the share that dissent.
    """
    if weights.ceiling is None:
        return 1 << 30
    if agreed:
        return 2
    if context.disagreement is None:
        return UNKNOWN_DEPTH
    return int(2 + (weights.ceiling - 2) / max(context.disagreement, 0.05))
