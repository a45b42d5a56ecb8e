"""`thinkrate task`: a running router's `/admin/tasks`, from a terminal."""

from dataclasses import dataclass, field
from json import dumps
from typing import Annotated, Any
from urllib.parse import quote, urlencode

from cyclopts import App, Parameter

from thinkrate.services.server.settings import DEFAULT_PORT, section

app = App(name="task", help="List a running router's tasks, and pin, label or reset one.")


@dataclass(frozen=True, kw_only=True)
class Target:
    port: int = DEFAULT_PORT
    """The port of a router on this machine."""
    url: str | None = None
    """The URL of a router elsewhere."""
    key: str | None = field(default=None, repr=False)
    """An admin key, if the router has keys."""


@dataclass(frozen=True, kw_only=True)
class Selection(Target):
    of_key: str | None = None
    """Only the task of the API key with this name."""
    of_model: str | None = None
    """Only the task of this model or cascade."""


Selected = Annotated[Selection, section("Router and task")]
LOCAL, EVERY = Target(), Selection()


@app.command(name="list", sort_key=0)
def list_tasks(
    *,
    json: Annotated[bool, Parameter(negative=())] = False,
    target: Annotated[Target, section("Router")] = LOCAL,
) -> None:
    """Show each task's route and pin.

    Parameters
    ----------
    json
        Print JSON in place of a table.
    """
    found = _call(target, "GET", "")
    if json:
        print(dumps(found))
        return
    _show(found["tasks"])
    known = {task["task"] for task in found["tasks"]}
    for waiting in found["pins"]:
        if waiting["tier"] and waiting["task"] not in known:
            print(f"{waiting['task']} has had no traffic, and is pinned to {waiting['tier']}.")


@app.command(sort_key=1)
def pin(name: str, tier: str, /, *, selection: Selected = EVERY) -> None:
    """Send all of a task's requests to one tier of its cascade, on every replica."""
    _change(name, selection, {"tier": tier})


@app.command(sort_key=2)
def unpin(name: str, /, *, selection: Selected = EVERY) -> None:
    """Let a task's evidence choose its route again."""
    _change(name, selection, {"tier": None})


@app.command(sort_key=3)
def label(name: str, text: str, /, *, selection: Selected = EVERY) -> None:
    """Give a task a name to show in reports and alerts. An empty one removes it."""
    _change(name, selection, {"label": text})


@app.command(sort_key=4)
def reset(name: str, /, *, selection: Selected = EVERY) -> None:
    """Forget a task's evidence and its student, so that the reference serves until trust is earned again."""
    if tasks := _call(selection, "POST", _path(name, selection, "/reset"), {})["tasks"]:
        _show(tasks)
    else:
        print(f"Only a student's examples were left of {name!r}, and they are erased.")


def _change(name: str, selection: Selection, change: dict[str, Any]) -> None:
    if tasks := _call(selection, "PUT", _path(name, selection), change)["tasks"]:
        _show(tasks)
    else:
        print(f"The router lists no task {name!r} yet. This will hold from its next request.")


def _path(name: str, selection: Selection, action: str = "") -> str:
    narrowed = {"key": selection.of_key, "model": selection.of_model}
    query = urlencode({parameter: value for parameter, value in narrowed.items() if value is not None})
    return f"/{quote(name, safe='')}{action}?{query}"


def _call(target: Target, method: str, path: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
    import asyncio

    from thinkrate.services.cli.asking import call

    url = target.url or f"http://127.0.0.1:{target.port}"
    return asyncio.run(call(url, target.key, method, f"/admin/tasks{path}", body))


def _show(tasks: list[dict[str, Any]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    from thinkrate.services.cli.asking import plain

    titles = ("Task", "Label", "Key", "Model", "Route")
    table = Table(*(Column(title, overflow="fold") for title in titles), box=None)
    for task in tasks:
        route = task["route"] if task["tiers"] else "no cascade"
        if task["tier"] is not None:
            route = f"pinned to {task['tier']}" + (" by its rules" if task["pinned_by"] == "rules" else "")
        table.add_row(*map(plain, (task["task"], task["label"] or "", task["key"], task["model"], route)))
    Console().print(table if tasks else "No task has had traffic yet.")
