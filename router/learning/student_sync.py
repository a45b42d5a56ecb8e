"""Keeps a router's students up with the store, with feedback, and with the examples that they start from."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from thinkrate.estimators.errors import InputError
from thinkrate.router.core import Router
from thinkrate.router.execution.student.seeds import Seeds
from thinkrate.router.execution.student.students import Students
from thinkrate.router.learning.service import Learning
from thinkrate.router.learning.task_sync import SYNC_SECONDS
from thinkrate.router.outcomes.entries import Entry
from thinkrate.router.outcomes.store import StoreError
from thinkrate.router.tasks.registry import TaskKey

log = logging.getLogger(__name__)

WRONG = 0.5
"""A reward below this says that the reply was wrong."""


@asynccontextmanager
async def sharing_students(router: Router, learning: Learning) -> AsyncIterator[None]:
    if (students := router.students) is None:
        yield
        return
    shared, every = learning.shared, partial(learning.periodic.every, SYNC_SECONDS)
    learning.feedback_observers.append(partial(_correct, students))
    every("share the students' examples", partial(students.sync, shared))
    if paths := router.settings.student_examples:
        seeds = await asyncio.to_thread(Seeds, paths)
        router.starters.append(lambda run: seeds.offer(run.query) if run.query.lesson else None)
        every("start students from their examples", partial(seeds.sow, students, shared))
    try:
        yield
    finally:
        try:
            await students.sync(shared)
        except (StoreError, InputError) as error:
            log.warning("What the students last learned could not be stored: %s", error)


def _correct(students: Students, entry: Entry) -> None:
    episode, feedback = entry.episode, entry.feedback
    if episode is None or feedback is None or episode.served is None or not episode.served.question:
        return
    key = TaskKey(episode.key, episode.record.model or "", episode.record.task or "")
    if feedback.text is not None or (entry.reward is not None and entry.reward < WRONG):
        students.correct(key, episode.served.question, feedback.text)
