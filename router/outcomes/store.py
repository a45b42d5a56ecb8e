"""The interface that the SQLite and Redis stores share.

Every method blocks, for a few seconds at most, and may be called from any thread. So call none on the
event loop, and none for a request that is being routed.
"""

import math
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

import msgspec
from msgspec import Struct

from thinkrate.estimators.errors import InputError
from thinkrate.router.outcomes.entries import OUTCOME_FORMAT, Audit, Entry, Feedback, Logged
from thinkrate.router.outcomes.mending import mend
from thinkrate.router.outcomes.task_sums import TaskSpan, TaskTotal
from thinkrate.router.outcomes.totals import DIMENSIONS, Dimension, Span, Sums, Total

TIMEOUT_SECONDS = 3.0
UPDATES = 200
"""The most entries that one call to `learn` takes."""
TRIMMED = 1000
"""The most episodes that one call to `trim` drops."""
WRITER_SECONDS = 7 * 86400
"""How long a store remembers a writer's last batch."""
BACKFILL = "backfill"
"""The state in which a store that is upgraded to format 3 notes where its log then ended."""

RewardFunction = Callable[[Entry], Sums]
Increments = Mapping[str, tuple[float, float]]
"""For each counter, an amount and a time of expiry."""


class StoreError(Exception):
    """The store is down, full or too slow. A write may or may not have happened, and can be repeated."""


class Batch(Struct):
    episodes: Sequence[Logged] = ()
    audits: Sequence[Audit] = ()
    sums: Sums = msgspec.field(default_factory=Sums)
    writer: str = msgspec.field(default_factory=secrets.token_hex)
    number: int = 1
    """It rises with each of a writer's batches, so that one sent twice is written once."""


class Filter(Struct, frozen=True):
    model: str | None = None
    strategy: str | None = None
    key: str | None = None
    rated: bool | None = None
    audited: bool | None = None
    task: str | None = None
    requested: str | None = None
    failed: bool | None = None


ANY = Filter()


class Page(Struct):
    entries: list[Entry]
    next: int | None
    """The `before` of the following page. A page may be short, or empty, and still have one."""


class Counts(Struct):
    episodes: int
    unlearned: int
    """Requests whose latest feedback or audit is not yet in the sums."""


class Store(Protocol):
    def append(self, batch: Batch) -> None: ...

    def rate(self, feedback: Feedback) -> bool:
        """Make feedback durable, in place of any earlier. False if its episode has been trimmed."""

    def learn(self, update_for: RewardFunction) -> int:
        """Take some entries whose feedback or audit is new, and return how many.

        In one step, what each added before is taken out of the sums and what it adds now is put in.
        """

    def trim(self, before: float, keep: int) -> int:
        """Drop some episodes older than a time or beyond a number, if learned; return how many."""

    def entry(self, id: str) -> Entry | None: ...

    def recent(self, where: Filter = ANY, before: int | None = None, limit: int = 50) -> Page:
        """Entries, the last logged first."""

    def totals(self, span: Span, since: float = 0, by: Sequence[Dimension] = DIMENSIONS) -> list[Total]:
        """Totals of the spans that start at `since` or later, grouped by some dimensions, in no order."""

    def task_totals(self, span: TaskSpan, since: float = 0, until: float = math.inf) -> list[TaskTotal]:
        """Each task's sums, for the spans that start at `since` or later and before `until`, in no order."""

    def counts(self) -> Counts: ...

    def state(self, name: str) -> dict[str, float]: ...

    def forget(self, name: str, fields: Sequence[str]) -> None:
        """Delete some of a state's numbers."""

    def count(self, increments: Increments, writer: str = "", number: int = 0) -> dict[str, float]:
        """Add to counters, and return all that have not expired.

        `number` rises with each of a `writer`'s calls, so that increments sent twice are added once.
        """

    def values(self) -> dict[str, str]:
        """All the small shared values."""

    def set_value(self, name: str, value: str) -> None: ...

    def swap_value(self, name: str, old: str | None, new: str) -> bool:
        """Set a value only if it is still `old`, or still unset."""

    def put(self, name: str, data: bytes, seconds: float | None = None) -> None:
        """Keep something too large or too private to be among the values, for a time or for good."""

    def get(self, name: str) -> bytes | None: ...

    def swap(self, name: str, old: bytes | None, new: bytes, seconds: float | None = None) -> bool:
        """Like `put`, but only if `get` would still return `old`."""

    def caveat(self) -> str | None:
        """How it is set up in a way that could lose what it has acknowledged."""

    def close(self) -> None: ...


def scan(store: Store, where: Filter = ANY) -> Iterator[Entry]:
    """Every entry that matches, the last logged first."""
    before = None
    while True:
        page = store.recent(where, before, 500)
        yield from page.entries
        if (before := page.next) is None:
            return


def encode(value: object) -> str:
    return msgspec.json.encode(value).decode()


def decode_entry(id: str, episode: str | None, audit: str | None, feedback: str | None) -> Entry:
    logged = msgspec.json.decode(episode, type=Logged) if episode else None
    if logged is not None and logged.format is None:
        mend(logged)
    return Entry(
        id,
        logged,
        msgspec.json.decode(audit, type=Audit) if audit else None,
        msgspec.json.decode(feedback, type=Feedback) if feedback else None,
    )


def relearn(due: Iterable[tuple[Sums, str | None]]) -> tuple[list[str], Sums]:
    """From what entries add now and added before: the updates to keep, and the change to the sums."""
    updates, change = [], Sums()
    for update, before in due:
        change.add(update)
        change.add(msgspec.json.decode(before or "{}", type=Sums), -1)
        updates.append(encode(update))
    return updates, change


def newer_format(found: int, where: str) -> InputError:
    return InputError(
        f"The outcome log in {where} has format {found}, and this thinkrate reads up to {OUTCOME_FORMAT}. "
        "Upgrade thinkrate, or give it another store."
    )
