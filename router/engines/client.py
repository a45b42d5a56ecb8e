"""HTTP to one engine."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import msgspec

from thinkrate.estimators.errors import InputError
from thinkrate.router.engines.load import Load, read_load
from thinkrate.router.engines.providers import PROVIDERS, identify
from thinkrate.router.engines.settings import EngineKind

Json = dict[str, Any]

LISTING_TIMEOUT = aiohttp.ClientTimeout(total=60, sock_connect=5, sock_read=5)
STRIKES = 3
"""Failed calls in a row after which an engine rests."""
LONGEST_REST = 60.0
_decode_object = msgspec.json.Decoder(Json).decode


class EngineError(Exception):
    """A call failed. `status` is what our own caller should be told."""

    def __init__(
        self, message: str, status: int = 502, param: str | None = None, retry_after: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.retry_after = status, param, retry_after

    @property
    def refused(self) -> bool:
        """Whether the request is at fault, so that sending it again is useless."""
        return self.status < 500 and self.status != 429


class Engine:
    def __init__(
        self, session: aiohttp.ClientSession, url: str, key: str | None, kind: EngineKind | None
    ) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise InputError("An upstream must be a URL such as http://127.0.0.1:8000.", "upstream")
        self.root = url.rstrip("/").removesuffix("/v1")
        self.name = parts.netloc.rpartition("@")[2]
        """Its host and port: the part of the URL that is safe to log."""
        self.provider = PROVIDERS[kind or "generic"]
        self.models: dict[str, Json] = {}
        self.load = Load()
        self.in_flight = self.answered = 0
        self.promised = 0
        """Queries that were given this engine, and whose calls start at the event loop's next turn."""
        self.rests_until = self._throttled_until = 0.0
        self._strikes = self._rests = 0
        self._session, self._key, self._known = session, key, kind is not None
        self._headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {key}"} if key else {}
        )

    @property
    def calls(self) -> float:
        """All the calls that it is running or has queued."""
        return self.in_flight + self.load.others

    @property
    def throttled_for(self) -> float:
        """Seconds until the wait that a 429 asked for is over."""
        return max(0.0, self._throttled_until - time.monotonic())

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
        if now < self.rests_until or not (throttled or self._strikes >= STRIKES):
            return
        asked = error.retry_after or ""
        seconds = int(asked[:9]) if asked.isdecimal() else 2 ** min(self._rests, 4) / 2
        self.rests_until, self._rests = now + min(seconds, LONGEST_REST), self._rests + 1
        if throttled:
            self._throttled_until = self.rests_until
            self.load.refused(self.calls)

    async def discover(self) -> None:
        """Learn its models and, from them, its kind."""
        async with self.request("/v1/models", timeout=LISTING_TIMEOUT) as response:
            listed = self.decode(await response.read()).get("data")
        self.models = {
            model["id"]: model
            for model in (listed if isinstance(listed, list) else [])
            if isinstance(model, dict) and isinstance(model.get("id"), str)
        }
        if self.models and not self._known:
            self.provider, self._known = identify(self.models.values(), self.root), True

    async def read_load(self) -> bool:
        """Read its load from its /metrics. Say whether that gave any."""
        own = self.in_flight
        try:
            async with self.request("/metrics", timeout=LISTING_TIMEOUT) as response:
                reading = read_load(await response.read())
        except EngineError:
            reading = None
        self.load.hear(reading, max(own, self.in_flight))
        return reading is not None

    async def fetch(self, path: str, body: Mapping[str, Any] | None = None) -> Json:
        async with self.request(path, body) as response:
            return self.decode(await response.read())

    @asynccontextmanager
    async def request(
        self, path: str, body: Mapping[str, Any] | None = None, timeout: aiohttp.ClientTimeout | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """POST a body, or GET. Leaving before the response ends closes the connection, which cancels it."""
        calls = 0 if body is None else _samples_in(body)
        self.in_flight += calls
        try:
            async with self._session.request(
                "GET" if body is None else "POST",
                self.root + path,
                data=None if body is None else msgspec.json.encode(body),
                headers=self._headers | dict(self.provider.headers),
                timeout=timeout or self._session.timeout,
                allow_redirects=False,
            ) as response:
                if response.status != 200:
                    raise self._failure(response, await response.read())
                self.answered += calls
                yield response
            if calls:
                self._strikes = self._rests = 0
        except TimeoutError as error:
            raise EngineError("The engine did not answer in time.", 504) from error
        except aiohttp.ClientConnectorError as error:
            raise EngineError("The engine cannot be reached.", 503) from error
        except aiohttp.ClientError as error:
            raise EngineError("The connection to the engine broke.") from error
        finally:
            self.in_flight -= calls

    def decode(self, data: bytes) -> Json:
        """Parse a body or a stream's event, either of which may report a failure under status 200."""
        try:
            body = _decode_object(data)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise EngineError("The engine sent something that is not a JSON object.") from error
        if body.get("error"):
            raise EngineError(f"The engine failed: {self._explain(body)[0]}")
        return body

    def _failure(self, response: aiohttp.ClientResponse, data: bytes) -> EngineError:
        status = response.status
        if status in (401, 403):
            return EngineError(f"The engine refused the router's key ({status}). Check the upstream key.")
        try:
            message, param = self._explain(_decode_object(data))
        except (msgspec.DecodeError, UnicodeDecodeError):
            message, param = response.reason or "", None
        if status in (400, 404, 413, 422):
            return EngineError(message, 400 if status == 422 else status, param)
        retry_after = response.headers.get("Retry-After")
        return EngineError(
            f"The engine answered {status}: {message}", 429 if status == 429 else 502, None, retry_after
        )

    def _explain(self, body: Json) -> tuple[str, str | None]:
        error = body.get("error") or body
        if not isinstance(error, dict):
            error = {"message": error}
        message, param = str(error.get("message") or error.get("detail") or error), error.get("param")
        if self._key:
            message = message.replace(self._key, "[key]")
        return message[:2000], param if isinstance(param, str) else None


def _samples_in(body: Mapping[str, Any]) -> int:
    """One request may hold several prompts, and ask for several samples of each."""
    each, prompt = body.get("n"), body.get("prompt")
    several = isinstance(prompt, list) and prompt and not isinstance(prompt[0], int)
    return (len(body["prompt"]) if several else 1) * (max(each, 1) if isinstance(each, int) else 1)
