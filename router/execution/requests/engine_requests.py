"""What to send for each of a query's calls."""

import asyncio
import hashlib
from collections.abc import Callable, Hashable
from functools import cached_property

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from thinkrate.policies.calls import Ask, Call, Continue, Score
from thinkrate.router.engines.client import Engine, EngineError, Json
from thinkrate.router.engines.endpoint import CHAT, COMPLETIONS, MESSAGES, RESPONSES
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
from thinkrate.router.execution.requests import messages_api, responses_api
from thinkrate.router.execution.requests.body import (
    CallerTurns,
    CallOptions,
    call_body,
    callers_body,
    chat_body,
    meant_for_another,
    own_tiers,
)
from thinkrate.router.execution.requests.concessions import NONE, Concessions, settings_of
from thinkrate.router.execution.requests.history import origin_of
from thinkrate.router.execution.requests.messages_events import MessageAsChat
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
    chat: Json = {}
    """The call as a chat's, where `body` may be another API's."""
    concessions: Concessions = NONE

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
    """Makes each call's request. What a refusal shows is kept here, and so reaches no other key."""

    def __init__(self, query: Query, replies: dict[Call, Reply]) -> None:
        self.query, self.replies = query, replies
        self.holds_stop = False
        """Whether the router applies the caller's `stop`, in place of the engine."""
        self._concessions: dict[tuple[Engine, str], Concessions] = {}
        self._origin, self._stops = origin_of(query), callers_stops(query)
        self._commons: dict[Hashable, CommonBody] = {}
        self._prompts: dict[bytes, RenderedPrompt] = {}
        self._turn = asyncio.Lock()

    def reply(self) -> Reply:
        return Reply(keeps_logprobs=bool(self.query.request.logprobs), origin=self._origin)

    def concessions(self, engine: Engine, model: str) -> Concessions:
        """Those that this query has made, or else that its key's requests with the same settings needed."""
        if found := self._concessions.get((engine, model)):
            return found
        return (engine.concessions.get(self._settings, model) if engine.concessions else None) or NONE

    def concede(self, engine: Engine, model: str, concessions: Concessions) -> None:
        self._concessions[engine, model] = concessions

    def remember(self, outgoing: EngineRequest) -> None:
        """A call that had been refused has been answered."""
        if (lasting := outgoing.concessions.lasting) != NONE:
            outgoing.engine.concessions.put(self._settings, outgoing.meter.model, lasting)

    async def make(
        self, call: Call, engine: Engine, call_options: CallOptions, most: int | None = None
    ) -> EngineRequest:
        """`most` is a limit below the call's own, which the engine has refused."""
        query, spec = self.query, call.spec
        conceded = self.concessions(engine, query.model)
        provider, path = self._provider(engine, query.model, conceded, raw=isinstance(spec.task, Continue))
        if call_options.chunk is not None and call_options.chunk > _longest_chunk(engine):
            call_options = replace(call_options, chunk=_longest_chunk(engine))
        common = self._common(provider, path, conceded)
        chat = conceded.applied(chat_body(common.body, common.conversation, spec))
        if spec.penalty is not None:
            chat = chat | await penalty_fields(engine, chat, spec.penalty)
        if isinstance(spec.task, Continue):
            chat = call_body(query, chat, call, provider, call_options, None)
            outgoing = await self._continuation(
                call, spec.task, engine, chat, common.encoder, call_options.chunk
            )
            return replace(outgoing, chat=chat, concessions=conceded)
        room = await self._room(call, engine) if call_options.answer_room and not (spec.aside or most) else 0
        limit, stops = most or _binding(call.limit, engine, query.model, room), None
        if chat.get("stop") and self._holds_stop(path, conceded):
            keeps = bool(chat.get("include_stop_str_in_output"))
            stops = StopFilter(self._stops, opened=await self.opens_thinking(call, engine), keeps=keeps)
        if call_options.chunk is None and self._must_stream(provider, holds=stops is not None):
            call_options = replace(
                call_options, chunk=min(SEAM if stops else WATCHED, _longest_chunk(engine))
            )
        limit = limit or _needed_limit(engine, query.model, path)
        body = call_body(query, chat, call, provider, call_options, limit)
        if "seed" in conceded.settings:
            body.pop("seed", None)
        if stops is not None:
            del body["stop"]
        meter = Meter(call, self.reply(), engine, query.model, call_options.chunk, limit)
        outgoing = EngineRequest(engine, path, body, common.encoder, meter, room, stops, None, body, conceded)
        return outgoing if path == CHAT else _in_own_api(outgoing, common.body)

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
        (conversation, encoder), provider = self._judged, engine.provider_for(model)
        path = MESSAGES if provider.messages_api else CHAT
        chat = judge_body(conversation, task, model, provider)
        limit = most or _binding(call.limit, engine, model) or _needed_limit(engine, model, path)
        body = call_body(self.query, chat, call, provider, call_options, limit)
        meter = Meter(call, Reply(), engine, model, call_options.chunk, limit)
        outgoing = EngineRequest(engine, path, body, encoder, meter)
        return outgoing if path == CHAT else _in_own_api(outgoing, {"messages": []})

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

    @cached_property
    def _settings(self) -> str:
        digest = hashlib.blake2b(settings_of(self.query.body), digest_size=16).hexdigest()
        return f"{self.query.caller.name} {meant_for_another(self.query)} {digest}"

    def _provider(
        self, engine: Engine, model: str, conceded: Concessions, *, raw: bool
    ) -> tuple[Provider, str]:
        """What the engine can do for this query, and the API that gets it."""
        provider, body, path = engine.provider_for(model), self.query.body, CHAT
        if provider.messages_api and "functions" in body:  # Only its chat API has the older form of tools.
            provider = replace(provider, messages_api=False, signed_fields=())
        elif provider.messages_api:
            path = MESSAGES
        elif not raw and (conceded.responses or responses_api.needs_responses(provider, body)):
            provider, path = replace(provider, signed_fields=("reasoning_details",)), RESPONSES
        dropped = self.query.tiers and any("logprobs" in tier.drop for tier in own_tiers(self.query))
        # What is sent to the Responses API reasons, and so has none.
        if conceded.no_logprobs or dropped or path == RESPONSES:
            provider = replace(provider, logprobs=False, logprobs_by_model=False)
        return provider, path

    def _holds_stop(self, path: str, conceded: Concessions) -> bool:
        """The Responses API has no `stop`, and Anthropic's refuses one that is all white space."""
        blank = path == MESSAGES and any(stop.isspace() for stop in self._stops)
        return can_hold(self._stops) and (
            self.holds_stop or conceded.holds_stop or blank or path == RESPONSES
        )

    def _common(self, provider: Provider, path: str, conceded: Concessions) -> CommonBody:
        folds, loose = conceded.folds_system, conceded.loose_schemas
        key = provider.kind, path, folds, loose, conceded.short_ids, conceded.unsigned
        if key not in self._commons:
            if path == RESPONSES:
                chat = callers_body(self.query, provider, replace(conceded, responses=True))
                body = responses_api.common_fields(chat)
            else:
                body = callers_body(self.query, provider, conceded)
            if path == MESSAGES:
                body = messages_api.common_fields(body, folds_system=folds, loose_schemas=loose)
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
                common = self._common(engine.provider, CHAT, self.concessions(engine, self.query.model))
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


def _in_own_api(outgoing: EngineRequest, common: Json) -> EngineRequest:
    if outgoing.path == RESPONSES:
        body, as_chat = responses_api.call_fields(outgoing.body), responses_api.AsChat(outgoing.engine).chunk
    else:
        body, as_chat = messages_api.call_fields(outgoing.body, common["messages"]), MessageAsChat().chunk
    return replace(outgoing, body=body, as_chat=as_chat, answer_room=0)


def _needed_limit(engine: Engine, model: str, path: str) -> int | None:
    return (engine.longest_reply(model) or messages_api.LONGEST_REPLY) if path == MESSAGES else None


def _longest_chunk(engine: Engine) -> int:
    """A sample that is running must not look idle between its chunks."""
    return max(1, int(engine.idle * SLOWEST))


def _binding(limit: int | None, engine: Engine, model: str, room: int = 0) -> int | None:
    """A limit as large as the window binds nothing, and vLLM refuses a larger one."""
    return limit - room if limit is not None and limit < (engine.window(model) or limit + 1) else None
