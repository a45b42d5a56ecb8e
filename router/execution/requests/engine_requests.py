"""What to send for each of a query's calls."""

import asyncio
from collections.abc import Callable
from functools import cached_property

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from thinkrate.policies.calls import Ask, Call, Continue, Score
from thinkrate.router.engines.client import Engine, EngineError, Json
from thinkrate.router.engines.endpoint import CHAT, COMPLETIONS, RESPONSES
from thinkrate.router.engines.payload import Encoder
from thinkrate.router.engines.providers import Provider
from thinkrate.router.execution.capabilities import NO_CONTINUATION
from thinkrate.router.execution.charges import Meter
from thinkrate.router.execution.continuation.answer_room import use_room, written
from thinkrate.router.execution.continuation.continued import Continued
from thinkrate.router.execution.continuation.penalty import penalty_fields
from thinkrate.router.execution.continuation.rendering import RenderedPrompt, plain_prompt, render
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.execution.replies.stops import StopFilter, callers_stops, can_hold
from thinkrate.router.execution.requests import responses_api
from thinkrate.router.execution.requests.body import (
    CallerTurns,
    CallOptions,
    call_body,
    callers_body,
    chat_body,
)
from thinkrate.router.execution.requests.history import origin_of
from thinkrate.router.execution.scorers.judge import Judge, conversation_text, judge_body
from thinkrate.router.query import Query

SEAM = 16
"""Tokens of the window that are left for what is put between two calls' text."""
WATCHED = 256
"""Tokens to a chunk, for a sample that is streamed only to keep count of it."""
SLOWEST = 2
"""Tokens a second."""
TEMPLATE_SWITCHES = ("chat_template_kwargs", "reasoning_effort", "thinking", "continue_final_message")


class EngineRequest(Struct):
    engine: Engine
    path: str
    body: Json
    encoder: Encoder
    meter: Meter
    answer_room: int = 0
    """Tokens of the call's limit that are kept back for an answer."""
    stops: StopFilter | None = None
    as_chat: Callable[[Json], Json] | None = None

    @property
    def reply(self) -> Reply:
        return self.meter.reply

    def twin(self, call: Call, reply: Reply) -> "EngineRequest":
        """For another sample of the same request to the engine."""
        meter = self.meter
        return replace(self, meter=Meter(call, reply, self.engine, meter.model, meter.chunk, meter.limit))


class CommonBody(Struct):
    """The caller's request in one engine's terms."""

    body: Json
    conversation: CallerTurns
    encoder: Encoder


class EngineRequests:
    """Makes each call's request. What a refusal shows is kept here, and so reaches no other query."""

    def __init__(self, query: Query, replies: dict[Call, Reply]) -> None:
        self.query, self.replies = query, replies
        self.holds_stop = False
        """Whether the router applies the caller's `stop`, in place of the engine."""
        self.on_responses: set[Engine] = set()
        self.without_logprobs: set[Engine] = set()
        self._origin, self._stops = origin_of(query), callers_stops(query)
        self._commons: dict[tuple[str, bool], CommonBody] = {}
        self._prompts: dict[bytes, RenderedPrompt] = {}
        self._turn = asyncio.Lock()

    def reply(self) -> Reply:
        return Reply(keeps_logprobs=bool(self.query.request.logprobs), origin=self._origin)

    async def make(
        self, call: Call, engine: Engine, call_options: CallOptions, most: int | None = None
    ) -> EngineRequest:
        """`most` is a limit below the call's own, which the engine has refused."""
        query, spec, provider = self.query, call.spec, self._provider(engine, self.query.model)
        if call_options.chunk is not None and call_options.chunk > _longest_chunk(engine):
            call_options = replace(call_options, chunk=_longest_chunk(engine))
        raw = isinstance(spec.task, Continue)
        responses = not raw and (
            engine in self.on_responses or responses_api.needs_responses(provider, query.body)
        )
        common = self._common(provider, responses)
        chat = chat_body(common.body, common.conversation, spec)
        if spec.penalty is not None:
            chat = chat | await penalty_fields(engine, chat, spec.penalty)
        if isinstance(spec.task, Continue):
            chat = call_body(query, chat, call, provider, call_options, None)
            return await self._continuation(call, spec.task, engine, chat, common.encoder, call_options.chunk)
        room = await self._room(call, engine) if call_options.answer_room and not (spec.aside or most) else 0
        limit, stops = most or _binding(call.limit, engine, query.model, room), None
        if chat.get("stop") and can_hold(self._stops) and (self.holds_stop or responses):
            keeps = bool(chat.get("include_stop_str_in_output"))
            stops = StopFilter(self._stops, opened=await self.opens_thinking(call, engine), keeps=keeps)
        if call_options.chunk is None and self._must_stream(provider, holds=stops is not None):
            call_options = replace(
                call_options, chunk=min(SEAM if stops else WATCHED, _longest_chunk(engine))
            )
        body = call_body(query, chat, call, provider, call_options, limit)
        meter = Meter(call, self.reply(), engine, query.model, call_options.chunk, limit)
        if responses:
            body, as_chat = responses_api.call_fields(body), responses_api.AsChat(engine).chunk
            return EngineRequest(engine, RESPONSES, body, common.encoder, meter, 0, stops, as_chat)
        if stops is not None:
            del body["stop"]
        return EngineRequest(engine, CHAT, body, common.encoder, meter, room, stops)

    async def judgement(
        self,
        call: Call,
        task: Score,
        judge: Judge,
        engine: Engine,
        call_options: CallOptions,
        most: int | None,
    ) -> EngineRequest:
        model = self.query.model
        if judge.remote is not None:
            engine, model = judge.remote.engine, await judge.remote.model()
        (conversation, encoder), provider = self._judged, self._provider(engine, model)
        chat = judge_body(conversation, task, model, provider)
        limit = most or _binding(call.limit, engine, model)
        body = call_body(self.query, chat, call, provider, call_options, limit)
        return EngineRequest(
            engine, CHAT, body, encoder, Meter(call, Reply(), engine, model, call_options.chunk, limit)
        )

    async def use_room(self, outgoing: EngineRequest, call: Call) -> Json | None:
        """Get an answer out of a chat sample that was cut. Return the choice that this adds, if it can."""
        try:
            prompt = await self._prompt(call, outgoing.engine)
        except EngineError:
            return None
        outgoing.meter.reserved = outgoing.answer_room
        choice = await use_room(
            self.query, outgoing.engine, prompt, outgoing.body, outgoing.reply, outgoing.answer_room
        )
        outgoing.meter.reserved = 0
        return choice

    async def opens_thinking(self, call: Call, engine: Engine) -> bool:
        """Whether the prompt opens the thinking, so that a reply has no tag to say that it is thinking."""
        if (plain := await plain_prompt(engine, self.query.model, self.query.caller.name)) is None:
            return False
        if not any(map(self.query.body.get, TEMPLATE_SWITCHES)):
            return bool(plain.opening)
        try:
            return bool((await self._prompt(call, engine)).opening)
        except EngineError:
            return False

    @cached_property
    def _judged(self) -> tuple[str, Encoder]:
        return conversation_text(self.query), Encoder({})

    def _provider(self, engine: Engine, model: str) -> Provider:
        provider = engine.provider_for(model)
        return replace(provider, logprobs=False) if engine in self.without_logprobs else provider

    def _common(self, provider: Provider, responses: bool) -> CommonBody:
        if (key := (provider.kind, responses)) not in self._commons:
            if responses:
                provider = replace(provider, signed_fields=("reasoning_details",))
            body = callers_body(self.query, provider)
            body = responses_api.common_fields(body) if responses else body
            self._commons[key] = CommonBody(body, CallerTurns(body), Encoder(body))
        return self._commons[key]

    def _must_stream(self, provider: Provider, *, holds: bool) -> bool:
        """A key is charged what its sample has made when it hangs up, which only a running count can tell."""
        query = self.query
        # vLLM's streams take these badly, or not at all.
        if query.request.tools or "prompt_logprobs" in query.body:
            return False
        return holds or bool(query.caller.cache_salt and provider.running_count and provider.coarse_chunks)

    async def _prompt(self, call: Call, engine: Engine) -> RenderedPrompt:
        """The prompt of the solution that a call begins or continues. Each is rendered once."""
        while isinstance(call.spec.task, Continue) and call.spec.parent is not None:
            call = call.spec.parent
        spec = call.spec
        key = msgspec.json.encode([spec.params, spec.task if isinstance(spec.task, Ask) else None])
        async with self._turn:
            if key not in self._prompts:
                common = self._common(engine.provider, responses=False)
                self._prompts[key] = await self._render(
                    engine, chat_body(common.body, common.conversation, spec)
                )
        return self._prompts[key]

    async def _render(self, engine: Engine, chat: Json) -> RenderedPrompt:
        lacking = EngineError(f"This strategy needs {NO_CONTINUATION}.", 400, "thinkrate.strategy")
        if engine.provider_for(chat["model"]).render is None:
            raise lacking
        try:
            return await render(engine, chat, self.query.caller.name)
        except EngineError as error:
            # An unknown model is a 404 too.
            if error.status != 404 or (engine.models and not engine.listed(chat["model"])):
                raise
            await plain_prompt(engine, chat["model"], self.query.caller.name)
            raise lacking from error

    async def _room(self, call: Call, engine: Engine) -> int:
        """None is kept on an engine that could not use it."""
        if call.limit is None or _binding(call.limit, engine, self.query.model) is None:
            return 0
        room: int = call.owner.ledger.limits.room_in(call.limit)
        return room if room and await plain_prompt(engine, self.query.model, self.query.caller.name) else 0

    async def _continuation(
        self, call: Call, task: Continue, engine: Engine, chat: Json, encoder: Encoder, chunk: int | None
    ) -> EngineRequest:
        """Its prompt is its parent's with that one's text added, so the engine has most of it cached."""
        prompt, parent = await self._prompt(call, engine), call.spec.parent
        earlier = None if parent is None else self.replies[parent]
        before = prompt.opening if earlier is None else written(earlier, prompt)
        reply, limit = Continued(self.query, engine.provider, prompt, before, task), call.limit
        reply.earlier = earlier
        if window := engine.window(self.query.model):
            if prompt.tokens >= window:
                message = f"The prompt has {prompt.tokens} tokens; the maximum context length is {window}."
                raise EngineError(message, 400, "messages", code="context_length_exceeded")
            used = (
                prompt.tokens if earlier is None else earlier.usage.get("prompt_tokens", 0) + earlier.tokens
            )
            left = window - used - call.spec.leave - SEAM
            limit = min(limit or window, max(left, int(earlier is None)))
        body = reply.body(chat, limit, logprobs=call.spec.logprobs)
        meter = Meter(call, reply, engine, self.query.model, chunk, body["max_tokens"])
        return EngineRequest(engine, COMPLETIONS, body, encoder, meter)


def _longest_chunk(engine: Engine) -> int:
    """A sample that is running must not look idle between its chunks."""
    return max(1, int(engine.idle * SLOWEST))


def _binding(limit: int | None, engine: Engine, model: str, room: int = 0) -> int | None:
    """A limit as large as the window binds nothing, and vLLM refuses a larger one."""
    return limit - room if limit is not None and limit < (engine.window(model) or limit + 1) else None
