"""Opens the students of a router whose cascades have any."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from thinkrate.router.engines.fleet import Fleet
from thinkrate.router.execution.student.encoder import TextEncoder
from thinkrate.router.execution.student.local_encoder import DEFAULT_ENCODER, LocalEncoder
from thinkrate.router.execution.student.students import Students
from thinkrate.router.execution.student.upstream_encoder import UpstreamEncoder
from thinkrate.router.settings import RoutingSettings


@asynccontextmanager
async def open_students(routing: RoutingSettings, fleet: Fleet) -> AsyncIterator[Students | None]:
    if not any(tiers[0].student for tiers in routing.cascades.values()):
        yield None
        return
    students = Students(await _encoder(routing.student_encoder or DEFAULT_ENCODER, fleet))
    try:
        yield students
    finally:
        await students.close()


async def _encoder(name: str, fleet: Fleet) -> TextEncoder:
    """It is sent users' text, so an upstream embeds only if it lists that very model."""
    for engine in fleet.engines:
        if engine.listed(name):
            return UpstreamEncoder(engine, name)
    return await asyncio.to_thread(LocalEncoder, name)
