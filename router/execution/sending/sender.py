"""Sends a request's calls and takes in their replies, within the limits of time and size."""

import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from functools import cached_property
from typing import TypeVar

from thinkrate.policies.calls import Call
from thinkrate.router.engines.client import EngineError, Json
from thinkrate.router.engines.endpoint import CHAT
from thinkrate.router.engines.slots import Slot
from thinkrate.router.engines.streams import IdleTimer, events
from thinkrate.router.execution.charges import Meters, prompt_tokens
from thinkrate.router.execution.relay import Relay
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.execution.replies.text_chunks import TextChunk, text_chunk
from thinkrate.router.execution.requests.engine_requests import EngineRequest
from thinkrate.router.query import Query

T = TypeVar("T")
OnProgress = Callable[[Call, Reply], None]

MOST_TOKENS = 1 << 19
MOST_CHARACTERS = 4 << 20
"""In one sample."""
MOST_HELD = 256 << 20
"""Bytes in all of one request's samples, with their logprobs."""
LIMIT_IGNORED = "The engine ignored a token limit, so the router ended the sample itself."
TOO_LARGE = (
    "A sample, or all of a request's samples together, grew past the router's limit of size, and was cut."
)


class Sender:
    def __init__(self, query: Query, meters: Meters, warn: Callable[[str], None]) -> None:
        self._query, self._meters, self._warn = query, meters, warn

    async def send(
        self, outgoing: EngineRequest, batch: bool, progress: OnProgress, relay: Relay | None
    ) -> None:
        """Make one call, up to the end of its reply."""
        meter, reply, call = outgoing.meter, outgoing.reply, outgoing.meter.call
        engine, idle = outgoing.engine, IdleTimer(outgoing.engine.idle)
        is_plain = outgoing.path == CHAT and outgoing.as_chat is None and outgoing.stops is None

        def decode(data: bytes) -> Json | TextChunk:
            text = text_chunk(data) if is_plain and reply.head else None
            return text or engine.decode(data)

        async with aclosing(self.chunks([outgoing], outgoing.body, batch, idle, decode)) as chunks:
            try:
                async for chunk, streamed in chunks:
                    choice = self.take(outgoing, chunk, idle)
                    if not streamed:
                        continue
                    progress(call, reply)
                    if choice is not None and relay is not None:
                        meter.behind, began = True, time.monotonic()
                        await relay.pass_on(call, reply, choice)
                        meter.behind = False
                        idle.excuse(time.monotonic() - began)
                    if self.cuts(outgoing):
                        return
            except EngineError as error:
                meter.stop(error)
                raise
        meter.finish()

    async def chunks(
        self,
        requests: Sequence[EngineRequest],
        body: Json,
        batch: bool,
        idle: IdleTimer,
        decode: Callable[[bytes], T],
        on_sent: Callable[[Slot], None] | None = None,
    ) -> AsyncGenerator[tuple[T, bool], None]:
        """Each event of one request for these calls, or its whole response; and whether it is an event."""
        engine, payload = requests[0].engine, requests[0].encoder.encode(body)

        def sent(slot: Slot) -> None:
            idle.moved()
            for outgoing in requests:
                outgoing.meter.start(self._prompt_guess)
                self._meters.all.append(outgoing.meter)
            if on_sent is not None:
                on_sent(slot)

        failure = None
        try:
            key = self._query.caller.name
            async with engine.request(
                requests[0].path, payload, key=key, batch=batch, on_sent=sent
            ) as response:
                if "stream" not in body or response.content_type == "application/json":
                    yield decode(await engine.read(response)), False
                    return
                async with aclosing(events(response, idle)) as stream:
                    async for data in stream:
                        yield decode(data), True
        except EngineError as error:
            failure = error
            raise
        finally:
            for outgoing in requests:
                outgoing.meter.stop(failure)

    def take(self, outgoing: EngineRequest, chunk: Json | TextChunk, idle: IdleTimer) -> Json | None:
        """Add a chunk to its reply. Return its choice, if that says anything."""
        reply = outgoing.reply
        tokens, size, logprob_bytes = reply.tokens, reply.size, reply.logprob_bytes
        choice = (
            reply.add_text(chunk) if isinstance(chunk, TextChunk) else reply.add(_prepared(outgoing, chunk))
        )
        self._meters.held += reply.size - size + reply.logprob_bytes - logprob_bytes
        if reply.tokens > tokens or not outgoing.meter.begun:
            outgoing.meter.advance()
        if reply.tokens > tokens or reply.size > size:
            idle.moved()
        return choice

    def cuts(self, outgoing: EngineRequest) -> bool:
        """Whether the router ends a sample here, by closing its connection."""
        reply, limit = outgoing.reply, outgoing.meter.call.limit
        if outgoing.stops is not None and outgoing.stops.matched:
            return True
        if limit is not None and reply.passed(limit):
            self._warn(LIMIT_IGNORED)
        elif reply.size > MOST_CHARACTERS or reply.tokens > MOST_TOKENS or self._meters.held > MOST_HELD:
            self._warn(TOO_LARGE)
        else:
            return False
        reply.finish_reason = reply.finish_reason or "length"
        return True

    @cached_property
    def _prompt_guess(self) -> int:
        return prompt_tokens(self._query)


def _prepared(outgoing: EngineRequest, chunk: Json) -> Json:
    """As a chat's chunk, with the caller's `stop` applied."""
    if outgoing.as_chat is not None:
        chunk = outgoing.as_chat(chunk)
    if type(choices := chunk.get("choices")) is list and choices and type(choices[0]) is dict:
        if choices[0].get("error"):  # As OpenRouter reports a failure after the reply has begun.
            raise outgoing.engine.error_in(choices[0])
        if outgoing.stops is not None:
            outgoing.stops.apply(choices[0])
    return chunk
