"""Work that is repeated in the background, for as long as the router runs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from thinkrate.estimators.errors import InputError
from thinkrate.router.background import BackgroundTasks
from thinkrate.router.outcomes.store import StoreError

log = logging.getLogger(__name__)

EARLY = 0.002
"""Seconds by which a timer may fire early."""


class PeriodicJobs:
    def __init__(self) -> None:
        self.failing: dict[str, str] = {}
        """Why each job failed, if its last turn did."""
        self._tasks = BackgroundTasks()

    def every(self, seconds: float, name: str, step: Callable[[], Awaitable[object]]) -> asyncio.Event:
        """The event is set once the first turn has ended, well or not."""
        tried = asyncio.Event()
        self._tasks.start(self._repeat(seconds, name, step, tried))
        return tried

    async def stop(self) -> None:
        await self._tasks.stop()

    async def _repeat(
        self, seconds: float, name: str, step: Callable[[], Awaitable[object]], tried: asyncio.Event
    ) -> None:
        while True:
            try:
                await step()
            except (StoreError, InputError, OSError) as error:
                if str(error) not in self.failing.values() and name not in self.failing:
                    log.warning("Cannot %s for now: %s", name, error)
                self.failing[name] = str(error)
            except Exception as error:
                # A bug. Nothing awaits this task, so ending it would stop the job for good, unseen.
                if name not in self.failing:
                    log.exception("Cannot %s", name)
                self.failing[name] = repr(error)
            else:
                if self.failing.pop(name, None) and not self.failing:
                    log.warning("Learning has resumed.")
            tried.set()
            # On a shared beat, since waking costs more CPU than most turns do.
            await asyncio.sleep(seconds - asyncio.get_running_loop().time() % seconds + EARLY)
