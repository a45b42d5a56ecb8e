"""Puts the router and its endpoints together."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from prometheus_client import CollectorRegistry

from thinkrate.router.core import open_router
from thinkrate.router.learning.attach import shadowing, sharing_tasks
from thinkrate.router.learning.service import open_learning
from thinkrate.router.learning.task_control import TaskControl
from thinkrate.services.api import chat, errors, feedback, messages, passthrough, responses, status
from thinkrate.services.dashboard import routes as dashboard
from thinkrate.services.server.access_keys import read_keys
from thinkrate.services.server.direct import DirectMiddleware
from thinkrate.services.server.operations import open_operations
from thinkrate.services.server.reload import reloading
from thinkrate.services.server.settings import ConfigFile, Settings


@asynccontextmanager
async def open_app(settings: Settings, file: ConfigFile | None = None) -> AsyncIterator[FastAPI]:
    app = FastAPI(
        title="thinkrate",
        version=version("thinkrate"),
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    state, server = app.state, settings.server
    errors.install(app)
    app.add_middleware(DirectMiddleware)
    for endpoints in (chat, responses, messages, feedback, passthrough, status, dashboard):
        app.include_router(endpoints.routes)
    async with AsyncExitStack() as stack:
        state.metrics = CollectorRegistry()
        opening = open_router(settings.engines, settings.routing, in_dollars=settings.scaling.in_dollars)
        state.router = await stack.enter_async_context(opening)
        local, callers = bool(server.local), read_keys(settings.access)
        state.learning = await stack.enter_async_context(
            open_learning(state.router, settings.learning, server.state, local, state.metrics, callers)
        )
        state.tasks = await stack.enter_async_context(sharing_tasks(state.router, state.learning))
        state.overrides = TaskControl(state.router, state.learning.shared, state.tasks)
        await stack.enter_async_context(shadowing(state.router, state.learning))
        state.operations = await stack.enter_async_context(open_operations(app, settings))
        await stack.enter_async_context(reloading(file, settings, state.operations, state.metrics))
        yield app
