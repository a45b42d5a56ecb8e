"""The pool of connections to engines."""

import asyncio
import socket
from collections import defaultdict
from typing import Any

import aiohttp
from aiohttp.connector import Connection

OPENING = 128
"""Connections being made to one engine at a time."""
TCP_PROBES = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
"""A call to a host that has vanished fails after 30 s."""


class Connector(aiohttp.TCPConnector):
    """Thousands of connections made at once would overflow an engine's backlog, and time out together."""

    def __init__(self, keep_alive: float) -> None:
        super().__init__(limit=0, keepalive_timeout=keep_alive, socket_factory=_probed_socket)
        self._turns: dict[object, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(OPENING))

    async def connect(self, req: aiohttp.ClientRequest, *args: Any, **options: Any) -> Connection:
        async with self._turns[req.url.raw_host, req.url.port]:
            return await super().connect(req, *args, **options)


def _probed_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    opened = socket.socket(*address[:3])
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in TCP_PROBES.items():
        if hasattr(socket, option):
            opened.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return opened
