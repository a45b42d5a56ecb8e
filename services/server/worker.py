"""One process that serves the port, and drains when it is told to stop."""

import asyncio
import ctypes
import gc
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from msgspec import Struct

from thinkrate.router.operations.settings import ProcessSettings
from thinkrate.services.server.app import open_app
from thinkrate.services.server.connections import connection_class
from thinkrate.services.server.metrics_workers import publish_metrics
from thinkrate.services.server.settings import ConfigFile, Settings
from thinkrate.services.server.welcome import welcome

M_ARENA_MAX = -8
KEEP_ALIVE = 75
"""Over the 60 s after which load balancers drop an idle connection, lest they send on a closing one."""


class Signals:
    """Sends SIGTERM and SIGINT to `handle`, which until a server replaces it cancels the present task."""

    def __init__(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        self.handle: Callable[[int], object] = lambda _: task.cancel()
        self.interrupted = False
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self.send, number)

    def send(self, number: int) -> None:
        self.interrupted |= number == signal.SIGINT
        self.handle(number)


class WorkerPlace(Struct, frozen=True):
    """A worker's place among several."""

    number: int
    folder: Path
    """Where they all publish their metrics."""
    greets: bool
    ready: Callable[[], None]


class Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stopping = asyncio.Event()

    async def main_loop(self) -> None:
        """Uvicorn's own wakes ten times a second, which is a third of an idle router's CPU."""
        while not await self.on_tick(0):
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self.stopping.wait()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Uvicorn would raise a signal again after draining, which would skip our own clean-up."""
        yield


def configure(app: FastAPI, settings: ProcessSettings) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http=connection_class(settings.send_timeout),
        ws="none",
        lifespan="off",
        access_log=False,
        log_config=None,
        proxy_headers=False,
        server_header=False,
        backlog=4096,
        timeout_keep_alive=KEEP_ALIVE,
        timeout_graceful_shutdown=settings.drain_timeout,
    )


async def work(
    settings: Settings,
    file: ConfigFile | None,
    listener: socket.socket,
    signals: Signals,
    place: WorkerPlace | None = None,
) -> None:
    # glibc would set 64 MiB of address space aside for each thread, although the GIL runs one at a time.
    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)
    async with AsyncExitStack() as stack:
        app = await stack.enter_async_context(open_app(settings, file))
        if place is not None:
            await stack.enter_async_context(publish_metrics(app.state.metrics, place.folder, place.number))
            app.state.workers = place.folder, settings.process.workers
            place.ready()
        if place is None or place.greets:
            host, port = listener.getsockname()[:2]
            welcome(
                app.state.router, host, port, keyed=bool(settings.access.api_key or settings.access.admin_key)
            )
        config = configure(app, settings.process)
        server = Server(config)

        def drain(number: int) -> None:
            app.state.operations.draining = True
            if number == signal.SIGTERM:
                config.timeout_lame_duck = settings.process.drain_delay
            elif server.should_exit:
                server.force_exit = True
            server.should_exit = True
            server.stopping.set()

        signals.handle = drain
        gc.freeze()
        await server.serve([listener])
        for task in (left := list(server.server_state.tasks)):
            task.cancel()
        await asyncio.gather(*left, return_exceptions=True)
