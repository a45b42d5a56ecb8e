"""The engines behind the router: which are well, how busy they are, and which gets a query."""

import asyncio
import itertools
import logging
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Collection, Coroutine
from contextlib import asynccontextmanager

import aiohttp

from thinkrate.estimators.errors import InputError
from thinkrate.router.engines.client import Engine, EngineError, Json
from thinkrate.router.engines.connections import Connector
from thinkrate.router.engines.errors import Unreachable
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


class Fleet:
    def __init__(self, engines: list[Engine]) -> None:
        self.engines = engines
        self.down: dict[Engine, EngineError] = {}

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
        return any(engine.listed(model) or engine.may_serve_others for engine in self.engines)

    def known(self, model: str) -> str:
        """A model's name if an engine lists it, else "other", so that clients cannot fill a table."""
        return model if self.model(model) else "other"

    def serving(self, model: str) -> list[Engine]:
        """A name that no engine lists goes to those whose lists may leave names out, or else to any."""
        return (
            [engine for engine in self.engines if engine.listed(model)]
            or [engine for engine in self.engines if engine.found and engine.may_serve_others]
            or self.engines
        )

    def usable(self, model: str) -> list[Engine]:
        now = time.monotonic()
        return [e for e in self.serving(model) if e not in self.down and e.rests_until <= now]

    def use(self, model: str, more: float = 0) -> float:
        """How full a model's engines would be with `more` calls: 1 is their limit, and 0 if any has none."""
        engines = self.usable(model)
        if not engines:
            return float(any(engine.turns_calls_away for engine in self.serving(model)))
        sizes = [size for engine in engines if (size := engine.load.full) is not None]
        if len(sizes) < len(engines):
            return 0.0
        return (sum(engine.calls for engine in engines) + more) / sum(sizes)

    def pick(self, model: str, avoid: Collection[Engine] = ()) -> Engine | None:
        """The least loaded engine for a model, of those that are up and not resting if there are any."""
        left = [engine for engine in self.serving(model) if engine not in avoid]
        if not left:
            return None
        chosen = left[0]
        if len(left) > 1:
            now, sizes = time.monotonic(), {engine: engine.load.capacity or 0 for engine in left}
            unknown = 2 * max(sizes.values()) or 1

            def rank(e: Engine) -> tuple[bool, bool, float]:
                return e in self.down, e.rests_until > now, (e.calls + e.promised + 1) / (sizes[e] or unknown)

            chosen = min(left, key=rank)
        chosen.promise()
        return chosen

    def failed(self, engine: Engine, error: EngineError, key: str = "") -> None:
        """Hear of a failed call. Other engines are preferred until this one has rested, or passes a check."""
        if isinstance(error, Unreachable):
            self._mark_down(engine, error)
        else:
            engine.back_off(error, key)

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
