"""The students' tasks in memory, within a limit of bytes. What is dropped is read from the store again."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator

from thinkrate.router.execution.student.course import Course
from thinkrate.router.execution.student.lesson import Lesson
from thinkrate.router.tasks.registry import MAX_TASKS, TaskKey

MAX_BYTES = 512 * 2**20
"""About 70 lessons that are full, or 170 of 1,500 examples."""
NEARLY_FULL = 0.9
IDLE_SECONDS = 60.0


class Courses:
    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self.erasures: dict[TaskKey, int] | None = None
        """As the store last gave them."""
        self._max_bytes = max_bytes
        self._courses: defaultdict[str, dict[TaskKey, Course]] = defaultdict(dict)

    def __iter__(self) -> Iterator[tuple[TaskKey, Course]]:
        for courses in self._courses.values():
            yield from courses.items()

    def lessons(self) -> list[tuple[TaskKey, Lesson]]:
        return [(key, lesson) for key, course in self for lesson in course.lessons.values()]

    def find(self, key: TaskKey) -> Course | None:
        return self._courses[key.caller].get(key)

    def use(self, key: TaskKey) -> Course:
        own = self._courses[key.caller]
        course = own.pop(key, None) or Course(None if self.erasures is None else self.erasures.get(key, 0))
        own[key], course.used = course, time.monotonic()
        if len(own) > MAX_TASKS:
            del own[next(iter(own))]
        return course

    def forget(self, key: TaskKey) -> None:
        self._courses[key.caller].pop(key, None)

    def has_room(self, caller: str) -> bool:
        """Whether to take another lesson. Busy ones that pushed each other out would only ever be loading."""
        sizes = self._sizes()
        if sizes.total() < NEARLY_FULL * self._max_bytes or sizes[caller] < max(sizes.values()) / 2:
            return True
        return any(_is_idle(lesson) for _, lesson in self.lessons())

    def shrink(self) -> None:
        """Drop idle lessons first, and then those of the API key that holds the most."""
        while (sizes := self._sizes()).total() > self._max_bytes:
            lessons, greediest = self.lessons(), sizes.most_common(1)[0][0]
            idle = [(key, lesson) for key, lesson in lessons if _is_idle(lesson)]
            choices = idle or [(key, lesson) for key, lesson in lessons if key.caller == greediest]
            key, lesson = min(choices, key=lambda choice: choice[1].used)
            del self._courses[key.caller][key].lessons[lesson.outline]

    def _sizes(self) -> Counter[str]:
        sizes: Counter[str] = Counter()
        for key, lesson in self.lessons():
            sizes[key.caller] += lesson.size
        return sizes


def _is_idle(lesson: Lesson) -> bool:
    return lesson.used < time.monotonic() - IDLE_SECONDS
