"""What the router serves, and whether it is well."""

from fastapi import APIRouter, HTTPException, Request, Response
from prometheus_client import generate_latest

from thinkrate.router.engines.client import Json
from thinkrate.router.query import split_name
from thinkrate.services.api.admin import operations_of
from thinkrate.services.api.incoming import caller_of, router_of
from thinkrate.services.server.metrics import MetricsView
from thinkrate.services.server.metrics_workers import gather_metrics

routes = APIRouter()


@routes.get("/v1/models")
async def list_models(request: Request) -> Json:
    return {"object": "list", "data": router_of(request).models()}


@routes.get("/v1/models/{name:path}")
async def retrieve_model(name: str, request: Request) -> Json:
    unsteered, _ = split_name(name)
    for model in router_of(request).models():
        if model["id"] in (name, unsteered):
            return model | {"id": name}
    raise HTTPException(404, f"No upstream serves the model {name!r}.")


@routes.get("/healthz")
async def health() -> Json:
    return {"status": "ok"}


@routes.get("/readyz")
async def readiness(request: Request) -> Json:
    if operations_of(request).draining:
        raise HTTPException(503, "The router is draining.")
    if not router_of(request).fleet.ready:
        raise HTTPException(503, "No upstream is answering.")
    return {"status": "ready"}


@routes.get("/metrics")
async def show_metrics(request: Request) -> Response:
    state = request.app.state
    metrics = await gather_metrics(*state.workers) if state.workers else state.metrics
    shown = MetricsView(metrics, [e.name for e in router_of(request).fleet.engines], caller_of(request))
    return Response(generate_latest(shown), media_type="text/plain; version=0.0.4; charset=utf-8")
