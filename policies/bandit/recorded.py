"""Arms that training recorded. What the recordings say of a prompt is the bandit's prior for it."""

from collections.abc import Sequence

from msgspec import Struct

from thinkrate.policies.auto.recorded_arms import RecordedArm
from thinkrate.policies.catalog import lacking
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.policies.episode import Episode, Flow, Outcome, QueryContext, Strategy, finish

ROOM = 4
"""An arm runs under a budget only if that is this many times its mean tokens."""


class Favoured(Struct, frozen=True):
    """A recorded arm that is expected to beat plain samples on one prompt, by this much utility."""

    arm: RecordedArm
    advantage: float

    @property
    def name(self) -> str:
        return recorded_names(self.arm)[0]

    @property
    def rival(self) -> str:
        return recorded_names(self.arm)[1]


class RunRecorded(Struct, frozen=True):
    favoured: Favoured
    plain: Strategy
    """What takes over if the arm cannot answer."""

    def run(self, episode: Episode) -> Flow:
        arm, points = self.favoured.arm, 100 * self.favoured.advantage
        if arm.strategy is not None and episode.can_delegate(arm.name):
            episode.note(f"Running {arm.name}: on prompts like this it is worth {points:.1f} points more.")
            call = episode.delegate(arm.name, arm.strategy)
            yield from finish(call)
            if call.state not in ("failed", "dropped"):
                return Outcome(call, "the best arm for this kind of prompt", arm.name)
            episode.note("It gave no answer, so plain samples take over.")
        return (yield from self.plain.run(episode))


def recorded_names(arm: RecordedArm) -> tuple[str, str]:
    """The arm's name in the log, and that of `auto` on the same prompts, with which alone it is compared."""
    return f"recorded {arm.name}", f"auto in place of {arm.name}"


def favoured(
    arms: Sequence[RecordedArm], context: QueryContext, weights: CostWeights, samples: int, budget: int | None
) -> Favoured | None:
    """It is the choice where there is no feedback, and so the one that an evaluation replays."""
    usable = (
        Favoured(arm, arm.advantage(context.features, weights))
        for arm in arms
        if arm.strategy is not None
        and not (arm.dear and weights.ceiling is not None)
        and getattr(arm.strategy, "samples", 1) <= samples
        and (
            budget is None or (context.typical is not None and budget >= ROOM * arm.tokens * context.typical)
        )
        and lacking(arm.strategy, context.capabilities) is None
    )
    return max((each for each in usable if each.advantage > 0), key=lambda each: each.advantage, default=None)
