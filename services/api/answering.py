"""Answers a query in either of OpenAI's formats, plain or streamed."""

import asyncio
from typing import Protocol

import msgspec

from thinkrate.estimators.errors import InputError
from thinkrate.router.core import Router
from thinkrate.router.engines.client import EngineError, Json
from thinkrate.router.execution.sampler import Relay
from thinkrate.router.query import Query
from thinkrate.router.run import Run
from thinkrate.services.api.errors import describe, error_body
from thinkrate.services.api.exchange import Exchange, ResponseWriter


class Format(Protocol):
    def whole(self, run: Run) -> Json: ...

    def delta(self, run: Run, index: int, choice: Json) -> bytes:
        """The events for more of one choice, given as a chat chunk's."""

    def end(self, run: Run) -> bytes: ...

    def failure(self, body: Json) -> bytes:
        """The events that end a stream with this error."""


def answer(router: Router, query: Query, form: Format) -> Exchange:
    async def plain(writer: ResponseWriter) -> None:
        await writer.whole(msgspec.json.encode(form.whole(await router.route(query))))

    async def streamed(writer: ResponseWriter) -> None:
        def watch(run: Run) -> Relay:
            beating.append(asyncio.create_task(writer.beat()))
            return lambda index, choice: writer.stream(form.delta(run, index, choice))

        beating: list[asyncio.Task[None]] = []
        try:
            run = await router.route(query, watch)
            events = _unsent(run, form) + form.end(run)
        except (EngineError, InputError) as error:
            if not writer.started:
                raise
            events = form.failure(error_body(*describe(error)[:3]))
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


def _unsent(run: Run, form: Format) -> bytes:
    pairs = zip(run.chosen, run.choices(), strict=True)
    return b"".join(form.delta(run, c["index"], as_delta(c)) for reply, c in pairs if not reply.relayed)
