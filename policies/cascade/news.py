"""What a task can hear of its cascade or vote. Replicas share these, and each applies them alike."""

from collections.abc import Sequence

from msgspec import Struct

from thinkrate.estimators.student.rows import StudentReply
from thinkrate.estimators.tiers.rows import Row
from thinkrate.policies.cascade.evidence import Reviewed
from thinkrate.policies.cascade.health import TierAttempt
from thinkrate.policies.cascade.lineup import Lineup
from thinkrate.policies.cascade.standing import Standing


class Visited(Struct, frozen=True, kw_only=True):
    """A request has ended."""

    time: float
    lineup: Lineup
    kind: str
    effort: str = "medium"
    judge: str = ""
    """The model that would compare its free text, if any would."""
    depth: int = 0
    """The steps of its conversation before it."""
    straight: bool = False
    """Whether it went straight to the reference, which answered."""
    attempts: Sequence[TierAttempt] = ()
    ruled_tier: str | None = None
    """The one to which the config file pins the task."""


class Watched(Struct, frozen=True):
    """An audited reply that a trusted tier wrote."""

    tiers: list[str]
    usual: float
    """The share of such replies that are expected to differ from the reference's."""
    changed: bool
    withdrawals: int
    """The evidence's count of them, when the request began."""


class Audited(Struct, frozen=True, kw_only=True):
    time: float
    lineup: Lineup
    kind: str
    row: Row | None
    """None where the reference gave no reply to compare with."""
    template: str = ""
    listed: frozenset[int] = frozenset()
    attempts: Sequence[TierAttempt] = ()
    watched: Watched | None = None
    control: bool | None = None
    """Whether the judge caught a planted reply, if it was given one."""
    cost: float = 0.0
    """Of every slot and the judge, whether the request or the audit paid."""
    reference_cost: float = 0.0


class Concluded(Struct, frozen=True, kw_only=True):
    """A review has ended."""

    time: float
    key: str
    """Of the line-up."""
    origin: str
    reviewed: Reviewed
    before: Standing | None
    """What served when the review began."""
    withdrawals: int
    """The evidence's count when the review began. If it has risen since, the review is out of date."""


class Routed(Struct, frozen=True, omit_defaults=True):
    """How a request was served, as the log keeps it for feedback to come."""

    key: str
    """Of the line-up."""
    slots: dict[int, int]
    """The slot of each of its samples."""
    tiers: Sequence[str] = ()
    """Those of the trusted route that served it, whichever tier answered. None did if this is empty."""
    withdrawals: int = 0
    """The evidence's count at the time."""
    rare: bool = False
    """Whether its answer was a rare one."""
    flag: bool = False
    """Whether the task had only one common answer."""
    question: int = 0
    """Its keyed hash, where a student may learn from the feedback."""


class Graded(Struct, frozen=True, kw_only=True):
    """Feedback has come."""

    time: float
    request: int
    reward: float | None
    """None for a rating of an answer that was picked for having changed, which no mean may count."""
    grades: dict[int, float]
    """By slot."""
    served: Routed

    @property
    def key(self) -> str:
        return self.served.key


class Relearned(Struct, frozen=True, kw_only=True):
    """The task's student has changed."""

    time: float
    key: str
    """Of the line-up."""
    replies: dict[int, StudentReply] = {}
    """By question, what it would now say had it never seen that one."""
    aside: str | None = None
    """Why it stands aside, if it does."""


class VoteFinished(Struct, frozen=True):
    """One model's early stop has been compared with its whole vote."""

    time: float
    size: int
    effort: str
    loss: float


class Reset(Struct, frozen=True):
    """The operator has asked for the task to start afresh."""

    time: float


class Pinned(Struct, frozen=True):
    """The operator has pinned the task to a tier, or lifted that pin. Its evidence stays as it is."""

    time: float
    tier: str
    lifted: bool = False


News = Visited | Audited | Concluded | Graded | Relearned | VoteFinished | Reset | Pinned
