"""What all of `auto`'s ways of voting share: how deep they may go, and what they return."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from thinkrate.policies.calls import Call
from thinkrate.policies.episode import Episode, Outcome


class Depth(Struct, frozen=True, gc=False):
    samples: int
    """The most that may start."""
    affordable: int | None = None
    """The most that the effort's ceiling pays for. A failed sample does not count against it."""

    @property
    def reason(self) -> str:
        capped = self.affordable is not None and self.affordable < self.samples
        return "the effort's ceiling" if capped else "sample limit"

    def most(self, failed: int = 0) -> int:
        return self.samples if self.affordable is None else min(self.samples, self.affordable + failed)

    def left(self, episode: Episode) -> int:
        return 0 if episode.refused else max(0, self.most(episode.ledger.failures) - episode.started)


def abstained(episode: Episode) -> bool:
    """Whether the vote has gone to saying that the model does not know. One sample cannot decide that."""
    tally = episode.tally
    return tally.leader is not None and tally.leader.group == tally.abstention and tally.margin > 0


def outcome_of(
    episode: Episode, reason: str, group: int | None = None, difficulty: float | None = None
) -> Outcome:
    """`group` is the winner, where that is not the plain vote's."""
    leader = episode.tally.leader
    if leader is not None and (group is None or abstained(episode)):
        group = leader.group
    chosen = episode.best() if group is None else plainest(episode, group)
    return Outcome(chosen, reason, _strategy_name(episode), difficulty)


def plainest(episode: Episode, group: int) -> Call:
    """The sample that writes the group's answer as most do; then the briefest answer, then sample."""
    calls = [call for call in episode.settled if call.group == group and call.state == "finished"]
    spellings = [call.answer for call in calls]
    return min(calls, key=lambda call: (-spellings.count(call.answer), len(call.answer or ""), call.tokens))


def counted_difficulty(calls: Sequence[Call], assumed: float) -> float:
    """The share of the votes that the commonest answer did not get, with one more vote as `assumed`."""
    votes = Counter(call.group for call in calls if call.state == "finished" and call.group is not None)
    return (votes.total() - max(votes.values(), default=0) + assumed) / (votes.total() + 1)


def _strategy_name(episode: Episode) -> str:
    """What an adaptive run amounted to."""
    if len(episode.ledger.calls) == 1:
        return "single"
    return "vote" if sum(episode.tally.votes.values()) > 1 else "first_finish"
