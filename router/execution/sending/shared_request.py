"""Several samples of one prompt in one request, which costs the router a fraction of the CPU.

An engine can abort only the whole request, so it serves samples that would be cancelled together.
Any sample that it does not deliver is made alone.
"""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from thinkrate.policies.calls import Call
from thinkrate.router.engines.client import Engine, EngineError, Json
from thinkrate.router.engines.slots import Slot
from thinkrate.router.engines.streams import IdleTimer
from thinkrate.router.execution.requests.body import CallOptions
from thinkrate.router.execution.requests.engine_requests import EngineRequest, EngineRequests
from thinkrate.router.execution.sending.batches import share_out
from thinkrate.router.execution.sending.sender import OnProgress, Sender

GRACE = 0.2
"""An engine that has named only one sample after this many seconds ignores `n`. vLLM names all at once."""
OPENING = {"role": "assistant", "content": ""}
"""It names a sample, and has nothing in it to read."""
OVERLOADED = (429, 503, 504)
MALFORMED = "The engine's response is not a chat completion."


class SharedRequest:
    """Calls join it during one turn of the event loop, and it is sent on the next."""

    def __init__(
        self,
        requests: EngineRequests,
        sender: Sender,
        engine: Engine,
        call_options: CallOptions,
        progress: OnProgress,
        on_closed: Callable[[], object],
    ) -> None:
        self._requests, self._sender, self._engine, self._progress = requests, sender, engine, progress
        self._calls: list[Call] = []
        self._results: list[asyncio.Future[EngineRequest | None]] = []
        self._outgoing: list[EngineRequest] = []
        self._heard: set[int] = set()
        self._slot: Slot | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._idle = IdleTimer(engine.idle)
        self._total: int | None = None
        """The count so far, on an engine that counts all the samples together."""
        self._task = asyncio.create_task(self._run(call_options, on_closed))

    async def join(self, call: Call) -> EngineRequest | None:
        """The call's part, once its reply has ended or failed. None if it is to be made alone."""
        self._calls.append(call)
        self._results.append(asyncio.get_running_loop().create_future())
        try:
            return await self._results[-1]
        except asyncio.CancelledError:
            if all(other.done() for other in self._results):
                self._task.cancel()
            raise

    async def _run(self, call_options: CallOptions, on_closed: Callable[[], object]) -> None:
        on_closed()
        calls, failure = self._calls, None
        try:
            if len(calls) > 1 and self._engine.slots.has_room(
                len(calls), self._requests.query.caller.name, self._requests.query.batch
            ):
                first = await self._requests.make(calls[0], self._engine, call_options)
                self._outgoing = [first, *(first.twin(call, self._requests.reply()) for call in calls[1:])]
                counts = {} if "stream" in first.body else {"return_token_ids": True}
                await self._stream(first.body | counts | {"n": len(calls)}, call_options.background)
        except EngineError as error:
            failure = error
        finally:
            self._end(failure)

    async def _stream(self, body: Json, batch: bool) -> None:
        async with aclosing(
            self._sender.chunks(self._outgoing, body, batch, self._idle, self._engine.decode, self._sent)
        ) as chunks:
            async for chunk, streamed in chunks:
                if not streamed:
                    self._heard.update(range(share_out(chunk, self._outgoing)))
                    return
                self._timer = self._timer or asyncio.get_running_loop().call_later(GRACE, self._doubt, 2)
                if not self._take(chunk):
                    return

    def _sent(self, slot: Slot) -> None:
        self._slot = slot
        for call, outgoing in zip(self._calls, self._outgoing, strict=True):
            self._requests.replies[call] = outgoing.reply

    def _take(self, chunk: Json) -> bool:
        """Give each of an event's choices to its sample. Say whether to read on."""
        choices = chunk.get("choices") or []
        if type(choices) is not list:
            raise EngineError(MALFORMED)
        usage = chunk.get("usage")
        if not choices:  # The total, which alone says how much of the prompt was cached.
            if type(usage) is dict and (details := usage.get("prompt_tokens_details")):
                for outgoing in self._outgoing:
                    outgoing.reply.add({"usage": outgoing.reply.usage | {"prompt_tokens_details": details}})
            return True
        step = self._step(usage, len(choices))
        for choice in choices:
            place = choice.get("index") if type(choice) is dict else None
            if type(place) is not int or not 0 <= place < len(self._calls):
                raise EngineError(MALFORMED)
            if (
                place not in self._heard
                and self._results[place].done()
                and not self._results[place].cancelled()
            ):
                raise EngineError("The engine began a sample after the router had given up on it.")
            self._heard.add(place)
            outgoing = self._outgoing[place]
            if (
                place
                and choice.get("delta") == OPENING
                and not choice.get("finish_reason")
                and not outgoing.meter.begun
            ):
                outgoing.meter.advance()
                self._progress(self._calls[place], outgoing.reply)
            elif outgoing.reply.error is None and not outgoing.meter.whole:
                if step is not None:
                    own = {"completion_tokens": outgoing.reply.tokens + step, "total_tokens": None}
                    chunk = chunk | {"choices": [choice], "usage": (usage or {}) | own}
                if not self._advance(place, chunk if len(choices) == 1 else chunk | {"choices": [choice]}):
                    return False
        return True

    def _step(self, usage: object, samples: int) -> int | None:
        """vLLM counts each sample. Where one count covers several, each of them is given an equal step."""
        if type(usage) is not dict or type(total := usage.get("completion_tokens")) is not int:
            return None
        if samples == 1 and self._total is None:
            return None
        before, self._total = self._total or 0, total
        return max(0, total - before) // samples

    def _advance(self, place: int, chunk: Json) -> bool:
        outgoing = self._outgoing[place]
        reply = outgoing.reply
        try:
            self._sender.take(outgoing, chunk, self._idle)
        except EngineError as error:
            reply.error = error
            outgoing.meter.stop(error)
        else:
            self._progress(self._calls[place], reply)
            ended = reply.finish_reason is not None
            if self._sender.cuts(outgoing) and not ended:
                self._deliver(place, outgoing)
                return False
            if not ended:
                return True
            outgoing.meter.finish()
        # Samples that end in one read are delivered together, so that none is bought for a vote that is over.
        asyncio.get_running_loop().call_soon(self._deliver_early, place, outgoing)
        return True

    def _deliver_early(self, place: int, outgoing: EngineRequest) -> None:
        """Once all have ended they wait for the total, and the connection can then be used again."""
        if self._task.done() or all(other.meter.whole for other in self._outgoing):
            return
        assert self._slot is not None
        self._slot.give_back()
        self._deliver(place, outgoing)
        if all(result.done() for result in self._results):
            self._task.cancel()

    def _doubt(self, looks: int) -> None:
        """It looks twice, since the event loop may have stalled while the other events arrived."""
        if len(self._heard) > 1 or self._task.done():
            return
        if looks > 1:
            asyncio.get_running_loop().call_later(GRACE / 10, self._doubt, looks - 1)
            return
        for place, outgoing in enumerate(self._outgoing):
            if place not in self._heard and not self._results[place].done():
                assert self._slot is not None
                self._slot.give_back()
                outgoing.meter.void()
                self._deliver(place, None)

    def _end(self, failure: EngineError | None) -> None:
        if self._timer is not None:
            self._timer.cancel()
        for place, outgoing in enumerate(self._outgoing):
            reply = outgoing.reply
            if self._results[place].done() or reply.error is not None:
                self._deliver(place, outgoing)
                continue
            if place in self._heard and reply.finish_reason is not None:
                outgoing.meter.finish()
            elif place in self._heard:
                reply.error = failure or EngineError("The engine stopped before the sample ended.")
                reply.again = len(self._heard) > 1
            elif failure is not None and (failure.status in OVERLOADED or not (place or failure.refused)):
                reply.error = failure
            else:
                outgoing.meter.void()
                continue
            self._deliver(place, outgoing)
        for place in range(len(self._calls)):
            self._deliver(place, None)

    def _deliver(self, place: int, outgoing: EngineRequest | None) -> None:
        if not self._results[place].done():
            self._results[place].set_result(outgoing)
