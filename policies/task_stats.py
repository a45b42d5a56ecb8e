"""What a task's traffic has shown: how long its samples run, and how often they disagree."""

from collections.abc import Sequence

from msgspec import Struct

from thinkrate.policies.observation import Observation, ObservedCall

MEMORY = 500
"""Requests over which the means are taken."""
DOUBT = 10
"""Requests that are taken to have disagreed, before any is seen."""


class TaskStats(Struct):
    """Of the queries that `auto` routes."""

    seen: int = 0
    length: float = 0.0
    disagreeing_length: float = 0.0

    @property
    def typical(self) -> float | None:
        return self.length or None

    def disagreement(self, running: int) -> float | None:
        """The share of tokens that go to queries whose first two samples do not agree.

        Those that agree end first, so those still running count as disagreeing. That fades with traffic.
        """
        if not self.length:
            return None
        unseen = DOUBT + running
        return (self.seen * self.disagreeing_length / self.length + unseen) / (self.seen + unseen)

    def borrowed(self) -> "TaskStats":
        """What a new task starts from, where these are its model's figures."""
        return TaskStats(0, self.length, self.disagreeing_length)

    def observe(self, observation: Observation) -> None:
        """Count a request once, however many samples it took, or hard queries would weigh more."""
        calls = observation.calls
        if lengths := [call.tokens for call in calls if call.end == "finished" and call.tokens]:
            self.seen += 1
            length, weight = sum(lengths) / len(lengths), min(self.seen, MEMORY)
            self.length += (length - self.length) / weight
            self.disagreeing_length += (length * _disagree(calls) - self.disagreeing_length) / weight

    def rate(self, observation: Observation, reward: float, right_group: int | None) -> None:
        """Feedback changes none of these figures."""


def _disagree(calls: Sequence[ObservedCall]) -> bool:
    ended = sorted((c for c in calls if c.end != "cancelled"), key=lambda call: call.start + call.tokens)
    agreed = len(ended) > 1 and ended[0].group is not None and ended[0].group == ended[1].group
    return len(calls) > 1 and not agreed
