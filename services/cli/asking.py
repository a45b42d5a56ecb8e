"""A terminal's client for a running router."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
from rich.console import Console
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from thinkrate.estimators.errors import InputError
from thinkrate.router.engines.client import Json

BAR = 30
STYLES = {"finished": "green", "cut": "yellow", "cancelled": "dim", "failed": "red"}
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


async def fetch(url: str, key: str | None, model: str | None, question: str, options: Json) -> Json:
    async with _connected(url, key) as (session, root):
        if model is None:
            if not (listed := (await _read(await session.get(f"{root}/v1/models")))["data"]):
                raise InputError("The router lists no model. Is its engine up? Or name one with --model.")
            model = listed[0]["id"]
        messages = [{"role": "user", "content": question}]
        body = {"model": model, "messages": messages, "thinkrate": options | {"trace": True}}
        with Console(stderr=True).status("Thinking"):
            return await _read(await session.post(f"{root}/v1/chat/completions", json=body))


async def call(url: str, key: str | None, method: str, path: str, body: Json | None = None) -> Json:
    async with _connected(url, key) as (session, root):
        return await _read(await session.request(method, root + path, json=body))


@asynccontextmanager
async def _connected(url: str, key: str | None) -> AsyncIterator[tuple[aiohttp.ClientSession, str]]:
    root = url.rstrip("/").removesuffix("/v1")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    try:
        async with aiohttp.ClientSession(
            headers=headers, timeout=aiohttp.ClientTimeout(sock_connect=5)
        ) as session:
            yield session, root
    except aiohttp.ClientError as error:
        raise InputError(
            f"No router answers at {root} ({error}). Start one with `thinkrate serve`."
        ) from None


async def _read(response: aiohttp.ClientResponse) -> Json:
    body: Json = await response.json()
    if response.status == 401:
        raise InputError(
            "The router needs one of its keys. Give the secret as --key or THINKRATE_KEY.", "key"
        )
    if not response.ok:
        raise InputError(
            f"The router answered {response.status}: {body.get('error', {}).get('message', body)}"
        )
    return body


def show(reply: Json) -> None:
    if "thinkrate" not in reply:
        raise InputError("The reply has no receipt, so this is an engine and not a thinkrate router.")
    console, receipt = Console(), dict(reply["thinkrate"])
    trace = receipt.pop("trace")
    console.print(
        Panel(plain(reply["choices"][0]["message"]["content"] or ""), title="Answer", title_align="left")
    )
    console.print(_samples(trace, receipt["sequential_tokens"]))
    for clock, text in trace["notes"]:
        console.print(plain(f" at token {clock:,}: {text}"), style="dim")
    table = Table(title="\nReceipt", title_justify="left", show_header=False, box=None)
    for name, value in ({"id": reply["id"]} | receipt).items():
        table.add_row(Text(name, "bold"), plain("-" if value is None else value))
    console.print(table)


def _samples(trace: Json, clock: int) -> Table:
    table = Table(
        "", "Call", "Tokens", "Timeline", "End", "Answer", title="\nSamples", title_justify="left", box=None
    )
    scale = BAR / max(clock, 1)
    for index, call in enumerate(trace["calls"]):
        bar = " " * int(call.get("start", 0) * scale) + "█" * max(1, int(call["tokens"] * scale))
        style, mark = STYLES[call["end"]], "→" if index == trace["chosen"] else ""
        name = f"{call.get('role', 'sample')} {index + 1}"
        table.add_row(
            mark, name, f"{call['tokens']:,}", Text(bar, style), call["end"], plain(call.get("answer", ""))
        )
    return table


def plain(value: object) -> Text:
    """A model's text is neither markup nor terminal commands."""
    return Text(CONTROLS.sub("\ufffd", str(value).replace("\r\n", "\n")))
