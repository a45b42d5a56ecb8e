"""The engines behind the router: which are well, how busy they are, and which gets a query."""

import asyncio
import itertools
import logging
import math
from collections import Counter
from collections.abc import AsyncIterator, Collection, Coroutine
from contextlib import asynccontextmanager

import aiohttp

from thinkrate.estimators.errors import InputError
from thinkrate.router.engines.client import Engine, EngineError, Json, NoEngine
from thinkrate.router.engines.connections import Connector
from thinkrate.router.engines.errors import Unreachable
from thinkrate.router.engines.placement import place
from thinkrate.router.engines.settings import EngineSettings

log = logging.getLogger(__name__)

TICK = 1.0
"""Seconds between readings of a busy engine's load, and between checks of one that is down."""
IDLE_TICKS = 5
"""Between readings of a quiet engine, and between checks of one that is answering no calls."""
SLOW_TICKS = 30
"""Between the other checks, and between tries at an engine that has no metrics."""
BUSY_CALLS = 16
KEEP_ALIVE = 4.0
"""Under the 5 s after which vLLM closes an idle connection, so that we never send on a closing one."""
UNLISTED = (
    "No upstream lists this model, and the router does not guess which one serves it. "
    "The operator can name it after the upstream's URL, as #models=NAME."
)
UNREACHED = "No upstream lists this model, but one that may serve it cannot be reached."


class Fleet:
    def __init__(self, engines: list[Engine]) -> None:
        self.engines = engines
        self.down: dict[Engine, EngineError] = {}
        self._unlisted = NoEngine(404, UNLISTED, "model_not_found")
        self._unreached = NoEngine(503, UNREACHED)

    @property
    def ready(self) -> bool:
        return len(self.down) < len(self.engines)

    def models(self) -> list[Json]:
        return list(
            {name: model for engine in self.engines for name, model in engine.models.items()}.values()
        )

    def model(self, name: str) -> Json | None:
        return next(filter(None, (engine.listed(name) for engine in self.engines)), None)

    def may_serve(self, model: str) -> bool:
        """Whether a model has an engine, or may turn out to have one that has not answered yet."""
        return any(
            engine is not self._unlisted and (engine.listed(model) or engine.may_serve_others)
            for engine in self.serving(model)
        )

    def known(self, model: str) -> str:
        """A model's name if an engine lists it, else "other", so that clients cannot fill a table."""
        return model if self.model(model) else "other"

    def serving(self, model: str) -> list[Engine]:
        """The engines that may be sent a model's prompts, or else a `NoEngine`."""
        return [engine for engine in self.engines if engine.listed(model)] or self._serving_unlisted(model)

    def _serving_unlisted(self, model: str) -> list[Engine]:
        """Among different services, it takes both that only one could have the name, and that it looks so."""
        if _one_service(self.engines):
            return self.engines
        possible = [engine for engine in self.engines if engine.may_serve_others]
        if _one_service(possible) and possible[0].claims(model):
            return possible
        return [self._unlisted if all(engine.found for engine in possible) else self._unreached]

    def usable(self, model: str) -> list[Engine]:
        return [
            engine
            for engine in self.serving(model)
            if engine not in self.down and engine is not self._unreached and not engine.health.resting(model)
        ]

    def throttled_for(self, model: str) -> float:
        """Seconds until one of a model's engines may be called again, after 429s."""
        return min(engine.health.throttled_for(model) for engine in self.serving(model))

    def use(self, model: str, more: float = 0) -> float:
        """How full a model's engines would be with `more` calls: 1 is their limit, and 0 if any has none."""
        engines = self.usable(model)
        if not engines:
            return float(any(engine.health.turns_calls_away(model) for engine in self.serving(model)))
        sizes = [size for engine in engines if (size := engine.load.full) is not None]
        if len(sizes) < len(engines):
            return 0.0
        return (sum(engine.calls for engine in engines) + more) / sum(sizes)

    def pick(self, model: str, avoid: Collection[Engine] = (), affinity: int | None = None) -> Engine | None:
        """An engine for a model, of those that are up and not resting if there are any.

        It is the least loaded, except that queries with one `affinity` keep to one, which has their cache.
        """
        left = [engine for engine in self.serving(model) if engine not in avoid]
        if not left:
            return None
        chosen = left[0]
        if len(left) > 1:
            troubles = {engine: (engine in self.down, engine.health.resting(model)) for engine in left}
            least = min(troubles.values())
            chosen = place([engine for engine in left if troubles[engine] == least], affinity)
        chosen.promise()
        return chosen

    def failed(self, engine: Engine, model: str, error: EngineError, key: str = "") -> None:
        """Hear of a failed call. Other engines are preferred until this one has rested, or passes a check."""
        if isinstance(error, Unreachable):
            self._mark_down(engine, error)
        else:
            engine.back_off(model, error, key)

    async def check(self) -> None:
        await asyncio.gather(*map(self._check, self.engines))

    async def watch(self) -> None:
        await asyncio.gather(*map(self._watch, self.engines))

    async def _watch(self, engine: Engine) -> None:
        misses = answered = 0
        for tick in itertools.count(1):
            await asyncio.sleep(TICK)
            engine.load.tick()
            hosted = engine.provider.hosted
            idle = tick % IDLE_TICKS == 0
            slow = tick % SLOW_TICKS == 0
            if engine in self.down or slow or (idle and not hosted and engine.answered == answered):
                await self._check(engine)
            answered = engine.answered if idle else answered
            busy = engine.calls >= min(BUSY_CALLS, (engine.load.capacity or math.inf) / 3)
            if engine in self.down:
                misses = 0
                engine.load.hear(None, 0)
            elif not hosted and (slow or (misses < 3 and (idle or busy))):
                misses = 0 if await engine.read_load() else misses + 1

    async def _check(self, engine: Engine) -> None:
        answered = engine.answered
        try:
            await engine.discover()
        except EngineError as error:
            # It is alive if it is rationing us, or if it answered a call meanwhile.
            if error.status != 429 and engine.answered == answered:
                self._mark_down(engine, error)
                return
        if self.down.pop(engine, None):
            log.warning("Upstream %s is up", engine.name)

    def _mark_down(self, engine: Engine, error: EngineError) -> None:
        if engine not in self.down:
            log.warning("Upstream %s is down: %s", engine.name, error)
        self.down[engine] = error


def _one_service(engines: list[Engine]) -> bool:
    return len(engines) == 1 or len({engine.service for engine in engines}) == 1


def background(work: Coroutine[None, None, None]) -> asyncio.Task[None]:
    """Start a task that nobody awaits, so that its failure is logged at once."""
    task = asyncio.create_task(work)
    task.add_done_callback(lambda _: None if task.cancelled() else task.result())
    return task


@asynccontextmanager
async def open_fleet(settings: EngineSettings) -> AsyncIterator[Fleet]:
    urls, keys = settings.upstream, settings.upstream_key or ["-"] * len(settings.upstream)
    if not urls:
        raise InputError("Name an engine with --upstream URL.", "upstream")
    if len(keys) != len(urls):
        message = (
            f"There are {len(urls)} upstreams and {len(keys)} keys. Give one key for each, or `-` for none."
        )
        raise InputError(message, "upstream_key")
    async with aiohttp.ClientSession(
        connector=Connector(KEEP_ALIVE),
        timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=settings.upstream_timeout),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept-Encoding",),
    ) as session:
        pairs = zip(urls, keys, strict=True)
        kind, idle = settings.engine, settings.upstream_timeout
        fleet = Fleet([Engine(session, url, None if key == "-" else key, kind, idle) for url, key in pairs])
        _name_apart(fleet.engines)
        await fleet.check()
        watching = background(fleet.watch())
        try:
            yield fleet
        finally:
            watching.cancel()
            for engine in fleet.engines:
                engine.probes.close()


def _name_apart(engines: list[Engine]) -> None:
    """Upstreams may differ only in their paths or keys, and metrics and replicas know them by name."""
    seen: Counter[str] = Counter()
    for engine in engines:
        seen[engine.name] += 1
        if seen[engine.name] > 1:
            engine.name += f" ({seen[engine.name]})"
