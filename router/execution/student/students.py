"""Every task's student. No method but `sync` and `erase` touches the store."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from thinkrate.estimators.answers.thinking import split_thinking
from thinkrate.estimators.records import Record, Sample
from thinkrate.estimators.student.examples import Examples, StudentExample
from thinkrate.estimators.student.fitting import load_solver
from thinkrate.estimators.student.labels import Label
from thinkrate.estimators.student.vectors import packed
from thinkrate.router.engines.client import Json
from thinkrate.router.engines.fleet import background
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.execution.student import stored
from thinkrate.router.execution.student.course import StudentQuery
from thinkrate.router.execution.student.courses import MAX_BYTES, Courses
from thinkrate.router.execution.student.encoder import MAX_TEXT_CHARS, NoEmbedding, TextEncoder
from thinkrate.router.execution.student.lesson import Lesson, Outline
from thinkrate.router.execution.student.sharing import share
from thinkrate.router.execution.student.writer import LabelWriter, applies
from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.query import CHARACTERS_A_TOKEN, Query
from thinkrate.router.tasks.registry import TaskKey

MAX_BACKLOG = 2000
"""Examples that wait for the encoder. Any more are dropped."""
REST = 3
"""After a fit, the next waits this many times as long, so that fitting takes at most a quarter of a core."""


class StudentAnswer(NamedTuple):
    text: str
    """The reply's content, or its tool call's arguments."""
    margin: float
    response: Json
    """A chat completion, which `Reply.add` takes."""


class HeldOut(NamedTuple):
    text: str | None
    """None where it would pass."""
    margin: float


class _Placed(NamedTuple):
    lesson: Lesson
    question: int
    text: str
    """The part of the last message that varies."""


def key_of(query: Query) -> TaskKey:
    return TaskKey(query.caller.name, query.model, query.task)


class Students:
    """A question is known by `Query.stored_question`, here and in the store."""

    def __init__(self, encoder: TextEncoder, *, max_bytes: int = MAX_BYTES) -> None:
        load_solver()
        self._encoder, self._courses = encoder, Courses(max_bytes)
        self._backlog: set[asyncio.Task[None]] = set()
        self._embedding = asyncio.Semaphore(encoder.parallel)
        self._fitter: asyncio.Task[None] | None = None
        self._fitting, self._syncing = asyncio.Lock(), asyncio.Lock()

    @property
    def size(self) -> int:
        """The memory that its lessons take, in bytes."""
        return sum(lesson.size for _, lesson in self._courses.lessons())

    def lesson_of(self, key: TaskKey, query: Query) -> str:
        """Its name, or "" if there is none. A changed prompt, schema or encoder is another lesson."""
        found = self._outline_of(key, query, None)
        return "" if isinstance(found, str) else found[0].name

    async def answer(self, key: TaskKey, query: Query) -> StudentAnswer | None:
        """None if it passes. Whether the margin is enough is for the caller to say."""
        if (placed := self._place(key, query)) is None:
            return None
        lesson, guess = placed.lesson, placed.lesson.corrected(placed.question)
        if guess is not None:
            self._learn_soon(key, placed, guess.label)  # Feedback may have come with no vector at hand.
        elif lesson.classifier is not None:
            vector = await self._vector(key, placed, urgent=True)
            guess = await lesson.guess(placed.question, vector) if vector else None
        if guess is None or (text := lesson.writer.labels.write(guess.label)) is None:
            return None
        if query.max_tokens is not None and len(text) > CHARACTERS_A_TOKEN * query.max_tokens:
            return None
        return StudentAnswer(text, guess.margin, lesson.writer.response(text, query.model))

    def learn(self, key: TaskKey, query: Query, reply: Reply) -> None:
        """Take the reference's reply as an example. Any embedding and fitting happen in the background."""
        if reply.finish_reason not in ("stop", "tool_calls") or reply.error is not None or reply.forced:
            return
        text, calls = reply.text(), reply.tool_calls
        if (placed := self._place(key, query, (text, calls))) is not None:
            self._learn_soon(key, placed, placed.lesson.writer.read(text, calls))

    def correct(self, key: TaskKey, question: int, answer: str | None) -> None:
        """Take feedback, which wins over the reference: the right answer, or None for just "wrong".

        The answer is a whole reply, or the value of its only field. One that is no label is ignored.
        """
        course, now = self._courses.use(key), time.time()
        lessons = list(course.lessons.values())
        # The question may have been another replica's, and then any lesson may be the one.
        own = [lesson for lesson in lessons if lesson.vector(question)]
        taken = [lesson.correct(question, answer, now) for lesson in own or lessons]
        if not own and not any(taken) and len(answer or "") <= MAX_TEXT_CHARS:
            course.waiting.append((question, answer, now))
        self._fit_soon()

    async def held_out(self, key: TaskKey, name: str, questions: Collection[int]) -> dict[int, HeldOut]:
        """What a lesson would now answer to each, had it never learned from it, as far as it can tell."""
        if (lesson := self.lesson(key, name)) is None:
            return {}
        guesses = await lesson.held_out(questions)
        labels = {guess.label for guess in guesses.values() if guess}
        texts = {label: lesson.writer.labels.write(label) for label in labels}
        return {
            question: HeldOut(None, 0.0) if guess is None else HeldOut(texts[guess.label], guess.margin)
            for question, guess in guesses.items()
            if guess is None or texts[guess.label] is not None
        }

    def lesson(self, key: TaskKey, name: str) -> Lesson | None:
        """If it is in memory."""
        course = self._courses.find(key)
        return next((own for own in course.lessons.values() if own.name == name), None) if course else None

    def why_not(self, key: TaskKey) -> str | None:
        """Why it stood aside from most of a task's latest queries on this replica. None if it did not."""
        course = self._courses.find(key)
        if course is None or not course.reasons:
            return "It has seen no request of this task yet."
        return Counter(course.reasons).most_common(1)[0][0]

    async def seed(self, recorded: Iterable[tuple[Query, Record]]) -> int:
        """Learn from records that have text, the oldest first, and return how many became examples.

        Each comes with the query that a router would have made of it. Its right answer counts as feedback.
        """
        replies = []
        for query, record in recorded:  # Outlines and labels first, so that the first questions count.
            if (reply := _reference_reply(record)) is not None:
                replies.append((key := key_of(query), query, record, reply))
                if (placed := self._place(key, query, reply)) is not None:
                    placed.lesson.writer.read(*reply)
            await asyncio.sleep(0)
        chosen: defaultdict[Lesson, Examples] = defaultdict(Examples)
        places: dict[tuple[Lesson, int], tuple[TaskKey, _Placed]] = {}
        for key, query, record, reply in replies:
            if (placed := self._place(key, query)) is not None:
                chosen[placed.lesson].add(_recorded_example(placed, reply, record.answer))
                places[placed.lesson, placed.question] = key, placed
            await asyncio.sleep(0)
        learned = 0
        for lesson, examples in chosen.items():  # Only those that a lesson has room for are embedded.
            for question, example in examples.by_question.items():
                if vector := await self._vector(*places[lesson, question], urgent=False):
                    lesson.add(
                        StudentExample(question, example.label, vector, example.time, example.corrected)
                    )
                    learned += 1
        await self.settle()
        return learned

    async def sync(self, shared: Shared) -> None:
        """Exchange examples and erasures with the store. Call it every second or few."""
        try:
            async with self._syncing:
                await share(self._courses, shared)
        finally:
            self._fit_soon()

    async def erase(self, key: TaskKey, shared: Shared) -> None:
        """Delete all that a task's student has learned: at once here, and elsewhere at the next sync."""
        async with self._syncing:
            await shared.call(stored.erase, shared.store, key)
            self._courses.erasures = await shared.call(stored.erasures, shared.store)
            self._courses.forget(key)

    async def settle(self) -> None:
        """Wait until all that it was given is learned, and every fit that is due is done."""
        if self._backlog:
            await asyncio.wait(self._backlog)
        while await self._fit_one():
            pass

    async def close(self) -> None:
        tasks = [*self._backlog, *filter(None, [self._fitter])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._encoder.close()

    def _place(
        self, key: TaskKey, query: Query, reply: tuple[str, list[Json]] | None = None
    ) -> _Placed | None:
        """Find a query's lesson. With the reference's reply, it counts towards a new one if it has none."""
        placed = self._placed(key, query, reply)
        self._courses.use(key).reasons.append(placed if isinstance(placed, str) else placed.lesson.why_not)
        return None if isinstance(placed, str) else placed

    def _placed(self, key: TaskKey, query: Query, reply: tuple[str, list[Json]] | None) -> _Placed | str:
        if isinstance(found := self._outline_of(key, query, reply), str):
            return found
        (outline, writer, text), course = found, self._courses.use(key)
        if outline not in course.lessons and not self._courses.has_room(key.caller):
            return "Busy tasks have taken all the memory that students may use."
        lesson = course.lessons.get(outline) or course.open(outline, writer)
        lesson.used = time.monotonic()
        return _Placed(lesson, query.stored_question, text)

    def _outline_of(
        self, key: TaskKey, query: Query, reply: tuple[str, list[Json]] | None
    ) -> tuple[Outline, LabelWriter, str] | str:
        """With its writer and the text that varies. Or else why it has none."""
        if isinstance(writer := applies(query), str):
            return writer
        course, asked = self._courses.use(key), StudentQuery(query, writer, self._encoder.name)
        if reply is not None and course.outline(asked) is None:
            course.observe(asked, writer.read(*reply))
        if (outline := course.outline(asked)) is None:
            return course.why_unfit(asked)
        text = asked.passages.without(outline.fixed)
        if not text or len(text) > MAX_TEXT_CHARS:
            return f"The text that varies is empty, or longer than {MAX_TEXT_CHARS:,} characters."
        return outline, writer, text

    async def _vector(self, key: TaskKey, placed: _Placed, *, urgent: bool) -> bytes:
        """Empty if the encoder gives none."""
        if vector := placed.lesson.vector(placed.question):
            return vector
        try:
            vector = packed(await self._encoder.embed(placed.text, key.caller, urgent=urgent), placed.text)
        except NoEmbedding as reason:
            if reasons := self._courses.use(key).reasons:
                reasons[-1] = str(reason)
            return b""
        if urgent:
            placed.lesson.remember(placed.question, vector)
        return vector

    def _learn_soon(self, key: TaskKey, placed: _Placed, label: Label | None) -> None:
        if placed.lesson.wants(placed.question, label) and len(self._backlog) < MAX_BACKLOG:
            task = background(self._learn(key, placed, label, time.time()))
            self._backlog.add(task)
            task.add_done_callback(self._backlog.discard)

    async def _learn(self, key: TaskKey, placed: _Placed, label: Label | None, when: float) -> None:
        if not (vector := placed.lesson.vector(placed.question)):
            async with self._embedding:
                vector = await self._vector(key, placed, urgent=False)
        if vector:
            placed.lesson.add(StudentExample(placed.question, label, vector, when))
            if placed.lesson.staleness >= 1:
                self._fit_soon()

    def _fit_soon(self) -> None:
        if self._fitter is None or self._fitter.done():
            self._fitter = background(self._fit_all())

    async def _fit_all(self) -> None:
        while seconds := await self._fit_one():  # noqa: ASYNC110 (a rest, and not a poll)
            await asyncio.sleep(REST * seconds)

    async def _fit_one(self) -> float:
        """Refit the lesson that needs it most, and return how long that took. 0 if none is due."""
        async with self._fitting:
            self._courses.shrink()
            due = [lesson for _, lesson in self._courses.lessons() if lesson.staleness >= 1]
            if not due:
                return 0
            began = time.perf_counter()
            await max(due, key=lambda lesson: lesson.staleness).refit()
            return time.perf_counter() - began


def _recorded_example(placed: _Placed, reply: tuple[str, list[Json]], answer: str | None) -> StudentExample:
    writer = placed.lesson.writer
    right = None if answer is None else writer.labels.read_feedback(answer)
    if right is not None and writer.labels.write(right) is not None:
        return StudentExample(placed.question, right, b"", time.time(), corrected=True)
    return StudentExample(placed.question, writer.read(*reply), b"", time.time())


def _reference_reply(record: Record) -> tuple[str, list[Json]] | None:
    """The text and tool calls of a record's first finished sample from its last tier."""
    reference = record.tiers[-1].name if record.tiers else None
    for sample in record.samples:
        if _is_whole(sample) and (reference is None or sample.tier == reference):
            return split_thinking(sample.text or "")[1], sample.tool_calls or []
    return None


def _is_whole(sample: Sample) -> bool:
    return sample.end == "finished" and sample.role == "sample" and bool(sample.text or sample.tool_calls)
