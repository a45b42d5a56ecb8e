"""What to send for each of a query's calls."""

import asyncio
from weakref import WeakSet

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from thinkrate.policies.calls import Ask, Call, Continue, Score
from thinkrate.router.engines.client import Engine, EngineError, Json
from thinkrate.router.execution.capabilities import NO_CONTINUATION
from thinkrate.router.execution.continuation.answer_room import use_room, written
from thinkrate.router.execution.continuation.continued import Continued
from thinkrate.router.execution.continuation.penalty import penalty_fields
from thinkrate.router.execution.continuation.rendering import RenderedPrompt, render
from thinkrate.router.execution.reply import Reply
from thinkrate.router.execution.request_body import CallOptions, call_body, chat_body
from thinkrate.router.execution.scorers.judge import Judge, judge_body
from thinkrate.router.query import Query

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
SEAM = 16
"""Tokens of the window that are left for what is put between two calls' text."""

_renders: WeakSet[Engine] = WeakSet()
"""The engines that have been seen to render a prompt, and so can be trusted to use room that is kept."""


class EngineRequest(Struct):
    engine: Engine
    path: str
    body: Json
    reply: Reply
    room: int = 0
    """Tokens of the call's limit that are kept back for an answer."""


class EngineRequests:
    def __init__(self, query: Query, replies: dict[Call, Reply]) -> None:
        self.query, self.replies = query, replies
        self._prompts: dict[bytes, RenderedPrompt] = {}
        self._turn = asyncio.Lock()

    async def make(self, call: Call, engine: Engine, call_options: CallOptions) -> EngineRequest:
        query, spec = self.query, call.spec
        chat = chat_body(query, spec)
        if spec.penalty is not None:
            chat = chat | await penalty_fields(engine, chat, spec.penalty)
        if isinstance(spec.task, Continue):
            return await self._continuation(
                call, spec.task, engine, call_body(query, chat, call, engine, call_options)
            )
        room = await self._room(call, engine) if call_options.room and not spec.aside else 0
        return EngineRequest(
            engine, CHAT, call_body(query, chat, call, engine, call_options, room), Reply(), room
        )

    async def judgement(
        self, call: Call, task: Score, judge: Judge, engine: Engine, call_options: CallOptions
    ) -> EngineRequest:
        model = self.query.model
        if judge.remote is not None:
            engine, model = judge.remote.engine, await judge.remote.model()
        chat = judge_body(self.query, task, model, engine.provider)
        return EngineRequest(engine, CHAT, call_body(self.query, chat, call, engine, call_options), Reply())

    async def use_room(self, outgoing: EngineRequest, call: Call) -> Json | None:
        """Get an answer out of a chat sample that was cut. Return the choice that this adds, if it can."""
        try:
            prompt = await self._prompt(call, outgoing.engine)
        except EngineError:
            return None
        return await use_room(
            self.query, outgoing.engine, prompt, outgoing.body, outgoing.reply, outgoing.room
        )

    async def _prompt(self, call: Call, engine: Engine) -> RenderedPrompt:
        """The prompt of the solution that a call begins or continues. Each is rendered once."""
        while isinstance(call.spec.task, Continue) and call.spec.parent is not None:
            call = call.spec.parent
        spec = call.spec
        key = msgspec.json.encode([spec.params, spec.task if isinstance(spec.task, Ask) else None])
        async with self._turn:
            if key not in self._prompts:
                self._prompts[key] = await self._render(engine, chat_body(self.query, spec))
        return self._prompts[key]

    async def _render(self, engine: Engine, chat: Json) -> RenderedPrompt:
        lacking = EngineError(f"This strategy needs {NO_CONTINUATION}.", 400, "thinkrate.strategy")
        if engine.provider.render is None:
            raise lacking
        try:
            prompt = await render(engine, chat)
        except EngineError as error:
            # An unknown model is a 404 too.
            if error.status != 404 or (engine.models and chat["model"] not in engine.models):
                raise
            if engine not in _renders:
                engine.provider = replace(engine.provider, render=None)
            raise lacking from error
        _renders.add(engine)
        return prompt

    async def _room(self, call: Call, engine: Engine) -> int:
        if call.limit is None or call.limit >= (engine.window(self.query.model) or call.limit + 1):
            return 0
        room: int = call.owner.ledger.limits.room_in(call.limit)
        if room and engine not in _renders:
            try:
                await self._prompt(call, engine)
            except EngineError:
                return 0  # If it matters, the sample itself will meet the same fault.
        return room

    async def _continuation(self, call: Call, task: Continue, engine: Engine, chat: Json) -> EngineRequest:
        """Its prompt is its parent's with that one's text added, so the engine has most of it cached."""
        prompt, parent = await self._prompt(call, engine), call.spec.parent
        earlier = None if parent is None else self.replies[parent]
        before = prompt.opening if earlier is None else written(earlier, prompt)
        reply, limit = Continued(self.query, engine.provider, prompt, before, task), call.limit
        reply.earlier = earlier
        if window := engine.window(self.query.model):
            if prompt.tokens >= window:
                message = f"The prompt has {prompt.tokens} tokens; the maximum context length is {window}."
                raise EngineError(message, 400, "messages")
            used = (
                prompt.tokens if earlier is None else earlier.usage.get("prompt_tokens", 0) + earlier.tokens
            )
            left = window - used - call.spec.leave - SEAM
            limit = min(limit or window, max(left, int(earlier is None)))
        return EngineRequest(engine, COMPLETIONS, reply.body(chat, limit, logprobs=call.spec.logprobs), reply)
