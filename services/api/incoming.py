"""What every endpoint reads from a request: its body, within limits, and who sent it."""

import re
from codecs import BOM_UTF8
from typing import Any

import msgspec
from fastapi import HTTPException, Request

from thinkrate.estimators.errors import InputError
from thinkrate.router.core import Router
from thinkrate.router.engines.client import Json
from thinkrate.router.query import LOCAL, Caller

MAX_BODY = 32 * 2**20
MAX_DEPTH = 64
TOO_DEEP = f"The body is nested more than {MAX_DEPTH} levels deep."
HIDDEN_FAULTS = {
    re.compile(rb"\\ud(?:[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..\\ud)[c-f])", re.IGNORECASE): (
        "A string has half of a surrogate pair, as when text is cut inside an emoji."
    ),
    re.compile(rb'": ?(?:NaN|-?Infinity)\b'): "JSON has no NaN or Infinity.",
    re.compile(rb"\A\x1f\x8b"): "It is gzipped; send it uncompressed.",
}
"""What clients' encoders let through, and the parser's own message does not explain."""


def router_of(request: Request) -> Router:
    router: Router = request.app.state.router
    return router


def caller_of(request: Request) -> Caller:
    caller: Caller = request.scope.get("caller", LOCAL)
    return caller


async def read_object(request: Request) -> Json:
    too_large = HTTPException(413, f"The body is larger than {MAX_BODY // 2**20} MiB.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY:
        raise too_large
    data = bytearray()
    async for block in request.stream():
        data += block
        if len(data) > MAX_BODY:
            raise too_large
    if data.startswith(BOM_UTF8):
        del data[: len(BOM_UTF8)]
    try:
        body = msgspec.json.decode(data, type=Json)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        hints = "".join(f" {hint}" for pattern, hint in HIDDEN_FAULTS.items() if pattern.search(data))
        raise InputError(f"The body must be a JSON object: {error}.{hints}") from None
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    if data.count(b"{") + data.count(b"[") > MAX_DEPTH:
        _check_depth(body)
    return body


def _check_depth(body: Json) -> None:
    level: list[Any] = [body]
    for _ in range(MAX_DEPTH):
        children = (child for node in level for child in (node.values() if isinstance(node, dict) else node))
        if not (level := [child for child in children if isinstance(child, dict | list)]):
            return
    raise InputError(TOO_DEEP)
