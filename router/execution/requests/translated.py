"""What a request to the Messages API says that a chat cannot, kept for the providers that understand it.

The rest of the router sees a plain chat, whose text does not change as a client moves its cache breakpoints.
"""

import msgspec

from thinkrate.router.engines.client import Json
from thinkrate.router.engines.providers import Provider

MARK = "cache_control"


class Translated(Json):
    """A chat's message or tool, with the fields that replace its own when it goes back to Anthropic."""

    __slots__ = ("native", "offered")

    def __init__(self, chat: Json, native: Json, *, offered: bool = True) -> None:
        """A deferred tool is not `offered` until a result refers to it, which Anthropic sees to itself."""
        super().__init__(chat)
        self.native, self.offered = native, offered


def was_translated(body: Json) -> bool:
    return isinstance(body["messages"][0], Translated)


def restored(body: Json, provider: Provider) -> Json:
    """The body of a translated request, with as much of the original as this provider takes."""
    messages, tools = body["messages"], body.get("tools") or []
    if provider.messages_api:
        messages, tools = [one | _native(one) for one in messages], [one | _native(one) for one in tools]
    else:
        body = {field: value for field, value in body.items() if field != "inference_geo"}
        tools = [tool for tool in tools if not isinstance(tool, Translated) or tool.offered]
        if provider.cache_marks:
            messages = list(map(_marked, messages))
            tools = [tool | _mark_in([_native(tool)]) for tool in tools]
    return body | {"messages": messages} | ({"tools": tools} if "tools" in body else {})


def unmarked(body: Json) -> Json:
    """The body without a chat client's cache breakpoints, for a provider that may refuse them."""

    def plain(part: Json) -> Json:
        return {field: value for field, value in part.items() if field != MARK} if MARK in part else part

    messages = [
        plain(one) | {"content": list(map(plain, one["content"]))}
        if isinstance(one.get("content"), list)
        else plain(one)
        for one in body["messages"]
    ]
    tools = {"tools": list(map(plain, body["tools"]))} if body.get("tools") else {}
    return plain(body) | {"messages": messages} | tools


def _native(part: Json) -> Json:
    if not isinstance(part, Translated):
        return {}
    given: Json = msgspec.to_builtins(part.native)
    return {field: value for field, value in given.items() if value is not None}


def _marked(message: Json) -> Json:
    """Text keeps its blocks, since a cache is found by them. Other breakpoints go to the message's end."""
    native, content = _native(message), message["content"]
    blocks = native.get("content") or []
    only_text = isinstance(content, str) and all(block["type"] == "text" for block in blocks)
    if message["role"] != "tool" and only_text and blocks:
        return message | {"content": blocks}
    if not (content and (mark := _mark_in([*blocks, native]))):
        return message
    *parts, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return message | {"content": [*parts, last | mark]}


def _mark_in(blocks: list[Json]) -> Json:
    return next(({MARK: block[MARK]} for block in reversed(blocks) if MARK in block), {})
