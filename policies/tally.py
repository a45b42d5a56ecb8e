"""The state of a vote."""

from thinkrate.estimators.answers.vocabulary import ABSTAINED
from thinkrate.policies.calls import Call

ABSTENTION_LEAD = 2
"""Abstentions win only where they outnumber all answers together by this many."""


class Tally:
    """Counts finished answers by group. A tie goes to the group with the shortest sample."""

    __slots__ = ("abstention", "leader", "margin", "shortest", "votes")

    def __init__(self) -> None:
        self.votes: dict[int, int] = {}
        self.shortest: dict[int, Call] = {}
        self.leader: Call | None = None
        """The shortest sample of the leading group."""
        self.margin = 0
        """The leading group's votes less the next group's."""
        self.abstention: int | None = None
        """The group of the samples that say that they do not know."""

    def add(self, call: Call, group: int) -> None:
        votes, shortest = self.votes, self.shortest
        count = votes[group] = votes.get(group, 0) + 1
        if count == 1 or call.tokens < shortest[group].tokens:
            shortest[group] = call
        if call.answer == ABSTAINED:
            self.abstention = group
        if self.abstention is not None:
            self._count_with_abstentions(self.abstention)
        elif len(votes) == 1:
            self.leader, self.margin = shortest[group], count
        else:
            self._count(votes)

    def _count(self, votes: dict[int, int]) -> None:
        first, *others = sorted((-count, self.shortest[g].tokens, g) for g, count in votes.items())
        self.leader, self.margin = self.shortest[first[2]], (others[0][0] if others else 0) - first[0]

    def _count_with_abstentions(self, group: int) -> None:
        answers = {other: count for other, count in self.votes.items() if other != group}
        excess = self.votes[group] - sum(answers.values())
        if excess >= ABSTENTION_LEAD or not answers:
            self.leader, self.margin = self.shortest[group], excess - ABSTENTION_LEAD + 1
        else:
            self._count(answers)
            self.margin = min(self.margin, ABSTENTION_LEAD - excess - 1)
