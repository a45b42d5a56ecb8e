"""All that is learned of one task, and the events that it has not yet shared with other replicas."""

from collections import deque

from msgspec import Struct, field

from thinkrate.policies.cascade.trust import Trust
from thinkrate.policies.observation import Observation
from thinkrate.policies.task_stats import TaskStats
from thinkrate.router.tasks.history import History

TASK_FORMAT = 1
MAX_UNSHARED = 2000
KEPT_TRUSTS = 3
"""Policy versions whose trust one task keeps up, so that a trial or a rollback finds its own."""


class Served(Struct, frozen=True):
    observation: Observation
    voted: bool
    """Whether `auto` was free to vote on it."""


class Rated(Struct, frozen=True):
    observation: Observation
    reward: float
    right_group: int | None


Event = Served | Rated


class TaskState(Struct):
    format: int = TASK_FORMAT
    history: History = field(default_factory=History)
    stats: TaskStats = field(default_factory=TaskStats)
    trust: dict[str, Trust] = {}
    """For a cascade, under a name for what it began from: a policy's version, or none."""

    def adopt(self, origin: str, trust: Trust) -> None:
        """Keep up this trust from now on, unless there is one of its origin already."""
        self.trust.setdefault(origin, trust)
        if len(self.trust) > KEPT_TRUSTS:
            del self.trust[next(iter(self.trust))]

    def apply(self, event: Event) -> None:
        observation = event.observation
        learners = self.trust.values() if len(observation.tiers) > 1 else ()
        if isinstance(event, Rated):
            for learner in learners or [self.stats]:
                learner.rate(observation, event.reward, event.right_group)
            return
        if learners or not observation.audit:  # One model's audit is of a request that was counted already.
            self.history.observe(observation)
        for trust in learners:
            trust.observe(observation)
        if event.voted:
            self.stats.observe(observation)


class Task:
    __slots__ = ("state", "stored", "unshared")

    def __init__(self, state: TaskState) -> None:
        self.state = state
        self.stored: bytes | None = None
        """What the store held of it, when this replica last looked."""
        self.unshared: deque[Event] = deque(maxlen=MAX_UNSHARED)

    def learn(self, event: Event) -> None:
        self.state.apply(event)
        self.unshared.append(event)
