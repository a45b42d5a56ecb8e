"""A request from the Playground, sent as events while it runs."""

import asyncio
import time

import msgspec

from thinkrate.estimators.errors import InputError
from thinkrate.router.core import Router
from thinkrate.router.engines.client import EngineError, Json
from thinkrate.router.execution.relay import SendChunk
from thinkrate.router.query import Query
from thinkrate.router.receipt import receipt_of, trace_of
from thinkrate.router.run import Run
from thinkrate.services.api.errors import error_body_of
from thinkrate.services.api.exchange import Exchange, ResponseWriter

FRAME_SECONDS = 0.2


def race(router: Router, query: Query) -> Exchange:
    async def work(writer: ResponseWriter) -> None:
        async def follow(run: Run) -> None:
            while True:
                await writer.stream(_event(trace_of(run) | {"seconds": time.time() - run.created}))
                await asyncio.sleep(FRAME_SECONDS)

        def watch(run: Run) -> SendChunk:
            following.append(asyncio.create_task(follow(run)))
            return _drop

        following: list[asyncio.Task[None]] = []
        try:
            last = _ending(await router.route(query, watch))
        except (EngineError, InputError) as error:
            if not following:
                raise
            last = error_body_of(error)
        finally:
            for task in following:
                task.cancel()
        await writer.stream(_event(last), last=True)

    return Exchange(work)


async def _drop(index: int, choice: Json) -> None:
    """A lone sample is streamed from the engine only to a relay, and frames need its running count."""


def _ending(run: Run) -> Json:
    reply = run.chosen[0]
    return trace_of(run) | {
        "id": run.id,
        "seconds": run.seconds,
        "receipt": receipt_of(run),
        "content": reply.text() or reply.full_text,
    }


def _event(frame: Json) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(frame)
