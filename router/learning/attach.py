"""Attaches to a learning router what rests on its log and its store: shared tasks, and shadow mode."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from thinkrate.estimators.errors import InputError
from thinkrate.router.core import Router
from thinkrate.router.learning.service import START_SECONDS, Learning
from thinkrate.router.learning.shadow import ShadowMode
from thinkrate.router.learning.student_sync import sharing_students
from thinkrate.router.learning.task_sync import SYNC_SECONDS, TaskSync
from thinkrate.router.outcomes.store import StoreError

log = logging.getLogger(__name__)


@asynccontextmanager
async def sharing_tasks(router: Router, learning: Learning) -> AsyncIterator[TaskSync]:
    tasks = TaskSync(router.tasks, learning.shared)
    learning.feedback_observers.append(tasks.rated)
    with suppress(TimeoutError):
        await asyncio.wait_for(
            learning.periodic.every(SYNC_SECONDS, "share tasks", tasks.sync).wait(), START_SECONDS
        )
    try:
        async with sharing_students(router, learning):
            yield tasks
    finally:
        try:
            await tasks.sync(whole=True)
        except (StoreError, InputError) as error:
            log.warning("What the tasks last learned could not be stored: %s", error)


@asynccontextmanager
async def shadowing(router: Router, learning: Learning) -> AsyncIterator[None]:
    if router.settings.shadow is None:
        yield
        return
    shadow = ShadowMode(router, router.settings.shadow, learning.log)
    router.choose_mode = shadow.choose_mode
    router.observers.append(shadow.start)
    router.audits.observers.append(shadow.ended)
    try:
        yield
    finally:
        await router.audits.stop()
