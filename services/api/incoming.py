"""What every endpoint reads from a request: its body, within limits, and who sent it."""

import asyncio
import re
from codecs import BOM_UTF8

import msgspec
from fastapi import HTTPException, Request

from thinkrate.estimators.errors import InputError
from thinkrate.router.core import Router
from thinkrate.router.engines.client import Json
from thinkrate.router.query import LOCAL, Caller, Query
from thinkrate.services.api.json_size import VALUE_BYTES, JsonSize
from thinkrate.services.api.memory import MemoryClaim

MAX_BODY = 32 * 2**20
MAX_FIELDS = 256
"""At the top of a body. Each call to an engine copies these."""
BLOCK = 2**18
"""Bytes that are measured between turns of the event loop."""
COPIES, WIDE_COPIES = 2, 6
"""A body's memory, in its own lengths. With one emoji, Python takes four bytes for each character."""
HIDDEN_FAULTS = {
    re.compile(rb"\\ud(?:[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..\\ud)[c-f])", re.IGNORECASE): (
        "A string has half of a surrogate pair, as when text is cut inside an emoji."
    ),
    re.compile(rb'": ?(?:NaN|-?Infinity)\b'): "JSON has no NaN or Infinity.",
    re.compile(rb"\A\x1f\x8b"): "It is gzipped; send it uncompressed.",
}
"""What clients' encoders let through, and the parser's own message does not explain."""
_PLACE = re.compile(r"\(byte (\d+)\)")


def router_of(request: Request) -> Router:
    router: Router = request.app.state.router
    return router


def caller_of(request: Request) -> Caller:
    caller: Caller = request.scope.get("caller", LOCAL)
    return caller


def query_of(request: Request, chat: Json) -> Query:
    task, session = map(request.headers.get, ("x-thinkrate-task", "x-thinkrate-session"))
    return Query.parse(chat, caller_of(request), task, session)


async def read_object(request: Request) -> Json:
    data = await _read(request)
    if data.startswith(BOM_UTF8):
        del data[: len(BOM_UTF8)]
    try:
        body = msgspec.json.decode(data, type=Json)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"The body must be a JSON object: {error}.{_hints(data, error)}") from None
    if len(body) > MAX_FIELDS:
        raise InputError(f"The body has more than {MAX_FIELDS} fields.")
    return body


async def _read(request: Request) -> bytearray:
    claim: MemoryClaim = request.scope["claim"]
    _check_length(stated := int(request.headers.get("content-length", 0)))
    claim.grow_to(COPIES * stated)
    data, size, copies = bytearray(), JsonSize(), COPIES
    async for received in request.stream():
        _check_length(len(data) + len(received))
        for start in range(0, len(received), BLOCK):
            if start:
                await asyncio.sleep(0)
            block = received[start : start + BLOCK]
            size.add(block)
            if not block.isascii() or b"\\u" in data[-1:] + block:
                copies = WIDE_COPIES
            data += block
        claim.grow_to(copies * max(stated, len(data)) + VALUE_BYTES * size.values)
    return data


def _check_length(length: int) -> None:
    if length > MAX_BODY:
        raise HTTPException(413, f"The body is larger than {MAX_BODY // 2**20} MiB.")


def _hints(data: bytearray, error: Exception) -> str:
    """Only the bytes around the fault are searched, since the whole could take a second."""
    place = int(found[1]) if (found := _PLACE.search(str(error))) else len(data)
    near = data[max(0, place - 64) : place + 64]
    return "".join(f" {hint}" for pattern, hint in HIDDEN_FAULTS.items() if pattern.search(near))
