"""`/dashboard/api`: what each view reads. A key that is not an admin's sees only its own traffic."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Annotated, TypeVar, get_args

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi import Query as Parameter

from thinkrate.estimators.errors import InputError
from thinkrate.policies.catalog import STRATEGIES
from thinkrate.router.engines.client import Json
from thinkrate.router.learning.service import Learning
from thinkrate.router.outcomes.store import Filter, Store, StoreError
from thinkrate.router.query import Query
from thinkrate.router.settings import Effort
from thinkrate.services.api.admin import operations_of, require_admin
from thinkrate.services.api.incoming import caller_of, read_object, router_of
from thinkrate.services.dashboard import entries, pages, traffic
from thinkrate.services.dashboard.frontier import Curves, curves_of
from thinkrate.services.dashboard.lessons import updates
from thinkrate.services.dashboard.race import race
from thinkrate.services.dashboard.reader import Reader
from thinkrate.services.server.welcome import EXAMPLE

api = APIRouter(prefix="/dashboard/api")

T = TypeVar("T")
Name = Annotated[str | None, Parameter(max_length=512)]


@api.get("/frontier")
async def show_frontier(request: Request) -> Response:
    return _json(await _curves(request))


@api.get("/now")
async def show_now(request: Request) -> Response:
    learning, models = _learning(request), _models(request)
    typical = router_of(request).tasks.typical(models[0]) if len(models) == 1 else None
    now: Json = msgspec.to_builtins(operations_of(request).snapshot())
    now |= {"policy": learning.bandit.policy.version, "models": models, "typical": typical}
    if caller_of(request).admin:
        return _json(now | {"failing": learning.periodic.failing})
    return _json(now | {"failing": {}, "engines": []})


@api.get("/traffic")
async def show_traffic(request: Request, period: traffic.Period) -> Response:
    now = operations_of(request).snapshot()
    return await _read(request, period, lambda store, key: traffic.traffic(store, period, key, now))


@api.get("/filters")
async def list_filters(request: Request) -> Response:
    return await _read(request, None, traffic.filters)


@api.get("/requests")
async def list_requests(
    request: Request,
    model: Name = None,
    strategy: Name = None,
    key: Name = None,
    rated: bool | None = None,
    audited: bool | None = None,
    before: Annotated[int | None, Parameter(ge=0, lt=2**53)] = None,
) -> Response:
    where = Filter(model, strategy, key, rated, audited)
    return await _read(
        request, (where, before), lambda store, own: entries.listing(store, where, before, own)
    )


@api.get("/request")
async def show_request(request: Request, id: Annotated[str, Parameter(max_length=512)]) -> Response:
    await _stored(_learning(request).flush())  # It may have ended a moment ago.
    return await _read(request, id, lambda store, key: entries.whole(store, id, key))


@api.get("/learning")
async def show_learning(request: Request, model: Name = None) -> Response:
    curves, weights = await _curves(request), operations_of(request).snapshot().base_weights
    found = await asyncio.to_thread(updates, _learning(request), curves, model, weights)
    return _json(found | {"admin": caller_of(request).admin})


@api.get("/playground")
async def show_playground(request: Request) -> Response:
    settings = router_of(request).settings
    choices = {"models": _models(request), "efforts": get_args(Effort), "strategies": list(STRATEGIES)}
    return _json(
        choices | {"effort": settings.effort, "max_samples": settings.max_samples, "example": EXAMPLE}
    )


@api.post("/race")
async def run_race(request: Request) -> Response:
    return race(router_of(request), Query.parse(await read_object(request), caller_of(request)))


@api.post("/promote", dependencies=[Depends(require_admin)])
async def promote(request: Request) -> Response:
    if not isinstance(version := (await read_object(request)).get("version"), str):
        raise InputError("`version` must be the name of a policy version.", "version")
    await _stored(_learning(request).promote(version))
    return _json({"serving": _learning(request).releases.serving})


@api.post("/rollback", dependencies=[Depends(require_admin)])
async def roll_back(request: Request) -> Response:
    await _stored(_learning(request).rollback())
    return _json({"serving": _learning(request).releases.serving})


def _learning(request: Request) -> Learning:
    learning: Learning = request.app.state.learning
    return learning


def _models(request: Request) -> list[str]:
    return [model["id"] for model in router_of(request).models()]


async def _curves(request: Request) -> Curves:
    policy, folder = _learning(request).bandit.policy, router_of(request).settings.policy
    return await asyncio.to_thread(curves_of, policy, folder)


async def _read(request: Request, name: Hashable, ask: Callable[[Store, str | None], Json]) -> Response:
    """`ask` is given the key to whose traffic it must keep, or None for an admin."""
    state, caller = request.app.state, caller_of(request)
    if not hasattr(state, "dashboard"):
        state.dashboard = Reader(_learning(request).shared)
    key = None if caller.admin else caller.name
    reading = state.dashboard.read((request.url.path, key, name), lambda store: ask(store, key))
    return _json(msgspec.Raw(await _stored(reading)))


async def _stored(work: Awaitable[T]) -> T:
    try:
        return await work
    except StoreError:
        raise HTTPException(503, "The outcome log is not answering. Check Redis, or the disk.") from None


def _json(value: object) -> Response:
    return Response(msgspec.json.encode(value), 200, {"Cache-Control": "no-store"}, "application/json")


routes = APIRouter(include_in_schema=False)
routes.include_router(pages.routes)
routes.include_router(api)
