"""Students' lessons as the outcome store holds them. All of it blocks.

A task has an index of its lessons. A lesson has a head, which holds its latest few examples, and a ring of
pages, into which those are sealed. Sealing over an old page carries forward what is still kept of it. So a
write is of the head and seldom of a page, and the ring bounds the whole.
"""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

import msgspec
from msgspec import Struct

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.student.examples import StudentExample
from thinkrate.router.execution.student.lesson import Outline
from thinkrate.router.outcomes.store import Store, StoreError
from thinkrate.router.tasks.registry import TaskKey
from thinkrate.router.tasks.stored import KEPT_SECONDS, TRIES

STUDENT_FORMAT = 1
PAGES, PAGE_EXAMPLES = 64, 64
MAX_LESSONS = 16
RELIST_SECONDS = 3600
"""How often a lesson in use is listed again. One that has not been for twice as long makes way for others."""
ERASED = "student-erased:"

T = TypeVar("T")


class _Version(Struct):
    format: int


class _Index(Struct):
    lessons: list[tuple[Outline, float]] = []
    """Each with the time at which it was last listed."""
    format: int = STUDENT_FORMAT


class _Page(Struct):
    number: int = 0
    """For the head, the number that it will have once it is sealed."""
    examples: list[StudentExample] = []
    format: int = STUDENT_FORMAT


class Pulled(Struct):
    head: bytes | None
    pages: int
    examples: list[StudentExample]


class Shelf:
    """One task's place in the store. Each erasure moves it, so that no late write brings anything back."""

    def __init__(self, store: Store, key: TaskKey, erasures: int) -> None:
        self._store, self._index = store, f"student:{msgspec.json.encode(key).decode()}:{erasures}"

    def exists(self) -> bool:
        return bool(self._store.get(self._index))

    def enlist(self, used: Collection[Outline]) -> list[Outline]:
        """List these lessons as in use, as far as there is room. Return all that are listed."""
        for _ in range(TRIES):
            old, now = self._store.get(self._index), time.time()
            listed = dict(_decode(old, _Index).lessons)
            due = [outline for outline in used if listed.get(outline, 0) < now - RELIST_SECONDS]
            lessons = listed | {outline: now for outline in due if outline in listed}
            for outline in (outline for outline in due if outline not in listed):
                if len(lessons) >= MAX_LESSONS:
                    idlest = min(lessons, key=lambda other: lessons[other])
                    if lessons[idlest] > now - 2 * RELIST_SECONDS:
                        break
                    del lessons[idlest]
                    self._delete(idlest)
                lessons[outline] = now
            new = msgspec.msgpack.encode(_Index(list(lessons.items())))
            # The index outlives what it lists, or erasing could not find that.
            if lessons == listed or self._store.swap(
                self._index, old, new, KEPT_SECONDS + 2 * RELIST_SECONDS
            ):
                return list(lessons)
        raise StoreError("Other replicas keep changing a student's lessons.")

    def pull(self, outline: Outline, pages: int) -> Pulled:
        """The head's examples, and those of the pages that have been sealed since there were `pages`."""
        data = self._store.get(self._name(outline))
        head = _decode(data, _Page)
        first = max(pages if pages <= head.number else 0, head.number - PAGES)
        sealed = (self._store.get(self._name(outline, number)) for number in range(first, head.number))
        examples = [example for page in sealed for example in _decode(page, _Page).examples]
        return Pulled(data, head.number, examples + head.examples)

    def push(
        self,
        outline: Outline,
        pulled: Pulled,
        new: Sequence[StudentExample],
        kept: Mapping[int, StudentExample],
    ) -> int | None:
        """Add examples, and return how many pages are then sealed. None if another replica came first."""
        head = _decode(pulled.head, _Page)
        number, examples = head.number, [*head.examples, *new]
        while len(examples) >= PAGE_EXAMPLES:
            if not self._seal(outline, _Page(number, examples[:PAGE_EXAMPLES]), kept):
                return None
            number, examples = number + 1, examples[PAGE_EXAMPLES:]
        data = msgspec.msgpack.encode(_Page(number, examples))
        return number if self._store.swap(self._name(outline), pulled.head, data, KEPT_SECONDS) else None

    def clear(self, unlisted: Collection[Outline] = ()) -> None:
        index = self._store.get(self._index)
        for outline in {*dict(_decode(index, _Index).lessons), *unlisted}:
            self._delete(outline)
        if index:
            self._store.put(self._index, b"", 1)

    def _seal(self, outline: Outline, page: _Page, kept: Mapping[int, StudentExample]) -> bool:
        name = self._name(outline, page.number)
        data = self._store.get(name)
        old = _decode(data, _Page)
        # If another replica has just sealed this page, its examples are too new for `kept` to have them.
        carried = [
            each for each in old.examples if old.number >= page.number or kept.get(each.question) == each
        ]
        merged = _Page(max(old.number, page.number), list(dict.fromkeys([*carried, *page.examples])))
        return self._store.swap(name, data, msgspec.msgpack.encode(merged), KEPT_SECONDS)

    def _delete(self, outline: Outline) -> None:
        for number in (*range(PAGES), None):
            if self._store.get(name := self._name(outline, number)):
                self._store.put(name, b"", 1)

    def _name(self, outline: Outline, page: int | None = None) -> str:
        return f"{self._index}:{outline.name}:{'head' if page is None else page % PAGES}"


def erasures(store: Store) -> dict[TaskKey, int]:
    """How often each task has been erased, of those that ever were."""
    return {
        msgspec.json.decode(name.removeprefix(ERASED), type=TaskKey): int(count)
        for name, count in store.values().items()
        if name.startswith(ERASED)
    }


def with_examples(store: Store, keys: Collection[TaskKey]) -> list[TaskKey]:
    erased = erasures(store)
    return [key for key in keys if Shelf(store, key, erased.get(key, 0)).exists()]


def erase(store: Store, key: TaskKey) -> None:
    """Delete all that a task's student has learned. Every replica drops its own copy at its next sync."""
    name, count = ERASED + msgspec.json.encode(key).decode(), erasures(store).get(key, 0)
    store.swap_value(name, str(count) if count else None, str(count + 1))
    for earlier in range(count + 1):  # An earlier erasure may have been cut short.
        Shelf(store, key, earlier).clear()


def _decode(data: bytes | None, kind: type[T]) -> T:
    if not data:
        return kind()
    try:
        if (found := msgspec.msgpack.decode(data, type=_Version).format) <= STUDENT_FORMAT:
            return msgspec.msgpack.decode(data, type=kind)
    except msgspec.DecodeError as error:
        raise InputError(f"A student's stored examples are damaged: {error}.") from None
    raise InputError(
        f"A student's stored examples have format {found}, and this thinkrate reads up to {STUDENT_FORMAT}. "
        "Upgrade thinkrate."
    )
