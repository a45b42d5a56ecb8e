"""Reading an engine's response, within limits of size, depth and time."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator
from typing import Any

import msgspec
from aiohttp import ClientResponse, StreamReader

from thinkrate.router.engines.errors import EngineError, timed_out

LONGEST_LINE = 8 << 20
LONGEST_RESPONSE = 64 << 20
DEEPEST = 64

_decode = msgspec.json.Decoder().decode


class IdleTimer:
    """The socket's timeout catches silence. This catches an engine that sends bytes and makes no progress."""

    __slots__ = ("_seconds", "_until")

    def __init__(self, seconds: float) -> None:
        self._seconds, self._until = seconds, time.monotonic() + seconds

    def moved(self) -> None:
        self._until = time.monotonic() + self._seconds

    def excuse(self, seconds: float) -> None:
        """For this long it was the router that was not reading."""
        self._until += seconds

    def check(self) -> None:
        if time.monotonic() > self._until:
            raise timed_out()


class SilenceTimer:
    """Stands in for a stream's socket timeout, which aiohttp would set anew at every read."""

    __slots__ = ("_seconds", "_stream", "_timer", "since")

    def __init__(self, response: ClientResponse) -> None:
        self.since = time.monotonic()
        """When the router began to wait for more, if it is waiting."""
        self._stream = response.content
        self._timer: asyncio.TimerHandle | None = None
        protocol = response.connection and response.connection.protocol
        if protocol and protocol.read_timeout:
            self._seconds, protocol.read_timeout = protocol.read_timeout, None
            self._check()

    def cancel(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _check(self) -> None:
        silent = max(0, time.monotonic() - self.since)
        if silent >= self._seconds:
            self._stream.set_exception(timed_out())
        else:
            self._timer = asyncio.get_running_loop().call_later(self._seconds - silent, self._check)


async def events(response: ClientResponse, idle: IdleTimer) -> AsyncGenerator[bytes, None]:
    """The payloads of a server-sent event stream, without comments or the closing `[DONE]`."""
    begun, stream, silence = bytearray(), response.content, SilenceTimer(response)
    try:
        while block := await stream.readany():
            silence.since = math.inf
            lines = block.split(b"\n")
            rest = lines.pop()
            if begun and lines:
                lines[0] = bytes(begun + lines[0])
                begun.clear()
            begun += rest
            if len(begun) > LONGEST_LINE:
                raise EngineError(f"The engine sent a line of more than {LONGEST_LINE >> 20} MiB.")
            for line in lines:
                if line[:5] == b"data:" and (data := line[5:].strip()) and data != b"[DONE]":
                    yield data
            idle.check()
            silence.since = time.monotonic()
    finally:
        silence.cancel()


async def whole(stream: StreamReader, idle: IdleTimer, limit: int) -> bytes:
    """Only its end is progress, since some APIs send filler to keep the connection open."""
    blocks, size = list[bytes](), 0
    while block := await stream.readany():
        idle.check()
        blocks.append(block)
        if (size := size + len(block)) > limit:
            raise EngineError(f"The engine's response is longer than {limit / 2**20:g} MiB.")
    return b"".join(blocks)


def parse(data: bytes) -> Any:
    try:
        value = _decode(data)
        if data.count(b"{") + data.count(b"[") <= DEEPEST or not _too_deep(value):
            return value
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise EngineError("The engine sent something that is not a JSON object.") from error
    except RecursionError:
        pass
    raise EngineError(f"The engine sent JSON that is nested more than {DEEPEST} deep.")


def _too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(DEEPEST):
        items = (item for held in level for item in (held.values() if type(held) is dict else held))
        if not (level := [item for item in items if type(item) in (dict, list)]):
            return False
    return True
