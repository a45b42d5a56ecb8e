"""Share students' examples with other replicas, and with this one after a restart."""

import asyncio
import time

from thinkrate.estimators.errors import InputError
from thinkrate.router.execution.student import stored
from thinkrate.router.execution.student.course import Course
from thinkrate.router.execution.student.courses import Courses
from thinkrate.router.execution.student.lesson import Lesson
from thinkrate.router.execution.student.stored import Shelf
from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.tasks.registry import TaskKey
from thinkrate.router.tasks.stored import TRIES

MERGED_AT_ONCE = 500
"""Examples, between which the event loop gets a turn."""


async def share(courses: Courses, shared: Shared) -> None:
    """Only tasks that have had traffic since the last time cost a call to the store."""
    courses.erasures = await shared.call(stored.erasures, shared.store)
    unreadable = None
    for key, course in list(courses):
        erasures = courses.erasures.get(key, 0)
        if course.erasures is not None and course.erasures < erasures:
            await _drop(courses, key, course, shared)
            continue
        course.erasures = erasures
        try:
            await _share_course(course, Shelf(shared.store, key, erasures), shared)
        except InputError as error:  # One task's damage must not stop the others.
            unreadable = error
        courses.shrink()
    if unreadable is not None:
        raise unreadable


async def _drop(courses: Courses, key: TaskKey, course: Course, shared: Shared) -> None:
    """Forget an erased task, and delete whatever was written here while it was being erased."""
    course.lessons.clear()
    await shared.call(Shelf(shared.store, key, course.erasures or 0).clear, list(course.outlines))
    courses.forget(key)


async def _share_course(course: Course, shelf: Shelf, shared: Shared) -> None:
    began = time.monotonic()
    busy = [lesson for lesson in course.lessons.values() if lesson.unsent or lesson.used >= course.synced]
    if not busy and course.used < course.synced:
        return
    listed = await shared.call(shelf.enlist, [lesson.outline for lesson in busy])
    course.outlines = list(dict.fromkeys([*listed, *course.lessons]))
    for lesson in busy:
        if lesson.outline in listed:
            await _share_lesson(lesson, shelf, shared)
    course.synced = began


async def _share_lesson(lesson: Lesson, shelf: Shelf, shared: Shared) -> None:
    for _ in range(TRIES):
        pulled = await shared.call(shelf.pull, lesson.outline, lesson.pages or 0)
        for count, example in enumerate(pulled.examples, 1):
            lesson.add(example, stored=True)
            if count % MERGED_AT_ONCE == 0:
                await asyncio.sleep(0)
        if lesson.pages is not None and (not pulled.head or pulled.pages < lesson.pages):
            lesson.unsent.update(lesson.examples.by_question)  # The store has lost them.
        lesson.pages = pulled.pages if pulled.head else None
        kept = dict(lesson.examples.by_question)
        lesson.unsent.intersection_update(kept)
        if not (new := [kept[question] for question in lesson.unsent]):
            return
        if (pages := await shared.call(shelf.push, lesson.outline, pulled, new, kept)) is not None:
            latest = lesson.examples.by_question
            lesson.pages = pages
            lesson.unsent -= {example.question for example in new if latest.get(example.question) is example}
            return
