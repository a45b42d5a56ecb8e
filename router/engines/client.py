"""HTTP to one engine."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import aiohttp
from msgspec.structs import replace

from thinkrate.router.engines.address import Address
from thinkrate.router.engines.errors import EngineError as EngineError
from thinkrate.router.engines.errors import KeyRefused, Unreachable, reported, timed_out
from thinkrate.router.engines.load import Load, read_load
from thinkrate.router.engines.paces import Paces
from thinkrate.router.engines.payload import BLOCK, Encoder, Payload
from thinkrate.router.engines.probes import Findings, accepted
from thinkrate.router.engines.providers import (
    GENERIC,
    PROVIDERS,
    UNKNOWN_API,
    EngineKind,
    Provider,
    by_address,
    by_models,
)
from thinkrate.router.engines.slots import Slot, Slots
from thinkrate.router.engines.streams import LONGEST_RESPONSE, Idle, parse, whole

Json = dict[str, Any]

CHAT, COMPLETIONS, RESPONSES, MODELS = (
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/models",
)
LISTING_TIMEOUT = aiohttp.ClientTimeout(total=60, sock_connect=5, sock_read=5)
LONGEST_ERROR = 1 << 20
STRIKES = 3
"""Failed calls in a row after which an engine rests."""
LONGEST_REST = 60.0
OTHER_KEY_HEADERS = (PROVIDERS["anthropic"], PROVIDERS["azure"])
"""The kinds that an engine is tried as when its model list refuses a bearer token."""


class Engine:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        url: str,
        key: str | None,
        kind: EngineKind | None,
        idle: float = 600,
    ) -> None:
        self.address = address = Address.parse(url)
        self.name, self.idle = address.name, idle
        """`idle` is the seconds without progress after which a call has failed."""
        self.models: dict[str, Json] = {name: _entry(name) for name in address.models}
        self.load, self.paces, self.findings = Load(), Paces(self._known), Findings()
        self.slots = Slots(self.load)
        self.answered = 0
        self.found = False
        """Whether its API has ever answered."""
        self.promised = 0
        """Queries that were given this engine, and whose calls start at the event loop's next turn."""
        self.rests_until = self._throttled_until = self._full_until = 0.0
        self._strikes = self._rests = 0
        self._session, self._key = session, key
        kind = address.options.kind or kind
        named = None if kind in (None, "hosted") else PROVIDERS[kind]
        found = named or by_address(address.host, address.path)
        found = found or (PROVIDERS["azure"] if address.query else None)
        guess = PROVIDERS["hosted"] if kind else UNKNOWN_API if address.secure else GENERIC
        self._identified, self._stated_hosted = found is not None, kind == "hosted"
        self._become(found or guess)
        self._base = address.base_paths(self._provider.base_path)[0]

    @property
    def provider(self) -> Provider:
        """What its kind can do."""
        return self._provider

    def offers(self, model: str) -> Provider:
        """What its kind can do, less what the router's own probes have lately found it to lack."""
        found: Provider = self.findings.get("fields", model) or self._provider
        return replace(found, render=None) if self.findings.get("prompt", model) is False else found

    async def probe_fields(self, model: str, key: str) -> Provider:
        """Find out which of the router's own fields it refuses, unless that is known."""

        async def send(body: Json) -> None:
            async with self.request(CHAT, body, key=key) as response:
                await self.read(response)

        await self.findings.find("fields", model, partial(accepted, self._provider, model, send))
        return self.offers(model)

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
        return self.models.get(model) or self.models.get(self._provider.listed_as.format(model))

    @property
    def may_serve_others(self) -> bool:
        """Whether it may serve a name that it does not list."""
        return not (self.address.models or (self.models and self._provider.lists_all))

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

    def back_off(self, error: EngineError) -> None:
        """Rest after a 429 or a run of failures: as long as the engine asks, or else longer each time."""
        now, throttled = time.monotonic(), error.status == 429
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

    async def discover(self) -> None:
        """Learn its models and, from them, its kind. Raise unless it can be called."""
        listing = await self._locate()
        listed = listing.get("data") if isinstance(listing, dict) else listing
        models = {
            model["id"]: _entry(model["id"]) | model
            for model in (listed if isinstance(listed, list) else [])
            if isinstance(model, dict) and isinstance(model.get("id"), str)
        }
        self.models = {name: models.get(name) or _entry(name) for name in self.address.models} or models
        if models and not self._identified:
            found, self._identified = by_models(models.values(), self.address.secure), True
            if found is not None and (found.hosted or not self._stated_hosted):
                self._become(replace(found, key_header=self._provider.key_header))

    async def _locate(self) -> Any:
        """Its model list, or None if it has none, from the first place at which its API answers."""
        places = dict.fromkeys([self._base, *self.address.base_paths(self._provider.base_path)])
        for ask in (self._listing, self._knock):
            for base in places:
                try:
                    found = await ask(base)
                except EngineError as error:
                    if error.status != 404:
                        raise
                else:
                    self._base, self.found = base, True
                    return found
        raise Unreachable(
            f"It answers 404 at {self._base}/chat/completions. Check the URL's path, or give #base-path=."
        )

    async def _listing(self, base: str) -> Any:
        may_be = OTHER_KEY_HEADERS if self._key and not self._identified else ()
        for provider in (self._provider, *may_be):
            headers = self._headers_for(provider, provider.listing_key_header)
            try:
                async with self._open(self._url(MODELS, base), None, headers, LISTING_TIMEOUT) as response:
                    listing = parse(await self.read(response))
            except KeyRefused as error:
                refusal = error
                continue
            if provider is not self._provider:
                self._become(provider)
                self._identified = True
            return listing
        raise refusal

    async def _knock(self, base: str) -> None:
        """Post nothing to its chat endpoint. A complaint about the body shows that it is there."""
        try:
            async with self._open(self._url(CHAT, base), Payload([], 0), self._headers, LISTING_TIMEOUT):
                pass
        except EngineError as error:
            if error.status == 404 or isinstance(error, KeyRefused | Unreachable):
                raise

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
            async with self._open(self._url(path, self._base), payload, self._headers, timeout) as response:
                self.answered += calls
                yield response
            if calls:
                self._strikes = self._rests = 0

    @asynccontextmanager
    async def _open(
        self,
        url: str,
        payload: Payload | None,
        headers: dict[str, str],
        timeout: aiohttp.ClientTimeout | None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        data: bytes | AsyncIterator[memoryview] | None = None
        if payload is not None and payload.size > BLOCK:
            data, headers = payload.blocks(), headers | {"Content-Length": str(payload.size)}
        elif payload is not None:
            data = b"".join(payload.parts)
        try:
            # The socket's own timeout starts only once the body is sent, which an engine may never let it be.
            async with (
                asyncio.timeout(self.idle if "Content-Length" in headers else None) as sending,
                self._session.request(
                    "GET" if payload is None else "POST",
                    url,
                    data=data,
                    headers=headers,
                    timeout=timeout or self._session.timeout,
                    allow_redirects=False,
                ) as response,
            ):
                sending.reschedule(None)
                if response.status != 200:
                    raise await self._failure(response)
                yield response
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise Unreachable from error
        except TimeoutError as error:
            raise timed_out() from error
        except aiohttp.ClientError as error:
            raise EngineError("The connection to the engine broke.") from error

    async def read(self, response: aiohttp.ClientResponse, limit: int = LONGEST_RESPONSE) -> bytes:
        return await whole(response.content, Idle(self.idle), limit)

    def decode(self, data: bytes) -> Json:
        """Parse a body or a stream's event, either of which may report a failure under status 200."""
        body = parse(data)
        if type(body) is dict and not body.get("error"):
            return body
        if not isinstance(body, dict | list):
            raise EngineError("The engine sent something that is not a JSON object.")
        raise self.error_in(body)

    def error_in(self, body: Any, status: int = 200, retry_after: str | None = None) -> EngineError:
        return reported(body, status, self._key, retry_after, self._provider.moderates)

    async def _failure(self, response: aiohttp.ClientResponse) -> EngineError:
        try:
            body = parse(await self.read(response, LONGEST_ERROR))
        except EngineError:
            body = response.reason
        return self.error_in(body, response.status, response.headers.get("Retry-After"))

    def _url(self, path: str, base: str) -> str:
        """A path under /v1 is in its API, wherever that is. Others, such as /metrics, are beside it."""
        address = self.address
        if not path.startswith("/v1/"):
            return address.origin + base.removesuffix("/v1") + path
        if address.deployment and path in (RESPONSES, MODELS):  # These are the account's, not a deployment's.
            base = base.rpartition("/deployments/")[0]
        return address.origin + base + path.removeprefix("/v1") + address.query

    def _become(self, provider: Provider) -> None:
        self._provider, self._headers = provider, self._headers_for(provider)

    def _headers_for(self, provider: Provider, key_header: str | None = None) -> dict[str, str]:
        headers = {"Content-Type": "application/json", **dict(provider.headers)}
        if self._key:
            name = self.address.options.key_header or key_header or provider.key_header
            headers[name] = f"Bearer {self._key}" if name.lower() == "authorization" else self._key
        return headers

    def _known(self, model: str) -> str:
        return model if self.listed(model) else "other"


def _entry(name: str) -> Json:
    """What OpenAI's clients expect of a listed model, which not every provider gives."""
    return {"id": name, "object": "model", "created": 0, "owned_by": "upstream"}
