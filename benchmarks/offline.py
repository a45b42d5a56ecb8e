"""Time the offline commands and Python calls, on some traces and on ten copies of them.

    python -m benchmarks.offline TRACES

Times are CPU seconds of the whole process, start-up included. The engine is the tests' scripted one.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from tests.support.commands import PROGRAMS
from tests.support.wire import MODEL, boxed, running_wire
from thinkrate.router.files.traces import Trace, read_traces

PROMPTS, SAMPLES, TOKENS, QUERIES = 25, 8, 500, 20
ASK = """
import asyncio, sys
from thinkrate.services.python import connect
async def main():
    async with connect(sys.argv[1]) as client:
        for _ in range(int(sys.argv[2])):
            await client.ask("What is 6 times 7?", strategy="vote", samples=8)
asyncio.run(main())
"""
CASCADE_QUERIES = 300
ASK_CASCADE = f"""
import asyncio, sys
from thinkrate.services.python import connect
tiers = [
    dict(model="{MODEL}", name="small", fields=dict(top_p=0.9), completion_price=1),
    dict(model="{MODEL}", name="large", completion_price=10),
]
async def main():
    async with connect(sys.argv[1], cascade=dict(main=tiers)) as client:
        for number in range(int(sys.argv[2])):
            await client.ask(f"What is {{number}} squared?")
asyncio.run(main())
"""


def measure(command: list[object], folder: str) -> str:
    with subprocess.Popen(list(map(str, command)), cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


def jobs(traces: list[Trace], folder: Path, url: str, times: int) -> Iterator[tuple[str, list[object]]]:
    thinkrate = PROGRAMS / "thinkrate"
    copies = [
        replace(trace, id=f"{trace.id}-{copy}", prompt=f"{copy}. {trace.prompt}")
        for copy in range(times)
        for trace in traces
    ]
    (folder / "traces.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(copies))
    (folder / "prompts.csv").write_text("prompt\n" + "".join(f"{n} + 1?\n" for n in range(PROMPTS * times)))
    record = [
        thinkrate,
        "record",
        "prompts.csv",
        "--upstream",
        url,
        "--samples",
        SAMPLES,
        "--out",
        "out.jsonl",
    ]
    yield f"record {PROMPTS * SAMPLES * times:,} samples of {TOKENS} tokens", record
    yield "record again, with nothing to do", record
    yield f"ask {QUERIES * times} votes of 8", [sys.executable, "-c", ASK, url, QUERIES * times]
    asked = CASCADE_QUERIES * times
    yield f"ask a cascade {asked:,} questions", [sys.executable, "-c", ASK_CASCADE, url, asked]
    train = "from thinkrate.services.python import train; train('traces.jsonl', 'policy')"
    yield f"train on {len(copies):,} questions", [sys.executable, "-c", train]
    yield (
        f"evaluate {len(copies):,} questions",
        [thinkrate, "evaluate", "traces.jsonl", "--workers", 1],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", type=Path, help="as `thinkrate record` writes them")
    traces = read_traces([parser.parse_args().traces], texts=False)
    with running_wire(respond=lambda _, index: boxed(index % 3, TOKENS)) as wire:
        for times in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                for name, command in jobs(traces, Path(folder), wire.url, times):
                    print(f"| {name} | {measure(command, folder)} |", flush=True)


if __name__ == "__main__":
    main()
