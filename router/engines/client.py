"""One engine: its models, what it can do, how well it is, and calls to it."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Hashable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, NoReturn, cast

import aiohttp
from msgspec.structs import replace

from thinkrate.router.engines.endpoint import CHAT, LISTING_TIMEOUT, Endpoint
from thinkrate.router.engines.endpoint import Json as Json
from thinkrate.router.engines.errors import EngineError as EngineError
from thinkrate.router.engines.errors import Rejected
from thinkrate.router.engines.health import Health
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
        self.concessions = ProbeResults()
        """What each key's requests have needed changed, by their settings. It reaches no other key."""
        self.slots = Slots(self.load)
        self.answered = 0
        self.promised = 0
        """Queries that were given this engine, and whose calls start at the event loop's next turn."""
        self.health = Health()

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

    def listed(self, model: str) -> Json | None:
        return self.models.get(model) or self.models.get(self.provider.listed_as.format(model))

    @property
    def may_serve_others(self) -> bool:
        """Whether it may serve a name that it does not list."""
        return not (self.address.models or (self.models and self.provider.lists_all))

    def claims(self, model: str) -> bool:
        """Whether a name that it does not list is of the form that only its provider uses."""
        names = self.provider.own_names
        return names is not None and re.match(names, model, re.IGNORECASE) is not None

    @property
    def service(self) -> Hashable:
        """Equal for replicas of one service. An unknown API that lists nothing is like no other."""
        return self.provider.kind, frozenset(self.models) or (self.provider.guessed and self.name)

    def window(self, model: str) -> int | None:
        listed = self.models.get(model, {})
        meta = listed.get("meta")
        size = listed.get("max_model_len") or (meta.get("n_ctx") if isinstance(meta, dict) else None)
        return size if isinstance(size, int) else None

    def longest_reply(self, model: str) -> int | None:
        size = self.models.get(model, {}).get("max_tokens")
        return size if isinstance(size, int) else None

    def promise(self) -> None:
        self.promised += 1
        asyncio.get_running_loop().call_soon(self._keep_promise)

    def _keep_promise(self) -> None:
        self.promised -= 1

    def back_off(self, model: str, error: EngineError, key: str) -> None:
        """A hosted API rations each model by itself, so the engine is full only if it serves no other."""
        if self.health.failed(model, error, key) and not self.health.serves_another(model):
            self.load.refused(self.calls)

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
            if payload is not None:
                self.health.answered(payload.model, key)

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


class NoEngine(Engine):
    """Takes the calls for a model that could be sent only on a guess, and fails them with nothing sent."""

    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(cast(aiohttp.ClientSession, None), "http://none", None, "generic")
        self._error = message, status, "model", None, code

    def back_off(self, model: str, error: EngineError, key: str) -> None:
        pass

    def request(self, *_: Any, **__: Any) -> NoReturn:
        raise Rejected(*self._error)
