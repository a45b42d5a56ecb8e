"""What an operator has set on tasks while the router runs: pins, and names to show.

They are kept apart from the tasks, so that they outlive an idle one, and can be set before one has traffic.
"""

import msgspec
from msgspec import Struct

from thinkrate.estimators.errors import InputError
from thinkrate.router.outcomes.store import Store
from thinkrate.router.tasks.registry import TaskKey

VALUE = "task_overrides"
"""Their name among the store's shared values."""
OVERRIDES_FORMAT = 1
MAX_OVERRIDES = 1000
"""Of pins, and of labels. Every replica reads them all each second."""


class Selector(Struct, frozen=True, omit_defaults=True):
    """The tasks with one name. None stands for every key, or every model."""

    task: str
    key: str | None = None
    model: str | None = None

    def covers(self, other: "Selector") -> bool:
        return self.task == other.task and self.key in (None, other.key) and self.model in (None, other.model)

    def selects(self, task: TaskKey) -> bool:
        return self.covers(Selector(task.name, task.caller, task.model))


class Override(Struct, frozen=True):
    selector: Selector
    value: str | None
    """None makes an exception to an earlier override that selects more."""


ByTask = dict[str, list[Override]]
"""By the task's name, the latest last."""


class Overrides(Struct):
    format: int = OVERRIDES_FORMAT
    pins: ByTask = {}
    labels: ByTask = {}

    def pin(self, task: TaskKey) -> str | None:
        return _latest(self.pins, task)

    def label(self, task: TaskKey) -> str | None:
        return _latest(self.labels, task)

    def set_pin(self, selector: Selector, tier: str | None) -> None:
        _set(self.pins, Override(selector, tier), "pins")

    def set_label(self, selector: Selector, label: str | None) -> None:
        _set(self.labels, Override(selector, label), "labels")


class _Version(Struct):
    format: int


def read(store: Store) -> Overrides:
    """It blocks."""
    return decode(store.values().get(VALUE))


def decode(text: str | None) -> Overrides:
    if text is None:
        return Overrides()
    if (found := msgspec.json.decode(text, type=_Version).format) > OVERRIDES_FORMAT:
        raise InputError(
            f"The stored pins have format {found}, and this thinkrate reads up to {OVERRIDES_FORMAT}. "
            "Upgrade thinkrate."
        )
    return msgspec.json.decode(text, type=Overrides)


def _latest(table: ByTask, task: TaskKey) -> str | None:
    for override in reversed(table.get(task.name, ())):
        if override.selector.selects(task):
            return override.value
    return None


def _set(table: ByTask, new: Override, what: str) -> None:
    name = new.selector.task
    kept = [old for old in table.pop(name, ()) if not new.selector.covers(old.selector)]
    if new.value is not None or any(old.value is not None for old in kept):
        table[name] = [*kept, new]
    if new.value is not None and sum(map(len, table.values())) > MAX_OVERRIDES:
        raise InputError(f"Tasks can have at most {MAX_OVERRIDES:,} {what}. Remove some first.")
