"""Reads the answers of one request's replies, and sorts them into groups."""

from thinkrate.estimators.answers import extract
from thinkrate.estimators.answers.equality import json_answer, tool_answer
from thinkrate.estimators.answers.thinking import split_thinking
from thinkrate.policies.calls import Call
from thinkrate.router.execution.continuation.continued import Continued
from thinkrate.router.execution.reply import Reply
from thinkrate.router.grouping import Comparer, Groups
from thinkrate.router.query import Query


class Reader:
    def __init__(self, query: Query, comparer: Comparer, warnings: list[str]) -> None:
        self._query, self.groups, self._warnings = query, Groups(comparer), warnings
        self.revised = False
        """Whether it has changed earlier calls' answers. The driver counts again, and clears this."""

    async def read(self, call: Call, reply: Reply) -> None:
        """Fill in the answer and the group of a reply that has ended."""
        reply.answer = answer_in(reply, self._query)
        if reply.answer is not None:
            reply.group = await self.groups.add(reply.answer)

    def elect(self, finished: list[Call], chosen: Call) -> Call:
        """The sample to return, once a vote among `finished` has led to `chosen`."""
        return chosen

    def fields(self, finished: list[Call], chosen: Call) -> dict[str, list[int | None]] | None:
        """For each compared field of a structured reply, the group of each finished call's value."""
        return None


def answer_in(reply: Reply, query: Query) -> str | None:
    if tool_calls := reply.tool_calls:
        return tool_answer(tool_calls)
    text = reply.split()[1] if isinstance(reply, Continued) else reply.text()
    if query.wants_json:
        return json_answer(split_thinking(text)[1])
    return None if reply.finish_reason == "content_filter" else extract(text, query.turns[-1][1])
