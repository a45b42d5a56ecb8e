"""`/dashboard/api`: what each view reads. A key that is not an admin's sees only its own traffic."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Annotated, TypeVar, get_args

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi import Query as Parameter

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Tier
from thinkrate.router.engines.client import Json
from thinkrate.router.learning.service import Learning
from thinkrate.router.learning.versions.releases import StaleError
from thinkrate.router.learning.versions.trials import trial_results
from thinkrate.router.outcomes.store import Filter, Store, StoreError
from thinkrate.router.settings import Effort
from thinkrate.router.tasks.registry import TaskKey
from thinkrate.services.api.admin import operations_of, require_admin
from thinkrate.services.api.admin_tasks import control_of
from thinkrate.services.api.incoming import caller_of, query_of, read_object, router_of
from thinkrate.services.dashboard import entries, overview, pages, tasks, traffic
from thinkrate.services.dashboard.frontier import Curves, curves_of
from thinkrate.services.dashboard.learning import Promotion, Rollback, learned
from thinkrate.services.dashboard.race import race, rivals
from thinkrate.services.dashboard.reader import Reader
from thinkrate.services.dashboard.status import status
from thinkrate.services.server.welcome import EXAMPLE

api = APIRouter(prefix="/dashboard/api")

T = TypeVar("T")
Name = Annotated[str | None, Parameter(max_length=512)]
GivenName = Annotated[str, Parameter(max_length=512)]


@api.get("/overview")
async def show_overview(request: Request, period: overview.ReportPeriod) -> Response:
    key, text = _own_key(request), _learning(request).keeps_text
    return await _read(request, lambda store: overview.overview(store, period, key, text=text), reuse=period)


@api.get("/tasks")
async def find_tasks(request: Request, name: GivenName, key: Name = None, model: Name = None) -> Response:
    await _stored(_learning(request).flush())  # Its first request may have ended a moment ago.
    whose = _own_key(request) or key
    return await _read(request, lambda store: tasks.matching(store, name, whose, model))


@api.get("/task")
async def show_task(
    request: Request, name: GivenName, key: GivenName, model: GivenName, period: overview.ReportPeriod
) -> Response:
    task = TaskKey(_own_key(request) or key, model, name)
    view, learning = control_of(request).describe(task), _learning(request)
    return await _read(request, lambda store: tasks.page(store, view, period, learning))


@api.post("/verdict")
async def give_verdict(request: Request) -> Response:
    given = await _body(request, tasks.AuditRating)
    counted = await _stored(tasks.rate(router_of(request), _learning(request), given, _own_key(request)))
    return _json({"counted": counted})


@api.get("/frontier")
async def show_frontier(request: Request) -> Response:
    return _json(await _curves(request))


@api.get("/now")
async def show_now(request: Request) -> Response:
    return _json(status(operations_of(request), _learning(request), control_of(request), caller_of(request)))


@api.get("/failures")
async def show_failures(request: Request) -> Response:
    key = _own_key(request)
    return await _read(request, lambda store: traffic.failures(store, key), reuse=True)


@api.get("/traffic")
async def show_traffic(request: Request, period: traffic.Period, by: traffic.Grouping = "start") -> Response:
    key, prices = _own_key(request), Tier("", "", {}, *router_of(request).planner.prices)
    return await _read(
        request, lambda store: traffic.traffic(store, period, by, key, prices), reuse=(period, by)
    )


@api.get("/filters")
async def list_filters(request: Request) -> Response:
    key = _own_key(request)
    return await _read(request, lambda store: traffic.filters(store, key), reuse=True)


@api.get("/requests")
async def list_requests(
    request: Request,
    model: Name = None,
    task: Name = None,
    requested: Name = None,
    strategy: Name = None,
    key: Name = None,
    failed: bool | None = None,
    rated: bool | None = None,
    audited: bool | None = None,
    order: entries.Order = "newest",
    before: Annotated[int | None, Parameter(ge=0, lt=2**53)] = None,
    limit: Annotated[int, Parameter(ge=1, le=entries.MOST_LISTED)] = 50,
) -> Response:
    whose = key if caller_of(request).admin else caller_of(request).name
    where = Filter(model, strategy, whose, rated, audited, task, requested, failed)
    if order == "newest":
        return await _read(request, lambda store: entries.newest(store, where, before, limit))
    return await _read(
        request, lambda store: entries.ranked(store, where, order, limit), reuse=(where, order, limit)
    )


@api.get("/request")
async def show_request(request: Request, id: GivenName) -> Response:
    await _stored(_learning(request).flush())  # It may have ended a moment ago.
    key = _own_key(request)
    return await _read(request, lambda store: entries.whole(store, id, key))


@api.get("/learning")
async def show_learning(request: Request) -> Response:
    weights, key = operations_of(request).snapshot().base_weights, _own_key(request)
    return _json(await asyncio.to_thread(learned, _learning(request), weights, key))


@api.get("/trial")
async def show_trial(request: Request) -> Response:
    """It is of every key's traffic, so only an admin's has rows."""
    listed, admin = _learning(request).releases, caller_of(request).admin
    return await _read(request, lambda store: {"results": trial_results(store, listed) if admin else []})


@api.get("/playground")
async def show_playground(request: Request) -> Response:
    return _json({"efforts": get_args(Effort), "strategies": rivals(router_of(request)), "example": EXAMPLE})


@api.post("/race")
async def run_race(request: Request) -> Response:
    return race(router_of(request), query_of(request, await read_object(request)))


@api.post("/promote", dependencies=[Depends(require_admin)])
async def promote(request: Request) -> Response:
    asked = await _body(request, Promotion)
    await _stored(_learning(request).promote(asked.version, asked.share, expect=asked.expect))
    return _json({"serving": _learning(request).releases.serving})


@api.post("/rollback", dependencies=[Depends(require_admin)])
async def roll_back(request: Request) -> Response:
    await _stored(_learning(request).rollback(expect=(await _body(request, Rollback)).expect))
    return _json({"serving": _learning(request).releases.serving})


def _learning(request: Request) -> Learning:
    learning: Learning = request.app.state.learning
    return learning


def _own_key(request: Request) -> str | None:
    """The key to whose traffic an answer must keep, or None for an admin."""
    caller = caller_of(request)
    return None if caller.admin else caller.name


async def _body(request: Request, kind: type[T]) -> T:
    try:
        return msgspec.convert(await read_object(request), kind)
    except msgspec.ValidationError as error:
        raise InputError.invalid(error, kind.__name__.lower()) from None


async def _curves(request: Request) -> Curves:
    policy = _learning(request).bandit.policy
    evaluation = await _stored(_learning(request).evaluation(policy.version))
    return curves_of(policy, evaluation, router_of(request).fleet.engines)


async def _read(request: Request, ask: Callable[[Store], Json], reuse: Hashable = None) -> Response:
    """A slow answer is given again to the same key, if `reuse` holds all else that it depends on."""
    state = request.app.state
    if not hasattr(state, "dashboard"):
        state.dashboard = Reader(_learning(request).shared)
    name = None if reuse is None else (request.url.path, _own_key(request), reuse)
    return _json(msgspec.Raw(await _stored(state.dashboard.read(name, ask))))


async def _stored(work: Awaitable[T]) -> T:
    try:
        return await work
    except StoreError:
        raise HTTPException(503, "The outcome log is not answering. Check Redis, or the disk.") from None
    except StaleError as error:
        raise HTTPException(409, str(error)) from None


def _json(value: object) -> Response:
    return Response(msgspec.json.encode(value), 200, {"Cache-Control": "no-store"}, "application/json")


routes = APIRouter(include_in_schema=False)
routes.include_router(pages.routes)
routes.include_router(api)
