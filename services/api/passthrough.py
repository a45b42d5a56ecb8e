"""`POST /v1/completions` and `/v1/embeddings`: one call at an engine, under the same limits as a chat."""

from contextlib import aclosing
from typing import Annotated, Any, TypeVar

import aiohttp
import msgspec
from fastapi import APIRouter, Request, Response
from msgspec import Meta, Struct

from thinkrate.estimators.errors import InputError
from thinkrate.router.engines.client import Engine, EngineError, Json
from thinkrate.router.execution.reply import CHARACTERS_A_TOKEN, events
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


class Fields(Struct, kw_only=True):
    """The fields that the router reads. All others go to the engine unread."""

    model: Annotated[str, Meta(min_length=1, max_length=512)]
    cache_salt: str | None = None


class Completion(Fields):
    prompt: str | Annotated[list[str | int | list[int]], Meta(min_length=1)]
    max_tokens: Annotated[int, Meta(ge=0, le=2**31 - 1)] | None = DEFAULT_MAX_TOKENS
    n: Count | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None


class Embedding(Fields):
    input: str | Annotated[list[str | int | list[int]], Meta(min_length=1)]


class Usage(Struct):
    prompt_tokens: int = 0
    completion_tokens: int | None = None


class Choice(Struct):
    text: str | None = None
    finish_reason: str | None = None


class PassedReply(Struct):
    """What the router reads of a response or a chunk."""

    choices: list[Choice] | None = None
    usage: Usage | None = None
    error: Any = None


F = TypeVar("F", bound=Fields)
_decode_answer = msgspec.json.Decoder(PassedReply).decode


@routes.post("/v1/completions", openapi_extra=json_body(Completion))
async def create_completion(request: Request) -> Response:
    body, fields = await _read(request, Completion)
    prompts = _batch(fields.prompt)
    limit = _limit(fields, len(prompts) * (fields.n or 1), router_of(request).settings)
    body["max_tokens"] = limit
    passage = Passage(request, "/v1/completions", body, fields, prompts)
    if fields.stream:
        passage.usage_wanted = bool(fields.stream_options and fields.stream_options.include_usage)
        body["stream_options"] = {"include_usage": True}
    return Exchange(passage.run)


@routes.post("/v1/embeddings", openapi_extra=json_body(Embedding))
async def create_embedding(request: Request) -> Response:
    body, fields = await _read(request, Embedding)
    if len(inputs := _batch(fields.input)) > MAX_INPUTS:
        raise InputError(f"`input` has {len(inputs):,} items, and the most is {MAX_INPUTS:,}.", "input")
    body.pop("stream", None)
    return Exchange(Passage(request, "/v1/embeddings", body, fields, inputs).run)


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


class Passage:
    def __init__(self, request: Request, path: str, body: Json, fields: Fields, texts: list[Any]) -> None:
        self.path, self.body, self.fields = path, body, fields
        self.fleet, self.caller = router_of(request).fleet, caller_of(request)
        self.operations = request.app.state.operations
        self.usage_wanted = False
        self.prompt_tokens = sum(map(_tokens, texts))
        self.completion_tokens = 0
        """Both are estimates until the engine reports its own counts, which a cancelled call never does."""

    async def run(self, writer: ResponseWriter) -> None:
        size = self.prompt_tokens * CHARACTERS_A_TOKEN
        async with self.operations.passing(self.caller, self.fields.model, size) as charge:
            try:
                await self._fail_over(writer)
            except EngineError as error:
                if not writer.started:
                    self.prompt_tokens = 0
                    raise
                await writer.stream(ChatFormat().failure(error_body_of(error)), last=True)
            finally:
                charge(self.prompt_tokens, self.completion_tokens)

    async def _fail_over(self, writer: ResponseWriter) -> None:
        tried: list[Engine] = []
        failure = EngineError(f"No engine is available for the model {self.fields.model!r}.", 503)
        while (engine := self.fleet.pick(self.fields.model, tried)) is not None:
            try:
                return await self._send(engine, writer)
            except EngineError as error:
                if error.refused or writer.started:
                    raise
                self.fleet.failed(engine, error)
                tried.append(engine)
                failure = error
        raise failure

    async def _send(self, engine: Engine, writer: ResponseWriter) -> None:
        body, streamed = self.body, self.body.get("stream")
        if engine.provider.cache_salt and self.caller.cache_salt:
            body = body | {"cache_salt": self.caller.cache_salt + (self.fields.cache_salt or "")}
        async with engine.request(self.path, body) as response:
            if streamed:
                await self._relay(engine, response, writer)
            else:
                self._count(engine, data := await response.read())
                await writer.whole(data)

    async def _relay(self, engine: Engine, response: aiohttp.ClientResponse, writer: ResponseWriter) -> None:
        ended = False
        async with aclosing(events(response.content)) as stream:
            async for data in stream:
                answer = self._count(engine, data)
                ended |= any(choice.finish_reason for choice in answer.choices or ())
                if answer.choices or self.usage_wanted:
                    await writer.stream(b"data: %b\n\n" % data)
        if not ended:
            raise EngineError("The engine stopped before the completion ended.")
        await writer.stream(DONE, last=True)

    def _count(self, engine: Engine, data: bytes) -> PassedReply:
        try:
            answer = _decode_answer(data)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise EngineError("The engine's response is not in OpenAI's format.") from error
        if answer.error:
            engine.decode(data)  # Raises, with the engine's message less its key.
        if (usage := answer.usage) is not None:
            self.prompt_tokens, self.completion_tokens = usage.prompt_tokens, usage.completion_tokens or 0
        else:
            self.completion_tokens += sum(
                _tokens(choice.text) for choice in answer.choices or () if choice.text
            )
        return answer


def _tokens(text: str | int | list[int]) -> int:
    if isinstance(text, str):
        return max(1, len(text) // CHARACTERS_A_TOKEN)
    return len(text) if isinstance(text, list) else 1
