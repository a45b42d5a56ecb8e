"""What a review concluded: all that a request needs to know of its task's evidence."""

from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.tiers.predictor import TierPredictor
from thinkrate.policies.cascade.arms import Choice

CALIBRATING = 50
"""Graded rows from which a confidence rests on labels."""


class Options(Struct, frozen=True):
    """What one effort may do."""

    choice: Choice | None = None
    streamed: Choice | None = None
    """For a stream that may be prose, whose tier is chosen before any token."""
    stand_ins: dict[int, frozenset[str]] = {}
    """The slots that may answer alone when the reference fails, each with its kinds of input."""
    promise: float = 0.0
    """The further saving that more evidence is expected to allow, as a share of the reference's cost."""
    possible_cost: float = 1.0
    """Of the cheapest arm that is not unlikely to earn trust."""
    improvable: bool = False
    """Whether any arm is much cheaper than the one chosen, however unlikely."""
    obstacle: str | None = None
    """What keeps the most promising arm from serving."""

    def without(self, kind: str) -> "Options":
        choice, streamed = (
            replace(each, kinds=each.kinds - {kind}) if each and each.kinds - {kind} else None
            for each in (self.choice, self.streamed)
        )
        stand_ins = {slot: kinds - {kind} for slot, kinds in self.stand_ins.items()}
        return replace(self, choice=choice, streamed=streamed, stand_ins=stand_ins)


class Standing(Struct, frozen=True, kw_only=True):
    predictor: TierPredictor
    options: dict[str, Options]
    """By effort."""
    rows: int
    graded: int
    modelled: bool
    """Whether accuracy is estimated from how the tiers agree, and not by agreement with the reference."""
    judged: bool
    """Whether it mostly takes a judge to compare the task's replies."""
    free_text: bool
    """Whether a judge vouches for free text."""
    accuracy: float
    """The reference's."""
    common: frozenset[int]
    """The labels that are not rare."""
    rare_share: float

    @property
    def labelled(self) -> bool:
        return self.graded >= CALIBRATING

    def without(self, kind: str) -> "Standing":
        return replace(self, options={effort: own.without(kind) for effort, own in self.options.items()})
