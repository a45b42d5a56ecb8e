"""Makes a request's call to its student, in place of an engine's sampler."""

import time
from math import exp

from thinkrate.estimators.difficulty.signals import ANSWER_LOGPROB
from thinkrate.policies.calls import Call
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.execution.sampler import Sampler
from thinkrate.router.execution.sending.sender import OnProgress
from thinkrate.router.execution.student.students import Students, key_of
from thinkrate.router.query import Query

INTERCEPT, SLOPE = 3.0, 16.0
"""The predictor reads the log of a logprob's size. These spread margins over the range that models give."""


def signals_of(margin: float) -> dict[str, float]:
    return {ANSWER_LOGPROB: -exp(INTERCEPT - SLOPE * margin)}


class StudentSampler:
    def __init__(self, students: Students | None, query: Query, reference: Sampler) -> None:
        """With no `students`, it passes."""
        self._students, self._query = students, query
        self._replies, self._reader = reference.replies, reference.reader

    async def perform(self, call: Call, _progress: OnProgress) -> Reply:
        """A pass is a call that failed with no error. Neither it nor an answer takes any tokens."""
        reply, began = self._replies.setdefault(call, Reply()), time.monotonic()
        students, query = self._students, self._query
        answer = None if students is None else await students.answer(key_of(query), query)
        if answer is None:
            reply.end = "failed"
        else:
            reply.add(answer.response)
            reply.tokens, reply.counted, reply.signals = 0, True, signals_of(answer.margin)
            reply.end = "finished"
            await self._reader.read(call, reply)
        reply.seconds = time.monotonic() - began
        return reply

    def can_retry(self, _call: Call, _reply: Reply) -> bool:
        return False
