"""A route: after each reply, which slot to call next or whose answer to return.

Its state is the slots called so far, the pattern of their answers, and a grade of difficulty from the prompt
and the replies' lengths. Slots are called in order of price, and any may be skipped.
"""

from bisect import bisect
from collections.abc import Hashable, Mapping, Sequence
from math import log1p
from operator import mul

from msgspec import Struct

from thinkrate.estimators.tiers.patterns import pattern_of


class Branch(Struct, frozen=True, array_like=True):
    """What follows one pattern of answers, for each grade of difficulty."""

    edges: list[float]
    moves: list[int]
    """A slot: its answer is returned if it has been called, and otherwise it is called next."""
    confidence: list[float]
    """The chance that the answer to return is right."""


class Node(Struct, frozen=True, array_like=True):
    """What follows one set of slots."""

    weights: list[float]
    """Of the prompt's shape and then of the replies' log lengths, in the score of difficulty."""
    branches: dict[str, Branch]
    ahead: int | None = None
    """A cheap slot that is nearly always called next, and so starts without waiting."""


def name_of(called: Sequence[int]) -> str:
    return "".join(map(str, called))


class Route(Struct, frozen=True):
    nodes: dict[str, Node]

    def move(
        self, shape: Sequence[float], replies: Mapping[int, tuple[Hashable, int]]
    ) -> tuple[int, float] | None:
        """The next slot, and the confidence in its answer. None in a state that the evidence never showed.

        `replies` has the mark and the tokens of each slot that was called, in order.
        """
        node = self.nodes.get(name_of(list(replies)))
        pattern = pattern_of(answer for answer, _ in replies.values())
        if node is None or (branch := node.branches.get(pattern)) is None:
            return None
        features = [*shape, *(log1p(tokens) for _, tokens in replies.values())]
        grade = bisect(branch.edges, sum(map(mul, node.weights, features)))
        return branch.moves[grade], branch.confidence[grade]

    def together(self, called: Sequence[int], slot: int) -> list[int]:
        """The slots to start when this one is due."""
        node = self.nodes.get(name_of([*called, slot]))
        if node is None or node.ahead is None:
            return [slot]
        return [slot, *self.together([*called, slot], node.ahead)]

    def walk(self, shape: Sequence[float], pattern: str, tokens: Sequence[int]) -> int:
        """The slot that it returns, of a question on which all were run."""
        replies: dict[int, tuple[Hashable, int]] = {}
        while found := self.move(shape, replies):
            if (slot := found[0]) in replies:
                return slot
            replies[slot] = pattern[slot], tokens[slot]
        return len(pattern) - 1
