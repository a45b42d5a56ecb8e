"""Keeps an engine to the calls that it can run at once, and shares those between keys."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from thinkrate.router.engines.load import Load

RECENT = 30
"""Seconds for which room is kept for a key after it last used it."""
PATIENCE = 0.5
"""Seconds after which a call within its key's share is sent, although the engine is full of others'."""


class Tenant(NamedTuple):
    key: str = ""
    batch: bool = False


def crowd(counts: Mapping[Tenant, float], tenant: Tenant, more: float) -> float:
    """The total that would count against a tenant if it had `more`: max-min fairness, as a sum.

    Each other key counts for no more than this one would have. So the heaviest key sees the true total,
    and a light one sees room. Batch work sees all other work, and counts only against other batch work.
    """
    total = own = counts.get(tenant, 0) + more
    for other, count in counts.items():
        if other.batch == tenant.batch:
            total += min(count, own) if other.key != tenant.key else 0
        elif tenant.batch:
            total += count
    return total


class Slots:
    """A freed slot goes to the waiting key that holds fewest. Batch work waits behind all the rest."""

    def __init__(self, load: Load) -> None:
        self._load = load
        self.replicas = 1
        """The processes that share the engine."""
        self.taken = self.waiting = 0
        self.calls: Counter[Tenant] = Counter()
        """Sent or waiting."""
        self._held: Counter[Tenant] = Counter()
        self._peaks: dict[Tenant, tuple[int, float]] = {}
        self._queues: dict[Tenant, dict[Slot, None]] = {}

    @property
    def limit(self) -> float:
        """A replica may always use its share, or it would starve behind other users of the engine."""
        if (limit := self._load.limit) is None:
            return math.inf
        return max(1, math.ceil(limit / self.replicas), math.floor(limit - self._load.others))

    def has_room(self, calls: int, key: str = "", batch: bool = False) -> bool:
        """Whether this many calls could all start now."""
        return not self.waiting and self._fits(Tenant(key, batch), calls)

    def take(self, calls: int, key: str, batch: bool) -> "Slot":
        """Slots to hold in an `async with`. A request too wide for half the engine waits for only half."""
        return Slot(self, calls, Tenant(key, batch))

    def fill(self) -> None:
        """Start the calls that may. Time, and a change of the limit, can make room as well as an ending."""
        while self._queues:
            half = math.ceil(min(self.limit, 2**31) / 2)
            heads = (next(iter(queue)) for queue in self._queues.values())
            slot = min(
                heads, key=lambda one: (one.tenant.batch, self._held[one.tenant] + min(one.calls, half))
            )
            if self.taken and not self._fits(slot.tenant, min(slot.calls, half)) and not self._owed(slot):
                return
            self._dequeue(slot)
            self._hold(slot, 1)
            slot.turn.set_result(None)

    def _owed(self, slot: "Slot") -> bool:
        """Whether it has waited too long only because others hold more than their shares."""
        if slot.tenant.batch or time.monotonic() - slot.since < PATIENCE:
            return False
        return crowd(self._held, slot.tenant, slot.calls) <= self.limit < self.taken + slot.calls

    def _fits(self, tenant: Tenant, calls: int) -> bool:
        limit, own = self.limit, self._held[tenant] + calls
        kept = 0.0
        if limit < math.inf and (tenant.batch or own > limit / 2):
            since = time.monotonic() - RECENT
            for other, (peak, then) in self._peaks.items():
                if then > since and other != tenant:
                    kept += max(0, (peak if tenant.batch else min(peak, own)) - self._held[other])
            kept = min(kept, limit // 2)
        return self.taken + calls + kept <= limit

    async def _enter(self, slot: "Slot") -> None:
        self._count(slot, 1)
        if not slot.calls or self.has_room(slot.calls, *slot.tenant):
            self._hold(slot, 1)
            return
        loop = asyncio.get_running_loop()
        slot.turn, slot.since = loop.create_future(), time.monotonic()
        if slot.tenant not in self._queues:
            loop.call_later(1.01 * PATIENCE, self.fill)
        self._queues.setdefault(slot.tenant, {})[slot] = None
        self.waiting += slot.calls
        self.fill()
        try:
            await asyncio.shield(slot.turn)
        except asyncio.CancelledError:
            if slot.turn.done():
                self._hold(slot, -1)
            else:
                self._dequeue(slot)
            self._count(slot, -1)
            self.fill()
            raise

    def _leave(self, slot: "Slot") -> None:
        self._hold(slot, -1)
        self._count(slot, -1)
        self.fill()

    def _dequeue(self, slot: "Slot") -> None:
        """Its queue goes to the back, so that keys which hold as many take turns."""
        queue = self._queues.pop(slot.tenant)
        del queue[slot]
        self.waiting -= slot.calls
        if queue:
            self._queues[slot.tenant] = queue

    def _hold(self, slot: "Slot", sign: int) -> None:
        self.taken += sign * slot.calls
        add(self._held, slot.tenant, sign * slot.calls)

    def _count(self, slot: "Slot", sign: int) -> None:
        tenant, now = slot.tenant, time.monotonic()
        most = self.calls[tenant] + max(0, sign * slot.calls)
        add(self.calls, tenant, sign * slot.calls)
        peak, then = self._peaks.get(tenant, (0, now))
        if most and not tenant.batch and (most >= peak or then < now - RECENT):
            self._peaks[tenant] = most, now


def add(counts: Counter[Tenant], tenant: Tenant, amount: int) -> None:
    """Idle tenants are left out, so that the work of sharing grows only with the busy ones."""
    counts[tenant] += amount
    if not counts[tenant]:
        del counts[tenant]


class Slot:
    __slots__ = ("_slots", "calls", "since", "tenant", "turn")
    turn: asyncio.Future[None]
    since: float

    def __init__(self, slots: Slots, calls: int, tenant: Tenant) -> None:
        self._slots, self.calls, self.tenant = slots, calls, tenant

    def give_back(self) -> None:
        """One of the samples that share a request has ended."""
        if self.calls:
            self._slots._leave(Slot(self._slots, 1, self.tenant))
            self.calls -= 1

    async def __aenter__(self) -> "Slot":
        await self._slots._enter(self)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._slots._leave(self)
        self.calls = 0
