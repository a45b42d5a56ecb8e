"""Send a proxy requests, and read what they cost its processes."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import aiohttp
import psutil

from tests.support.serving import PROBLEM
from tests.support.wire import MODEL

KEY = "sk-benchmark"
CONCURRENCY = 8
SETTLE_SECONDS = 1.5
"""Long enough for work that is put off until after the reply, such as writing a log, to be counted."""


@dataclass
class Cost:
    cpu_ms: float
    seconds: float
    calls: float
    megabytes: float


def family(pid: int) -> list[psutil.Process]:
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def cpu_seconds(pid: int) -> float:
    """From the scheduler's nanoseconds, since the usual counters tick only every 10 ms."""
    total = 0
    for process in family(pid):
        for thread in Path(f"/proc/{process.pid}/task").glob("*/schedstat"):
            with suppress(OSError):
                total += int(thread.read_text().split()[0])
    return total / 1e9


def wait_for_quiet(pid: int) -> None:
    """A router with a cascade goes on loading libraries after it is ready."""
    before = 0.0
    while (now := cpu_seconds(pid)) > before + 0.01:
        before = now
        time.sleep(0.5)


def client() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(headers={"Authorization": f"Bearer {KEY}"}, raise_for_status=True)


def request(fields: dict) -> dict:
    return {"model": MODEL, "messages": [{"role": "user", "content": PROBLEM}]} | fields


async def cost(url: str, pid: int, engine: str, fields: dict, count: int) -> Cost:
    async with client() as session:

        async def ask() -> float:
            began = time.perf_counter()
            async with session.post(f"{url}/v1/chat/completions", json=request(fields)) as response:
                assert b"boxed" in (reply := await response.read()), reply[-500:]
            return time.perf_counter() - began

        async def send(total: int) -> list[float]:
            async def one_client() -> list[float]:
                return [await ask() for _ in range(total // CONCURRENCY)]

            parts = await asyncio.gather(*(one_client() for _ in range(CONCURRENCY)))
            await asyncio.sleep(SETTLE_SECONDS)
            return [seconds for part in parts for seconds in part]

        async def calls() -> int:
            async with session.get(f"{engine}/stats") as response:
                return (await response.json())["requests"]

        await send(CONCURRENCY)
        cpu, before = cpu_seconds(pid), await calls()
        waits = await send(count)
        cpu, made = cpu_seconds(pid) - cpu, await calls() - before
    memory = sum(process.memory_info().rss for process in family(pid))
    return Cost(1000 * cpu / len(waits), median(waits), made / len(waits), memory / 2**20)


def repeated_ms(pid: int, send: Callable[[], object], seconds: float = 1.0, settle: float = 0.0) -> float:
    """The CPU for each of the requests that one client sends in so long."""
    count, cpu, began = 0, cpu_seconds(pid), time.perf_counter()
    while count < 3 or time.perf_counter() - began < seconds:
        send()
        count += 1
    time.sleep(settle)
    return 1000 * (cpu_seconds(pid) - cpu) / count


async def first_token_ms(url: str, count: int = 100) -> float:
    """The median wait for the first token of a streamed answer to a greeting."""
    greeting = [{"role": "user", "content": "Good morning! How are you today?"}]
    body, waits = request({"messages": greeting, "stream": True, "tokens": 3, "prose": True}), []
    # In one task with the problems before it, the greeting would be voted on.
    body["thinkrate"] = {"task": "greetings"}
    async with client() as session:
        for _ in range(count):
            began = time.perf_counter()
            async with session.post(f"{url}/v1/chat/completions", json=body) as response:
                await response.content.readuntil(b" then")
                waits.append(time.perf_counter() - began)
                await response.read()
    return 1000 * median(waits)
