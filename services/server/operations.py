"""Puts access, admission, pricing, metrics and logs on an app."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from thinkrate.router.engines.fleet import background
from thinkrate.router.operations.control import Operations
from thinkrate.router.operations.quotas import Quotas
from thinkrate.services.api import admin, admin_tasks
from thinkrate.services.server.access import AccessMiddleware
from thinkrate.services.server.access_keys import read_quotas
from thinkrate.services.server.logs import log_request
from thinkrate.services.server.metrics import ServerMetrics, model_label
from thinkrate.services.server.settings import Settings


@asynccontextmanager
async def open_operations(app: FastAPI, settings: Settings) -> AsyncIterator[Operations]:
    router, learning, access = app.state.router, app.state.learning, settings.access
    quotas = Quotas(read_quotas(access), access.quota_period, learning.shared, settings.process.workers)
    operations = Operations(router, settings.scaling, learning.shared, quotas)
    ServerMetrics(operations, app.state.metrics)
    router.audits.observers.append(
        lambda run, audit: operations.audited(run, audit.tokens, audit.cost or 0.0)
    )
    if settings.process.log_requests:
        router.observers.append(lambda run: log_request(run, model_label(router.fleet, run.query)))
    app.add_middleware(AccessMiddleware, access, operations.refused)
    app.include_router(admin.routes)
    app.include_router(admin_tasks.routes)
    app.state.workers = None
    running = background(operations.run())
    try:
        await quotas.join()
        yield operations
    finally:
        running.cancel()
