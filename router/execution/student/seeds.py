"""Starts students from recordings and exported logs."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Record
from thinkrate.router.engines.client import Json
from thinkrate.router.execution.student.students import Students, key_of
from thinkrate.router.files.traces import read_traces
from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.query import Query
from thinkrate.router.tasks.stored import KEPT_SECONDS

log = logging.getLogger(__name__)

MAX_SEEN = 10_000
REPLY_FIELDS = ("response_format", "tools", "tool_choice")


class Seeds:
    """A log does not keep a request's schema. So records wait for a live request, and take on its form."""

    def __init__(self, paths: Sequence[Path]) -> None:
        """It blocks."""
        self._records: defaultdict[str | None, list[Record]] = defaultdict(list)
        digest = hashlib.sha256()
        for record in read_traces(paths):
            if record.messages or record.prompt:
                self._records[record.task].append(record)
                digest.update(record.id.encode(errors="replace"))
        if not self._records:
            raise InputError(
                "--student-examples holds no text. Make it with `record`, or export a log that keeps text.",
                "student_examples",
            )
        self._digest = digest.hexdigest()[:16]
        self._seen: set[str] = set()
        self._waiting: dict[str, Query] = {}

    def offer(self, query: Query) -> None:
        """Take note of a request that has a lesson."""
        name = f"student-seeded:{msgspec.json.encode(key_of(query)).decode()}:{query.lesson}:{self._digest}"
        if name not in self._seen and len(self._seen) < MAX_SEEN:
            self._seen.add(name)
            self._waiting[name] = query

    async def sow(self, students: Students, shared: Shared) -> None:
        """Once for each lesson, whatever the replicas, restarts and erasures."""
        for name, query in list(self._waiting.items()):
            first = await shared.call(shared.store.swap, name, None, b"1", KEPT_SECONDS)
            del self._waiting[name]
            if first and (count := await students.seed(self._like(query))):
                log.info("The student of the task %s has learned %d recorded examples.", query.task, count)

    def _like(self, query: Query) -> Iterator[tuple[Query, Record]]:
        """The records of its task that differ from it only in their last message."""
        for record in (*self._records.get(None, ()), *self._records.get(query.task, ())):
            messages: list[Json] = record.messages or [{"role": "user", "content": record.prompt}]
            given = record.request or query.body
            if messages[:-1] != query.body["messages"][:-1] or any(
                given.get(field) != query.body.get(field) for field in REPLY_FIELDS
            ):
                continue
            try:
                own = Query.parse(query.body | {"messages": messages})
            except InputError:
                continue
            yield replace(query, request=own.request, body=own.body, turns=own.turns), record
