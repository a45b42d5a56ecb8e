"""Students' state in the store: shared, bounded, versioned and erased."""

import asyncio
import sqlite3
from pathlib import Path

import msgspec
import pytest

from tests.student.teaching import KEY, KINDS, answered, asking, held_out, labelled, teach, tickets
from thinkrate.estimators.errors import InputError
from thinkrate.estimators.student import examples
from thinkrate.router.execution.student import courses, stored
from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.outcomes.sqlite import SqliteStore
from thinkrate.router.outcomes.store import StoreError
from thinkrate.router.tasks.registry import TaskKey

SEEN, NEW = tickets(90), tickets(20, seed=1)
KEPT = Path(__file__).parents[1] / "formats" / "student-1.msgpack"
OTHER = TaskKey("local", "main", "other tickets")


class Watched:
    """A store, and the size of each write to it."""

    def __init__(self, store):
        self.store, self.names, self.written = store, set(), []

    def __getattr__(self, name):
        return getattr(self.store, name)

    def swap(self, name, old, new, seconds=None):
        self.names.add(name)
        self.written.append(len(new))
        return self.store.swap(name, old, new, seconds)

    def held(self):
        return {name: data for name in sorted(self.names) if (data := self.store.get(name))}


@pytest.fixture
def shared(store):
    return Shared(Watched(store))


@pytest.fixture
def local(tmp_path):
    made = Shared(Watched(SqliteStore(tmp_path / "outcomes.db")))
    yield made
    made.close()


async def catch_up(students, shared, key=KEY, **fields):
    """A first request finds the task's lessons, and a second loads its own."""
    for _ in range(2):
        await students.answer(key, asking("Anything", **fields))
        await students.sync(shared)
    await students.settle()


async def known(students, texts, key=KEY):
    return len(await held_out(students, texts, key))


async def test_replicas_that_write_at_once_lose_nothing(replica, shared):
    replicas, taught = [replica() for _ in range(3)], tickets(450)
    for start in (0, 225):
        for place, students in enumerate(replicas):
            await teach(students, taught[start + 75 * place :][:75])
        await asyncio.gather(*(students.sync(shared) for students in replicas))
    for students in [*replicas, replica()]:
        await catch_up(students, shared)
        assert await known(students, taught) == len(taught) - 3 * 7  # Seven came before each had a lesson.
    assert await answered(students, NEW) > 0.8


async def test_feedback_reaches_a_replica_from_one_that_had_not_seen_the_task(replica, local):
    first, second = replica(), replica()
    await teach(first, SEEN)
    await first.sync(local)
    second.correct(KEY, asking(NEW[0][0]).stored_question, "legal")
    await catch_up(second, local)
    await catch_up(first, local)
    assert await answered(first, [(NEW[0][0], "legal")]) == 1


async def test_another_encoder_starts_afresh(replica, local):
    first, second = replica(), replica("another")
    await teach(first, SEEN)
    await first.sync(local)
    await catch_up(second, local)
    assert await answered(second, NEW) == 0


async def test_no_text_is_stored_so_a_bare_label_must_be_read_again_after_a_restart(replica, local):
    first, second, bare = replica(), replica(), {"form": {}, "written": str}
    await teach(first, SEEN, **bare)
    await teach(first, SEEN)
    await first.sync(local)
    data = b"".join(local.store.held().values())
    assert len(data) > 20_000
    assert not [word for word in (*KINDS, "invoice", "Sort this") if word.encode() in data]
    await catch_up(second, local, form={})
    assert await answered(second, NEW, **bare) == 0
    await teach(second, SEEN[:3], **bare)
    assert await answered(second, NEW, **bare) > 0.8


async def test_the_store_is_bounded_keeps_rare_labels_and_is_written_in_small_pieces(
    replica, local, monkeypatch
):
    monkeypatch.setattr(examples, "MAX_EXAMPLES", 64)
    monkeypatch.setattr(examples, "SLACK", 4)
    monkeypatch.setattr(stored, "PAGES", 8)
    monkeypatch.setattr(stored, "PAGE_EXAMPLES", 8)
    first, second, rare, later = replica(), replica(), tickets(5, kinds=["legal"]), tickets(300, seed=2)
    await teach(first, SEEN[:10] + rare)
    for start in range(0, len(later), 10):
        await first.sync(local)
        await teach(first, later[start : start + 10])
    await first.sync(local)
    assert len(local.store.held()) == 10 and max(local.store.written) < 16 * 400
    writes = len(local.store.written)
    await catch_up(second, local)
    assert (
        await known(second, rare),
        await known(second, later[-40:]),
        await known(second, later[:200]),
    ) == (5, 40, 0)
    assert len(local.store.written) == writes


async def test_erasing_reaches_every_replica_and_only_that_task(replica, shared):
    first, second = replica(), replica()
    await teach(first, SEEN)
    await teach(first, SEEN, OTHER)
    await first.sync(shared)
    await catch_up(second, shared)
    await teach(second, NEW)
    await first.erase(KEY, shared)
    assert await answered(first, NEW) == 0
    await second.sync(shared)
    assert (await answered(second, NEW), second.size) == (0, 0)
    assert all(OTHER.name in name for name in shared.store.held())
    assert await answered(first, NEW, OTHER) > 0.8
    await teach(second, tickets(60, seed=5))
    await second.sync(shared)
    await catch_up(first, shared)
    assert await answered(first, NEW) > 0.8 and await known(first, SEEN) == 0


async def test_what_is_written_during_an_erasure_is_deleted_too(students, local, monkeypatch):
    await teach(students, SEEN)
    push = stored.Shelf.push

    def late(*arguments):
        stored.erase(local.store, KEY)
        return push(*arguments)

    monkeypatch.setattr(stored.Shelf, "push", late)
    await students.sync(local)
    assert local.store.held()
    await students.sync(local)
    assert local.store.held() == {}


async def test_examples_outlast_a_store_that_is_down_or_loses_them(replica, local, tmp_path):
    first, second, third = replica(), replica(), replica()
    await teach(first, SEEN)
    with sqlite3.connect(tmp_path / "outcomes.db") as db:
        db.execute("ALTER TABLE blobs RENAME TO away")
        with pytest.raises(StoreError):
            await first.sync(local)
        db.execute("ALTER TABLE away RENAME TO blobs")
        await first.sync(local)
        await catch_up(second, local)
        db.execute("DELETE FROM blobs")
    db.close()
    await catch_up(second, local)
    await catch_up(third, local)
    assert await known(third, SEEN) == len(SEEN) - 7


async def test_memory_is_bounded_and_an_idle_task_comes_back_from_the_store(replica, local, monkeypatch):
    students, keys = replica(max_bytes=300_000), [TaskKey("local", "main", name) for name in "abc"]
    for key in keys:
        await teach(students, SEEN, key)
        await students.sync(local)
        assert students.size <= 300_000
    assert "all the memory" in students.why_not(keys[2])
    assert await answered(students, NEW[:5], keys[0]) > 0.5
    monkeypatch.setattr(courses, "IDLE_SECONDS", 0)
    await teach(students, SEEN, keys[2])
    await students.sync(local)
    assert await known(students, SEEN, keys[1]) == 0 and students.size <= 300_000
    await catch_up(students, local, keys[1])
    assert await answered(students, NEW, keys[1]) > 0.8


async def test_a_task_stores_a_bounded_number_of_lessons_and_the_idle_make_way(students, local, monkeypatch):
    monkeypatch.setattr(stored, "MAX_LESSONS", 2)
    for system in "abc":
        await teach(students, SEEN[:10], system=system)
        await students.sync(local)
    before = local.store.held().keys()
    monkeypatch.setattr(stored, "RELIST_SECONDS", 0)
    await students.sync(local)
    assert len(before) == len(local.store.held()) == 3 and local.store.held().keys() != before


async def test_the_kept_file_opens_and_a_later_format_is_refused(students, local):
    blobs = msgspec.msgpack.decode(KEPT.read_bytes())
    for name, data in blobs.items():
        local.store.put(name, data)
    await catch_up(students, local)
    assert await answered(students, NEW) > 0.8
    assert (await students.answer(KEY, asking(SEEN[9][0]))).text == labelled("legal")
    local.store.put(min(blobs), msgspec.msgpack.encode({"format": stored.STUDENT_FORMAT + 1}))
    with pytest.raises(InputError, match="have format 2, and this thinkrate reads up to 1"):
        await students.sync(local)
