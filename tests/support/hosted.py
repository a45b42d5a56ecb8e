"""A hosted API on a real socket, whose every path and reply a test writes out."""

import asyncio
import inspect
import json
from dataclasses import dataclass, field

from aiohttp import web

from tests.support.wire import in_thread, listening

ANSWER = "\\boxed{42}"
STALL = object()
"""Among a stream's events: send nothing more until the router hangs up."""


@dataclass
class Api:
    """`chat(body)` returns a response, a whole reply, or a list of events."""

    base: str = "/v1"
    listing: object = None
    chat: object = lambda body: reply(body)
    routes: dict = field(default_factory=dict)
    refuse: object = lambda request: None  # may return a response, before anything else is looked at
    url: str = ""
    bodies: list = field(default_factory=list)
    requests: list = field(default_factory=list)

    async def handle(self, request):
        self.requests.append(request)
        if (refusal := self.refuse(request)) is not None:
            return refusal
        if request.path == f"{self.base}/models" and self.listing is not None:
            return web.json_response(self.listing)
        respond = ({f"{self.base}/chat/completions": self.chat} | self.routes).get(request.path)
        if respond is None:
            return error(404, "Not found")
        if not request.can_read_body:
            return error(400, "The body is empty.")
        self.bodies.append(body := await request.json())
        said = respond(body)
        if isinstance(said, dict):
            return web.json_response(said)
        return said if isinstance(said, web.StreamResponse) else await stream(request, said)


async def stream(request, events):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    try:
        for event in events:
            if event is STALL:
                await asyncio.Future()
            elif inspect.isawaitable(event):
                await event
            else:
                await response.write(event if isinstance(event, bytes) else sse(event))
        await response.write_eof(b"data: [DONE]\n\n")
    except ConnectionError:
        pass
    return response


def sse(event):
    return b"data: %b\n\n" % json.dumps(event).encode()


def running_api(**traits):
    return in_thread(listening(Api(**traits)))


def listing(*names, **marks):
    return {"object": "list", "data": [{"id": name} | marks for name in names]}


def error(status, message, **fields):
    return web.json_response({"error": {"message": message} | fields}, status=status)


def usage(completion, prompt=10, **more):
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
    } | more


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def reply(body, finish="stop", counts=None, **message):
    """One message, whole or streamed as the body asks."""
    message, counts = message or {"content": ANSWER}, counts or usage(5)
    if body.get("stream"):
        return [delta(**message), delta(finish), {"choices": [], "usage": counts}]
    return {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": counts}


def tool_call(name, arguments="{}", **more):
    return {
        "id": f"call_{name}",
        "type": "function",
        "function": {"name": name, "arguments": arguments},
    } | more
