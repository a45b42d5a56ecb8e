"""The chance that a vote's answer stands: a logistic regression on how the vote went."""

import math
from collections import Counter
from collections.abc import Sequence
from operator import mul
from typing import Literal

from msgspec import Struct

from thinkrate.estimators.difficulty.features import USUAL_DISAGREEMENT
from thinkrate.estimators.difficulty.predictor import chance

TERMS = ("constant", "odds", "margin", "contested", "third_answers", "length", "oddness", "task")
_FARTHEST = 2.5  # The log of a relative length, past which it says no more.

Consensus = Literal["alone", "unanimous", "clear", "close"]


class Votes(Struct, frozen=True, gc=False):
    """The finished samples of one query, as one of its answers sees them."""

    own: int
    rival: int
    """For the commonest other answer."""
    others: int
    """Samples with a third answer, or with none."""

    @classmethod
    def of(cls, groups: Sequence[int | None], chosen: int | None) -> "Votes":
        counts = Counter(group for group in groups if group is not None)
        own = 0 if chosen is None else counts.pop(chosen, 0)
        rival = max(counts.values(), default=0)
        return cls(max(own, 1), rival, len(groups) - own - rival)

    @property
    def standing(self) -> Consensus:
        if not (self.rival or self.others):
            return "alone" if self.own == 1 else "unanimous"
        return "clear" if self.own - self.rival > 1 else "close"


def terms(votes: Votes, length: float, disagreement: float | None) -> list[float]:
    """The `TERMS`. `length` is the log of the samples' length over the task's typical one."""
    own, rival, count = votes.own, votes.rival, votes.own + votes.rival + votes.others
    task = 0.0 if disagreement is None else math.log(max(disagreement, 0.01) / USUAL_DISAGREEMENT)
    # What is known of the query besides its votes counts for less as they grow many.
    fading = 1 / math.sqrt(count)
    return [
        1.0,
        math.log((own + 1) / (rival + 1)),
        (own - rival) / math.sqrt(own + rival),
        rival > 0,
        votes.others / count,
        fading * min(max(length, -_FARTHEST), _FARTHEST),
        fading * min(abs(length), _FARTHEST),
        fading * task,
    ]


def relative_length(lengths: Sequence[int], typical: float | None) -> float:
    if not (lengths and typical):
        return 0.0
    return math.log(max(sum(lengths) / len(lengths), 1) / typical)


class Calibrator(Struct, frozen=True):
    weights: tuple[float, ...]

    def __post_init__(self) -> None:
        if len(self.weights) != len(TERMS):
            raise ValueError(f"a confidence model must have {len(TERMS)} weights")

    def __call__(self, votes: Votes, length: float, disagreement: float | None) -> float:
        return chance(sum(map(mul, self.weights, terms(votes, length, disagreement))))


UNTRAINED = Calibrator((-0.55, 2.1, 0.9, 0.85, -0.85, -1.0, -0.2, -1.2))
"""The shipped policy's chance of surviving a deep vote, rounded. Training starts from it."""
