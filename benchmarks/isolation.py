"""One key that misbehaves beside one that does not, against a router and a fake engine on loopback.

    python -m benchmarks.isolation [--seconds 600]

The good key runs alone first, for up to a minute. It exits with 1 if that key then gets an error, another
answer, a higher price or twice its p95 latency, or if either key's charge is 5% from the engine's count.
"""

import argparse
import asyncio
import itertools
import json
import multiprocessing
import random
import socket
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from statistics import quantiles

import aiohttp
import httpx2
import psutil
import uvloop
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.counting_engine import counting_engine
from tests.support.commands import serve_command
from tests.support.serving import PROBLEM
from tests.support.wire import MODEL, eventually

SLOTS, QUEUE, FLOOD = 64, 100, 300
SEND_TIMEOUT = 5
QUESTIONS, RATE = 30, 3
"""The good key's different requests, and how many it sends a second."""
CHAT = "/v1/chat/completions"


def request(key, options, script, prompt=PROBLEM, **fields):
    body = {"model": MODEL, "messages": [{"role": "user", "content": prompt}], "user": key, "seed": 0}
    return body | {"thinkrate": options, "script": script} | fields


def vote(samples):
    return {"strategy": "vote", "samples": samples, "wait": True}


def good_request(number):
    """A stream, an `auto` query, or a vote that is won only if three spellings are found to be equal."""
    half = [f"\\frac{{{2 * number + 1}}}{{2}}", f"{number}.5", f"\\sqrt{{{(2 * number + 1) ** 2}/4}}"]
    lengths = [60 + number, 70, 80, 50, 55]
    return (
        request("good", {"strategy": "single"}, {"answers": [number], "lengths": lengths}, stream=True),
        request("good", {"comparable": True}, {"answers": [number], "lengths": lengths}),
        request("good", vote(5), {"answers": [*half, "-3", "-3"], "lengths": lengths}),
    )[number % 3] | {"seed": number}


def open_session(url, key):
    return aiohttp.ClientSession(
        url,
        connector=aiohttp.TCPConnector(limit=0),
        headers={"Authorization": f"Bearer {key}", "Content-Type": "application/json"},
    )


async def behave(url, seconds):
    """Each request's question, status, answer, whether load decided it, and seconds."""

    async def ask(number):
        began = time.monotonic()
        async with session.post(CHAT, json=good_request(number)) as reply:
            text = await reply.text()
        last = text.split("data: ")[-2] if text.startswith(("data:", ":")) else text
        receipt = json.loads(last).get("thinkrate", {})
        status = reply.status if receipt or reply.status != 200 else "error event"
        return (
            number,
            status,
            receipt.get("answer"),
            receipt.get("reason") == "load",
            time.monotonic() - began,
        )

    async with open_session(url, "good") as session:
        gaps, asked = random.Random(0), []
        for count in range(round(seconds * RATE)):
            asked.append(asyncio.create_task(ask(count % QUESTIONS)))
            await asyncio.sleep(gaps.uniform(0.5, 1.5) / RATE)
        return await asyncio.gather(*asked)


class Misbehaviour:
    def __init__(self, url, session):
        self.url, self.session, self.ends = url, session, Counter()
        self.draws, self.numbers = random.Random(1), itertools.count()
        self.huge = json.dumps(request("bad", vote(8), {}, "word " * 6_400_000)).encode()
        self.swelling = b'{"junk": [%b[]]}' % (b"[]," * 10_000_000)

    async def send(self, kind, body, patience=60, path=CHAT):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        try:
            async with asyncio.timeout(patience), self.session.post(path, data=blocks(data)) as reply:
                await reply.read()
                end = reply.status
        except TimeoutError:
            end = "hung up"
        except aiohttp.ClientError:
            end = "dropped"
        self.ends[f"{kind}: {end}"] += 1

    async def floods(self):
        """In waves, so that the key's other requests also get through to the engine."""
        script = {"answers": [1, 2, 3], "lengths": [80, 120, 100]}
        bodies = (request("bad", vote(self.draws.choice((1, 1, 4, 8, 64))), script) for _ in range(FLOOD))
        await asyncio.gather(*(self.send("flood", body, 6) for body in bodies))
        await asyncio.sleep(6)

    async def hang_ups(self):
        script, patience = {"lengths": [2000]}, self.draws.uniform(0.2, 1.5)
        if self.draws.random() < 0.25:
            body = {"model": MODEL, "prompt": PROBLEM, "max_tokens": 2000, "user": "bad", "script": script}
            await self.send("hang-up", body, patience, "/v1/completions")
        else:
            options = self.draws.choice(
                (
                    {"strategy": "single"},
                    vote(4),
                    {"strategy": "best_of_n", "samples": 4, "scorer": "logprob"},
                )
            )
            await self.send("hang-up", request("bad", options, script), patience)
        await asyncio.sleep(0.2)

    async def unread_streams(self):
        script = {"lengths": [6000], "width": 4000}
        data = json.dumps(request("bad", {"strategy": "single"}, script, stream=True))
        head = f"POST {CHAT} HTTP/1.1\r\nAuthorization: Bearer bad\r\nContent-Length: {len(data)}\r\n\r\n"
        loop = asyncio.get_running_loop()
        with closing(socket.socket()) as client:
            client.setblocking(False)
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            await loop.sock_connect(client, ("127.0.0.1", int(self.url.rpartition(":")[2])))
            await loop.sock_sendall(client, (head + data).encode())
            self.ends["unread stream"] += 1
            await asyncio.sleep(4 * SEND_TIMEOUT)

    async def huge_prompts(self):
        await self.send("huge prompt", self.huge)
        await asyncio.sleep(2)
        await self.send("swelling body", self.swelling)
        await asyncio.sleep(2)

    async def slow_comparisons(self):
        answers = [f"\\binom{{10^{{7}}}}{{{4_001_000 + next(self.numbers)}}}" for _ in range(4)]
        await self.send("slow comparison", request("bad", vote(4), {"answers": answers}))
        await asyncio.sleep(0.5)

    async def bad_parameters(self):
        for fields in ({"logprobs": True, "top_logprobs": 50}, {"temperature": 9}, {"top_logprobs": 50}):
            await self.send("bad parameter", request("bad", {}, {}, **fields))
            await asyncio.sleep(0.1)


async def blocks(data):
    for start in range(0, len(data), 2**18):
        yield data[start : start + 2**18]


def misbehave(url, seconds):
    async def repeat(act):
        while True:
            await act()

    async def main():
        async with open_session(url, "bad") as session:
            bad = Misbehaviour(url, session)
            acts = [bad.floods, bad.huge_prompts, bad.bad_parameters]
            acts += [bad.hang_ups, bad.unread_streams] * 4 + [bad.slow_comparisons] * 2
            tasks = [asyncio.create_task(repeat(act)) for act in acts]
            failed, _ = await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_EXCEPTION)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            for task in failed:
                task.result()
            return bad.ends

    return uvloop.run(main())


def charges(url):
    text = httpx2.get(f"{url}/metrics", headers={"Authorization": "Bearer admin"}).text
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {s.labels["key"]: s.value for s in samples if s.name == "thinkrate_key_tokens_total"}


def p95(served):
    return quantiles([seconds for *_, seconds in served], n=20)[-1]


def report(alone, beside, charged, counted):
    answers = {number: answer for number, _, answer, *_ in alone}
    errors = Counter(status for _, status, *_ in alone + beside if status != 200)
    changed = sum(answer != answers[number] for number, _, answer, *_ in beside)
    thinned = sum(loaded for *_, loaded, _ in beside)
    print(f"The good key: {len(beside)} requests, errors {dict(errors)}, {changed} other answers,")
    print(f"{thinned} cut short by load, and a p95 of {p95(beside):.2f} s against {p95(alone):.2f} s alone.")
    gaps = {key: charged[key] / counted[key] - 1 for key in ("good", "bad")}
    for key, gap in gaps.items():
        print(f"The {key} key was charged {charged[key]:,.0f} of {counted[key]:,} tokens ({gap:+.1%}).")
    within = p95(beside) <= 2 * p95(alone) and all(abs(gap) <= 0.05 for gap in gaps.values())
    return within and not (errors or changed or thinned)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=600)
    seconds = max(parser.parse_args().seconds, QUESTIONS / RATE)
    options = ["--api-key", "good:good", "--api-key", "bad:bad", "--admin-key", "admin:admin"]
    options += ["--capacity", str(SLOTS), "--max-queue", str(QUEUE), "--send-timeout", str(SEND_TIMEOUT)]
    options += ["--quota", str(10**12), "--audits", "0"]
    with (
        counting_engine(SLOTS) as engine,
        tempfile.TemporaryDirectory() as folder,
        serve_command(Path(folder), "--upstream", engine, *options) as (process, url),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other,
    ):
        other.submit(p95, [(0,), (0,)]).result()
        uvloop.run(behave(url, 2))  # The maths workers start on first use.
        alone = uvloop.run(behave(url, max(QUESTIONS / RATE, min(60, seconds / 3))))
        bad, router = other.submit(misbehave, url, seconds), psutil.Process(process.pid)
        router.cpu_percent()
        beside = uvloop.run(behave(url, seconds))
        print(f"The router used {router.cpu_percent():.0f}% of a core, at load {psutil.getloadavg()[0]:.1f}.")
        print("The bad key:", *(f"  {end}, {count}" for end, count in sorted(bad.result().items())), sep="\n")
        eventually(lambda: not httpx2.get(f"{engine}/counts").json()["open"])
        passed = report(alone, beside, charges(url), httpx2.get(f"{engine}/counts").json()["tokens"])
        errors = [
            line for line in Path(folder, "output").read_text().splitlines() if '"level":"error"' in line
        ]
    print(f"Errors in the router's log: {len(errors)}.", *errors[:3], sep="\n")
    sys.exit(not passed or bool(errors))


if __name__ == "__main__":
    main()
