"""The tasks in memory. Each API key has its own, so that no key's traffic changes another's."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator

from msgspec import Struct

from thinkrate.router.query import Query
from thinkrate.router.tasks.task import Task, TaskState
from thinkrate.router.tasks.templates import Templates

MAX_TASKS = 256
"""For one key. Past it, the task that was used longest ago is forgotten."""
NAMED_FREQUENT = 24
"""Distinct prompts that make a template within a named task. Fewer may be questions on one document."""
MAX_MODELS = 1000
LENGTH_MEMORY = 500
OTHER = "other"
_FINGERPRINT = re.compile(r"[0-9a-f]{12}")


class TaskKey(Struct, frozen=True, array_like=True):
    caller: str
    model: str
    name: str


class Tasks:
    def __init__(self) -> None:
        self._tasks: defaultdict[str, dict[TaskKey, Task]] = defaultdict(dict)
        self._templates: defaultdict[str, Templates] = defaultdict(Templates)
        self._within_named: defaultdict[str, Templates] = defaultdict(lambda: Templates(NAMED_FREQUENT))
        self._lengths: dict[str, tuple[int, float]] = {}

    def __iter__(self) -> Iterator[tuple[TaskKey, Task]]:
        for tasks in self._tasks.values():
            yield from tasks.items()

    def recognise(
        self, query: Query, trained: Collection[str] = (), ruled: Collection[str] = ()
    ) -> tuple[str, str]:
        """Its task and its fingerprint. One that is `trained` or `ruled` is a task however rare."""
        if query.options.task is not None:
            return query.options.task, query.options.task
        caller, own = query.caller.name, self._tasks[query.caller.name]

        def known(name: str) -> bool:
            return TaskKey(caller, query.model, name) in own or name in trained

        name, frequent = self._templates[caller].recognise(query, known, ruled)
        return name if frequent or known(name) else pool_of(query), name

    def template(self, query: Query, known: Callable[[str], bool]) -> str:
        """The fingerprint of a named task's template, if it is `known` or frequent."""
        if is_fingerprint(query.task) or query.task == pool_of(query):
            return ""
        name, frequent = self._within_named[query.caller.name].recognise(query, known, ())
        return name if frequent else ""

    def of(self, query: Query) -> Task:
        """A new task borrows the figures of its model's rare requests."""
        key = TaskKey(query.caller.name, query.model, query.task)
        if (task := self._tasks[key.caller].pop(key, None)) is None:
            pool = self.find(TaskKey(key.caller, key.model, pool_of(query)))
            task = Task(TaskState() if pool is None else TaskState(stats=pool.state.stats.borrowed()))
        self.add(key, task)
        return task

    def find(self, key: TaskKey) -> Task | None:
        return self._tasks[key.caller].get(key)

    def count(self, caller: str) -> int:
        return len(self._tasks[caller])

    def add(self, key: TaskKey, task: Task) -> None:
        own = self._tasks[key.caller]
        own[key] = task
        if len(own) > MAX_TASKS:
            del own[next(iter(own))]

    def typical(self, model: str) -> float | None:
        """The mean length of a model's samples, over all tasks and keys. No decision rests on it."""
        return self._lengths[model][1] if model in self._lengths else None

    def measure(self, model: str, length: float) -> None:
        if model in self._lengths or len(self._lengths) < MAX_MODELS:
            seen, mean = self._lengths.get(model, (0, 0.0))
            self._lengths[model] = seen + 1, mean + (length - mean) / min(seen + 1, LENGTH_MEMORY)


def is_fingerprint(task: str) -> bool:
    """Whether a task is one template."""
    return _FINGERPRINT.fullmatch(task) is not None


def pool_of(query: Query) -> str:
    """The task that rare templates share, by the kind of their replies."""
    return OTHER if query.shape.kind == "text" else f"{OTHER}-{query.shape.kind}"
