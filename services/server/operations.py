"""Puts access, admission, pricing, alerts, metrics, spans and logs on an app."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from fastapi import FastAPI

from thinkrate.router.engines.fleet import background
from thinkrate.router.learning.alerts import open_alerts
from thinkrate.router.learning.task_sync import SYNC_SECONDS
from thinkrate.router.operations.control import Operations
from thinkrate.router.operations.quotas import Quotas
from thinkrate.services.api import admin, admin_tasks
from thinkrate.services.server.access import AccessMiddleware
from thinkrate.services.server.access_keys import read_quotas
from thinkrate.services.server.logs import log_request
from thinkrate.services.server.metrics import ServerMetrics, model_label
from thinkrate.services.server.settings import Settings
from thinkrate.services.server.task_metrics import TaskMetrics


@asynccontextmanager
async def open_operations(app: FastAPI, settings: Settings) -> AsyncIterator[Operations]:
    router, learning, access = app.state.router, app.state.learning, settings.access
    quotas = Quotas(read_quotas(access), access.quota_period, learning.shared, settings.process.workers)
    operations = Operations(router, settings.scaling, learning.shared, quotas)
    router.audits.observers.append(
        lambda run, audit: operations.audited(run, audit.tokens, audit.cost or 0.0)
    )
    if settings.process.log_requests:
        router.observers.append(lambda run: log_request(run, model_label(router.fleet, run.query)))
    app.include_router(admin.routes)
    app.include_router(admin_tasks.routes)
    learning.periodic.every(SYNC_SECONDS, "put back lost pins", app.state.overrides.restore)
    app.state.workers = None
    async with AsyncExitStack() as stack:
        alerts = await stack.enter_async_context(
            open_alerts(router, learning.shared, app.state.tasks, settings.process.alert_url)
        )
        ServerMetrics(operations, TaskMetrics(router.tasks, app.state.overrides, alerts), app.state.metrics)
        if exporters := _span_exporters():
            from thinkrate.services.server.tracing import open_tracing

            await stack.enter_async_context(open_tracing(app, operations, exporters))
        # The last to be added is the first to run, so a caller with no key gets no span.
        app.add_middleware(AccessMiddleware, access, operations.refused)
        stack.callback(background(operations.run()).cancel)
        await quotas.join()
        yield operations


def _span_exporters() -> list[str]:
    """None, unless the variables name an exporter or an endpoint."""
    if os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return []
    endpoints = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    named = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if any(map(os.environ.get, endpoints)) else "")
    return [name for name in named.lower().replace(",", " ").split() if name != "none"]
