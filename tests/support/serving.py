"""A real router on a real socket, with the OpenAI SDK pointed at it."""

import asyncio
import dataclasses
import itertools
import socket
import typing
from contextlib import ExitStack, asynccontextmanager

import httpx2
import openai
import pytest
import uvicorn

from tests.support.wire import MODEL, in_thread
from thinkrate.services.server.app import open_app
from thinkrate.services.server.settings import Settings
from thinkrate.services.server.worker import configure

PROBLEM = "A crate holds 6 rows of 7 apples. How many apples are in the crate?"


def settings_from(**options):
    """Settings from flat options, as the command line takes them."""
    sections = {}
    for name, kind in typing.get_type_hints(Settings).items():
        own = [field.name for field in dataclasses.fields(kind) if field.name in options]
        sections[name] = kind(**{key: options.pop(key) for key in own})
    assert not options, f"Unknown options: {options}"
    return Settings(**sections)


class Served:
    def __init__(self, app, url, model):
        self.app, self.router, self.url, self.model = app, app.state.router, url, model
        self.client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)
        self.http = httpx2.Client(base_url=url, timeout=60)

    def chat(self, prompt=PROBLEM, thinkrate=None, extra_body=None, **fields):
        fields = {"model": self.model, "messages": [{"role": "user", "content": prompt}]} | fields
        extra = (extra_body or {}) | ({"thinkrate": thinkrate} if thinkrate else {})
        return self.client.chat.completions.create(**fields, extra_body=extra)

    def post(self, path="/v1/chat/completions", **fields):
        body = {"model": self.model, "messages": [{"role": "user", "content": PROBLEM}]} | fields
        return self.http.post(path, json=body)


@asynccontextmanager
async def serving(settings, model):
    async with open_app(settings) as app:
        listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # As uvloop does in `serve`.
        config = configure(app, dataclasses.replace(settings.process, drain_timeout=1))
        server = uvicorn.Server(config)
        task = asyncio.create_task(server.serve([listener]))
        served = Served(app, f"http://127.0.0.1:{listener.getsockname()[1]}", model)
        try:
            yield served
        finally:
            served.client.close()
            served.http.close()
            server.should_exit = True
            await task


@pytest.fixture
def serve(tmp_path):
    """`serve(url, ..., **options)` starts a router in front of those upstreams."""
    numbers = itertools.count()
    with ExitStack() as stack:

        def start(*upstreams, model=MODEL, **options):
            options = {"upstream": list(upstreams), "state": tmp_path / f"state-{next(numbers)}"} | options
            return stack.enter_context(in_thread(serving(settings_from(**options), model)))

        yield start


@pytest.fixture
def served(wire, serve):
    return serve(wire.url)
