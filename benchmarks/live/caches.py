"""How much of their prompts conversations find in the prefix caches of two vLLM engines behind a router.

    python -m benchmarks.live.caches [--other PROGRAM]

Turns come in rounds, each in a new order, as they would from users who pause. The counts are vLLM's own.
"""

import argparse
import tempfile
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import httpx2

from benchmarks.live.engines import engines
from benchmarks.tables import table
from tests.support.commands import PROGRAMS, serve_command
from tests.support.engines import SMALL_MODEL, Vllm

OPENING = "You help a shop's customers with their orders, and answer in a few words. " * 6
TURN = "My parcel has still not come, and I would like to know where it is now and when it will be here."
COUNTERS = ("prefix_cache_queries_total", "prefix_cache_hits_total")


def converse(url: str, model: str, conversations: int, turns: int, *, named: bool) -> None:
    """Each opens with a name that no earlier run has used, so none finds another's cache."""
    names, random = [uuid.uuid4().hex[:8] for _ in range(conversations)], Random(0)
    messages = {name: [{"role": "system", "content": f"{name}. {OPENING}"}] for name in names}

    def take_turn(name: str) -> None:
        messages[name].append({"role": "user", "content": TURN})
        body = {"model": model, "messages": messages[name], "temperature": 0, "max_tokens": 4}
        headers = {"X-Thinkrate-Session": name} if named else {}
        reply = client.post("/v1/chat/completions", json=body, headers=headers).raise_for_status().json()
        messages[name].append({"role": "assistant", "content": reply["choices"][0]["message"]["content"]})

    with httpx2.Client(base_url=url, timeout=600) as client, ThreadPoolExecutor(conversations) as pool:
        for _ in range(turns):
            list(pool.map(take_turn, random.sample(names, conversations)))


def measure(program: Path, both: Sequence[Vllm], conversations: int, turns: int, *, named: bool) -> list[str]:
    def counts() -> list[float]:
        for engine in both:
            engine.settled()
        return [engine.counter(name) for engine in both for name in COUNTERS]

    before = counts()
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--upstream", both[0].url, "--upstream", both[1].url, "--state", folder, "--mlflow", "off"]
        with serve_command(Path(folder), *flags, program=program) as (_, url):
            converse(url, both[0].model, conversations, turns, named=named)
    grown = [now - then for now, then in zip(counts(), before, strict=True)]
    prompts, hits = sum(grown[::2]), sum(grown[1::2])
    return [f"{hits / prompts:.0%}", f"{prompts - hits:.0f}", f"{max(grown[::2]) / prompts:.0%}"]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--other", type=Path, help="the `thinkrate` program of a version to compare with")
    parser.add_argument("--engines", nargs=2, metavar="URL", help="running ones, which nothing else uses")
    parser.add_argument("--conversations", type=int, default=12)
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args(arguments)
    ours = PROGRAMS / "thinkrate"
    routers = {"This one": (ours, False), "This one, with sessions": (ours, True)}
    if options.other:
        routers["The other"] = options.other.absolute(), False
    with engines(options.engines, [SMALL_MODEL] * 2) as both:
        rows = [
            [name, *measure(program, both, options.conversations, options.turns, named=named)]
            for name, (program, named) in routers.items()
        ]
    print(table(["Router", "Prompt tokens cached", "Computed", "On the busier engine"], rows))


if __name__ == "__main__":
    main()
