"""A client's connection, which is dropped if the client stops reading, or stops in mid-request."""

import asyncio
from typing import ClassVar

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD = 2**20
"""Bytes of a request's line and headers, which are held before any key is checked."""


class Connection(HttpToolsProtocol):
    """Watching the socket covers every kind of response, and costs nothing while the client keeps up."""

    send_timeout: ClassVar[float]
    _timer: asyncio.TimerHandle | None = None
    _silence: asyncio.TimerHandle | None = None
    _unfinished = _in_head = True
    _head = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_more(self.timeout_keep_alive)

    def data_received(self, data: bytes) -> None:
        self._head += len(data)
        super().data_received(data)
        if self._silence is not None:
            self._silence.cancel()
        if not self._in_head:
            self._head = 0
        if self._head > MAX_HEAD and not self.transport.is_closing():
            self.send_400_response(f"The request's headers are larger than {MAX_HEAD >> 20} MiB.")
        elif self._unfinished:
            self._await_more(self.send_timeout)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._unfinished = self._in_head = True

    def on_headers_complete(self) -> None:
        self._in_head, self._head = False, 0
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._unfinished = False
        super().on_message_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._watch(None)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._rest()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._rest()
        if self._silence is not None:
            self._silence.cancel()

    def _await_more(self, seconds: float) -> None:
        self._silence = self.loop.call_later(seconds, self._check_silence)

    def _check_silence(self) -> None:
        if self.flow.read_paused:  # It is the router that is not listening.
            self._await_more(self.send_timeout)
        else:
            self.transport.abort()

    def _watch(self, before: int | None) -> None:
        unsent = self.transport.get_write_buffer_size()
        if before is not None and unsent >= before:
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(self.send_timeout, self._watch, unsent)

    def _rest(self) -> None:
        if self._timer is not None:
            self._timer.cancel()


def connection_class(send_timeout: float) -> type[Connection]:
    return type("Connection", (Connection,), {"send_timeout": send_timeout})
