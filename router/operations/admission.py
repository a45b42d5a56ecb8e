"""Lets requests run while the engines have room, and keeps the rest in a bounded queue that keys share."""

import asyncio
import math
from collections import Counter, OrderedDict, defaultdict

from thinkrate.router.engines.client import EngineError
from thinkrate.router.engines.fleet import Fleet
from thinkrate.router.engines.slots import Tenant, add, crowd
from thinkrate.router.operations.settings import ScalingSettings
from thinkrate.router.operations.shares import calls_against

DEADLINE_SHARE = 0.25
"""Of a request's deadline, what it may spend waiting. An answer needs the rest."""

Models = tuple[str, ...]
"""Those that a request may call, the reference last."""
Waiter = asyncio.Future[bool]
"""True when a request may run, and False if it has lost its place in the queue."""


class Refusal(EngineError):
    """The router's own 429."""

    def __init__(self, cause: str, message: str, seconds: float, code: str | None = None) -> None:
        super().__init__(message, 429, None, str(max(1, math.ceil(seconds))), code or cause)
        self.cause = cause


class Admission:
    """Each tenant has a queue for each model. The one that runs least goes first, and batch work last."""

    def __init__(self, fleet: Fleet, settings: ScalingSettings) -> None:
        self._fleet, self._settings = fleet, settings
        self.running = self.queued = 0
        self._running: Counter[Tenant] = Counter()
        self._queues: dict[tuple[Tenant, Models], OrderedDict[Waiter, None]] = {}
        self._starting: dict[str, Counter[Tenant]] = defaultdict(Counter)
        """Requests that have been let in, and whose first call no engine has been sent yet."""
        self._waking: Counter[Tenant] = Counter()

    def waiting(self, model: str, tenant: Tenant | None = None) -> bool:
        """Whether requests wait for a model: a tenant's, or anyone's."""
        if tenant in self._waking:
            return True
        return any(model in models and tenant in (None, waiter) for waiter, models in self._queues)

    async def enter(self, tenant: Tenant, models: Models, deadline: float | None) -> None:
        """Return once the request may run, after which it must `leave`."""
        if (tenant, models) not in self._queues and self._room(tenant, models):
            self._start(tenant, models)
        else:
            await self._wait(tenant, models, deadline)
        loop = asyncio.get_running_loop()
        loop.call_soon(loop.call_soon, self._started, tenant, models)

    def leave(self, tenant: Tenant) -> None:
        self.running -= 1
        add(self._running, tenant, -1)
        if self.queued:
            # By the next turn, the calls that the request cancelled have closed.
            asyncio.get_running_loop().call_soon(self.release)

    def release(self) -> None:
        """Start as many waiting requests as there is room for."""
        places = list(self._queues)
        while places:
            place = min(places, key=lambda one: (one[0].batch, self._running[one[0]]))
            places.remove(place)
            if self._room(*place):
                turn = next(iter(self._queues[place]))
                self._dequeue(place, turn)
                if not turn.done():
                    turn.set_result(True)
                    self._start(*place)
                    add(self._waking, place[0], 1)
                if place in self._queues:  # It goes to the back, so that equals take turns.
                    self._queues[place] = self._queues.pop(place)
                    places.append(place)

    async def _wait(self, tenant: Tenant, models: Models, deadline: float | None) -> None:
        settings, place = self._settings, (tenant, models)
        patience = min(settings.max_wait, math.inf if deadline is None else DEADLINE_SHARE * deadline)
        throttled = self._fleet.throttled_for(models[-1])
        if throttled > patience:
            raise Refusal("upstream", "The engines have asked the router to slow down.", throttled)
        if self.queued >= settings.max_queue and not self._displace(tenant):
            raise self._overloaded("queue_full", "so is the queue")
        turn: Waiter = asyncio.get_running_loop().create_future()
        self._queues.setdefault(place, OrderedDict())[turn] = None
        self.queued += 1
        try:
            async with asyncio.timeout(patience):
                admitted = await turn
        except (TimeoutError, asyncio.CancelledError) as error:
            if turn in self._queues.get(place, ()):
                self._dequeue(place, turn)
            elif not turn.cancelled() and turn.result():
                add(self._waking, tenant, -1)
                self._started(tenant, models)
                self.leave(tenant)
            if isinstance(error, TimeoutError):
                raise self._overloaded("queue_timeout", f"none had room within {patience:.3g} s") from None
            raise
        if not admitted:
            raise self._overloaded("queue_full", "so is this key's share of the queue")
        add(self._waking, tenant, -1)

    def _displace(self, tenant: Tenant) -> bool:
        """Turn away the latest request of batch work or of the key that has most waiting, if that is fair."""
        counts: Counter[Tenant] = Counter()
        for (waiter, _), queue in self._queues.items():
            counts[waiter] += len(queue)
        most = max(counts, key=lambda waiter: (waiter.batch, counts[waiter]), default=tenant)
        if (most.batch, counts[most]) <= (tenant.batch, counts[tenant] + 1):
            return False
        place = max((one for one in self._queues if one[0] == most), key=lambda one: len(self._queues[one]))
        self._dequeue(place, turn := next(reversed(self._queues[place])))
        if not turn.done():
            turn.set_result(False)
        return True

    def _dequeue(self, place: tuple[Tenant, Models], turn: Waiter) -> None:
        del self._queues[place][turn]
        self.queued -= 1
        if not self._queues[place]:
            del self._queues[place]

    def _start(self, tenant: Tenant, models: Models) -> None:
        self.running += 1
        add(self._running, tenant, 1)
        for model in set(models):
            add(self._starting[model], tenant, 1)

    def _started(self, tenant: Tenant, models: Models) -> None:
        for model in set(models):
            add(self._starting[model], tenant, -1)
        if self.queued and len(models) > 1:  # It may not have called them all.
            self.release()

    def _room(self, tenant: Tenant, models: Models) -> bool:
        most = self._settings.max_running
        if self.running >= most and crowd(self._running, tenant, 1) > most:
            return False
        if self._fleet.throttled_for(models[-1]):
            return False
        return self._has_room(tenant, models[-1])  # A cheaper tier that is full is passed over.

    def _has_room(self, tenant: Tenant, model: str) -> bool:
        engines = self._fleet.usable(model)
        limit = sum(engine.slots.limit for engine in engines)
        if not engines or limit == math.inf:
            return True
        return calls_against(engines, tenant, self._starting[model], 1)[0] <= limit

    def _overloaded(self, cause: str, detail: str) -> Refusal:
        seconds = min(60, 1 + 5 * self.queued / max(self.running, 1))
        return Refusal(cause, f"The engines are full at one sample a query, and {detail}.", seconds)
