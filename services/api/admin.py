"""An admin's view of the router, and the switches that act on all replicas."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Request, Response
from msgspec import UNSET, Meta, Struct, UnsetType

from thinkrate.estimators.errors import InputError
from thinkrate.router.operations.control import Operations
from thinkrate.router.outcomes.store import StoreError
from thinkrate.services.api.incoming import caller_of, read_object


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


@routes.get("/status")
async def show_status(request: Request) -> Response:
    return Response(msgspec.json.encode(operations_of(request).snapshot()), media_type="application/json")


@routes.post("/routing")
async def change_routing(request: Request) -> Response:
    try:
        change = msgspec.convert(await read_object(request), RoutingChange)
    except msgspec.ValidationError as error:
        raise InputError.invalid(error, "change") from None
    try:
        if change.pass_through is not UNSET:
            await operations_of(request).set_pass_through(change.pass_through)
        if change.rollout is not UNSET:
            await operations_of(request).set_rollout(change.rollout)
    except StoreError:
        raise HTTPException(503, "The store that replicas share is not answering. Send this again.") from None
    return await show_status(request)
