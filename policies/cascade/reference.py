"""One sample of a cascade's reference, or of a tier that stands in for it."""

from collections.abc import Collection, Generator
from typing import Any

from msgspec import Struct

from thinkrate.policies.calls import Call, Spec
from thinkrate.policies.episode import Confidence, Episode, Flow, Outcome, Wait, finish


class Reference(Struct, frozen=True):
    """Where the tier is barred, or fails before its first token, the dearest tier left answers."""

    tier: int | None = None
    """The one to ask first, if it is not the last."""
    confidence: Confidence | None = None
    reason: str = "one sample"

    def run(self, episode: Episode) -> Flow:
        tiers = dearest_first(episode)
        first = len(episode.context.tiers) - 1 if self.tier is None else self.tier
        call = yield from first_to_answer(episode, sorted(tiers, key=lambda tier: tier != first))
        if call is not None and call.spec.tier == first:
            return Outcome(episode.best(), self.reason, "single", confidence=self.confidence)
        return Outcome(episode.best(), "a tier was passed over", "single")


def dearest_first(episode: Episode) -> list[int]:
    context = episode.context
    return [tier for tier in reversed(range(len(context.tiers))) if tier not in context.barred]


def first_to_answer(episode: Episode, tiers: Collection[int]) -> Generator[Wait, Any, Call | None]:
    """Ask these tiers in turn, until one does not fail before its first token."""
    for tier in tiers:
        call = episode.start(Spec(tier=tier))
        yield from finish(call)
        if call.state != "failed" or call.tokens:
            return call
    return None
