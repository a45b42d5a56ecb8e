"""What recordings showed of another strategy, by kind of prompt. The bandit chooses whether to run it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from msgspec import Struct

from thinkrate.estimators.difficulty.features import Linear
from thinkrate.estimators.errors import InputError
from thinkrate.policies.catalog import strategy_from
from thinkrate.policies.cost_weights import CostWeights, Metrics
from thinkrate.policies.episode import Strategy


class RecordedArm(Struct, frozen=True, kw_only=True, dict=True):
    name: str
    options: dict[str, Any]
    tokens: float
    """Its mean, in typical samples."""
    leads: Linear
    """From prompt features, its `Metrics` less that of each of a few plain races, one after another."""
    error: float
    """How far the lead in accuracy may be out, from the recordings being few."""
    dear: bool = False
    """Whether using it would take the mean query past an effort's ceiling."""

    @cached_property
    def strategy(self) -> Strategy | None:
        """None for a plug-in that is not installed here."""
        try:
            return strategy_from(self.options)
        except InputError:
            return None

    def advantage(self, features: Sequence[float], weights: CostWeights) -> float:
        """By how much it surely beats the best of the races at these prices."""
        leads = self.leads(features) or ()
        worths = [
            Metrics(*each).worth(weights) for each in zip(leads[::3], leads[1::3], leads[2::3], strict=False)
        ]
        return min(worths, default=0.0) - self.error
