"""Tasks as the outcome store holds them: a document for each, and one that lists them. All of it blocks."""

from collections.abc import Collection, Sequence

import msgspec

from thinkrate.estimators.errors import InputError
from thinkrate.policies.cascade.migration import OldTrust, upgraded
from thinkrate.policies.task_stats import TaskStats
from thinkrate.router.outcomes.store import Store
from thinkrate.router.tasks.history import History
from thinkrate.router.tasks.registry import MAX_TASKS, TaskKey
from thinkrate.router.tasks.task import TASK_FORMAT, TaskState, TaskUpdate

INDEX = "tasks"
KEPT_SECONDS = 90 * 86400
"""How long a task that has no traffic is remembered."""
TRIES = 5


class _Version(msgspec.Struct):
    format: int


class _Format1(msgspec.Struct):
    history: History
    stats: TaskStats
    trust: dict[str, OldTrust] = {}


def listed(store: Store) -> list[TaskKey]:
    """The tasks that any replica has stored, the latest last."""
    return _keys(store.get(INDEX))


def enlist(store: Store, keys: Collection[TaskKey]) -> bool:
    """List these as the latest, and delete those past a key's limit. False if another replica came first."""
    old = store.get(INDEX)
    counts: dict[str, int] = {}
    kept: list[TaskKey] = []
    dropped: list[TaskKey] = []
    for key in reversed([*(key for key in _keys(old) if key not in keys), *keys]):
        counts[key.caller] = counts.get(key.caller, 0) + 1
        (kept if counts[key.caller] <= MAX_TASKS else dropped).append(key)
    if not store.swap(INDEX, old, msgspec.json.encode(kept[::-1])):
        return False
    for key in dropped:
        store.put(_name(key), b"", 1)
    return True


def read(store: Store, key: TaskKey) -> bytes | None:
    return store.get(_name(key)) or None


def decode(data: bytes) -> TaskState:
    if (found := msgspec.json.decode(data, type=_Version).format) > TASK_FORMAT:
        raise InputError(
            f"The stored tasks have format {found}, and this thinkrate reads up to {TASK_FORMAT}. "
            "Upgrade thinkrate."
        )
    if found == TASK_FORMAT:
        return msgspec.json.decode(data, type=TaskState)
    old = msgspec.json.decode(data, type=_Format1)
    return TaskState(history=old.history, stats=old.stats, trust=upgraded(*old.trust.values()))


def merge(
    store: Store, key: TaskKey, base: bytes | None, own: bytes, events: Sequence[TaskUpdate]
) -> bytes | None:
    """Store a task that `events` have taken from `base` to `own`. Return what is then stored, if it could be.

    If another replica has written meanwhile, the events are applied to its version.
    """
    for _ in range(TRIES):
        found = store.get(_name(key))
        merged = own if not found or found == base else _replayed(decode(found), events)
        if store.swap(_name(key), found, merged, KEPT_SECONDS):
            return merged
    return None


def _replayed(theirs: TaskState, events: Sequence[TaskUpdate]) -> bytes:
    for event in events:
        theirs.apply(event)
    return msgspec.json.encode(theirs)


def _keys(data: bytes | None) -> list[TaskKey]:
    return msgspec.json.decode(data or b"[]", type=list[TaskKey])


def _name(key: TaskKey) -> str:
    return f"task:{msgspec.json.encode(key).decode()}"
