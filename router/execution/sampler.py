"""Makes one request's calls at the engines."""

import logging
import time
from collections.abc import Hashable, Sequence
from contextlib import aclosing
from functools import lru_cache, partial

from msgspec.structs import replace

from thinkrate.estimators.difficulty.signals import signals
from thinkrate.policies.calls import Call, Continue, PluginCheck, Score
from thinkrate.router.engines.client import Engine, EngineError, Json
from thinkrate.router.engines.fleet import Fleet
from thinkrate.router.engines.streams import IdleTimer
from thinkrate.router.execution.charges import Charge, Meters, total
from thinkrate.router.execution.continuation.continued import Continued
from thinkrate.router.execution.continuation.penalty import has_plugin
from thinkrate.router.execution.continuation.rendering import CLOSE
from thinkrate.router.execution.relay import Relay
from thinkrate.router.execution.replies.logprobs import has_logprobs, overthought
from thinkrate.router.execution.replies.reading import AnswerReader
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.execution.replies.stops import callers_stops, can_hold, ended_unanswered
from thinkrate.router.execution.requests.body import CallOptions
from thinkrate.router.execution.requests.engine_requests import EngineRequest, EngineRequests
from thinkrate.router.execution.requests.refusals import MakeRequest, refused_field, send_adapting
from thinkrate.router.execution.scorers.judge import rating
from thinkrate.router.execution.scorers.registry import ScorerRegistry
from thinkrate.router.execution.scorers.scoring import Scoring
from thinkrate.router.execution.sending.batches import batch_body, share_out
from thinkrate.router.execution.sending.sender import OnProgress, Sender
from thinkrate.router.execution.sending.shared_request import SharedRequest
from thinkrate.router.query import Query

log = logging.getLogger(__name__)

CUT = ("length", "repetition")
ABORTED = (None, "abort", "error", "insufficient_system_resource")
NO_SCORERS = ScorerRegistry()
ONLY_REASONING = (
    "The engine put a whole reply in the reasoning field, so it is returned as the content too. "
    "Check the engine's reasoning parser."
)
NO_LOGPROBS = "The engine gave no logprobs, so the scorer 'logprob' has nothing to go by."
FIELD_REFUSED = (
    "The model {model!r} refused `{field}`. If its tier can do without that, add it to its `drop`."
)
THINKING_IGNORED = (
    "The engine ignored `thinking_token_budget`, which needs its reasoning parser. "
    "The strategy budget_forcing caps thinking without one."
)


class Sampler:
    def __init__(
        self,
        query: Query,
        fleet: Fleet,
        engine: Engine,
        reader: AnswerReader,
        call_options: CallOptions,
        scorers: ScorerRegistry = NO_SCORERS,
        warnings: list[str] | None = None,
        replies: dict[Call, Reply] | None = None,
        meters: Meters | None = None,
    ) -> None:
        self.query, self.fleet, self.reader, self.call_options = query, fleet, reader, call_options
        self.relay: Relay | None = None
        self.engine = engine
        """A query's calls stay on one engine, which has its prompt cached, until that engine fails."""
        self.replies = {} if replies is None else replies
        self.warnings = [] if warnings is None else warnings
        self.meters = meters or Meters()
        self.scoring = Scoring(query, scorers, self.warnings)
        self._requests = EngineRequests(query, self.replies)
        self._sender = Sender(query, self.meters, partial(_warn, self.warnings, engine.name))
        self._joinable: dict[Hashable, SharedRequest] = {}
        self._failed: set[Engine] = set()

    def sibling(self, query: Query, engine: Engine) -> "Sampler":
        """A sampler for the same request's calls that go to another tier, or have other fields."""
        common = self.scoring.scorers, self.warnings, self.replies, self.meters
        sampler = Sampler(query, self.fleet, engine, self.reader, self.call_options, *common)
        sampler.relay = self.relay
        return sampler

    def charge(self, call: Call | None = None) -> Charge:
        """What the request has cost so far, on every tier; or one of its calls."""
        charges = self.meters.charges()
        return total(*charges.values()) if call is None else charges.get(call, Charge())

    async def perform(self, call: Call, progress: OnProgress) -> Reply:
        """Make one call. A failure is in the reply, not raised."""
        task = call.spec.task
        if isinstance(task, Score):
            return await self._score(call, task, progress)
        engine, call_options, began = self.engine, self.call_options.of(call), time.monotonic()
        shares, self.replies[call] = self._shares(call, call_options), Reply()
        # A client that has been sent a fragment of thinking cannot be sent another sample in its place.
        self._requests.holds_stop |= (
            self.relay is not None and self.relay.whole and engine.provider.inline_thinking
        )
        try:
            if isinstance(task, PluginCheck):
                reply = self.replies[call]
                reply.score, reply.end = await has_plugin(engine, self.query.model), "finished"
                return reply
            outgoing = await self._join(call, call_options, progress) if shares else None
            if outgoing is None:
                make = partial(self._requests.make, call, engine, call_options)
                outgoing = await self._send(make, call, progress)
            self.replies[call] = outgoing.reply
            if outgoing.reply.error is not None:
                raise outgoing.reply.error
            await self._finish(outgoing, call, progress)
        except EngineError as error:
            reply = self.replies[call]
            reply.end, reply.error = "failed", error
            if not (error.refused or reply.again):
                self._fail_over(engine, error)
            elif self.query.tiers and (field := refused_field(error, self.query)):
                error.param = error.param or field
                self._warn(FIELD_REFUSED.format(model=self.query.model, field=field))
            progress(call, reply)
        finally:
            self.replies[call].seconds = time.monotonic() - began
        return self.replies[call]

    def joins(self, call: Call) -> bool:
        """Whether a score, or a step of a search, may share a request. Nothing may then cut it short."""
        task = call.spec.task
        if isinstance(task, Score):
            return task.scorer not in self.scoring.scorers.judges
        return isinstance(task, Continue) and self.query.options.deadline is None and self._batches(call)

    async def perform_together(self, calls: Sequence[Call], progress: OnProgress) -> None:
        """Make like calls in one request. Any that are then without a reply are left to be made alone."""
        if isinstance(calls[0].spec.task, Score):
            self.replies |= await self.scoring.score(calls)
            return
        engine, call_options, began = self.engine, replace(self.call_options, chunk=None), time.monotonic()
        try:
            requests = [await self._requests.make(call, engine, call_options) for call in calls]
            body = batch_body(requests)
            if body is None or not engine.slots.has_room(
                len(calls), self.query.caller.name, self.query.batch
            ):
                return
            idle = IdleTimer(engine.idle)
            chunks = self._sender.chunks(requests, body, call_options.background, idle, engine.decode)
            async with aclosing(chunks):
                (response,) = [response async for response, _ in chunks]
            share_out(response, requests)
        except EngineError:
            return
        for outgoing, call in zip(requests, calls, strict=True):
            if outgoing.reply.finish_reason in ABORTED:
                outgoing.meter.void()
                continue
            outgoing.meter.finish()
            self.replies[call], outgoing.reply.seconds = outgoing.reply, time.monotonic() - began
            await self._finish(outgoing, call, progress)

    def can_retry(self, call: Call, reply: Reply) -> bool:
        """Whether a call can be made again unnoticed: in another way, or on another engine."""
        error = reply.error
        if reply.again:
            return True
        if error is None or error.refused or reply.relayed or isinstance(call.spec.task, Score):
            return False
        return self.engine not in self._failed

    def _batches(self, call: Call) -> bool:
        """A budget could not bear the whole request's failure, and seeded samples need a seed each."""
        unbounded = call.owner.is_root and call.owner.ledger.limits.budget is None
        return self.engine.provider.batches and unbounded and self.query.request.seed is None

    def _shares(self, call: Call, call_options: CallOptions) -> bool:
        if call in self.replies or self._requests.holds_stop:
            return False
        if isinstance(call.spec.task, Continue) or (
            self.relay is not None and (self.relay.whole or not call.index)
        ):
            return False
        streamed = call_options.chunk is not None
        return (call.spec.together or (call_options.shared and streamed)) and self._batches(call)

    async def _join(
        self, call: Call, call_options: CallOptions, progress: OnProgress
    ) -> EngineRequest | None:
        spec = call.spec
        key = spec.task, id(spec.params), spec.logprobs, spec.penalty, call.limit, call_options.chunk
        if key not in self._joinable:
            closed = partial(self._joinable.pop, key)
            self._joinable[key] = SharedRequest(
                self._requests, self._sender, self.engine, call_options, progress, closed
            )
        return await self._joinable[key].join(call)

    def _fail_over(self, engine: Engine, error: EngineError) -> None:
        self.fleet.failed(engine, self.query.model, error, self.query.caller.name)
        self._failed.add(engine)
        if engine is self.engine:
            self.engine = self.fleet.pick(self.query.model, self._failed) or engine

    async def _send(self, make: MakeRequest, call: Call, progress: OnProgress) -> EngineRequest:
        send = partial(
            self._sender.send, batch=self.call_options.background, progress=progress, relay=self.relay
        )
        return await send_adapting(make, send, self._requests)

    async def _finish(self, outgoing: EngineRequest, call: Call, progress: OnProgress) -> None:
        reply = outgoing.reply
        for warning in outgoing.concessions.warnings(outgoing.meter.model):
            self._warn(warning)
        if isinstance(reply, Continued):
            reply.settle()
        elif await self._stopped_while_thinking(outgoing, call):
            self._requests.holds_stop = reply.again = True
            reply.finish_reason, reply.end = "length", "cut"
            progress(call, reply)
            return
        elif overthought(reply, outgoing.body):
            self._warn(THINKING_IGNORED)
        reply.close_tool_calls(
            outgoing.meter.limit, named_by_caller=isinstance(self.query.request.tool_choice, dict)
        )
        if call.spec.logprobs and reply.tokens and not has_logprobs(reply):
            self._warn(NO_LOGPROBS)
        if (
            outgoing.answer_room
            and reply.finish_reason == "length"
            and reply.tokens + outgoing.answer_room == call.limit
        ):
            await self._pass_on(call, reply, await self._requests.use_room(outgoing, call))
        if reply.finish_reason in ABORTED:
            raise EngineError("The engine stopped before the sample ended.")
        reply.end = "cut" if reply.forced or reply.finish_reason in CUT else "finished"
        progress(call, reply)
        paused = isinstance(reply, Continued) and reply.stop is not None
        if (reply.end == "finished" or reply.forced) and not (paused or call.spec.aside):
            await self._read(call, reply)

    async def _stopped_while_thinking(self, outgoing: EngineRequest, call: Call) -> bool:
        """Whether the engine may have met the caller's `stop` in the thinking."""
        reply, field = outgoing.reply, outgoing.engine.provider.stop_field
        if not (
            outgoing.body.get("stop")
            and reply.finish_reason == "stop"
            and can_hold(callers_stops(self.query))
        ):
            return False
        if reply.relayed and reply.text().strip():
            return False
        if ended_unanswered(reply):
            return True
        matched = field is None or isinstance(reply.extras.get(field), str)
        untagged = not (reply.reasoning or reply.tool_calls or CLOSE in reply.text())
        return matched and untagged and await self._requests.opens_thinking(call, outgoing.engine)

    async def _pass_on(self, call: Call, reply: Reply, choice: Json | None) -> None:
        """More of a reply that the client has been sent so far."""
        if choice is not None and self.relay is not None and reply.relayed:
            await self.relay.pass_on(call, reply, choice)

    async def _read(self, call: Call, reply: Reply) -> None:
        if reply.reasoning and not (reply.text() or reply.tool_calls or reply.text("refusal")):
            self._warn(ONLY_REASONING)
            await self._pass_on(
                call, reply, reply.add({"choices": [{"delta": {"content": reply.reasoning}}]})
            )
        if self.call_options.signals:
            reply.signals = signals(reply.full_text, reply.token_logprobs or None)
        await self.reader.read(call, reply)

    async def _score(self, call: Call, task: Score, progress: OnProgress) -> Reply:
        if (judge := self.scoring.scorers.judges.get(task.scorer)) is None:
            self.replies |= await self.scoring.score([call])
            return self.replies[call]
        self.replies[call] = Reply()
        try:
            make = partial(self._requests.judgement, call, task, judge, self.engine, self.call_options)
            reply = (await self._send(make, call, progress)).reply
            self.scoring.enter(task, reply, rating(reply))
        except EngineError as error:
            self.scoring.enter(task, self.replies[call], None, error)
        progress(call, self.replies[call])
        return self.replies[call]

    def _warn(self, message: str) -> None:
        _warn(self.warnings, self.engine.name, message)


def _warn(warnings: list[str], upstream: str, message: str) -> None:
    if message not in warnings:
        warnings.append(message)
        _tell_operator(upstream, message)


@lru_cache(maxsize=1024)
def _tell_operator(upstream: str, message: str) -> None:
    """Once for each upstream: the fault is in its set-up, and would recur on every request."""
    log.warning("Upstream %s: %s", upstream, message)
