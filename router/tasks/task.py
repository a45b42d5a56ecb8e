"""All that is learned of one task, and the events that it has not yet shared with other replicas."""

import asyncio
from collections import deque

from msgspec import Struct, field

from thinkrate.policies.cascade.news import Audited, News
from thinkrate.policies.cascade.trust import Trust
from thinkrate.policies.observation import Observation
from thinkrate.policies.task_stats import TaskStats
from thinkrate.router.tasks.history import History

TASK_FORMAT = 2
MAX_UNSHARED = 8000


class Served(Struct, frozen=True):
    observation: Observation
    voted: bool
    """Whether `auto` was free to vote on it."""


class Rated(Struct, frozen=True):
    observation: Observation
    reward: float
    right_group: int | None


TaskUpdate = Served | Rated | News


class TaskState(Struct):
    format: int = TASK_FORMAT
    history: History = field(default_factory=History)
    stats: TaskStats = field(default_factory=TaskStats)
    trust: Trust = field(default_factory=Trust)

    def apply(self, event: TaskUpdate) -> None:
        if isinstance(event, Served):
            if not event.observation.audit:  # An audit is of a request that was counted already.
                self.history.observe(event.observation)
            if event.voted:
                self.stats.observe(event.observation)
        elif isinstance(event, Rated):
            self.stats.rate(event.observation, event.reward, event.right_group)
        else:
            self.trust.apply(event)


class Task:
    __slots__ = (
        "last_audit",
        "new_share",
        "places",
        "plant",
        "state",
        "stored",
        "unshared",
        "urgent",
        "written",
    )

    def __init__(self, state: TaskState) -> None:
        self.state = state
        self.stored: bytes | None = None
        """What the store held of it, when this replica last looked."""
        self.written = 0.0
        """When this replica last stored it, on the monotonic clock."""
        self.unshared: deque[TaskUpdate] = deque(maxlen=MAX_UNSHARED)
        self.urgent = False
        """Whether other replicas should hear of those at once."""
        self.places: dict[bool, float] = {}
        """Where the draws for audits have got to: of cheap replies, and of the reference's."""
        self.new_share = 1.0
        """Of its latest requests, those whose question had no row yet."""
        self.last_audit: asyncio.Event | None = None
        """Set once the row of the latest audit has been added."""
        self.plant: tuple[int, str] | None = None
        """A recent question and the reference's reply, to test the judge with. It is never stored."""

    def learn(self, event: TaskUpdate) -> None:
        told = self.state.trust.told
        self.state.apply(event)
        self.unshared.append(event)
        suspect = isinstance(event, Audited) and event.watched is not None and event.watched.changed
        self.urgent |= suspect or told != self.state.trust.told or len(self.unshared) > MAX_UNSHARED // 4
