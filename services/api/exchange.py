"""A response whose work ends when its client leaves, and whose status waits for the first result."""

import asyncio
from collections.abc import Awaitable, Callable

from fastapi import Response
from starlette.types import Receive, Scope, Send

from thinkrate.router.engines.endpoint import CALL_HEADERS
from thinkrate.services.api.errors import ErrorResponse
from thinkrate.services.api.trace_context import trace_headers

HEARTBEAT = 1.0
"""Seconds of silence after which a stream sends something that its client passes over."""
COMMENT = b": thinking\n\n"
STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
STOPPED = ErrorResponse(
    503,
    "The router stopped before this request ended. Send it again.",
    None,
    "draining",
    {"Retry-After": "1"},
)


class ResponseWriter:
    """Sends no headers before it must, so that an early failure still gets its own status."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self.started = self._wrote = False
        self.own_headers: Callable[[], list[tuple[bytes, bytes]]] = list
        """Asked for at the moment when the response starts."""

    async def whole(self, body: bytes) -> None:
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await self._start(headers)
        await self._send({"type": "http.response.body", "body": body})

    async def stream(self, events: bytes, *, last: bool = False) -> None:
        if not (events or last):  # A format is holding something back, and the client hears only silence.
            return
        if not self.started:
            self.started = True
            await self._start(STREAM_HEADERS)
        self._wrote = True
        await self._send({"type": "http.response.body", "body": events, "more_body": not last})

    async def beat(self, heartbeat: bytes) -> None:
        while True:
            self._wrote = False
            await asyncio.sleep(HEARTBEAT)
            if not self._wrote:
                await self.stream(heartbeat)

    async def _start(self, headers: list[tuple[bytes, bytes]]) -> None:
        await self._send(
            {"type": "http.response.start", "status": 200, "headers": headers + self.own_headers()}
        )


class Exchange(Response):
    def __init__(self, work: Callable[[ResponseWriter], Awaitable[None]]) -> None:
        self._work, self.background = work, None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            patience.reschedule(0)

        patience, writer = asyncio.timeout(None), ResponseWriter(send)
        CALL_HEADERS.set(trace_headers(scope))
        watching = asyncio.create_task(watch())
        try:
            async with patience:
                await self._work(writer)
        except TimeoutError:
            if not patience.expired():
                raise
        except asyncio.CancelledError:  # Only the server cancels a request, when its time to drain is up.
            if writer.started:
                await writer.stream(STOPPED.event(scope), last=True)
            else:
                await STOPPED.response(scope)(scope, receive, send)
        finally:
            watching.cancel()
