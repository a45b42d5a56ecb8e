"""Passes a sample's chunks to a streaming client as they arrive."""

from collections.abc import Awaitable, Callable

from thinkrate.policies.calls import Call
from thinkrate.router.engines.client import Json
from thinkrate.router.execution.replies.reply import REASONING_FIELDS, Reply
from thinkrate.router.query import Query

SendChunk = Callable[[int, Json], Awaitable[None]]
"""Takes a choice's index, and more of it as a chat chunk has it."""


class Relay:
    """Of a lone sample, all is passed on. Of a vote, only the first sample's thinking: any other may win."""

    def __init__(self, send: SendChunk, *, whole: bool, query: Query) -> None:
        self._send, self.whole, self._query, self._request = send, whole, query, query.request
        self._withheld: set[Call] = set()
        self.thinker: Reply | None = None
        """The reply whose thinking the client has seen."""

    async def pass_on(self, call: Call, reply: Reply, choice: Json) -> None:
        if self.whole:
            if not call.relayed and self._withholds(call, choice):
                return
            reply.relayed = call.relayed = True
            index = _choice_of(call) if (self._request.n or 1) > 1 else 0
            if "logprobs" in choice and not self._request.logprobs:
                choice = choice | {"logprobs": None}
            await self._send(index, choice)
        elif call.index == 0 and call.open and self.thinker in (None, reply):
            delta = choice.get("delta") or {}
            if thinking := {field: delta[field] for field in REASONING_FIELDS if delta.get(field)}:
                self.thinker = reply
                await self._send(0, {"delta": thinking})

    def _withholds(self, call: Call, choice: Json) -> bool:
        """A cheap tier that opens by calling a tool that was not offered can still be passed over unseen."""
        if call.spec.patience is not None:
            for piece in (choice.get("delta") or {}).get("tool_calls") or ():
                name = (piece.get("function") or {}).get("name")
                if name and name not in self._query.shape.tools:
                    self._withheld.add(call)
        return call in self._withheld


def _choice_of(call: Call) -> int:
    """Choices start in order. One whose tier has failed goes on in a later call."""
    return (call if call.owner.is_root else next(iter(call.owner.settled), call)).index
