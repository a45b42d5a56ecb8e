"""A scripted engine on a real socket. It speaks vLLM's dialect, and counts what it generates."""

import asyncio
import json
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest
from aiohttp import web

MODEL = "test-model"
PROMPT_TOKENS = 16


@dataclass
class Say:
    """One sample: `tokens` tokens, the last of which holds `text` and all others a filler."""

    text: str | None = "\\boxed{42}"
    tokens: int = 20
    pace: float = 0.0  # seconds a token
    reasoning: str | None = None
    reasoning_field: str = "reasoning"
    tool_calls: list | None = None
    finish: str = "stop"
    filler: str | tuple = " "  # several are used in turn
    status: int = 200
    error: str = "injected"
    stall_at: int | None = None  # make this many tokens, then nothing until the caller hangs up
    reset_at: int | None = None
    error_at: int | None = None  # an error event under status 200, as vLLM sends
    after: threading.Event | None = None  # hold the last token until this is set


class Broken(Exception):
    """A sample has ended the whole response."""


def boxed(answer, tokens=20, **rest):
    return Say(f"\\boxed{{{answer}}}", tokens, **rest)


@dataclass
class Wire:
    owner: str = "vllm"
    window: int | None = None
    prompt_tokens: int = PROMPT_TOKENS
    counts: bool = True  # whether it takes continuous_usage_stats and stream_interval
    takes_n: bool = True
    respond: object = lambda body, index: Say()
    routes: dict = field(default_factory=dict)  # more handlers, by path
    url: str = ""
    requests: int = 0
    bodies: list = field(default_factory=list)  # one for each sample, so a request's `n` is left out
    headers: list = field(default_factory=list)
    generated: int = 0
    open: int = 0
    aborted: int = 0

    def script(self, *says):
        """Give these samples to the next calls in turn, starting again after the last."""
        first = len(self.bodies)
        self.respond = lambda body, index: says[(index - first) % len(says)]

    async def handle(self, request):
        if request.path in self.routes:
            return await self.routes[request.path](request)
        if request.path == "/v1/models":
            model = {"id": MODEL, "object": "model", "created": 0, "owned_by": self.owner}
            return web.json_response({"object": "list", "data": [model | {"max_model_len": self.window}]})
        if request.path != "/v1/chat/completions":
            return web.json_response({"detail": "Not Found"}, status=404)
        body = await request.json()
        self.requests += 1
        says, n = [], body.pop("n", 1)
        for _ in range(n if self.takes_n else 1):
            self.bodies.append(dict(body))
            self.headers.append(request.headers)
            says.append(self.respond(self.bodies[-1], len(self.bodies) - 1))
            if says[0].status != 200:
                error = {"message": says[0].error, "code": says[0].status}
                return web.json_response({"error": error}, status=says[0].status)
        body, response = self.bodies[-1], web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        samples = []
        try:
            if body.get("stream"):
                await response.prepare(request)
            for index, say in enumerate(says):
                samples.append(asyncio.create_task(self.sample(request, response, body, say, index)))
            choices = await asyncio.gather(*samples)
            usage = self.usage(sum(choice.pop("tokens") for choice in choices))
            if not body.get("stream"):
                return web.json_response(head_of(body) | {"choices": choices, "usage": usage})
            last = json.dumps(head_of(body) | {"choices": [], "usage": usage}).encode()
            await response.write_eof(b"data: %b\n\ndata: [DONE]\n\n" % last)
            return response
        except Broken:
            return response
        except (asyncio.CancelledError, ConnectionError):
            return web.Response(status=499)
        finally:
            for sample in samples:
                sample.cancel()

    async def sample(self, *arguments):
        self.open += 1
        try:
            return await self.generate(*arguments)
        except (asyncio.CancelledError, ConnectionError):
            self.aborted += 1
            raise
        finally:
            self.open -= 1

    async def generate(self, request, response, body, say, index):
        if say.status != 200:  # In the middle of a request for several, it can only be aborted.
            say = Say(tokens=1, finish="abort")
        limit = body.get("max_completion_tokens") or body.get("max_tokens") or say.tokens
        total, stream = min(limit, say.tokens), body.get("stream")
        finish = ("tool_calls" if say.tool_calls else say.finish) if total == say.tokens else "length"
        running = self.counts and (body.get("stream_options") or {}).get("continuous_usage_stats")

        async def send(event):
            if stream:
                await response.write(b"data: %b\n\n" % json.dumps(event).encode())

        async def chunk(delta, done, finish=None, logprobs=None):
            choice = {"index": index, "delta": delta, "logprobs": logprobs, "finish_reason": finish}
            await send(
                head_of(body) | {"choices": [choice]} | ({"usage": self.usage(done)} if running else {})
            )

        await chunk({"role": "assistant", "content": ""}, 0)
        step = (body.get("stream_interval") or 1) if self.counts else 1
        halt = min(at for at in (say.stall_at, say.reset_at, say.error_at, total) if at is not None)
        done, began = 0, time.monotonic()
        while done < halt:
            upto = min(done + step, halt)
            await asyncio.sleep(max(0, began + upto * say.pace - time.monotonic()))
            while upto == total and say.after is not None and not say.after.is_set():  # noqa: ASYNC110
                await asyncio.sleep(0.005)
            self.generated += upto - done
            ending = finish if upto == total else None
            await chunk(piece(say, done, upto), upto, ending, logprobs(body, upto - done))
            done = upto
        if done < total and done == say.stall_at:
            await asyncio.Event().wait()
        if done < total and done == say.reset_at:
            await asyncio.sleep(0.05)
            if request.transport is not None:
                request.transport.abort()
            raise Broken
        if done < total and stream:
            await send({"error": {"message": say.error, "code": 500}})
            raise Broken
        message = {} if stream else {"role": "assistant"} | piece(say, 0, total)
        choice = {"index": index, "message": message, "finish_reason": finish, "tokens": total}
        return choice | {"logprobs": logprobs(body, total)}

    def usage(self, tokens):
        counts = {"prompt_tokens": self.prompt_tokens, "completion_tokens": tokens}
        return counts | {"total_tokens": self.prompt_tokens + tokens}


def head_of(body):
    kind = "chat.completion.chunk" if body.get("stream") else "chat.completion"
    return {
        "id": "chatcmpl-wire",
        "object": kind,
        "created": 0,
        "model": body["model"],
        "system_fingerprint": "wire",
    }


def piece(say, start, end):
    """The message's fields for tokens `start` to `end`."""
    last = end == say.tokens
    fields = {say.reasoning_field: say.reasoning} if say.reasoning and start == 0 else {}
    if say.tool_calls:
        calls = [call | {"index": index} for index, call in enumerate(say.tool_calls)]
        return fields | ({"tool_calls": calls} if last else {})
    if say.text is None:
        return fields | {"content": None}
    words = (say.filler,) if isinstance(say.filler, str) else say.filler
    filled = "".join(words[index % len(words)] for index in range(start, end - last))
    return fields | {"content": filled + (say.text if last else "")}


def logprobs(body, tokens):
    entry = {"token": "x", "logprob": -0.25, "bytes": [120], "top_logprobs": []}
    return {"content": [entry] * tokens} if body.get("logprobs") else None


@contextmanager
def in_thread(opening):
    """Enter an async context manager on an event loop of its own, so that tests may block."""
    entered, box = threading.Event(), {}

    async def hold():
        box["loop"], box["leave"] = asyncio.get_running_loop(), asyncio.Event()
        try:
            async with opening as box["value"]:
                entered.set()
                await box["leave"].wait()
        except BaseException as error:  # noqa: BLE001 (raised again in the test's thread)
            box["error"] = error
        entered.set()

    thread = threading.Thread(target=asyncio.run, args=(hold(),), daemon=True)
    thread.start()
    entered.wait()
    try:
        if "error" not in box:
            yield box["value"]
    finally:
        if "error" not in box:
            box["loop"].call_soon_threadsafe(box["leave"].set)
        thread.join()
    if "error" in box:
        raise box["error"]


class listening:
    def __init__(self, wire):
        self.wire = wire

    async def __aenter__(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_route("*", "/{path:.*}", self.wire.handle)
        self.runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.05, access_log=None)
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", 0, backlog=4096).start()
        self.wire.url = f"http://127.0.0.1:{self.runner.addresses[0][1]}"
        return self.wire

    async def __aexit__(self, *_):
        await self.runner.cleanup()


def running_wire(**traits):
    return in_thread(listening(Wire(**traits)))


@pytest.fixture
def wire():
    with running_wire() as engine:
        yield engine


def eventually(condition, seconds=30):
    """Poll until the condition holds, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(0.01)
    return value
