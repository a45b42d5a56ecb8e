"""The chance that a vote's answer stands: a logistic regression on how the vote went."""

import math
from collections import Counter
from collections.abc import Sequence
from operator import mul
from typing import Literal

from msgspec import Struct

from thinkrate.estimators.difficulty.features import USUAL_DISAGREEMENT
from thinkrate.estimators.difficulty.predictor import chance

TERMS = ("constant", "votes", "rival_votes", "other_samples", "margin", "length", "task_disagreement")
_FARTHEST = 2.5  # The log of a relative length, past which it says no more.

Standing = Literal["alone", "unanimous", "clear", "close"]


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
    def standing(self) -> Standing:
        if not (self.rival or self.others):
            return "alone" if self.own == 1 else "unanimous"
        return "clear" if self.own - self.rival > 1 else "close"


def terms(votes: Votes, length: float, disagreement: float | None) -> list[float]:
    """The `TERMS`. `length` is the log of the samples' length over the task's typical one."""
    return [
        1.0,
        math.log(votes.own),
        math.log1p(votes.rival),
        math.log1p(votes.others),
        (votes.own - votes.rival) / math.sqrt(votes.own + votes.rival),
        min(max(length, -_FARTHEST), _FARTHEST),
        0.0 if disagreement is None else math.log(max(disagreement, 0.01) / USUAL_DISAGREEMENT),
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


UNTRAINED = Calibrator((1.05, 1.65, -1.2, -0.3, 0.55, -0.7, -0.85))
"""The shipped policy's chance of surviving a deep vote, rounded. Training starts from it."""
