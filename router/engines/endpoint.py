"""Where an engine's API is and what kind it is, and one HTTP request to it."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import ContextVar
from typing import Any

import aiohttp
from msgspec.structs import replace

from thinkrate.router.engines.address import Address
from thinkrate.router.engines.errors import EngineError, KeyRefused, Unreachable, reported, timed_out
from thinkrate.router.engines.payload import BLOCK, Payload
from thinkrate.router.engines.providers import (
    GENERIC,
    PROVIDERS,
    UNKNOWN_API,
    EngineKind,
    Provider,
    by_address,
    by_models,
)
from thinkrate.router.engines.streams import LONGEST_RESPONSE, IdleTimer, parse, whole

Json = dict[str, Any]

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
RESPONSES, MESSAGES, MODELS = "/v1/responses", "/v1/messages", "/v1/models"
LISTING_TIMEOUT = aiohttp.ClientTimeout(total=60, sock_connect=5, sock_read=5)
LONGEST_ERROR = 1 << 20
OTHER_KEY_HEADERS = (PROVIDERS["anthropic"], PROVIDERS["azure"])
"""The kinds that an engine is tried as when its model list refuses a bearer token."""
CALL_HEADERS: ContextVar[Mapping[str, str] | None] = ContextVar("call_headers", default=None)
"""Headers, such as `traceparent`, for the calls of this task and of those that it starts."""


class Endpoint:
    def __init__(
        self, session: aiohttp.ClientSession, url: str, key: str | None, kind: EngineKind | None, idle: float
    ) -> None:
        self.address = address = Address.parse(url)
        self.idle = idle
        self.found = False
        """Whether its API has ever answered."""
        self._session, self._key = session, key
        kind = address.options.kind or kind
        named = None if kind in (None, "hosted") else PROVIDERS[kind]
        found = named or by_address(address.host, address.path)
        found = found or (PROVIDERS["azure"] if address.query else None)
        guess = PROVIDERS["hosted"] if kind else UNKNOWN_API if address.secure else GENERIC
        self._identified, self._stated_hosted = found is not None, kind == "hosted"
        self.provider = found or guess
        self._base = address.base_paths(self.provider.base_path)[0]

    def open(
        self, path: str, payload: Payload | None, timeout: aiohttp.ClientTimeout | None
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        headers = self._headers_for(self.provider, path)
        if more := CALL_HEADERS.get():
            headers = {**more, **headers}
        return self._open(self._url(path, self._base), payload, headers, timeout)

    async def read(self, response: aiohttp.ClientResponse, limit: int = LONGEST_RESPONSE) -> bytes:
        return await whole(response.content, IdleTimer(self.idle), limit)

    async def discover(self) -> dict[str, Json]:
        """Its models, from which its kind is learned too. Raises unless it can be called."""
        listing = await self._locate()
        listed = listing.get("data") if isinstance(listing, dict) else listing
        models = {
            model["id"]: _entry(model["id"]) | model
            for model in (listed if isinstance(listed, list) else [])
            if isinstance(model, dict) and isinstance(model.get("id"), str)
        }
        if models and not self._identified:
            found, self._identified = by_models(models.values(), self.address.secure), True
            if found is not None and (found.hosted or not self._stated_hosted):
                self.provider = replace(found, key_header=self.provider.key_header)
        return self.stated_models(models) or models

    def stated_models(self, listed: Mapping[str, Json]) -> dict[str, Json]:
        return {name: listed.get(name) or _entry(name) for name in self.address.models}

    async def _locate(self) -> Any:
        """Its model list, or None if it has none, from the first place at which its API answers."""
        places = dict.fromkeys([self._base, *self.address.base_paths(self.provider.base_path)])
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
        for provider in (self.provider, *may_be):
            url = self._url(MODELS, base) + ("" if self.address.query else provider.listing_query)
            headers = self._headers_for(provider, MODELS)
            try:
                async with self._open(url, None, headers, LISTING_TIMEOUT) as response:
                    listing = parse(await self.read(response))
            except KeyRefused as error:
                refusal = error
                continue
            if provider is not self.provider:
                self.provider, self._identified = provider, True
            return listing
        raise refusal

    async def _knock(self, base: str) -> None:
        """Post nothing to its chat endpoint. A complaint about the body shows that it is there."""
        path = MESSAGES if self.provider.messages_api else CHAT
        url, headers = self._url(path, base), self._headers_for(self.provider, path)
        try:
            async with self._open(url, Payload([], 0), headers, LISTING_TIMEOUT):
                pass
        except EngineError as error:
            if error.status == 404 or isinstance(error, KeyRefused | Unreachable):
                raise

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

    def error_in(self, body: Any, status: int = 200, retry_after: str | None = None) -> EngineError:
        return reported(body, status, self._key, retry_after, self.provider.moderates)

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

    def _headers_for(self, provider: Provider, path: str) -> dict[str, str]:
        headers = {"Content-Type": "application/json", **dict(provider.headers)}
        if self._key:
            usual = "x-api-key" if provider.messages_api and path != CHAT else provider.key_header
            name = self.address.options.key_header or usual
            headers[name] = f"Bearer {self._key}" if name.lower() == "authorization" else self._key
        return headers


def _entry(name: str) -> Json:
    """What OpenAI's clients expect of a listed model, which not every provider gives."""
    return {"id": name, "object": "model", "created": 0, "owned_by": "upstream"}
