"""Several workers on one port. One that dies is replaced, and all drain together."""

import asyncio
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

import uvloop

from thinkrate.estimators.errors import InputError
from thinkrate.services.server.logs import start_logging
from thinkrate.services.server.settings import ConfigFile, Settings
from thinkrate.services.server.worker import Signals, WorkerPlace, work

log = logging.getLogger(__name__)

RESTART_SECONDS = 1


class WorkerPool:
    def __init__(
        self, settings: Settings, file: ConfigFile | None, listener: socket.socket, signals: Signals
    ) -> None:
        self._settings, self._file, self._listener = settings, file, listener
        self._processes: dict[int, BaseProcess] = {}
        self._stopping = False
        self._failure: str | None = None
        signals.handle = self._stop

    async def run(self) -> None:
        with tempfile.TemporaryDirectory(prefix="thinkrate-") as folder:
            await asyncio.gather(
                *(self._keep(n, Path(folder)) for n in range(self._settings.process.workers))
            )
        if self._failure is not None:
            raise InputError(self._failure)

    async def _keep(self, number: int, folder: Path) -> None:
        context, first = multiprocessing.get_context("spawn"), True
        while not self._stopping:
            ours, theirs = context.Pipe(duplex=False)
            arguments = (
                self._settings,
                self._file,
                self._listener,
                number,
                folder,
                first and number == 0,
                theirs,
            )
            process = self._processes[number] = context.Process(target=_worker, args=arguments)
            with ours:
                with theirs:
                    process.start()
                failure = await _verdict(ours)
            if first and failure is not None and not self._stopping:
                self._failure = failure
                self._stop(signal.SIGTERM)
            await _readable(process.sentinel)
            self._processes.pop(number).join()
            first = False
            if not self._stopping:
                log.warning("Worker %d ended with status %s, and is being replaced", number, process.exitcode)
                await asyncio.sleep(RESTART_SECONDS)

    def _stop(self, number: int) -> None:
        self._stopping = True
        # Once the workers have closed theirs, an open copy would take connections that nobody answers.
        self._listener.close()
        for process in self._processes.values():
            if process.pid is not None and process.is_alive():
                os.kill(process.pid, number)


async def _verdict(connection: Connection) -> str | None:
    """Why a worker could not start, or None once it has."""
    await _readable(connection.fileno())
    try:
        failure: str | None = connection.recv()
    except EOFError:
        return "A worker ended as it started."
    return failure


async def _readable(descriptor: int) -> None:
    loop, event = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, event.set)
    try:
        await event.wait()
    finally:
        loop.remove_reader(descriptor)


def _worker(
    settings: Settings,
    file: ConfigFile | None,
    listener: socket.socket,
    number: int,
    folder: Path,
    greets: bool,
    verdict: Connection,
) -> None:
    async def stop_if_orphaned(signals: Signals) -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        await _readable(parent.sentinel)
        signals.send(signal.SIGTERM)

    async def serve() -> None:
        signals = Signals()
        watching = asyncio.create_task(stop_if_orphaned(signals))
        place = WorkerPlace(number, folder, greets, lambda: verdict.send(None))
        with suppress(asyncio.CancelledError):
            await work(settings, file, listener, signals, place)
        watching.cancel()

    os.setsid()  # A terminal's Ctrl-C must reach it once, through its parent.
    start_logging()
    try:
        uvloop.run(serve())
    except (InputError, OSError) as error:
        verdict.send(str(error))
        sys.exit(1)
