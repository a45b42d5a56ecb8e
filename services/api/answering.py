"""Answers a query in either of OpenAI's formats, plain or streamed."""

import asyncio
from functools import partial
from typing import Protocol

import msgspec

from thinkrate.estimators.errors import InputError
from thinkrate.router.core import Router
from thinkrate.router.engines.client import EngineError, Json
from thinkrate.router.execution.relay import SendChunk
from thinkrate.router.execution.replies.reply import REASONING_FIELDS
from thinkrate.router.query import Query
from thinkrate.router.run import Run
from thinkrate.services.api.errors import error_body_of
from thinkrate.services.api.exchange import COMMENT, Exchange, ResponseWriter
from thinkrate.services.api.reply_headers import headers_of


class ApiFormat(Protocol):
    def whole(self, run: Run) -> Json: ...

    def delta(self, run: Run, index: int, choice: Json) -> bytes:
        """The events for more of one choice, given as a chat chunk's."""

    def end(self, run: Run) -> bytes: ...

    def failure(self, body: Json) -> bytes:
        """The events that end a stream with this error."""


def answer(router: Router, query: Query, form: ApiFormat, heartbeat: bytes = COMMENT) -> Exchange:
    async def plain(writer: ResponseWriter) -> None:
        run = await router.route(query)
        writer.own_headers = partial(headers_of, run)
        await writer.whole(msgspec.json.encode(form.whole(run)))

    async def streamed(writer: ResponseWriter) -> None:
        def watch(run: Run) -> SendChunk:
            writer.own_headers = partial(headers_of, run)
            beating.append(asyncio.create_task(writer.beat(heartbeat)))
            return lambda index, choice: writer.stream(form.delta(run, index, choice))

        beating: list[asyncio.Task[None]] = []
        try:
            run = await router.route(query, watch)
            events = _unsent(run, form) + form.end(run)
        except (EngineError, InputError) as error:
            if not writer.started:
                raise
            events = form.failure(error_body_of(error))
        finally:
            for task in beating:
                task.cancel()
        await writer.stream(events, last=True)

    return Exchange(streamed if query.request.stream else plain)


def as_delta(choice: Json) -> Json:
    """A whole choice, as the one chunk that would have carried it."""
    message = dict(choice["message"])
    if "tool_calls" in message:
        message["tool_calls"] = [call | {"index": index} for index, call in enumerate(message["tool_calls"])]
    return {"delta": message, "logprobs": choice["logprobs"]}


def _unsent(run: Run, form: ApiFormat) -> bytes:
    """What the client has not had. It sees the thinking of one sample only."""
    relay, choices = run.driver.sampler.relay, run.choices()
    if relay is not None and relay.thinker is not None:
        for field in REASONING_FIELDS:
            choices[0]["message"].pop(field, None)
    pairs = zip(run.chosen, choices, strict=True)
    return b"".join(form.delta(run, c["index"], as_delta(c)) for reply, c in pairs if not reply.relayed)
