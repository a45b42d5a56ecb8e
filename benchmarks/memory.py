"""The largest requests that the limits allow, each with a vote of 64, under a cap of 1 GiB.

    python -m benchmarks.memory

The cap is on the router's address space, which is stricter than one on resident memory. It exits with 1
if a request is neither answered nor refused, or if /healthz fails or takes a second.
"""

import argparse
import json
import resource
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
from aiohttp import web

from tests.support.commands import serve_command
from tests.support.wire import MODEL, running_wire
from thinkrate.services.api.incoming import MAX_BODY
from thinkrate.services.api.json_size import MAX_CONTAINERS, MAX_VALUES

CAP = 2**30
ROOM = MAX_BODY - 1000
CHAT = "/v1/chat/completions"


async def answer(request):
    while await request.content.readany():
        pass
    choice = {"index": 0, "message": {"content": "\\boxed{42}"}, "finish_reason": "stop"}
    return web.json_response({"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 9}})


def body(*contents, **fields):
    """The seed makes each sample a call of its own."""
    vote = {"thinkrate": {"strategy": "vote", "samples": 64, "wait": True}, "seed": 1, "max_tokens": 99}
    messages = [{"role": "user", "content": content} for content in contents]
    whole = {"model": MODEL, "messages": messages} | vote | fields
    return json.dumps(whole, ensure_ascii=False, separators=(",", ":")).encode()


def trials():
    """Each one's name, path and body, and how many are sent at once."""
    prose, turns = "word " * (ROOM // 5), MAX_CONTAINERS - 10
    yield "One long prompt", CHAT, body(prose), 1
    yield "The same with an emoji", CHAT, body(prose + "\N{RED APPLE}"), 1
    yield "The same to /v1/messages", "/v1/messages", body(prose + "\N{RED APPLE}"), 1
    yield "The same under `auto`", CHAT, body(prose + "\N{RED APPLE}", thinkrate={"effort": "high"}), 1
    yield "The most messages", CHAT, body(*["word " * ((ROOM // turns - 30) // 5)] * turns), 1
    yield "The most values", CHAT, body("Hello", junk={f"{n:056}": n for n in range(MAX_VALUES - 99)}), 1
    yield "Empty arrays", CHAT, b'{"junk":[%b[]]}' % (b"[]," * (ROOM // 3)), 1
    yield "Sixteen long prompts at once", CHAT, body(prose, thinkrate={"strategy": "single"}), 16


def slowest_probe(url, done):
    slowest = 0.0
    with httpx2.Client(timeout=60) as http:
        while not done.wait(0.02):
            began = time.monotonic()
            http.get(f"{url}/healthz").raise_for_status()
            slowest = max(slowest, time.monotonic() - began)
    return slowest


def main():
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    passed = True
    with (
        running_wire(routes={CHAT: answer}) as wire,
        tempfile.TemporaryDirectory() as folder,
        serve_command(Path(folder), "--upstream", wire.url) as (process, url),
        ThreadPoolExecutor(32) as pool,
        httpx2.Client(base_url=url, timeout=300) as http,
    ):
        resource.prlimit(process.pid, resource.RLIMIT_AS, (CAP, CAP))
        print("| Request | Statuses | Slowest /healthz, s | Peak resident MiB so far |\n|---|---|---|---|")
        for name, path, data, count in trials():
            assert len(data) <= MAX_BODY, name
            probing = pool.submit(slowest_probe, url, done := threading.Event())
            try:
                sent = [pool.submit(http.post, path, content=data) for _ in range(count)]
                statuses = Counter(one.result().status_code for one in sent)
            finally:
                done.set()
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = int(status.partition("VmHWM:")[2].split()[0]) // 1024
            print(f"| {name} | {dict(statuses)} | {probing.result():.2f} | {peak} |", flush=True)
            passed &= max(statuses) < 500 and probing.result() < 1
        if not passed:
            print(Path(folder, "output").read_text()[-3000:])
    sys.exit(not passed)


if __name__ == "__main__":
    main()
