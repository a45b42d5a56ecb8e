"""The live driver: a strategy run against engines, as `replay` runs it against recordings."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Protocol

from thinkrate.policies.calls import Call, Score
from thinkrate.policies.episode import NEVER, Episode
from thinkrate.policies.ledger import Stop
from thinkrate.router.engines.client import EngineError
from thinkrate.router.execution.continuation.continued import Continued
from thinkrate.router.execution.replies.logprobs import logprob_sum
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.execution.requests.concessions import SETTINGS
from thinkrate.router.execution.requests.refusals import refused_field
from thinkrate.router.execution.sampler import Sampler
from thinkrate.router.execution.sending.batches import alike
from thinkrate.router.execution.sending.sender import OnProgress
from thinkrate.router.query import Query, Request

TOO_SLOW = 504


class CallMaker(Protocol):
    """An engine's sampler, or a student's."""

    async def perform(self, call: Call, progress: OnProgress, /) -> Reply: ...

    def can_retry(self, call: Call, reply: Reply, /) -> bool: ...


class CallGate:
    """Decides when each of a request's calls may reach an engine. This one lets all through."""

    async def enter(self, call: Call) -> None:
        pass

    def enter_together(self, calls: Sequence[Call]) -> bool:
        """Let all in at once, or none."""
        return True

    def leave(self, call: Call) -> None:
        """It is harmless for a call that never entered."""


OPEN = CallGate()


class LiveDriver:
    def __init__(
        self,
        episode: Episode,
        sampler: Sampler,
        *,
        linger: bool = False,
        sampler_for: Callable[[Call], CallMaker] | None = None,
    ) -> None:
        self.episode, self.sampler = episode, sampler
        self.sampler_for = sampler_for or (lambda _: sampler)
        """`sampler` is the reference's. Other tiers have their own, which share its replies."""
        self.gate = OPEN
        self.linger = linger
        """Let the calls that the strategy cancels run on to their ends, for an audit."""
        self.tasks: dict[Call, asyncio.Task[None]] = {}
        self._batches: dict[Call, list[Call]] = {}
        self._launched = 0
        self._alarm = NEVER
        self._woken = asyncio.Event()

    async def run(self, seconds: float | None = None) -> None:
        """Drive the episode to its outcome. However this ends, every call is settled."""
        timer = (
            None
            if seconds is None
            else asyncio.get_running_loop().call_later(seconds, self.stop, Stop.DEADLINE)
        )
        try:
            self._step()
            while self.episode.outcome is None:
                await self._woken.wait()
                self._step()
        except BaseException:
            self.stop(Stop.ABANDONED)
            self.close()
            raise
        finally:
            if timer is not None:
                timer.cancel()

    def stop(self, reason: Stop) -> None:
        self.episode.stop(reason)
        self._woken.set()

    def close(self) -> None:
        for task in self.tasks.values():
            task.cancel()

    def _step(self) -> None:
        self._woken.clear()
        episode = self.episode
        if self.sampler.reader.revised:
            self.sampler.reader.revised = False
            episode.recount()
        ask = episode.advance()
        while ask is not None:
            ask = episode.advance(ask.model.predict([ask.row])[0])
        self._alarm = episode.alarm()
        for call, task in list(self.tasks.items()):
            if task.done():
                del self.tasks[call]
                task.result()
            elif not call.open and not self.linger:
                del self.tasks[call]
                if not any(other.open for other in self._batches.get(call, ())):
                    task.cancel()
        self._launch(episode.ledger.calls[self._launched :])

    def _give_up(self, call: Call) -> None:
        """The call has outlasted its patience."""
        if call.open and not call.relayed:
            reply = self.sampler.replies.setdefault(call, Reply())
            reply.end, reply.error = "failed", EngineError("It gave no reply in time.", TOO_SLOW)
            if isinstance(call.spec.task, Score):
                self.sampler.scoring.enter(call.spec.task, reply, None, reply.error)
            self._settle(call, reply)
            self.tasks.pop(call).cancel()
            self._woken.set()

    def _launch(self, calls: list[Call]) -> None:
        self._launched += len(calls)
        joined = []
        for call in calls:
            call.lag = 0
            if call.spec.together and self.sampler_for(call) is self.sampler and self.sampler.joins(call):
                joined.append(call)
            else:
                self.tasks[call] = asyncio.create_task(self._make(call))
        for batch in alike(joined) if joined else ():
            self.tasks |= dict.fromkeys(batch, asyncio.create_task(self._make_together(batch)))
            self._batches |= dict.fromkeys(batch, batch)

    async def _make_together(self, calls: list[Call]) -> None:
        try:
            if self.gate.enter_together(calls):
                await self._share_request(calls)
            if left := [call for call in calls if call.open]:
                await asyncio.gather(*map(self._make, left))
        finally:
            self._woken.set()

    async def _share_request(self, calls: list[Call]) -> None:
        replies = self.sampler.replies
        try:
            await self.sampler.perform_together(calls, self._progress)
            for call in calls:
                if call.open and call in replies:
                    self._settle(call, replies[call])
        finally:
            for call in calls:
                self.gate.leave(call)

    async def _make(self, call: Call) -> None:
        timer = None
        try:
            await self.gate.enter(call)
            if call.spec.patience is not None:
                timer = asyncio.get_running_loop().call_later(call.spec.patience, self._give_up, call)
            sampler = self.sampler_for(call)
            reply = await sampler.perform(call, self._progress)
            while call.open and sampler.can_retry(call, reply) and self.episode.ledger.restart(call):
                reply = await sampler.perform(call, self._progress)
            if call.open:
                self._settle(call, reply)
        finally:
            if timer is not None:
                timer.cancel()
            self.gate.leave(call)
            self._woken.set()

    def _settle(self, call: Call, reply: Reply) -> None:
        assert reply.end is not None
        call.answer, call.group, call.signals = reply.answer, reply.group, reply.signals
        call.text, call.score, spec = reply.full_text, reply.score, call.spec
        if spec.logprobs:
            call.logprob = logprob_sum(reply)
        if isinstance(reply, Continued):
            call.stop = reply.stop
            if call.logprob is not None and spec.parent is not None:
                call.logprob += spec.parent.logprob or 0.0
        tiers, own = self.episode.context.tiers, spec.parent is None and not spec.aside
        if len(tiers) > 1 and own and _is_empty(reply, self.sampler.query):
            reply.end, reply.error = "failed", EngineError("The model's reply is empty.")
        call.seconds = reply.seconds
        call.fault = _fault(reply.error, self.sampler.query) if reply.error else None
        # A cheap tier, or what a strategy builds on a sample, may be refused where the request is not.
        if reply.error is not None and reply.error.refused and own and tiers[spec.tier] is tiers[-1]:
            self.episode.ledger.close(Stop.REFUSED)
        elif reply.error is not None and len(tiers) > 1 and not spec.aside:
            warning = (
                f"The tier {tiers[spec.tier].name!r} failed ({reply.error.status}), and was passed over."
            )
            if warning not in self.sampler.warnings:
                self.sampler.warnings.append(warning)
        self.episode.settle(call, reply.end)

    def _progress(self, call: Call, reply: Reply) -> None:
        if not call.open:
            return
        step, call.tokens = reply.tokens - call.tokens, reply.tokens
        call.prompt_tokens = reply.usage.get("prompt_tokens") or 0
        if details := reply.usage.get("prompt_tokens_details"):
            call.cached_tokens = min(details.get("cached_tokens", 0), call.prompt_tokens)
        if reply.finish_reason is not None:
            call.lag = 0
        elif call.tokens <= 1:  # vLLM sends the first token at once, whatever the size of later chunks.
            call.lag = self.sampler.call_options.of(call).chunk or 0
        elif step:
            call.lag = step
        # A mark that a sample passes in its last chunk is struck when that sample is settled.
        if call.start + call.tokens > self._alarm and reply.finish_reason is None:
            self.episode.tick(self._alarm)
            self._woken.set()


def _is_empty(reply: Reply, query: Query) -> bool:
    """A model may rightly have nothing to add to a tool's result, or meet the caller's `stop` at once."""
    if reply.finish_reason != "stop" or reply.end != "finished" or reply.text().strip():
        return False
    if reply.size > len(reply.text()) + len(reply.reasoning):  # It has a call, a refusal or audio.
        return False
    return query.turns[-1][0] == "user" and not query.request.stop


def _fault(error: EngineError, query: Query) -> str:
    """A caller may give a field any name, so only the APIs' own are quoted."""
    if (field := refused_field(error, query)) in (*SETTINGS, *Request.__struct_fields__):
        return f"it refuses the request field `{field}`"
    return "it is too slow" if error.status == TOO_SLOW else f"it fails with the status {error.status}"
