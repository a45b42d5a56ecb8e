"""A client's connection, which is dropped if the client stops reading."""

import asyncio
from typing import ClassVar

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class Connection(HttpToolsProtocol):
    """Watching the socket covers every kind of response, and costs nothing while the client keeps up."""

    send_timeout: ClassVar[float]
    _timer: asyncio.TimerHandle | None = None

    def pause_writing(self) -> None:
        super().pause_writing()
        self._watch(None)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._rest()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._rest()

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
