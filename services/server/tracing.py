"""Exports a span for each request to a model. It is imported only if the OTEL_ variables ask for that."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter
from opentelemetry.trace import SpanKind, StatusCode, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from thinkrate.router.operations.control import Operations
from thinkrate.services.api.trace_context import OWN_SPAN
from thinkrate.services.server.spans import GenAiSpans

log = logging.getLogger(__name__)

OPERATIONS = {
    "/v1/chat/completions": "chat",
    "/v1/responses": "chat",
    "/v1/messages": "chat",
    "/v1/completions": "text_completion",
    "/v1/embeddings": "embeddings",
}
PROTOCOL = "http/protobuf"
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


class TracingMiddleware:
    def __init__(self, app: ASGIApp, tracer: Tracer) -> None:
        self._app, self._tracer, self._propagator = app, tracer, TraceContextTextMapPropagator()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (operation := OPERATIONS.get(scope["path"])) is None or scope["method"] != "POST":
            return await self._app(scope, receive, send)

        async def noting_status(message: Message) -> None:
            if message["type"] == "http.response.start":
                span.set_attribute("http.response.status_code", status := message["status"])
                if status >= 500:
                    span.set_attribute("error.type", str(status))
                    span.set_status(StatusCode.ERROR)
            await send(message)

        attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": "thinkrate",
            "http.request.method": "POST",
            "http.route": scope["path"],
            "thinkrate.key": scope["caller"].name,
        }
        # An exception's message may quote a prompt, so none is recorded.
        with self._tracer.start_as_current_span(
            operation,
            self._propagator.extract(Headers(scope=scope)),
            SpanKind.SERVER,
            attributes,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            self._propagator.inject(scope.setdefault(OWN_SPAN, {}))
            try:
                return await self._app(scope, receive, noting_status)
            except Exception as error:
                span.set_attribute("error.type", type(error).__name__)
                span.set_status(StatusCode.ERROR)
                raise


@asynccontextmanager
async def open_tracing(app: FastAPI, operations: Operations, exporters: list[str]) -> AsyncIterator[None]:
    ours = Resource.create({SERVICE_NAME: "thinkrate", SERVICE_VERSION: version("thinkrate")})
    provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()), shutdown_on_exit=False)
    for exporter in filter(None, map(_exporter, exporters)):
        provider.add_span_processor(BatchSpanProcessor(exporter))
    tracer = provider.get_tracer("thinkrate", version("thinkrate"))
    spans = GenAiSpans(
        tracer, text=os.environ.get(CAPTURE, "").lower() in ("true", "span_only", "span_and_event")
    )
    operations.router.observers.append(spans.observe)
    operations.pass_observers.append(spans.passed)
    app.add_middleware(TracingMiddleware, tracer)
    try:
        yield
    finally:
        await asyncio.to_thread(provider.shutdown)


def _exporter(name: str) -> SpanExporter | None:
    """A cluster may give these variables to all its programs, so one that cannot be met stops nothing."""
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get(
        "OTEL_EXPORTER_OTLP_PROTOCOL"
    )
    if name == "console":
        return ConsoleSpanExporter()
    if name != "otlp":
        log.warning("No spans go to the exporter %r. OTEL_TRACES_EXPORTER can be otlp or console.", name)
    elif protocol and protocol != PROTOCOL:
        log.warning("No spans are exported by %r. Set OTEL_EXPORTER_OTLP_PROTOCOL to %s.", protocol, PROTOCOL)
    else:
        return OTLPSpanExporter()
    return None
