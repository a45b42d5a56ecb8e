"""Sort a question's answers into groups of equal value: by key, then by arithmetic, then by algebra."""

import asyncio
import json
import logging
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from weakref import WeakValueDictionary

from thinkrate.estimators.answers.equality import canonical, unwrapped
from thinkrate.estimators.answers.numeric import quick_verdict
from thinkrate.estimators.answers.units import unit_of

CPU_SECONDS = 2.0
WAIT_SECONDS = 20.0
WORKERS = 3
CALLER_WORKERS = 2
"""The most that one API key may hold, so that it cannot keep the others waiting."""
CACHED_PAIRS = 4096

logger = logging.getLogger(__name__)


class Comparer:
    """Compares keys with Math-Verify, in processes that start on first need and then stay warm.

    A verdict of None means that the comparison ran out of time, or lost its worker.
    """

    def __init__(self, cpu_seconds: float = CPU_SECONDS) -> None:
        self._command = [sys.executable, "-P", "-m", "thinkrate.router.maths_worker", str(cpu_seconds)]
        self._threads = ThreadPoolExecutor(WORKERS, thread_name_prefix="comparer")
        self._lock = threading.Lock()
        self._workers: set[subprocess.Popen[bytes]] = set()
        self._idle: dict[subprocess.Popen[bytes], str] = {}
        """Each with the caller that it last served."""
        self._shares: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._verdicts: dict[tuple[str, str], bool | None] = {}
        self._closed = False

    async def compare(self, first: str, second: str, caller: str = "") -> bool | None:
        if self._closed or (first, second) in self._verdicts:
            return self._verdicts.get((first, second))
        loop = asyncio.get_running_loop()
        share = self._shares.setdefault(caller, asyncio.Semaphore(CALLER_WORKERS))

        def release(_: object) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(share.release)

        try:
            async with asyncio.timeout(WAIT_SECONDS):
                await share.acquire()
                if self._closed:
                    return None
                asked = self._threads.submit(self.compare_blocking, first, second, caller)
                # The share is held until the worker is free, even if the request hangs up first.
                asked.add_done_callback(release)
                return await asyncio.wrap_future(asked)
        except TimeoutError:
            return None

    def compare_blocking(self, first: str, second: str, caller: str = "") -> bool | None:
        with self._lock:
            if self._closed or (first, second) in self._verdicts:
                return self._verdicts.get((first, second))
            try:
                worker = self._idle_worker(caller)
            except OSError as error:
                logger.warning("Could not start a Math-Verify worker: %s", error)
                return None
        reply = _ask(worker, first, second)
        if not reply:
            _stop(worker)
        with self._lock:
            if reply:
                self._idle[worker] = caller
            else:
                self._workers.discard(worker)
            if reply or worker.returncode == -signal.SIGPROF:
                self._remember(first, second, bool(int(reply)) if reply else None)
            elif not self._closed:
                logger.warning("The Math-Verify worker ended with status %s", worker.returncode)
            return self._verdicts.get((first, second))

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for worker in self._workers:
                worker.kill()
        self._threads.shutdown()
        while self._idle:
            _stop(self._idle.popitem()[0])

    def _idle_worker(self, caller: str) -> subprocess.Popen[bytes]:
        """A runaway comparison costs its worker, so a caller takes another's only when none can start."""
        own = [worker for worker, last in self._idle.items() if last == caller]
        if usable := own or (list(self._idle) if len(self._workers) >= WORKERS else []):
            del self._idle[usable[-1]]
            return usable[-1]
        # A process group of its own keeps the terminal's Ctrl-C from it; it leaves when its input closes.
        worker = subprocess.Popen(
            self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, process_group=0
        )
        self._workers.add(worker)
        return worker

    def _remember(self, first: str, second: str, verdict: bool | None) -> None:
        self._verdicts[first, second] = verdict
        if len(self._verdicts) > CACHED_PAIRS:
            del self._verdicts[next(iter(self._verdicts))]


def _ask(worker: subprocess.Popen[bytes], first: str, second: str) -> bytes:
    """The worker's reply, which is empty if it has died."""
    assert worker.stdin and worker.stdout
    with suppress(BrokenPipeError):
        worker.stdin.write(json.dumps([first, second]).encode() + b"\n")
    return worker.stdout.readline()


def _stop(worker: subprocess.Popen[bytes]) -> None:
    with worker:
        worker.kill()


class Groups:
    """One question's groups, numbered from 0 in order of first appearance.

    A question holds one worker at a time, and none again once a comparison has run out of time, so that it
    cannot hold up the others.
    """

    def __init__(self, comparer: Comparer, caller: str = "") -> None:
        self._comparer, self._caller = comparer, caller
        self.timed_out = False
        """Whether a comparison had no verdict, so that equal answers may have been left apart."""
        self._values: dict[str, int] = {}
        self._firsts: list[str] = []
        self._groups: list[tuple[int, str | None]] = []
        """Each group's value, and its unit once an answer has given one."""
        self._turn = asyncio.Lock()

    async def add(self, answer: str) -> int:
        key = canonical(answer)
        if key not in self._values:
            async with self._turn:
                for first in self._needing_algebra(key):
                    self._settle(first, key, await self._comparer.compare(first, key, self._caller))
        return self._group(self._values[key], unit_of(answer))

    def add_blocking(self, answer: str) -> int:
        key = canonical(answer)
        if key not in self._values:
            for first in self._needing_algebra(key):
                self._settle(first, key, self._comparer.compare_blocking(first, key))
        return self._group(self._values[key], unit_of(answer))

    def _group(self, value: int, unit: str | None) -> int:
        for number, (known, known_unit) in enumerate(self._groups):
            if known == value and (unit == known_unit or None in (unit, known_unit)):
                self._groups[number] = value, known_unit or unit
                return number
        self._groups.append((value, unit))
        return len(self._groups) - 1

    def _needing_algebra(self, key: str) -> Iterator[str]:
        """Place a key, yielding each group's first key that only algebra can tell from it."""
        for first in self._firsts:
            if key in self._values:
                return
            verdict = key in unwrapped(first) or first in unwrapped(key) or quick_verdict(first, key)
            if verdict is not None:
                self._settle(first, key, verdict)
            elif not self.timed_out:
                yield first
        if key not in self._values:
            self._values[key] = len(self._firsts)
            self._firsts.append(key)

    def _settle(self, first: str, key: str, verdict: bool | None) -> None:
        if verdict:
            self._values[key] = self._values[first]
        elif verdict is None:
            self.timed_out = True


def group_answers(questions: Iterable[Sequence[str | None]]) -> list[list[int | None]]:
    """Group each question's answers as `Groups` does. A missing answer has no group."""
    grouped = []
    with closing(Comparer()) as comparer:
        for answers in questions:
            groups = Groups(comparer)
            grouped.append([None if answer is None else groups.add_blocking(answer) for answer in answers])
    return grouped
