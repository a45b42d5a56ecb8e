"""Shows a student the reference's replies, and keeps its part in the task's rows honest and up to date."""

import time
from collections.abc import Collection
from functools import cache

from msgspec.structs import replace

from thinkrate.estimators.answers import ABSTAINED
from thinkrate.estimators.answers.samples import SampleReader
from thinkrate.estimators.difficulty.signals import ANSWER_LOGPROB
from thinkrate.estimators.student.rows import ANSWERS, StudentReply, with_student
from thinkrate.estimators.tiers.rows import BAD, FAILED, Row, RowCall
from thinkrate.policies.calls import SAMPLE, Call, Trail
from thinkrate.policies.cascade.evidence import GROWTH, LEAST_GROWTH
from thinkrate.policies.cascade.news import Relearned
from thinkrate.router.audits.plans import evidence_of
from thinkrate.router.cascades import reader_of
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.execution.student.sampler import signals_of
from thinkrate.router.execution.student.students import Students, key_of
from thinkrate.router.execution.student.writer import LabelWriter, applies
from thinkrate.router.plan import Plan
from thinkrate.router.query import Query
from thinkrate.router.route import Route
from thinkrate.router.run import Run

UNCOMPARED = "The task's replies are not compared by value. If they are labels, set `comparable`."


class Teacher:
    def __init__(self, students: Students) -> None:
        self.students = students

    def show(self, run: Run, reply: Reply) -> None:
        """`reply` is the reference's."""
        self.students.learn(key_of(run.query), run.query, reply)

    def explain(self, query: Query, plan: Plan, route: Route) -> None:
        """Keep the reason why it stands aside with the task, where the report finds it."""
        why = self.students.why_not(key_of(query)) if plan.comparable else UNCOMPARED
        if why != evidence_of(plan, route).student_aside:
            plan.task.learn(Relearned(time=time.time(), key=route.lineup.key, aside=why))

    def has_improved(self, query: Query) -> bool:
        """Whether it has learned enough since the last review to call for another."""
        lesson = self.students.lesson(key_of(query), query.lesson)
        return lesson is not None and lesson.unreviewed >= max(LEAST_GROWTH, GROWTH * len(lesson.examples))

    async def held_out_row(self, query: Query, row: Row) -> Row:
        """The reply that it gave may rest on having learned this very question."""
        replies = await self._replies(query, [row.question])
        return with_student(row, replies.get(row.question, (FAILED, RowCall())))

    async def refresh(self, query: Query, plan: Plan, route: Route) -> None:
        """Put its present answers in the rows of a query's lesson."""
        key = key_of(query)
        if (lesson := self.students.lesson(key, query.lesson)) is None or not lesson.unreviewed:
            return
        lesson.unreviewed = 0
        rows = evidence_of(plan, route).rows
        own = [question for question, row in rows.items() if query.lesson in row.kind]
        replies, aside = await self._replies(query, own), self.students.why_not(key)
        plan.task.learn(Relearned(time=time.time(), key=route.lineup.key, replies=replies, aside=aside))

    async def _replies(self, query: Query, questions: Collection[int]) -> dict[int, StudentReply]:
        if isinstance(writer := applies(query), str):
            return {}
        read = cache(lambda text: _read(query, writer, text))
        replies = {}
        for question, held in (await self.students.held_out(key_of(query), query.lesson, questions)).items():
            mark, call = (BAD, RowCall()) if held.text is None else read(held.text)
            logprob = signals_of(held.margin)[ANSWER_LOGPROB] if mark == ANSWERS else None
            replies[question] = mark, replace(call, logprob=logprob)
        return replies


def _read(query: Query, writer: LabelWriter, text: str) -> StudentReply:
    """As a request would read it."""
    reply = Reply()
    reply.add(writer.response(text, query.model))
    reading = SampleReader(query.shape, cascade=True).add(reply.text(), reply.tool_calls)
    call = Call(SAMPLE, None, 0, "finished", answer=reading.answer)
    call.group, call.abstains = None if reading.answer is None else 0, reading.answer == ABSTAINED
    call.invalid, call.free_text = reading.invalid, reading.free_text
    mark, own = reader_of(query, comparable=True).read(Trail({0: call}), 0)
    return mark if isinstance(mark, str) else ANSWERS, own
