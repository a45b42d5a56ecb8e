"""Runs `thinkrate serve`: the port, the local engine if there is one, and one worker or several."""

import asyncio
import ipaddress
import resource
import socket
from contextlib import AsyncExitStack, suppress
from dataclasses import replace

from thinkrate.estimators.errors import InputError
from thinkrate.services.server.access_keys import STRONG, read_keys, read_quotas
from thinkrate.services.server.logs import start_logging
from thinkrate.services.server.settings import ConfigFile, Settings
from thinkrate.services.server.welcome import start_local
from thinkrate.services.server.worker import Signals, work

BACKLOG = 4096
OPEN_FILES = 2**20


async def run(settings: Settings, file: ConfigFile | None = None) -> None:
    settings.require_engines()
    read_quotas(settings.access)
    start_logging()
    _allow_many_sockets()
    signals = Signals()
    with suppress(asyncio.CancelledError):
        async with AsyncExitStack() as stack:
            listener = stack.enter_context(_listen(settings))
            if settings.server.local:
                url = await start_local(stack, settings.server.local, settings.server.state)
                settings = replace(settings, engines=replace(settings.engines, upstream=[url]))
            if settings.process.workers == 1:
                await work(settings, file, listener, signals)
            else:
                from thinkrate.services.server.pool import WorkerPool

                await WorkerPool(settings, file, listener, signals).run()
    if signals.interrupted:
        raise KeyboardInterrupt


def _listen(settings: Settings) -> socket.socket:
    host, port = settings.server.host.strip("[]"), settings.server.port
    if not 0 <= port <= 65535:
        raise InputError(f"--port is {port}, and must be from 0 to 65535.", "port")
    try:
        found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    except (socket.gaierror, UnicodeError):
        raise InputError(f"--host {host!r} is not an address, or a name that resolves.", "host") from None
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    if not ipaddress.ip_address(address[0]).is_loopback and not read_keys(settings.access, STRONG):
        raise InputError(
            f"Others can reach --host {host}, so it needs keys: give --api-key NAME:SECRET "
            "(or THINKRATE_API_KEY), and --admin-key for yourself.",
            "host",
        )
    return socket.create_server(address, family=family, backlog=BACKLOG, dualstack_ipv6=address[0] == "::")


def _allow_many_sockets() -> None:
    """Each sample in flight is a socket, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
