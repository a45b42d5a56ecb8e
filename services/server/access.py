"""Decides who is calling, and turns away what must not reach an endpoint."""

import math
import re
import time
from collections import Counter

from starlette.types import ASGIApp, Receive, Scope, Send

from thinkrate.router.operations.settings import AccessSettings
from thinkrate.router.query import Caller
from thinkrate.services.api.errors import ErrorResponse
from thinkrate.services.api.memory import MemoryClaim, MemoryLimit
from thinkrate.services.server.access_keys import digest, read_keys

OPERATOR = Caller("local", admin=True)
"""Whoever reaches a router that has no keys, and so listens on loopback."""
PROBES = frozenset(("/healthz", "/readyz"))
PAGE = re.compile(r"/|/dashboard/?|/dashboard/static/.*")
"""These hold no data, and a browser must load them before it can ask for a key."""
LOOPBACK = re.compile(rb"(([a-z0-9-]+\.)*localhost\.?|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
BURST_SECONDS = 5
CODES = {"key": "invalid_api_key", "rate_limit": "rate_limit_exceeded"}
"""OpenAI's names for these causes."""


class AccessMiddleware:
    """ASGI middleware. It sets `scope["caller"]`, and `scope["claim"]` for the memory that the body takes."""

    def __init__(self, app: ASGIApp, settings: AccessSettings, refused: Counter[str]) -> None:
        self._app, self._keys, self._rate = app, read_keys(settings), settings.rate_limit
        self._refused, self._memory = refused, MemoryLimit(settings.key_memory, refused)
        self._paid_until: dict[str, float] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"] not in PROBES and (refusal := self._judge(scope)):
            await refusal.response(scope)(scope, receive, send)
        elif "caller" not in scope:
            await self._app(scope, receive, send)
        else:
            claim = scope["claim"] = MemoryClaim(self._memory, scope["caller"].name)
            try:
                await self._app(scope, receive, send)
            finally:
                claim.release()

    def _judge(self, scope: Scope) -> ErrorResponse | None:
        headers = dict(scope["headers"])
        if not self._keys:
            if fault := _from_a_web_page(scope["method"], headers):
                return self._refuse("browser", 403, fault)
            caller = OPERATOR
        elif scope["method"] in ("GET", "HEAD") and PAGE.fullmatch(scope["path"]):
            return None
        else:
            scheme, _, secret = headers.get(b"authorization", b"").partition(b" ")
            offered = (secret if scheme.lower() == b"bearer" else b"", headers.get(b"x-api-key", b""))
            found = next(filter(None, (self._keys.get(digest(one.strip())) for one in offered)), None)
            if found is None:
                message = "Send one of this router's API keys, as `Authorization: Bearer KEY` or `x-api-key`."
                return self._refuse("key", 401, message, {"WWW-Authenticate": "Bearer"})
            caller = found
        if seconds := self._wait(caller.name):
            message = f"A key may send {self._rate:g} requests a second."
            return self._refuse("rate_limit", 429, message, {"Retry-After": str(seconds)})
        scope["caller"] = caller
        return None

    def _wait(self, name: str) -> int:
        """A token bucket, kept as the time at which it will be full again."""
        now, cost = time.monotonic(), 1 / self._rate
        paid_until = max(self._paid_until.get(name, now), now) + cost
        if (over := paid_until - now - max(BURST_SECONDS, cost)) > 1e-6:
            return math.ceil(over)
        self._paid_until[name] = paid_until
        return 0

    def _refuse(
        self, cause: str, status: int, message: str, headers: dict[str, str] | None = None
    ) -> ErrorResponse:
        self._refused[cause] += 1
        return ErrorResponse(status, message, None, CODES.get(cause, cause), headers)


def _from_a_web_page(method: str, headers: dict[bytes, bytes]) -> str | None:
    """Why a request may be another site's, sent through the operator's browser."""
    host, origin = headers.get(b"host", b"localhost"), headers.get(b"origin")
    # A site can point its own name at 127.0.0.1, and is then the same origin as the router.
    if not LOOPBACK.fullmatch(host):
        return "A router with no API keys answers only to localhost. Give it --api-key to use another name."
    if origin is not None:
        own = origin.partition(b"://")[2].lower() == host.lower()
        return None if own else "A router with no API keys takes no requests from other sites' pages."
    # Old browsers send a form with no Origin. No page can send JSON to another site without its consent.
    browser = b"referer" in headers or headers.get(b"user-agent", b"").startswith(b"Mozilla/")
    is_json = headers.get(b"content-type", b"").lower().startswith(b"application/json")
    if browser and method == "POST" and not is_json:
        return "Send the body with `Content-Type: application/json`."
    return None
