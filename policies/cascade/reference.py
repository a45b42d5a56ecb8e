"""One sample of a cascade's reference."""

from msgspec import Struct

from thinkrate.policies.calls import Spec
from thinkrate.policies.episode import Episode, Flow, Outcome, finish


class Reference(Struct, frozen=True):
    """Where the reference is barred, or fails before its first token, the dearest tier left answers."""

    def run(self, episode: Episode) -> Flow:
        context = episode.context
        usable = [tier for tier in range(len(context.tiers)) if tier not in context.barred]
        for tier in reversed(usable):
            call = episode.start(Spec(tier=tier))
            yield from finish(call)
            if call.state != "failed" or call.tokens:
                break
        return Outcome(episode.best(), "one sample", "single")
