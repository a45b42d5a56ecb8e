"""Shares what each task has learned with other replicas, and with this one after a restart."""

import asyncio
import itertools
import secrets
import time
from collections import deque
from collections.abc import Callable, Sequence

import msgspec

from thinkrate.estimators.records import Tier
from thinkrate.policies.cascade.events import Event
from thinkrate.policies.cascade.news import Graded, Routed
from thinkrate.policies.observation import Observation, ObservedCall, request_hash
from thinkrate.router.learning.learner.jobs import REFITTED
from thinkrate.router.learning.learner.snapshots import is_refit
from thinkrate.router.outcomes.entries import Entry, Logged
from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.tasks import stored
from thinkrate.router.tasks.registry import MAX_TASKS, TaskKey, Tasks
from thinkrate.router.tasks.task import MAX_UNSHARED, Rated, Task

SYNC_SECONDS = 1.0
IDLE_READS = 4
"""Tasks with no traffic here that are read again in each turn, for what other replicas have added."""
BYTES_A_SECOND = 100_000
"""A task with much evidence is written less often, unless it has news of trust."""
ALL_BYTES_A_SECOND = 1_000_000
"""The same for all busy tasks together, so that writing does not grow with their number."""
RELIST_SECONDS = 600
"""How often a busy task is listed again, so that the list drops the idle ones first."""
PUBLISHED = "tasks_published"
"""A shared value that changes when every replica should read its tasks again."""


class TaskSync:
    def __init__(self, tasks: Tasks, shared: Shared) -> None:
        self._tasks, self._shared = tasks, shared
        self.observers: list[Callable[[TaskKey, Sequence[Event]], None]] = []
        """Each is shown a task's stored events, whenever they may have changed."""
        self._listed: set[TaskKey] = set()
        self._relisted = time.monotonic()
        self._busy: set[TaskKey] = set()
        self._idle: deque[TaskKey] = deque()
        self._turn = asyncio.Lock()
        self._published: str | None = None

    async def sync(self, *, whole: bool = False) -> None:
        """With `whole`, even the tasks that could wait are written."""
        async with self._turn:
            await self._sync(whole)

    async def publish(self) -> None:
        """Store what is urgent, and have other replicas read it even if its task is idle there."""
        await self.sync()
        await self._shared.set_value(PUBLISHED, secrets.token_hex(8))

    async def _sync(self, whole: bool) -> None:
        shared = self._shared
        published = shared.value(PUBLISHED)
        listed = await shared.call(stored.listed, shared.store)
        for key in listed:
            if key not in self._listed or published != self._published:
                await self._read(key)
        self._listed, self._published = set(listed), published
        busy = {key: task for key, task in self._tasks if task.unshared}
        pause = sum(len(task.stored or b"") for task in busy.values()) / ALL_BYTES_A_SECOND
        changed = {key: task for key, task in busy.items() if whole or _is_due(task, pause)}
        for key, task in changed.items():
            await self._write(key, task)
        self._idle = self._idle or deque(key for key, _ in self._tasks if key in self._listed)
        for _ in range(min(IDLE_READS, len(self._idle))):
            if (key := self._idle.popleft()) not in changed:
                await self._read(key)
        await self._enlist()

    def rated(self, entry: Entry) -> None:
        """Pass feedback on to the request's task."""
        episode, reward = entry.episode, entry.reward
        if episode is None or episode.chosen is None or reward is None or episode.record.task is None:
            return
        task = self._tasks.find(TaskKey(episode.key, episode.record.model or "", episode.record.task))
        if task is not None and episode.served is not None:
            task.learn(_graded(entry, episode, episode.served, reward))
        elif task is not None and not episode.record.tiers:
            observation, groups = _observation(entry)
            right = None if entry.right is None else groups.get(entry.right, len(groups))
            task.learn(Rated(observation, reward, right))

    async def _read(self, key: TaskKey) -> None:
        data = await self._shared.call(stored.read, self._shared.store, key)
        task = self._tasks.find(key)
        if data is None or (task is not None and task.stored == data):
            return
        if task is None:
            # A task that is in use here is not pushed out for one that is only listed.
            if self._tasks.count(key.caller) >= MAX_TASKS:
                return
            self._tasks.add(key, task := Task(stored.decode(data)))
        await self._rebase(key, task, data)

    async def _write(self, key: TaskKey, task: Task) -> None:
        events, task.unshared = task.unshared, deque(maxlen=MAX_UNSHARED)
        own, merged = msgspec.json.encode(task.state), None
        told = list(task.state.trust.events)
        task.urgent, task.written = False, time.monotonic()
        try:
            merged = await self._shared.call(stored.merge, self._shared.store, key, task.stored, own, events)
        finally:
            if merged is None:
                task.unshared = deque(itertools.chain(events, task.unshared), MAX_UNSHARED)
        self._busy.add(key)
        if merged is not None and any(is_refit(event, task.state.trust) for event in events):
            await self._shared.call(self._shared.store.set_value, REFITTED, str(time.time()))
        if merged is own:
            task.stored = own
            self._show(key, told)
        elif merged is not None:
            await self._rebase(key, task, merged)

    def _show(self, key: TaskKey, events: Sequence[Event]) -> None:
        for observe in self.observers:
            observe(key, events)

    async def _rebase(self, key: TaskKey, task: Task, data: bytes) -> None:
        """Take the stored version, and add what has happened here since."""
        state = await self._shared.call(stored.decode, data)
        self._show(key, state.trust.events)
        for event in task.unshared:
            state.apply(event)
        task.state, task.stored = state, data

    async def _enlist(self) -> None:
        due = time.monotonic() > self._relisted + RELIST_SECONDS
        keys = self._busy if due else self._busy - self._listed
        if not keys:
            return
        if await self._shared.call(stored.enlist, self._shared.store, keys):
            self._listed |= keys
            self._busy &= {key for key, _ in self._tasks}
            if due:
                self._busy, self._relisted = set(), time.monotonic()


def _is_due(task: Task, pause: float) -> bool:
    own = len(task.stored or b"") / BYTES_A_SECOND
    return task.urgent or time.monotonic() - task.written >= max(own, pause)


def _graded(entry: Entry, episode: Logged, served: Routed, reward: float) -> Graded:
    """The right answer grades every sample, and a reward only the one that was returned."""
    grades = {
        served.slots[place]: reward if place == episode.chosen else float(sample.answer == entry.right)
        for place, sample in enumerate(episode.record.samples)
        if place in served.slots and (place == episode.chosen or (entry.right and sample.answer))
    }
    return Graded(
        time=time.time(), request=request_hash(entry.id), reward=reward, grades=grades, served=served
    )


def _observation(entry: Entry) -> tuple[Observation, dict[str, int]]:
    """A logged request as its task saw it, and the group of each of its answers."""
    assert entry.episode is not None
    record, chosen = entry.episode.record, entry.episode.chosen
    samples = {index: sample for index, sample in enumerate(record.samples) if sample.role == "sample"}
    groups: dict[str, int] = {}
    calls = [
        ObservedCall(
            0,
            None if sample.answer is None else groups.setdefault(sample.answer, len(groups)),
            sample.tokens,
            sample.prompt_tokens or 0,
            sample.end,
            sample.start,
        )
        for sample in samples.values()
    ]
    place = list(samples).index(chosen) if chosen in samples else None
    features = record.features or ()
    return Observation(
        calls=calls,
        chosen=place,
        tiers=[Tier("", "")],
        features=features,
        id=request_hash(entry.id),
        comparable=entry.episode.comparable,
    ), groups
