"""Runs the learner by itself, until it is told to stop."""

import asyncio
import logging
import signal
from contextlib import AsyncExitStack
from pathlib import Path

from aiohttp import web

from thinkrate.router.learning.learner.loop import open_learner
from thinkrate.router.learning.settings import LearnerSettings


async def run(settings: LearnerSettings, state: Path, host: str, port: int | None) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    stopped = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
    async with AsyncExitStack() as stack:
        periodic = await stack.enter_async_context(open_learner(settings, state))

        async def health(_: web.Request) -> web.Response:
            return web.json_response(
                {"failing": sorted(periodic.failing)}, status=503 if periodic.failing else 200
            )

        if port is not None:
            app = web.Application()
            app.router.add_get("/healthz", health)
            runner = web.AppRunner(app, access_log=None)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, host, port).start()
        print(f"Learning from {'Redis' if settings.redis else state}.", flush=True)
        await stopped.wait()
