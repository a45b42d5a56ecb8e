"""Leave plain samples for another strategy, where recordings show it to be better for this kind of prompt."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from msgspec import Struct

from thinkrate.estimators.difficulty.features import Linear
from thinkrate.estimators.errors import InputError
from thinkrate.policies.catalog import lacking, strategy_from
from thinkrate.policies.cost_weights import CostWeights, Metrics
from thinkrate.policies.episode import Episode, Flow, Outcome, Strategy, finish

ROOM = 4
"""An arm runs under a budget only if that is this many times its mean tokens."""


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


class ArmOrPlain(Struct, frozen=True):
    arms: Sequence[RecordedArm]
    plain: Strategy
    weights: CostWeights
    samples: int

    def run(self, episode: Episode) -> Flow:
        features = episode.context.features
        usable = [
            (arm.advantage(features, self.weights), arm) for arm in self.arms if self._usable(arm, episode)
        ]
        advantage, arm = max(usable, key=lambda pair: pair[0], default=(0.0, None))
        if arm is None or arm.strategy is None or advantage <= 0:
            return (yield from self.plain.run(episode))
        episode.note(
            f"Running {arm.name}: on prompts like this it is worth {100 * advantage:.1f} points more."
        )
        call = episode.delegate(arm.name, arm.strategy)
        yield from finish(call)
        if call.state in ("failed", "dropped"):
            episode.note("It gave no answer, so plain samples take over.")
            return (yield from self.plain.run(episode))
        return Outcome(call, "the best arm for this kind of prompt", arm.name)

    def _usable(self, arm: RecordedArm, episode: Episode) -> bool:
        context, budget, strategy = episode.context, episode.ledger.limits.budget, arm.strategy
        return (
            strategy is not None
            and not (arm.dear and self.weights.ceiling is not None)
            and getattr(strategy, "samples", 1) <= self.samples
            and (
                budget is None
                or (context.typical is not None and budget >= ROOM * arm.tokens * context.typical)
            )
            and episode.can_delegate(arm.name)
            and lacking(strategy, context.capabilities) is None
        )
