"""Runs audits in the background. Load may put one off, and nothing but a shutdown drops it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from thinkrate.router.background import BackgroundTasks
from thinkrate.router.engines.fleet import Fleet
from thinkrate.router.outcomes.entries import Audit
from thinkrate.router.run import Run

log = logging.getLogger(__name__)

RUNNING = 128
"""The most audits that one process runs at a time."""
BEHIND, OVERDUE = 256, 1024
"""With so many unfinished, no more are drawn to learn from; and then no cheap tier serves."""
TOKENS_A_PLACE = 10_000
"""An audit holds its prompt in memory, and counts as one more for each so many tokens of it."""
BUSY = 0.8
"""How full the engines may be for an audit to start."""
PUT_OFF, POLL = 300.0, 0.25
"""The most seconds for which it waits for that."""
SECONDS = 3600
"""After this long an audit is broken off."""

Work = Callable[[Audit], Awaitable[object]]
"""Makes an audit's calls, and fills in what they showed and cost."""


class AuditQueue:
    def __init__(self, fleet: Fleet) -> None:
        self.observers: list[Callable[[Run, Audit], None]] = []
        """Each is shown every audit as it ends."""
        self.affordable: Callable[[], bool] = lambda: True
        """Whether the operator's allowance has room for audits that only serve to learn."""
        self._fleet, self._tasks, self._turns = fleet, BackgroundTasks(), asyncio.Semaphore(RUNNING)
        self._backlog = 0
        self._calling: set[object] = set()
        """The asyncio tasks of the audits that have a turn."""

    def __len__(self) -> int:
        return len(self._tasks)

    @property
    def has_room(self) -> bool:
        return self._backlog < BEHIND

    @property
    def overdue(self) -> bool:
        return self._backlog >= OVERDUE

    def start(self, run: Run, work: Work, *, at_once: bool = False) -> None:
        """An audit whose calls are running already starts `at_once`."""
        self._backlog += (places := 1 + run.query.prompt_tokens // TOKENS_A_PLACE)
        self._tasks.start(self._run(run, work, places, at_once))

    def end_turn(self) -> None:
        """The audit that calls this has made its calls. What it then waits for may need its turn."""
        if (own := asyncio.current_task()) in self._calling:
            self._calling.remove(own)
            self._turns.release()

    async def stop(self) -> None:
        await self._tasks.stop()

    async def _run(self, run: Run, work: Work, places: int, at_once: bool) -> None:
        audit, until = Audit(id=run.id, tokens=0), time.monotonic() + PUT_OFF
        try:
            while not at_once and self._fleet.use(run.query.reference) > BUSY and time.monotonic() < until:  # noqa: ASYNC110
                await asyncio.sleep(POLL)
            await self._turns.acquire()
            self._calling.add(asyncio.current_task())
            async with asyncio.timeout(SECONDS):
                await work(audit)
        except TimeoutError:
            log.warning("An audit was given up after %d seconds.", SECONDS)
        finally:
            self.end_turn()
            self._backlog -= places
            for observe in self.observers:
                observe(run, audit)
