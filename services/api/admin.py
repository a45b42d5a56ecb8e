"""An admin's view of the router, and the switches that act on all replicas."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, TypeVar

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Request, Response
from msgspec import UNSET, Meta, Struct, UnsetType

from thinkrate.estimators.errors import InputError
from thinkrate.router.operations.control import Operations
from thinkrate.router.outcomes.store import StoreError
from thinkrate.services.api.incoming import caller_of, read_object

T = TypeVar("T")


async def require_admin(request: Request) -> None:
    if not caller_of(request).admin:
        raise HTTPException(403, "This needs an admin key.")


routes = APIRouter(prefix="/admin", dependencies=[Depends(require_admin)])


class RoutingChange(Struct, forbid_unknown_fields=True):
    pass_through: bool | UnsetType = UNSET
    rollout: Annotated[float, Meta(ge=0, le=1)] | UnsetType | None = UNSET


def operations_of(request: Request) -> Operations:
    operations: Operations = request.app.state.operations
    return operations


def as_json(body: object) -> Response:
    return Response(msgspec.json.encode(body), media_type="application/json")


async def read_change(request: Request, kind: type[T]) -> T:
    try:
        return msgspec.convert(await read_object(request), kind)
    except msgspec.ValidationError as error:
        raise InputError.invalid(error, "change") from None


@contextmanager
def using_store() -> Iterator[None]:
    try:
        yield
    except StoreError:
        raise HTTPException(503, "The store that replicas share is not answering. Send this again.") from None


@routes.get("/status")
async def show_status(request: Request) -> Response:
    return as_json(operations_of(request).snapshot())


@routes.post("/routing")
async def change_routing(request: Request) -> Response:
    change = await read_change(request, RoutingChange)
    with using_store():
        if change.pass_through is not UNSET:
            await operations_of(request).set_pass_through(change.pass_through)
        if change.rollout is not UNSET:
            await operations_of(request).set_rollout(change.rollout)
    return await show_status(request)
