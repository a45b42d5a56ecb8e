"""Lets requests run while the engines have room, and keeps the rest in a bounded queue."""

import asyncio
import math
from collections import Counter, OrderedDict, defaultdict

from thinkrate.router.engines.client import EngineError
from thinkrate.router.engines.fleet import Fleet
from thinkrate.router.operations.settings import ScalingSettings

DEADLINE_SHARE = 0.25
"""Of a request's deadline, what it may spend waiting. An answer needs the rest."""


class Refusal(EngineError):
    """The router's own 429."""

    def __init__(self, cause: str, message: str, seconds: float) -> None:
        super().__init__(message, 429, retry_after=str(max(1, math.ceil(seconds))))
        self.cause = cause


class Admission:
    """Each model has its own queue, served in order of arrival."""

    def __init__(self, fleet: Fleet, settings: ScalingSettings) -> None:
        self._fleet, self._settings = fleet, settings
        self.running = self.queued = 0
        self.replicas = 1
        """The processes that are using the engines."""
        self._queues: dict[str, OrderedDict[asyncio.Future[None], None]] = defaultdict(OrderedDict)
        self._waking: Counter[str] = Counter()

    def waiting(self, model: str) -> bool:
        return bool(self._queues.get(model) or self._waking[model])

    async def enter(self, model: str, deadline: float | None) -> None:
        """Return once the request may run, after which it must `leave`."""
        if not self._queues.get(model) and self._room(model):
            self.running += 1
            return
        settings = self._settings
        patience = min(settings.max_wait, math.inf if deadline is None else DEADLINE_SHARE * deadline)
        throttled = min(engine.throttled_for for engine in self._fleet.serving(model))
        if throttled > patience:
            raise Refusal("upstream", "The engines have asked the router to slow down.", throttled)
        if self.queued >= settings.max_queue:
            raise self._overloaded("queue_full", "so is the queue")
        await self._wait(model, patience)

    def leave(self) -> None:
        self.running -= 1
        if self.queued:
            # By the next turn, the calls that the request cancelled have closed.
            asyncio.get_running_loop().call_soon(self.release)

    def release(self) -> None:
        """Start as many waiting requests as there is room for, taking the models in turn."""
        for model in list(self._queues):
            queue = self._queues[model]
            while queue and self._room(model):
                turn, _ = queue.popitem(last=False)
                self.queued -= 1
                if not turn.done():
                    turn.set_result(None)
                    self.running += 1
                    self._waking[model] += 1
                    self._queues[model] = self._queues.pop(model)

    async def _wait(self, model: str, seconds: float) -> None:
        turn = asyncio.get_running_loop().create_future()
        queue = self._queues[model]
        queue[turn] = None
        self.queued += 1
        try:
            async with asyncio.timeout(seconds):
                await turn
        except (TimeoutError, asyncio.CancelledError) as error:
            if turn in queue:
                del queue[turn]
                self.queued -= 1
            elif not turn.cancelled():
                self._waking[model] -= 1
                self.leave()
            if isinstance(error, TimeoutError):
                raise self._overloaded("queue_timeout", f"none had room within {seconds:.3g} s") from None
            raise
        self._waking[model] -= 1

    def _room(self, model: str) -> bool:
        if self.running >= self._settings.max_running:
            return False
        engines = self._fleet.usable(model)
        if not engines:
            return not all(engine.throttled_for for engine in self._fleet.serving(model))
        limit, own, others = 0.0, float(self._waking[model]), 0.0
        for engine in engines:
            if (most := engine.load.limit) is None:
                return True
            limit, own, others = (
                limit + most,
                own + engine.in_flight + engine.promised,
                others + engine.load.others,
            )
        # A replica may always use its fair share, or it would starve behind other users of the engines.
        return own + others < limit or own < limit / self.replicas

    def _overloaded(self, cause: str, detail: str) -> Refusal:
        seconds = min(60, 1 + 5 * self.queued / max(self.running, 1))
        return Refusal(cause, f"The engines are full at one sample a query, and {detail}.", seconds)
