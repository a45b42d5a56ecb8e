"""Makes one request's calls at the engines."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import aclosing
from functools import cache

import aiohttp
from msgspec.structs import replace

from thinkrate.estimators.difficulty.signals import signals
from thinkrate.policies.calls import Call, PluginCheck, Score
from thinkrate.router.engines.client import Engine, EngineError, Json
from thinkrate.router.engines.fleet import Fleet
from thinkrate.router.execution.batches import batch_body, share_out
from thinkrate.router.execution.continuation.continued import Continued
from thinkrate.router.execution.continuation.penalty import has_plugin
from thinkrate.router.execution.engine_requests import EngineRequest, EngineRequests
from thinkrate.router.execution.logprobs import has_logprobs, logprobs_in, overthought
from thinkrate.router.execution.reading import Reader
from thinkrate.router.execution.relay import Relay
from thinkrate.router.execution.reply import Reply, events
from thinkrate.router.execution.request_body import CallOptions, plainer, relent
from thinkrate.router.execution.scorers.judge import rating
from thinkrate.router.execution.scorers.registry import ScorerRegistry
from thinkrate.router.execution.scorers.scoring import Scoring
from thinkrate.router.query import Query

log = logging.getLogger(__name__)

OnProgress = Callable[[Call, Reply], None]

WHOLE_TIMEOUT = aiohttp.ClientTimeout(total=3600, sock_connect=5)
CUT = ("length", "repetition")
ABORTED = (None, "abort", "error")
NO_SCORERS = ScorerRegistry()
ONLY_REASONING = (
    "The engine put a whole reply in the reasoning field, so it is returned as the content too. "
    "Check the engine's reasoning parser."
)
LIMIT_IGNORED = "The engine ignored a token limit, so the router ended the sample itself."
NO_LOGPROBS = "The engine gave no logprobs, so the scorer 'logprob' has nothing to go by."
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
        reader: Reader,
        call_options: CallOptions,
        scorers: ScorerRegistry = NO_SCORERS,
        warnings: list[str] | None = None,
        replies: dict[Call, Reply] | None = None,
    ) -> None:
        self.query, self.fleet, self.reader, self.call_options = query, fleet, reader, call_options
        self.relay: Relay | None = None
        self.engine = engine
        """A query's calls stay on one engine, which has its prompt cached, until that engine fails."""
        self.replies = {} if replies is None else replies
        self.warnings = [] if warnings is None else warnings
        self.scoring = Scoring(query, scorers, self.warnings)
        self._requests = EngineRequests(query, self.replies)
        self._failed: set[Engine] = set()

    def sibling(self, query: Query, engine: Engine) -> "Sampler":
        """A sampler for the same request's calls that go to another tier, or have other fields."""
        sampler = Sampler(
            query,
            self.fleet,
            engine,
            self.reader,
            self.call_options,
            self.scoring.scorers,
            self.warnings,
            self.replies,
        )
        sampler.relay = self.relay
        return sampler

    async def perform(self, call: Call, progress: OnProgress) -> Reply:
        """Make one call. A failure is in the reply, not raised."""
        task = call.spec.task
        if isinstance(task, Score):
            return await self._score(call, task, progress)
        reply = self.replies[call] = Reply()
        engine, began = self.engine, time.monotonic()
        try:
            if isinstance(task, PluginCheck):
                reply.score, reply.end = await has_plugin(engine, self.query.model), "finished"
                return reply
            outgoing = await self._requests.make(call, engine, self.call_options.of(call))
            reply = self.replies[call] = outgoing.reply
            await self._generate(outgoing, call, progress)
            await self._finish(outgoing, call, progress)
        except EngineError as error:
            reply.end, reply.error = "failed", error
            if not error.refused:
                self._fail_over(engine, error)
            progress(call, reply)
        finally:
            reply.seconds = time.monotonic() - began
        return reply

    def joins(self, call: Call) -> bool:
        """Whether a call may share a request. It is not streamed, so nothing may cut it short."""
        task, query = call.spec.task, self.query
        if isinstance(task, Score):
            return task.scorer not in self.scoring.scorers.judges
        unbounded = call.owner.ledger.limits.budget is None and query.options.deadline is None
        return (
            self.engine.provider.batches and unbounded and call.owner.is_root and query.request.seed is None
        )

    async def perform_together(self, calls: Sequence[Call], progress: OnProgress) -> None:
        """Make like calls in one request. Any that are then without a reply are left to be made alone."""
        if isinstance(calls[0].spec.task, Score):
            self.replies |= await self.scoring.score(calls)
            return
        engine, call_options, began = self.engine, replace(self.call_options, chunk=None), time.monotonic()
        try:
            requests = [await self._requests.make(call, engine, call_options) for call in calls]
            if (body := batch_body(requests)) is None:
                return
            async with engine.request(requests[0].path, body, WHOLE_TIMEOUT) as response:
                answered = share_out(engine.decode(await response.read()), requests)
        except EngineError:
            return
        if answered < len(calls):
            engine.provider = replace(engine.provider, batches=False)
        made = [
            (outgoing, call)
            for outgoing, call in zip(requests, calls, strict=True)
            if outgoing.reply.finish_reason
        ]
        for outgoing, call in made:
            self.replies[call], outgoing.reply.seconds = outgoing.reply, time.monotonic() - began
        if requests[0].room:
            await asyncio.gather(*(self._finish(outgoing, call, progress) for outgoing, call in made))
        else:
            for outgoing, call in made:
                await self._finish(outgoing, call, progress)

    def can_retry(self, call: Call, reply: Reply) -> bool:
        """Whether a failed call can be made again, unnoticed, on an engine that has not failed us."""
        error = reply.error
        if error is None or error.refused or reply.relayed or isinstance(call.spec.task, Score):
            return False
        return self.engine not in self._failed

    def _fail_over(self, engine: Engine, error: EngineError) -> None:
        self.fleet.failed(engine, error)
        self._failed.add(engine)
        if engine is self.engine:
            self.engine = self.fleet.pick(self.query.model, self._failed) or engine

    async def _generate(self, outgoing: EngineRequest, call: Call, progress: OnProgress) -> None:
        if outgoing.body.get("max_tokens") == 0:  # What it continues has filled the window.
            outgoing.reply.finish_reason = "length"
            return
        engine, guessed = outgoing.engine, False
        while True:
            try:
                await self._send(outgoing, call, progress)
                break
            except EngineError as error:
                if error.status != 400 or not (
                    relent(outgoing.body, engine, error, self.query)
                    or (guessed := plainer(outgoing.body, engine))
                ):
                    raise
        if guessed:  # Only now is it clear that our fields were at fault, and not the caller's.
            engine.provider = replace(engine.provider, coarse_chunks=False, running_count=False)

    async def _send(self, outgoing: EngineRequest, call: Call, progress: OnProgress) -> None:
        engine, reply, streamed = outgoing.engine, outgoing.reply, "stream" in outgoing.body
        async with engine.request(
            outgoing.path, outgoing.body, None if streamed else WHOLE_TIMEOUT
        ) as response:
            if not streamed or response.content_type == "application/json":
                reply.add(engine.decode(await response.read()))
                return
            async with aclosing(events(response.content)) as stream:
                async for data in stream:
                    choice = reply.add(engine.decode(data))
                    progress(call, reply)
                    if choice is not None and self.relay is not None:
                        await self._pass_on(call, reply, choice)
                    if call.limit is not None and reply.passed(call.limit):
                        self._warn(LIMIT_IGNORED)
                        reply.finish_reason = reply.finish_reason or "length"
                        return

    async def _pass_on(self, call: Call, reply: Reply, choice: Json) -> None:
        assert self.relay is not None
        await self.relay.pass_on(call, reply, choice)

    async def _finish(self, outgoing: EngineRequest, call: Call, progress: OnProgress) -> None:
        reply = outgoing.reply
        if isinstance(reply, Continued):
            reply.settle()
        elif overthought(reply, outgoing.body):
            self._warn(THINKING_IGNORED)
        if call.spec.logprobs and reply.tokens and not has_logprobs(reply):
            self._warn(NO_LOGPROBS)
        if outgoing.room and reply.finish_reason == "length" and reply.tokens + outgoing.room == call.limit:
            choice = await self._requests.use_room(outgoing, call)
            if choice is not None and reply.relayed:
                await self._pass_on(call, reply, choice)
        if reply.finish_reason in ABORTED:
            reply.end, reply.error = "failed", EngineError("The engine stopped before the sample ended.")
            self._fail_over(outgoing.engine, reply.error)
        else:
            reply.end = "cut" if reply.forced or reply.finish_reason in CUT else "finished"
        progress(call, reply)
        paused = isinstance(reply, Continued) and reply.stop is not None
        if (reply.end == "finished" or reply.forced) and not (paused or call.spec.aside):
            await self._read(call, reply)

    async def _read(self, call: Call, reply: Reply) -> None:
        if not (reply.text() or reply.tool_calls or reply.text("refusal")) and reply.reasoning:
            self._warn(ONLY_REASONING)
            choice = {"delta": {"content": reply.reasoning}}
            reply.add({"choices": [choice]})
            if reply.relayed:
                await self._pass_on(call, reply, choice)
        if self.call_options.signals:
            reply.signals = signals(reply.full_text, logprobs_in(reply) or None)
        await self.reader.read(call, reply)

    async def _score(self, call: Call, task: Score, progress: OnProgress) -> Reply:
        if (judge := self.scoring.scorers.judges.get(task.scorer)) is None:
            self.replies |= await self.scoring.score([call])
            return self.replies[call]
        reply = self.replies[call] = Reply()
        try:
            outgoing = await self._requests.judgement(call, task, judge, self.engine, self.call_options)
            reply = self.replies[call] = outgoing.reply
            await self._generate(outgoing, call, progress)
            self.scoring.enter(task, reply, rating(reply))
        except EngineError as error:
            self.scoring.enter(task, reply, None, error)
        progress(call, reply)
        return reply

    def _warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            _tell_operator(self.engine.name, message)


@cache
def _tell_operator(upstream: str, message: str) -> None:
    """Once for each upstream: the fault is in its set-up, and would recur on every request."""
    log.warning("Upstream %s: %s", upstream, message)
