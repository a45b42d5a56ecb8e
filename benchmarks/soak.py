"""A thousand votes at once, and then minutes of faults, against `thinkrate serve` as a process.

    python -m benchmarks.soak [--votes N] [--minutes M] [--rate R]

It exits with 1 if a vote fails, memory passes 400 MB or keeps growing, or a call is left open.
"""

import argparse
import asyncio
import random
import resource
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

import aiohttp
import psutil
import uvloop

from tests.support.commands import serve_command
from tests.support.operations import scrape
from tests.support.serving import PROBLEM
from tests.support.wire import MODEL, Say, Wire, boxed, eventually, in_thread, listening

MOST_MB, MOST_GROWTH_MB = 400, 5
STALL_SECONDS, OPENING_SECONDS = 3, 60
BODY = {"model": MODEL, "messages": [{"role": "user", "content": PROBLEM}]}
VOTE = {"thinkrate": {"strategy": "vote", "samples": 8}}
KINDS = ({}, VOTE, {"thinkrate": {"strategy": "single"}}, {"thinkrate": {"effort": "high", "deadline": 1}})
FAULTS = (Say(status=500), Say(reset_at=5), Say(stall_at=5), Say(error_at=5))


class Gated(Wire):
    """No sample gets a token until `hold_until` have begun, so that all of them are open at once."""

    hold_until = most_open = 0

    def __init__(self):
        super().__init__()
        self.gate = asyncio.Event()

    async def generate(self, *arguments):
        self.most_open = max(self.most_open, self.open)
        if self.open == 1 and not self.gate.is_set():
            asyncio.get_running_loop().call_later(OPENING_SECONDS, self.gate.set)
        if self.open >= self.hold_until:
            self.gate.set()
        await self.gate.wait()
        return await super().generate(*arguments)


def megabytes(process):
    """Of the router and any processes that it has started."""
    own = psutil.Process(process.pid)
    return sum(one.memory_info().rss for one in (own, *own.children(recursive=True))) / 1e6


async def ask(session, url, body, patience=None):
    try:
        async with asyncio.timeout(patience), session.post(f"{url}/v1/chat/completions", json=body) as reply:
            text = await reply.text()
    except TimeoutError:
        return "hung up"
    if reply.status == 200:
        return "error event" if '"error":' in text else "answered"
    return f"status {reply.status}"


def open_session():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout())


async def burst(wire, process, url, votes):
    wire.script(*(boxed(answer, 256, filler="word ") for answer in (1, 2, 1, 1, 3, 1, 2, 1)))
    wire.hold_until = 8 * votes
    async with open_session() as session:
        asked, peak = asyncio.gather(*(ask(session, url, BODY | VOTE) for _ in range(votes))), 0
        while not asked.done():
            await asyncio.sleep(0.2)
            peak = max(peak, megabytes(process))
        ends = Counter(await asked)
    print(f"{votes} votes of 8 at once: {dict(ends)}; {wire.most_open} calls open; at most {peak:.0f} MB.")
    return ends == {"answered": votes} and wire.most_open == 8 * votes and peak < MOST_MB


async def soak(wire, process, url, minutes, rate):
    faults, draws, ends, sizes = random.Random(0), random.Random(1), Counter(), []
    wire.respond = lambda *_: (
        faults.choice(FAULTS) if faults.random() < 0.1 else boxed(faults.choice((1, 1, 1, 2)), 40, pace=0.01)
    )

    async def visit():
        body = BODY | draws.choice(KINDS) | {"stream": draws.random() < 0.5}
        # An unstreamed single sample is silent however well it goes, so its client must give up.
        end = await ask(session, url, body, draws.uniform(0, 0.5) if draws.random() < 0.2 else 10)
        ends[end] += 1

    async with open_session() as session, asyncio.TaskGroup() as visits:
        until = time.monotonic() + 60 * minutes
        while time.monotonic() < until:
            for _ in range(rate):
                visits.create_task(visit())
                await asyncio.sleep(draws.expovariate(rate))
            sizes.append(megabytes(process))
            wire.bodies.clear()
            wire.headers.clear()
    eventually(lambda: wire.open == 0, 2 * STALL_SECONDS)
    gauges = ("thinkrate_engine_calls", "thinkrate_requests_running", "thinkrate_requests_queued")
    held = sum(value for (name, _), value in scrape(url).items() if name in gauges)
    fifths = [median(sizes[len(sizes) * part // 5 : len(sizes) * (part + 1) // 5]) for part in range(5)]
    print(f"{minutes:g} minutes of faults, {ends.total()} requests: {dict(ends)}.")
    print(f"Calls left open: {wire.open} at the engine, {held:.0f} in the router.")
    print(f"Median MB in each fifth of the time: {', '.join(f'{size:.1f}' for size in fifths)}.")
    return held == 0 and "status 500" not in ends and fifths[-1] - fifths[1] < MOST_GROWTH_MB


def run(trial, arguments, *settings):
    with (
        in_thread(listening(Gated())) as wire,
        tempfile.TemporaryDirectory() as folder,
        serve_command(Path(folder), "--upstream", wire.url, *arguments) as (process, url),
    ):
        passed = uvloop.run(trial(wire, process, url, *settings))
        output = Path(folder, "output").read_text()
    errors = [line for line in output.splitlines() if '"level":"error"' in line]
    print(f"Errors in the router's log: {len(errors)}.", *errors[:3], sep="\n")
    return passed and not errors


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--votes", type=int, default=1000)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--rate", type=int, default=10, help="requests a second among the faults")
    options = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    passed = not options.votes or run(burst, (), options.votes)
    if options.minutes:
        passed &= run(soak, ("--upstream-timeout", str(STALL_SECONDS)), options.minutes, options.rate)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
