"""The real router in front of a simulated engine, on a clock that jumps: hours of traffic take seconds."""

import asyncio
import itertools
import random
import selectors
from collections import OrderedDict
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass
from unittest.mock import patch

import msgspec

from thinkrate.router.core import open_router
from thinkrate.router.engines.client import EngineError
from thinkrate.router.engines.settings import EngineSettings
from thinkrate.router.operations.control import Operations
from thinkrate.router.operations.quotas import Quotas
from thinkrate.router.operations.settings import ScalingSettings
from thinkrate.router.query import LOCAL, Query
from thinkrate.router.settings import RoutingSettings

MODEL = "simulated"
PROMPT = "A crate holds 6 rows of 7 apples. How many apples are in the crate?"
EPOCH = 1_800_000_000


class Clock(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "Everything waits, and no timer is set."
        self.now += timeout
        return []


def simulate(main):
    """Run a coroutine on the jumping clock, with the router's own draws seeded."""
    clock = Clock()
    random.seed(0)
    with (
        patch("time.monotonic", lambda: clock.now),
        patch("time.time", lambda: EPOCH + clock.now),
        asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(clock)) as runner,
    ):
        return runner.run(main)


def now():
    return asyncio.get_running_loop().time()


class Response:
    headers, reason, connection = {}, "", None

    def __init__(self, blocks, content_type="application/json", status=200):
        self.status = status
        self.blocks, self.content_type, self.content = blocks, content_type, self

    async def readany(self):
        return await anext(self.blocks, b"")

    read = readany


async def once(data):
    yield data


class SimulatedEngine:
    """In place of aiohttp's session. It runs `slots` samples at `pace` tokens a second, and queues more."""

    timeout = None

    def __init__(self, slots, pace=100, reports=True, chunk=512):
        self.slots, self.pace, self.reports = slots, pace, reports
        self.chunk = chunk  # the fewest tokens that it sends at a time, since finer chunks only cost CPU
        self.permutations = {}  # each request's (answer, tokens) pairs, by its `user`
        self.running, self.waiting = 0, OrderedDict()
        self.made = self.most = 0  # tokens with their prompts, and calls at once

    @asynccontextmanager
    async def request(self, method, url, data, **_):
        if url.endswith("/v1/models"):
            yield Response(once(msgspec.json.encode({"data": [{"id": MODEL, "owned_by": "sglang"}]})))
        elif url.endswith("/metrics"):
            gauges = b"sglang:num_running_reqs %d\nsglang:num_queue_reqs %d\n"
            yield Response(once(gauges % (self.running, len(self.waiting)) if self.reports else b""))
        elif not url.endswith("/chat/completions"):
            yield Response(once(b""), status=404)
        else:
            body = msgspec.json.decode(data)
            answer, tokens = next(self.permutations[body["user"]])
            tokens = min(tokens, body.get("max_tokens", tokens))
            async with self.slot():
                self.made, self.most = self.made + 20, max(self.most, self.running)
                kind = "text/event-stream" if body.get("stream") else "application/json"
                yield Response(self.generate(body, answer, tokens), kind)

    @asynccontextmanager
    async def slot(self):
        turn = asyncio.get_running_loop().create_future()
        self.waiting[turn] = None
        self.fill()
        try:
            await turn
            yield
        finally:
            if self.waiting.pop(turn, True):
                self.running -= 1
            self.fill()

    def fill(self):
        while self.waiting and self.running < self.slots:
            turn, _ = self.waiting.popitem(last=False)
            self.running += 1
            if not turn.done():
                turn.set_result(None)

    async def generate(self, body, answer, tokens):
        stream, done = body.get("stream"), 0
        step = max(body.get("stream_interval", 1), self.chunk) if stream else tokens
        while done < tokens:
            more = min(step, tokens - done)
            await asyncio.sleep(more / self.pace)
            done, self.made = done + more, self.made + more
            text = f"\\boxed{{{answer}}}" if done == tokens and answer is not None else " "
            choice = {"delta": {"content": text}, "finish_reason": "stop" if done == tokens else None}
            usage = {"prompt_tokens": 20, "completion_tokens": done}
            event = msgspec.json.encode({"choices": [choice], "usage": usage})
            yield b"data: %b\n\n" % event if stream else event


class Memory:
    """`Shared`, for replicas in one process: what one adds, the others see after its next exchange."""

    def __init__(self, common):
        self.common, self.unsent, self.seen = common, {}, {}

    def value(self, name):
        return None

    def counter(self, name):
        return self.seen.get(name, 0) + self.unsent.get(name, (0, 0))[0]

    def add(self, name, amount, expires):
        self.unsent[name] = (self.unsent.get(name, (0, 0))[0] + amount, expires)

    async def exchange(self):
        while True:
            await asyncio.sleep(1)
            for name, (amount, expires) in self.unsent.items():
                self.common[name] = (self.common.get(name, (0, 0))[0] + amount, expires)
            for name in [name for name, (_, expires) in self.common.items() if expires < EPOCH + now()]:
                del self.common[name]
            self.unsent, self.seen = {}, {name: amount for name, (amount, _) in self.common.items()}


@dataclass
class Served:
    """How one query went."""

    began: float
    seconds: float = 0.0
    status: int = 200
    answer: str | None = None
    tokens: int = 0
    samples: int = 0
    pressure: float = 0.0


class Site:
    """Replicas of the router, in front of one engine."""

    def __init__(self, engine, replicas, quotas):
        self.engine, self.replicas, self.quotas = engine, replicas, quotas
        self._numbers = itertools.count()

    async def ask(self, samples, options, prompt=PROMPT, caller=LOCAL, **fields):
        number, served = next(self._numbers), Served(now())
        body = {"model": MODEL, "messages": [{"role": "user", "content": prompt}], "user": str(number)}
        self.engine.permutations[body["user"]] = itertools.cycle(samples)
        router = self.replicas[number % len(self.replicas)].router
        try:
            result = await router.route(Query.parse(body | fields | {"thinkrate": options}, caller))
        except EngineError as error:
            served.status = error.status
        else:
            served.answer, served.pressure = result.outcome.call.answer, result.plan.pressure
            served.tokens, served.samples = result.ledger.spent, result.ledger.samples
        served.seconds = now() - served.began
        return served

    async def offer(self, queries, rate, options, caller=LOCAL):
        """Send (samples, prompt) pairs as Poisson arrivals, at `rate` a second."""
        gaps, tasks = random.Random(0), []
        for samples, prompt in queries:
            await asyncio.sleep(gaps.expovariate(rate))
            tasks.append(asyncio.create_task(self.ask(samples, options, prompt, caller)))
        return await asyncio.gather(*tasks)


@asynccontextmanager
async def open_site(engine, replicas=1, policy=None, quotas=None, **scaling):
    common, all_operations, all_quotas, periodic = {}, [], [], []
    async with AsyncExitStack() as stack:
        stack.enter_context(patch("aiohttp.ClientSession", lambda **_: nullcontext(engine)))
        for _ in range(replicas):
            opening = open_router(
                EngineSettings(upstream=["http://simulated"]), RoutingSettings(policy=policy)
            )
            router, shared = await stack.enter_async_context(opening), Memory(common)
            all_quotas.append(Quotas(quotas or {}, 10**9, shared))
            operations = Operations(router, ScalingSettings(**scaling), shared, all_quotas[-1])
            all_operations.append(operations)
            periodic += map(asyncio.create_task, (operations.run(), shared.exchange()))
        try:
            yield Site(engine, all_operations, all_quotas)
        finally:
            for job in periodic:
                assert job.cancel(), job.exception()
