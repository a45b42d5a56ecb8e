"""Carries episodes and audits to the store in batches, holding them while it is down."""

import asyncio
import secrets
from collections import deque
from collections.abc import Callable, Sequence
from itertools import chain

import msgspec
from msgspec.structs import replace
from prometheus_client import Counter

from thinkrate.estimators.records import Sample
from thinkrate.router.learning.log.episodes import strip_text
from thinkrate.router.outcomes.entries import Audit, Logged
from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.outcomes.store import Batch
from thinkrate.router.outcomes.totals import Sums

HELD_BYTES = 32 * 2**20
BATCH_BYTES = 2**20
TEXT_BYTES = 4 * 2**20
"""A request that is larger than this is logged without its text."""
SHADOWED_TASKS = 10_000


class LogWriter:
    def __init__(self, shared: Shared, summed: Callable[[Sequence[Logged]], Sums], dropped: Counter) -> None:
        self._shared, self._summed, self._dropped = shared, summed, dropped
        self._waiting: deque[tuple[Logged | Audit, int]] = deque()
        self._held = 0
        self._name, self._number = secrets.token_hex(16), 0
        self._unsent: Batch | None = None
        self._audited: dict[str, Logged] = {}
        """The request of each audit that is waiting or unsent."""
        self._saving: dict[tuple[str, str | None, str], None] = {}
        """The tasks on which a shadow run has cost less than the reference."""
        self._turn = asyncio.Lock()

    def add(self, item: Logged | Audit, request: Logged | None = None) -> None:
        """Give an audit with its `request`, by which it is summed."""
        if (size := _size(item)) > TEXT_BYTES and isinstance(item, Logged):
            strip_text(item.record)
            size = _size(item)
        if isinstance(item, Logged):
            self._mark_early(item)
        elif request is not None:
            size += _size(request)
        if self._held + size > HELD_BYTES:
            self._dropped.inc()
            return
        if isinstance(item, Audit) and request is not None:
            self._audited[item.id] = request
        self._waiting.append((item, size))
        self._held += size

    async def secure(self, id: str) -> None:
        """See that a request's episode is in the store, if this process served it."""
        held = chain(self._unsent.episodes if self._unsent else (), (item for item, _ in self._waiting))
        if any(isinstance(item, Logged) and item.record.id == id for item in held):
            await self.flush()

    async def flush(self) -> None:
        """Write what is waiting now. A batch that fails is sent again as it was, so it counts once."""
        async with self._turn:
            left = len(self._waiting)
            while left or self._unsent:
                if self._unsent is None:
                    self._unsent = self._batch()
                    left = max(0, left - len(self._unsent.episodes) - len(self._unsent.audits))
                await self._shared.call(self._write, self._unsent)
                for audit in self._unsent.audits:
                    self._audited.pop(audit.id, None)
                self._unsent = None

    def _mark_early(self, episode: Logged) -> None:
        """Until a cheaper tier is first trusted, a shadow run says nothing of what switching would save."""
        if (shadow := episode.shadow) is None or not episode.record.tiers:
            return
        task = (episode.key, episode.record.model, episode.task)
        if task in self._saving:
            return
        if shadow.cost > 0.99 * episode.cost:  # The same call may be priced a hair apart.
            episode.shadow = replace(shadow, early=True)
            return
        self._saving[task] = None
        if len(self._saving) > SHADOWED_TASKS:
            del self._saving[next(iter(self._saving))]

    def _batch(self) -> Batch:
        episodes: list[Logged] = []
        audits: list[Audit] = []
        until = self._held - BATCH_BYTES
        while self._waiting and self._held > until:
            item, size = self._waiting.popleft()
            self._held -= size
            if isinstance(item, Logged):
                episodes.append(item)
            else:
                audits.append(item)
        self._number += 1
        return Batch(episodes, audits, writer=self._name, number=self._number)

    def _write(self, batch: Batch) -> None:
        sums = self._summed(batch.episodes)
        for audit in batch.audits:
            if (request := self._audited.get(audit.id)) is not None:
                sums.add_audit(request, audit)
        self._shared.store.append(replace(batch, sums=sums))


def _size(item: Logged | Audit) -> int:
    """Roughly the bytes of memory that it takes."""
    if isinstance(item, Audit):
        return _samples_size(item.samples) + sum(400 + len(reply.text or "") for reply in item.replies)
    record = item.record
    messages = len(msgspec.json.encode([record.messages, record.request]))
    return 1500 + 150 * len(item.notes) + len(record.prompt or "") + messages + _samples_size(record.samples)


def _samples_size(samples: Sequence[Sample]) -> int:
    calls = sum(len(msgspec.json.encode(sample.tool_calls)) for sample in samples if sample.tool_calls)
    return calls + sum(400 + len(sample.text or "") + len(sample.answer or "") for sample in samples)
