"""The store that replicas share. Its operations, and the layout of its keys, are in `redis.lua`."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from typing import Any

import msgspec
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from thinkrate.estimators.errors import InputError
from thinkrate.router.outcomes.entries import OUTCOME_FORMAT, Entry, Feedback, Logged
from thinkrate.router.outcomes.store import (
    ANY,
    TIMEOUT_SECONDS,
    TRIMMED,
    UPDATES,
    WRITER_SECONDS,
    Batch,
    Counts,
    Filter,
    Increments,
    Page,
    RewardFunction,
    StoreError,
    decode_entry,
    encode,
    newer_format,
    relearn,
)
from thinkrate.router.outcomes.task_sums import KEPT_SECONDS, TaskSpan, TaskTotal
from thinkrate.router.outcomes.totals import DIMENSIONS, Dimension, Span, Sums, Total

PREFIX = "{thinkrate}:"
ABANDONED_MILLISECONDS = 2000
"""How long a learner may hold a message before another takes it over."""
SCANNED = 100_000
"""The most episodes that one page looks through."""

# Apart from `redis.lua`, whose arguments travel as JSON and so cannot hold bytes.
_SWAP = """
if redis.call('GET', KEYS[1]) ~= (ARGV[3] or false) then return 0 end
redis.call('SET', KEYS[1], ARGV[1])
if ARGV[2] ~= '0' then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
return 1
"""


class RedisStore:
    def __init__(self, url: str) -> None:
        try:
            self._client = redis.Redis.from_url(
                url,
                socket_timeout=TIMEOUT_SECONDS,
                socket_connect_timeout=TIMEOUT_SECONDS,
                # After a failover, an open connection still leads to the old primary. A retry reconnects.
                retry=Retry(NoBackoff(), 1, (redis.ReadOnlyError,)),
            )
        except ValueError:
            raise InputError("--redis takes a URL such as redis://host:6379/0.", "redis") from None
        self._script = self._client.register_script(files(__package__).joinpath("redis.lua").read_text())
        self._swap = self._client.register_script(_SWAP)

    def append(self, batch: Batch) -> None:
        episodes = [(e.record.id, e.time, ["all", *_lists(_listed(e))], encode(e)) for e in batch.episodes]
        audits = {audit.id: encode(audit) for audit in batch.audits}
        self._run("append", batch.writer, batch.number, WRITER_SECONDS, episodes, audits, _sent(batch.sums))

    def rate(self, feedback: Feedback) -> bool:
        return bool(self._run("rate", feedback.id, feedback.time, encode(feedback)))

    def learn(self, update_for: RewardFunction) -> int:
        messages = dict(self._run("claim", UPDATES, ABANDONED_MILLISECONDS))
        while messages:
            due = self._run("due", list(set(messages.values())))
            encoded, change = relearn([(update_for(decode_entry(*row[:4])), row[4]) for row in due])
            updates = [
                {"id": row[0], "revision": row[5], "learned": row[6] or "", "taught": update}
                for row, update in zip(due, encoded, strict=True)
            ]
            if self._run("learn", list(messages), updates, _sent(change)):
                break
        return len(set(messages.values()))

    def trim(self, before: float, keep: int) -> int:
        kept = {span: seconds for span, seconds in KEPT_SECONDS.items() if seconds < math.inf}
        return int(self._run("trim", before, keep, TRIMMED, kept))

    def entry(self, id: str) -> Entry | None:
        entry = decode_entry(*self._run("entry", id)[:4])
        return entry if entry.episode else None

    def recent(self, where: Filter = ANY, before: int | None = None, limit: int = 50) -> Page:
        rows, following = self._run(
            "recent", _lists(where), "inf" if before is None else before, limit, SCANNED
        )
        return Page([decode_entry(*row[:4]) for row in rows], int(following) if following else None)

    def totals(self, span: Span, since: float = 0, by: Sequence[Dimension] = DIMENSIONS) -> list[Total]:
        groups = msgspec.json.decode(
            self._run("totals", span, since, [DIMENSIONS.index(name) for name in by])
        )
        return [Total.of(by, msgspec.json.decode(place)[1:], sums) for place, sums in groups.items()]

    def task_totals(self, span: TaskSpan, since: float = 0, until: float = math.inf) -> list[TaskTotal]:
        # A call for each span, so that a long period never holds up other replicas.
        return [
            TaskTotal.decode(start, place, amounts)
            for start in self._run("task_starts", span, str(since), f"({until}")
            for place, amounts in msgspec.json.decode(self._run("task_totals", span, start)).items()
        ]

    def counts(self) -> Counts:
        return Counts(*self._run("counts"))

    def state(self, name: str) -> dict[str, float]:
        return _numbers(self._run("state", name))

    def forget(self, name: str, fields: Sequence[str]) -> None:
        self._run("forget", name, fields)

    def count(self, increments: Increments, writer: str = "", number: int = 0) -> dict[str, float]:
        return _numbers(self._run("count", dict(increments), writer, number, WRITER_SECONDS))

    def values(self) -> dict[str, str]:
        return msgspec.json.decode(self._run("values"), type=dict[str, str])

    def set_value(self, name: str, value: str) -> None:
        self._run("set_value", name, value)

    def swap_value(self, name: str, old: str | None, new: str) -> bool:
        return bool(self._run("swap_value", name, old, new))

    def put(self, name: str, data: bytes, seconds: float | None = None) -> None:
        with _reported():
            self._client.set(f"{PREFIX}blob:{name}", data, px=math.ceil(seconds * 1000) if seconds else None)

    def get(self, name: str) -> bytes | None:
        with _reported():
            data = self._client.get(f"{PREFIX}blob:{name}")
        return data if isinstance(data, bytes) else None

    def swap(self, name: str, old: bytes | None, new: bytes, seconds: float | None = None) -> bool:
        expected = [] if old is None else [old]
        with _reported():
            return bool(
                self._swap([f"{PREFIX}blob:{name}"], [new, math.ceil((seconds or 0) * 1000), *expected])
            )

    def caveat(self) -> str | None:
        with _reported():
            try:
                info = self._client.info()
            except redis.ResponseError:  # The operator may have denied us the command.
                return None
        if not info.get("aof_enabled", 1):
            return "Redis will lose acknowledged feedback if it stops. Start it with `--appendonly yes`."
        if info.get("maxmemory") and info.get("maxmemory_policy", "noeviction") != "noeviction":
            return "Redis may evict what has been learned. Start it with `--maxmemory-policy noeviction`."
        return None

    def close(self) -> None:
        self._client.close()

    def _run(self, operation: str, *arguments: object) -> Any:
        with _reported():
            return _text(self._script([PREFIX], [OUTCOME_FORMAT, operation, msgspec.json.encode(arguments)]))


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        if str(error).startswith("FORMAT "):
            raise newer_format(int(str(error).split()[1]), "Redis") from None
        raise StoreError(f"Redis cannot be used: {error}") from error


def _sent(sums: Sums) -> dict[str, object]:
    return {"totals": sums.totals, "states": sums.states, "tasks": sums.task_rows()}


def _text(reply: Any) -> Any:
    if isinstance(reply, list):
        return [_text(item) for item in reply]
    return reply.decode() if isinstance(reply, bytes) else reply


def _numbers(fields: str) -> dict[str, float]:
    return msgspec.json.decode(fields, type=dict[str, float], strict=False)


def _listed(e: Logged) -> Filter:
    return Filter(
        e.record.model, e.strategy, e.key, task=e.task, requested=e.requested, failed=e.failed or None
    )


def _lists(where: Filter) -> dict[str, bool]:
    """The lists that a filter names, and whether a match is on each or off it."""
    wanted = {name: value for name, value in msgspec.structs.asdict(where).items() if value is not None}
    return {
        name if isinstance(value, bool) else f"{name}:{value}": value is not False
        for name, value in wanted.items()
    }
