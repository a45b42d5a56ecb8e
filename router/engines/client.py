"""One engine: its models, what it can do, how well it is, and calls to it."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import aiohttp
from msgspec.structs import replace

from thinkrate.router.engines.endpoint import CHAT, LISTING_TIMEOUT, Endpoint
from thinkrate.router.engines.endpoint import Json as Json
from thinkrate.router.engines.errors import EngineError as EngineError
from thinkrate.router.engines.load import Load, read_load
from thinkrate.router.engines.paces import Paces
from thinkrate.router.engines.payload import Encoder, Payload
from thinkrate.router.engines.probes import ProbeResults, accepted
from thinkrate.router.engines.providers import (
    EngineKind,
    Provider,
)
from thinkrate.router.engines.slots import Slot, Slots
from thinkrate.router.engines.streams import LONGEST_RESPONSE, parse

STRIKES = 3
"""Failed calls in a row after which an engine rests."""
LONGEST_REST = 60.0
WELL = 30.0
"""Seconds for which an answer to one key shows that the engine is well."""


class Engine:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        url: str,
        key: str | None,
        kind: EngineKind | None,
        idle: float = 600,
    ) -> None:
        self._endpoint = endpoint = Endpoint(session, url, key, kind, idle)
        self.read, self.error_in = endpoint.read, endpoint.error_in
        self.address, self.name, self.idle = endpoint.address, endpoint.address.name, idle
        """`idle` is the seconds without progress after which a call has failed."""
        self.models = endpoint.stated_models({})
        self.load, self.paces, self.probes = Load(), Paces(self._known), ProbeResults()
        self.slots = Slots(self.load)
        self.answered = 0
        self.promised = 0
        """Queries that were given this engine, and whose calls start at the event loop's next turn."""
        self.rests_until = self._throttled_until = self._full_until = 0.0
        self._strikes = self._rests = 0
        self._served: dict[str, float] = {}
        """When each API key last had an answer."""

    @property
    def provider(self) -> Provider:
        """What its kind can do."""
        return self._endpoint.provider

    @property
    def found(self) -> bool:
        return self._endpoint.found

    def provider_for(self, model: str) -> Provider:
        """What its kind can do, less what the router's own probes have lately found it to lack."""
        found: Provider = self.probes.get("fields", model) or self.provider
        return replace(found, render=None) if self.probes.get("prompt", model) is False else found

    async def probe_fields(self, model: str, key: str) -> Provider:
        """Find out which of the router's own fields it refuses, unless that is known."""

        async def send(body: Json) -> None:
            async with self.request(CHAT, body, key=key) as response:
                await self.read(response)

        await self.probes.find("fields", model, partial(accepted, self.provider, model, send))
        return self.provider_for(model)

    @property
    def in_flight(self) -> int:
        return self.slots.taken

    @property
    def calls(self) -> float:
        """All the calls that it is running, or that wait for it."""
        return self.in_flight + self.slots.waiting + self.load.others

    @property
    def throttled_for(self) -> float:
        """Seconds until the wait that a 429 asked for is over."""
        return max(0.0, self._throttled_until - time.monotonic())

    @property
    def turns_calls_away(self) -> bool:
        """Whether it is resting because it said that it was full."""
        return time.monotonic() < self._full_until

    def listed(self, model: str) -> Json | None:
        return self.models.get(model) or self.models.get(self.provider.listed_as.format(model))

    @property
    def may_serve_others(self) -> bool:
        """Whether it may serve a name that it does not list."""
        return not (self.address.models or (self.models and self.provider.lists_all))

    def window(self, model: str) -> int | None:
        listed = self.models.get(model, {})
        meta = listed.get("meta")
        size = listed.get("max_model_len") or (meta.get("n_ctx") if isinstance(meta, dict) else None)
        return size if isinstance(size, int) else None

    def promise(self) -> None:
        self.promised += 1
        asyncio.get_running_loop().call_soon(self._keep_promise)

    def _keep_promise(self) -> None:
        self.promised -= 1

    def back_off(self, error: EngineError, key: str) -> None:
        """Rest after a 429 or a run of failures: as long as the engine asks, or else longer each time."""
        now, throttled = time.monotonic(), error.status == 429
        if self._blames_key(error, key):
            return
        self._strikes += 1
        if now < self.rests_until:
            return
        if full := throttled or error.status == 503:  # vLLM's answer when its queue is full.
            self.load.refused(self.calls)
        if throttled or self._strikes >= STRIKES:
            asked = error.retry_after or ""
            seconds = int(asked[:9]) if asked.isdecimal() else 2 ** min(self._rests, 4) / 2
            self.rests_until, self._rests = now + min(seconds, LONGEST_REST), self._rests + 1
            if full:
                self._full_until = self.rests_until
            if throttled:
                self._throttled_until = self.rests_until

    def _blames_key(self, error: EngineError, key: str) -> bool:
        """Whether the failure may be of one key's making, which must not rest the engine for others."""
        if error.status in (429, 503):
            return "too large" in str(error)  # OpenAI's 429 for a request that could never fit.
        return any(other != key and time.monotonic() - at < WELL for other, at in self._served.items())

    async def discover(self) -> None:
        """Learn its models and its kind. Raise unless it can be called."""
        self.models = await self._endpoint.discover()

    async def read_load(self) -> bool:
        """Read its load from its /metrics. Say whether that gave any."""
        own = self.in_flight
        try:
            async with self.request("/metrics", timeout=LISTING_TIMEOUT) as response:
                reading = read_load(await self.read(response))
        except EngineError:
            reading = None
        self.load.hear(reading, max(own, self.in_flight))
        return reading is not None

    async def fetch(
        self,
        path: str,
        body: Mapping[str, Any] | None = None,
        *,
        key: str = "",
        batch: bool = False,
        limit: int = LONGEST_RESPONSE,
    ) -> Json:
        async with self.request(path, body, key=key, batch=batch) as response:
            return self.decode(await self.read(response, limit))

    @asynccontextmanager
    async def request(
        self,
        path: str,
        body: Mapping[str, Any] | Payload | None = None,
        timeout: aiohttp.ClientTimeout | None = None,
        *,
        key: str = "",
        batch: bool = False,
        on_sent: Callable[[Slot], None] | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """POST a body for an API key, or GET. Leaving early closes the connection, which cancels the call."""
        payload = body if body is None or isinstance(body, Payload) else Encoder({}).encode(body)
        calls = 0 if payload is None else payload.samples
        async with self.slots.take(calls, key, batch) as slot:
            if on_sent is not None:
                on_sent(slot)
            async with self._endpoint.open(path, payload, timeout) as response:
                self.answered += calls
                yield response
            if calls:
                self._strikes = self._rests = 0
                self._served[key] = time.monotonic()

    def decode(self, data: bytes) -> Json:
        """Parse a body or a stream's event, either of which may report a failure under status 200."""
        body = parse(data)
        if type(body) is dict and not body.get("error"):
            return body
        if not isinstance(body, dict | list):
            raise EngineError("The engine sent something that is not a JSON object.")
        raise self.error_in(body)

    def _known(self, model: str) -> str:
        return model if self.listed(model) else "other"
