"""Passes a sample's chunks to a streaming client as they arrive."""

from collections.abc import Awaitable, Callable

from thinkrate.policies.calls import Call
from thinkrate.router.engines.client import Json
from thinkrate.router.execution.replies.reply import REASONING_FIELDS, Reply
from thinkrate.router.query import Request

SendChunk = Callable[[int, Json], Awaitable[None]]
"""Takes a choice's index, and more of it as a chat chunk has it."""


class Relay:
    """Of a lone sample, all is passed on. Of a vote, only the first sample's thinking: any other may win."""

    def __init__(self, send: SendChunk, *, whole: bool, request: Request) -> None:
        self._send, self.whole, self._request = send, whole, request
        self.thinker: Reply | None = None
        """The reply whose thinking the client has seen."""

    async def pass_on(self, call: Call, reply: Reply, choice: Json) -> None:
        if self.whole:
            reply.relayed = True
            index = _choice_of(call) if (self._request.n or 1) > 1 else 0
            await self._send(index, choice if self._request.logprobs else choice | {"logprobs": None})
        elif call.index == 0 and call.open and self.thinker in (None, reply):
            delta = choice.get("delta") or {}
            if thinking := {field: delta[field] for field in REASONING_FIELDS if delta.get(field)}:
                self.thinker = reply
                await self._send(0, {"delta": thinking})


def _choice_of(call: Call) -> int:
    """Choices start in order. One whose tier has failed goes on in a later call."""
    return (call if call.owner.is_root else next(iter(call.owner.settled), call)).index
