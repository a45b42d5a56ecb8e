"""`/admin/tasks`: list tasks, and pin, label or reset them on all replicas."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Request, Response
from msgspec import UNSET, Meta, Struct, UnsetType

from thinkrate.estimators.errors import InputError
from thinkrate.router.learning.task_control import TaskControl
from thinkrate.router.query import TaskName
from thinkrate.router.tasks.overrides import Selector
from thinkrate.services.api.admin import as_json, read_change, require_admin, using_store
from thinkrate.services.api.schema import json_body

routes = APIRouter(prefix="/admin/tasks", dependencies=[Depends(require_admin)])
MAX_NAME = 512


class TaskChange(Struct, forbid_unknown_fields=True):
    tier: str | UnsetType | None = UNSET
    label: Annotated[str, Meta(max_length=80, pattern=r"^[^\x00-\x1f\x7f-\x9f]*\Z")] | UnsetType | None = (
        UNSET
    )


def control_of(request: Request) -> TaskControl:
    control: TaskControl = request.app.state.overrides
    return control


async def selector_of(
    request: Request, name: str, key: str | None = None, model: str | None = None
) -> Selector:
    """A misspelt parameter is refused, since without it a change would reach every key and model."""
    for unknown in sorted(request.query_params.keys() - {"key", "model"}):
        raise InputError(f"`{unknown}` is not a parameter here. A task is narrowed by `key` and `model`.")
    try:
        msgspec.convert(name, TaskName)
    except msgspec.ValidationError:
        raise InputError(
            f"{name[:80]!r} cannot be the name of a task. GET /admin/tasks lists them."
        ) from None
    if max(len(key or ""), len(model or "")) > MAX_NAME:
        raise InputError(f"`key` and `model` can have at most {MAX_NAME} characters.")
    return Selector(name, key, model)


NamedTasks = Annotated[Selector, Depends(selector_of)]


@routes.get("")
async def list_tasks(request: Request) -> Response:
    control = control_of(request)
    pins = [
        msgspec.structs.asdict(pin.selector) | {"tier": pin.value}
        for own in control.overrides.pins.values()
        for pin in own
    ]
    return as_json({"tasks": control.listed(), "pins": pins})


@routes.post("/{name:path}/reset")
async def reset_task(request: Request, selector: NamedTasks) -> Response:
    control = control_of(request)
    with using_store():
        if not await control.reset(selector):
            raise _unknown(selector)
    return as_json({"tasks": control.listed(selector)})


@routes.get("/{name:path}")
async def show_task(request: Request, selector: NamedTasks) -> Response:
    if not (tasks := control_of(request).listed(selector)):
        raise _unknown(selector)
    return as_json({"tasks": tasks})


@routes.put("/{name:path}", openapi_extra=json_body(TaskChange))
async def change_task(request: Request, selector: NamedTasks) -> Response:
    control, change = control_of(request), await read_change(request, TaskChange)
    if change == TaskChange():
        raise InputError("Give `tier`, `label` or both. A null removes one.")
    with using_store():
        if change.tier is not UNSET:
            await control.pin(selector, change.tier)
        if change.label is not UNSET:
            await control.label(selector, (change.label or "").strip() or None)
    return as_json({"tasks": control.listed(selector)})


def _unknown(selector: Selector) -> HTTPException:
    return HTTPException(404, f"No such task {selector.task!r} has had traffic.")
