"""`POST /v1/completions` and `/v1/embeddings`: one call at an engine, under the same limits as a chat."""

import time
from contextlib import aclosing
from typing import Annotated, Any, TypeVar

import aiohttp
import msgspec
from fastapi import APIRouter, Request, Response
from msgspec import Meta, Struct

from thinkrate.estimators.errors import InputError
from thinkrate.router.engines.client import Engine, EngineError, Json
from thinkrate.router.engines.errors import Rejected, Unreachable
from thinkrate.router.engines.streams import IdleTimer, events
from thinkrate.router.execution.charges import LONGEST_GUESS, TOKEN_CHARACTERS, Charge, text_tokens, total
from thinkrate.router.learning.log.episodes import PassthroughResult
from thinkrate.router.query import Count, StreamOptions, refuse_unsafe
from thinkrate.router.settings import RoutingSettings
from thinkrate.services.api.chat import DONE, ChatFormat
from thinkrate.services.api.errors import error_body_of
from thinkrate.services.api.exchange import Exchange, ResponseWriter
from thinkrate.services.api.incoming import caller_of, read_object, router_of
from thinkrate.services.api.schema import json_body

routes = APIRouter()

DEFAULT_MAX_TOKENS = 16
"""OpenAI's and vLLM's. llama.cpp and Ollama would run on without one."""
MAX_INPUTS = 2048
LONGEST_RESPONSE = 256 * 2**20
"""Bytes: room for the most embeddings, as decimals."""


class CommonFields(Struct, kw_only=True):
    """The fields that the router reads. All others go to the engine unread."""

    model: Annotated[str, Meta(min_length=1, max_length=512)]
    cache_salt: str | None = None


class Completion(CommonFields):
    prompt: str | Annotated[list[str | int | list[int]], Meta(min_length=1)]
    max_tokens: Annotated[int, Meta(ge=0, le=2**31 - 1)] | None = DEFAULT_MAX_TOKENS
    n: Count | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None


class Embedding(CommonFields):
    input: str | Annotated[list[str | int | list[int]], Meta(min_length=1)]


class Usage(Struct):
    prompt_tokens: Annotated[int, Meta(ge=0, le=2**31)] = 0
    completion_tokens: Annotated[int, Meta(ge=0, le=2**31)] | None = None


class CompletionChoice(Struct):
    text: str | None = None
    finish_reason: str | None = None


class PassthroughReply(Struct):
    """What the router reads of a response or a chunk."""

    choices: list[CompletionChoice] | None = None
    usage: Usage | None = None
    error: Any = None


F = TypeVar("F", bound=CommonFields)
_decode_reply = msgspec.json.Decoder(PassthroughReply).decode


@routes.post("/v1/completions", openapi_extra=json_body(Completion))
async def create_completion(request: Request) -> Response:
    body, fields = await _read(request, Completion)
    prompts = _batch(fields.prompt)
    samples = len(prompts) * (fields.n or 1)
    body["max_tokens"] = limit = _limit(fields, samples, router_of(request).settings)
    passthrough = Passthrough(request, "/v1/completions", body, fields, prompts)
    passthrough.samples, passthrough.limit = samples, limit
    if fields.stream:
        passthrough.usage_wanted = bool(fields.stream_options and fields.stream_options.include_usage)
        body["stream_options"] = {"include_usage": True}
    return Exchange(passthrough.run)


@routes.post("/v1/embeddings", openapi_extra=json_body(Embedding))
async def create_embedding(request: Request) -> Response:
    body, fields = await _read(request, Embedding)
    if len(inputs := _batch(fields.input)) > MAX_INPUTS:
        raise InputError(f"`input` has {len(inputs):,} items, and the most is {MAX_INPUTS:,}.", "input")
    body.pop("stream", None)
    return Exchange(Passthrough(request, "/v1/embeddings", body, fields, inputs).run)


async def _read(request: Request, kind: type[F]) -> tuple[Json, F]:
    body = await read_object(request)
    try:
        fields = msgspec.convert(body, kind)
    except msgspec.ValidationError as error:
        raise InputError.invalid(error, "request") from None
    refuse_unsafe(body)
    for name in ("thinkrate", "max_completion_tokens", "messages"):
        if body.pop(name, None) is not None:
            raise InputError(f"`{name}` applies only to /v1/chat/completions.", name)
    return body, fields


def _batch(given: str | list[Any]) -> list[Any]:
    """A list of numbers is the tokens of one text."""
    return [given] if isinstance(given, str) or all(isinstance(item, int) for item in given) else given


def _limit(fields: Completion, samples: int, settings: RoutingSettings) -> int | None:
    """The most tokens in each sample, so that together they keep to the operator's caps."""
    field = "n" if (fields.n or 1) > 1 else "prompt"
    most = min(settings.max_samples, settings.max_budget or settings.max_samples)
    if samples > most:
        raise InputError(
            f"`{field}` asks for {samples:,} samples, and this router allows at most {most}.", field
        )
    if settings.max_budget is None:
        return fields.max_tokens
    share = settings.max_budget // samples
    return share if fields.max_tokens is None else min(share, fields.max_tokens)


class Passthrough:
    def __init__(
        self, request: Request, path: str, body: Json, fields: CommonFields, texts: list[Any]
    ) -> None:
        self.path, self.body, self.fields = path, body, fields
        self.fleet, self.caller = router_of(request).fleet, caller_of(request)
        self.operations = request.app.state.operations
        self.learning = request.app.state.learning
        self.usage_wanted = False
        self.samples = 1
        self.limit: int | None = 0
        """The most tokens in each sample."""
        self.prompt_tokens = sum(map(_tokens, texts))
        self.attempts: list[Attempt] = []

    async def run(self, writer: ResponseWriter) -> None:
        model, began = self.fields.model, time.monotonic()
        failure, ended = None, False
        if self.limit is None:
            self.limit = max(engine.window(model) or LONGEST_GUESS for engine in self.fleet.serving(model))
        most = self.prompt_tokens + self.samples * self.limit
        async with self.operations.passing(self.caller, model, self.samples, most) as bill:
            try:
                await self._fail_over(writer)
                ended = True
            except EngineError as error:
                failure, ended = error, True
                if not writer.started:
                    raise
                await writer.stream(ChatFormat().failure(error_body_of(error)), last=True)
            finally:
                bill.charge = total(*(attempt.charge for attempt in self.attempts))
                result = PassthroughResult(
                    endpoint="embeddings" if isinstance(self.fields, Embedding) else "completions",
                    key=self.caller.name,
                    model=model,
                    body=self.body,
                    seconds=time.monotonic() - began,
                    prompt_tokens=bill.charge.prompt,
                    completion_tokens=bill.charge.completion,
                    error=failure,
                    abandoned=not ended,
                )
                self.learning.log_passthrough(result)

    async def _fail_over(self, writer: ResponseWriter) -> None:
        tried: list[Engine] = []
        failure = EngineError(f"No engine is available for the model {self.fields.model!r}.", 503)
        while (engine := self.fleet.pick(self.fields.model, tried)) is not None:
            self.attempts.append(attempt := Attempt(self, engine))
            try:
                return await attempt.send(writer)
            except EngineError as error:
                if error.refused or writer.started:
                    raise
                self.fleet.failed(engine, self.fields.model, error, self.caller.name)
                tried.append(engine)
                failure = error
        raise failure


class Attempt:
    """A passthrough's call to one engine, and what that cost however it ended."""

    def __init__(self, passthrough: Passthrough, engine: Engine) -> None:
        self._passthrough, self._engine = passthrough, engine
        self.charge = Charge()
        self._sent: float | None = None
        self._usage: Usage | None = None
        self._seen = 0
        self._unseen = True
        """Whether the engine may have made tokens that the router has not read."""

    async def send(self, writer: ResponseWriter) -> None:
        passthrough, engine = self._passthrough, self._engine
        body, caller = passthrough.body, passthrough.caller
        if engine.provider_for(passthrough.fields.model).cache_salt and caller.cache_salt:
            body = body | {"cache_salt": caller.cache_salt + (passthrough.fields.cache_salt or "")}
        try:
            async with engine.request(
                passthrough.path, body, key=caller.name, batch=caller.batch, on_sent=self._start
            ) as response:
                if body.get("stream"):
                    await self._relay(response, writer)
                    return
                self._count(data := await engine.read(response, LONGEST_RESPONSE))
                self._unseen = False
            await writer.whole(data)
        except (Rejected, Unreachable):
            self._sent = None
            raise
        finally:
            self.charge = self._charge()

    def _start(self, _: object) -> None:
        self._sent = time.monotonic()

    async def _relay(self, response: aiohttp.ClientResponse, writer: ResponseWriter) -> None:
        ended, runs_on = False, not self._engine.provider.cancel_saves
        self._unseen = runs_on
        idle = IdleTimer(self._engine.idle)
        async with aclosing(events(response, idle)) as stream:
            async for data in stream:
                reply = self._count(data)
                ended |= any(choice.finish_reason for choice in reply.choices or ())
                if reply.choices or self._passthrough.usage_wanted:
                    self._unseen = True  # The engine runs on while a slow client is waited for.
                    await writer.stream(b"data: %b\n\n" % data)
                    self._unseen = runs_on
                if any(choice.text for choice in reply.choices or ()):
                    idle.moved()
        self._unseen = False
        if not ended:
            raise EngineError("The engine stopped before the completion ended.")
        await writer.stream(DONE, last=True)

    def _count(self, data: bytes) -> PassthroughReply:
        try:
            reply = _decode_reply(data)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise EngineError("The engine's response is not in OpenAI's format.") from error
        if reply.error:
            self._engine.decode(data)  # Raises, with the engine's message less its key.
        self._usage = reply.usage or self._usage
        for text in filter(None, (choice.text for choice in reply.choices or ())):
            self._seen += 1 if len(text) <= TOKEN_CHARACTERS else text_tokens(text)
        return reply

    def _charge(self) -> Charge:
        passthrough, engine = self._passthrough, self._engine
        if self._sent is None:
            return Charge()
        if (usage := self._usage) is not None:
            return Charge(usage.prompt_tokens, usage.completion_tokens or 0)
        each = passthrough.limit or 0
        if self._unseen and engine.provider.cancel_saves:
            each = min(each, engine.paces.tokens(passthrough.fields.model, time.monotonic() - self._sent))
        most = passthrough.samples * each
        completion = max(self._seen, most) if self._unseen else min(self._seen, most)
        return Charge(passthrough.prompt_tokens, completion, estimated=True)


def _tokens(text: str | int | list[int]) -> int:
    if isinstance(text, str):
        return text_tokens(text)
    return len(text) if isinstance(text, list) else 1
