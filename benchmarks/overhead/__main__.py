"""CPU per request of thinkrate, its peers and a bare relay, in one run against one fake engine.

    python -m benchmarks.overhead FOLDER

The peers are installed from PyPI into FOLDER. Needs Linux, and a machine that is doing nothing else.
"""

import argparse
import asyncio
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.overhead import measure, proxies
from tests.support.commands import PROGRAMS
from thinkrate.router.engines.local import free_port


class Run(NamedTuple):
    proxy: str
    fields: dict
    path: str = ""


def ours(strategy: str, stream: bool = False, **parameters: object) -> Run:
    return Run("thinkrate", {"stream": stream, "thinkrate": {"strategy": strategy} | parameters})


VOTES = [Run("its-hub", {"budget": 8}), Run("relay", {"votes": 8})]
STREAM = {"stream": True}
JOBS = {
    "Vote of 8": [ours("vote", samples=8), *VOTES],
    "auto": [ours("auto"), *VOTES],
    "One sample": [ours("single"), Run("litellm", {}), Run("relay", {})],
    "One sample, streamed": [ours("single", stream=True), Run("litellm", STREAM), Run("relay", STREAM)],
    "Best of 8": [ours("best_of_n", samples=8, scorer="fake"), Run("its-hub", {}, "/best_of_n")],
    "Beam": [ours("beam", samples=8, width=2, scorer="fake"), Run("its-hub", {}, "/beam")],
}


def help_seconds() -> float:
    began = time.perf_counter()
    subprocess.run([PROGRAMS / "thinkrate", "--help"], check=True, capture_output=True)
    return time.perf_counter() - began


def report(jobs: dict, costs: dict) -> None:
    print(
        "| Job | Proxy | CPU ms (range) | thinkrate / it | Requests upstream | Wait s | MB |\n"
        + "|---" * 7
        + "|"
    )
    for job, runs in jobs.items():
        own = median(cost.cpu_ms for cost in costs[repr(runs[0])])
        for run in runs:
            found = costs[repr(run)]
            cpu = [cost.cpu_ms for cost in found]
            print(
                f"| {job} | {run.proxy} | {median(cpu):.2f} ({min(cpu):.2f}–{max(cpu):.2f}) "
                f"| {own / median(cpu):.2f} | {median(cost.calls for cost in found):.1f} "
                f"| {median(cost.seconds for cost in found):.2f} | {found[-1].megabytes:.0f} |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--requests", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--pace", default="0.005", help="seconds a token")
    options = parser.parse_args()
    work, jobs = options.folder.resolve(), {job: JOBS[job] for job in options.jobs}
    runs = {repr(run): run for job in jobs.values() for run in job}
    proxies.install(work)
    with ExitStack() as stack:
        port = free_port()
        fake = [sys.executable, "-m", "benchmarks.overhead.engine", str(port), options.pace]
        engine = stack.enter_context(proxies.started(fake, port, work / "engine.log")).url
        names = dict.fromkeys(run.proxy for run in runs.values())
        up = {name: stack.enter_context(proxies.proxy(name, work, engine)) for name in names}
        costs = defaultdict(list)
        for _ in range(options.rounds):
            for key, (name, fields, path) in runs.items():
                load = measure.cost(up[name].url + path, up[name].pid, engine, fields, options.requests)
                costs[key].append(asyncio.run(load))
        report(jobs, costs)
        direct = asyncio.run(measure.first_token_ms(engine))
        for name in [name for name in names if name in ("thinkrate", "relay")]:
            added = asyncio.run(measure.first_token_ms(up[name].url)) - direct
            print(f"{name} adds {added:.2f} ms before the first token")
    print("Ready after:", ", ".join(f"{name} {up[name].start_seconds:.2f} s" for name in names))
    print(f"thinkrate --help: {median(help_seconds() for _ in range(7)):.2f} s")


if __name__ == "__main__":
    main()
