"""Route many queries as a batch job does: a few at a time, and again when the engine falters."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import TypeVar

from thinkrate.estimators.errors import InputError
from thinkrate.router.core import Router
from thinkrate.router.engines.client import EngineError

PAUSES = (0.5, 2.0, 8.0, 30.0)
"""Seconds before each further attempt."""
LONGEST_PAUSE = 120

Item = TypeVar("Item")


async def patiently(attempt: Callable[[], Awaitable[Item]]) -> Item:
    for pause in PAUSES:
        try:
            return await attempt()
        except EngineError as error:
            if error.refused:
                raise
            asked = error.retry_after or ""
            await asyncio.sleep(min(int(asked), LONGEST_PAUSE) if asked.isdecimal() else pause)
    return await attempt()


async def for_each(items: Iterable[Item], work: Callable[[Item], Awaitable[None]], concurrency: int) -> None:
    """Work on the items in order, some at once. The first error cancels the rest, and is raised."""
    queue = iter(items)

    async def worker() -> None:
        for item in queue:
            await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(concurrency):
                group.create_task(worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def served_model(router: Router, asked: str | None, cascades: Collection[str] = ()) -> str:
    """The model to name in requests: the one asked for, or else the only cascade or the only model."""
    if not router.fleet.ready:
        engine, error = next(iter(router.fleet.down.items()))
        raise InputError(f"Upstream {engine.name}: {error}", "upstream")
    listed = list(dict.fromkeys([*cascades, *(str(model["id"]) for model in router.fleet.models())]))
    if asked is None and len(cascades or listed) != 1:
        raise InputError(f"Name a model with --model. There are: {', '.join(listed[:20]) or 'none'}.")
    return asked or listed[0]
