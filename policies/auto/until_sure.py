"""`min_confidence`: after `auto` has stopped, vote on until the answer is sure enough."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from thinkrate.policies.auto.outcome import Depth, counted_difficulty, outcome_of
from thinkrate.policies.calls import Call
from thinkrate.policies.episode import WAIT, Confidence, Episode, Flow, QueryContext, Strategy

Assess = Callable[[QueryContext, Sequence[Call], Call], Confidence]


class UntilSure(Struct, frozen=True):
    first: Strategy
    assess: Assess
    wanted: float
    samples: int

    def run(self, episode: Episode) -> Flow:
        outcome = yield from self.first.run(episode)
        spend, depth, assumed = outcome.spend, Depth(self.samples), outcome.difficulty or 0.0
        while outcome.call is not None and outcome.call.group is not None:
            running = len(episode.running)
            needed = self._needed(episode, outcome.call, depth.left(episode) + running)
            if needed is None:
                outcome.reason = episode.refused or "min_confidence is out of reach"
            if not needed:
                break
            if needed > running:
                episode.note(f"Starting {needed - running} more, to reach a confidence of {self.wanted}.")
            for _ in range(needed - running):
                episode.start()
            yield WAIT
            difficulty = counted_difficulty(episode.settled, assumed)
            outcome = outcome_of(episode, "min_confidence is met", None, difficulty)
        outcome.spend = spend  # What the caller asked for beyond that is not charged to the ceiling.
        return outcome

    def _needed(self, episode: Episode, chosen: Call, most: int) -> int | None:
        """The fewest further samples that would meet it, if they all agreed. None if `most` would not."""
        finished = [call for call in episode.settled if call.state == "finished"]
        for more in range(most + 1):
            if self.assess(episode.context, [*finished, *[chosen] * more], chosen).value >= self.wanted:
                return more
        return None
