"""A request from the Playground, sent as events while it runs."""

import asyncio
import time

import msgspec

from thinkrate.estimators.errors import InputError
from thinkrate.policies.catalog import BUILT_IN_NAMES, STRATEGIES, lacking, strategy_from
from thinkrate.router.core import Router
from thinkrate.router.engines.client import EngineError, Json
from thinkrate.router.execution.capabilities import capabilities_for
from thinkrate.router.execution.relay import SendChunk
from thinkrate.router.query import Query
from thinkrate.router.receipt import receipt_of, trace_of
from thinkrate.router.run import Run
from thinkrate.services.api.errors import error_body_of
from thinkrate.services.api.exchange import Exchange, ResponseWriter

FRAME_SECONDS = 0.2


def rivals(router: Router) -> dict[str, list[str]]:
    """For each model, the fixed strategies that every engine of it can run."""
    strategies, found = (
        {name: strategy_from({"strategy": name}) for name in STRATEGIES if name in BUILT_IN_NAMES},
        {},
    )
    for model in (listed["id"] for listed in router.models()):
        tiers = router.settings.cascades.get(model)
        served = tiers[-1].model if tiers else model
        providers = [engine.provider_for(served) for engine in router.fleet.serving(served)]
        offered = [capabilities_for(provider, router.scorers.info) for provider in providers]
        found[model] = [
            name for name, each in strategies.items() if not any(lacking(each, c) for c in offered)
        ]
    return found


def race(router: Router, query: Query) -> Exchange:
    async def work(writer: ResponseWriter) -> None:
        async def follow(run: Run) -> None:
            while True:
                await writer.stream(_event(trace_of(run) | {"seconds": time.time() - run.created}))
                await asyncio.sleep(FRAME_SECONDS)

        def watch(run: Run) -> SendChunk:
            runs.append(run)
            following.append(asyncio.create_task(follow(run)))
            return _drop

        runs: list[Run] = []
        following: list[asyncio.Task[None]] = []
        try:
            last = _ending(await router.route(query, watch))
        except (EngineError, InputError) as error:
            if not runs:
                raise
            last = trace_of(runs[0]) | {"seconds": runs[0].seconds} | error_body_of(error)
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
