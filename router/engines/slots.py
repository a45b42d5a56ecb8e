"""Keeps an engine to the number of calls that the operator stated, and shares those between keys."""

import asyncio
import math
from collections import Counter, deque
from types import TracebackType

from thinkrate.router.engines.load import Load


class Slots:
    """A freed slot goes to the waiting key that holds fewest. Batch work waits behind all the rest."""

    def __init__(self, load: Load) -> None:
        self._load = load
        self.replicas = 1
        """The processes that share the stated capacity."""
        self.taken = self.waiting = 0
        self._held: Counter[str] = Counter()
        self._queues: dict[tuple[bool, str], deque[Slot]] = {}

    @property
    def limit(self) -> float:
        stated = self._load.stated
        return math.inf if stated is None else max(1, math.ceil(stated / self.replicas))

    def calls(self, key: str) -> int:
        """A key's calls, sent or waiting."""
        queued = (slot.calls for batch in (False, True) for slot in self._queues.get((batch, key), ()))
        return self._held[key] + sum(queued)

    def has_room(self, calls: int, key: str) -> bool:
        """Whether this many calls of a key could all start now."""
        return not self.waiting and self.taken + calls <= self.limit

    def take(self, calls: int, key: str, batch: bool) -> "Slot":
        """Slots to hold in an `async with`. More than the limit are given only to an idle engine."""
        return Slot(self, calls, key, batch)

    async def _enter(self, slot: "Slot") -> None:
        if not slot.calls or self.has_room(slot.calls, slot.key):
            self._hold(slot, 1)
            return
        slot.turn = asyncio.get_running_loop().create_future()
        self._queues.setdefault((slot.batch, slot.key), deque()).append(slot)
        self.waiting += slot.calls
        self._fill()
        try:
            await asyncio.shield(slot.turn)
        except asyncio.CancelledError:
            if slot.turn.done():
                self._hold(slot, -1)
            else:
                self._dequeue(slot)
            self._fill()
            raise

    def _leave(self, slot: "Slot") -> None:
        self._hold(slot, -1)
        self._fill()

    def _fill(self) -> None:
        while self._queues:
            slot = self._queues[min(self._queues, key=lambda queue: (queue[0], self._held[queue[1]]))][0]
            if self.taken and self.taken + slot.calls > self.limit:
                return
            self._dequeue(slot)
            self._hold(slot, 1)
            assert slot.turn is not None
            slot.turn.set_result(None)

    def _dequeue(self, slot: "Slot") -> None:
        """Its queue goes to the back, so that keys which hold as many take turns."""
        queue = self._queues.pop((slot.batch, slot.key))
        queue.remove(slot)
        self.waiting -= slot.calls
        if queue:
            self._queues[slot.batch, slot.key] = queue

    def _hold(self, slot: "Slot", sign: int) -> None:
        self.taken += sign * slot.calls
        self._held[slot.key] += sign * slot.calls


class Slot:
    __slots__ = ("_slots", "batch", "calls", "key", "turn")

    def __init__(self, slots: Slots, calls: int, key: str, batch: bool) -> None:
        self._slots, self.calls, self.key, self.batch = slots, calls, key, batch
        self.turn: asyncio.Future[None] | None = None

    def give_back(self) -> None:
        """One of its calls has ended before the others."""
        if self.calls:
            self.calls -= 1
            self._slots._leave(Slot(self._slots, 1, self.key, self.batch))

    async def __aenter__(self) -> "Slot":
        await self._slots._enter(self)
        return self

    async def __aexit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        self._slots._leave(self)
        self.calls = 0
