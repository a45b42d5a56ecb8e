"""The student tier's CPU, memory and store: for one reply, for one busy task, and for many tasks.

    python -m benchmarks.student_load reply      on label-intent, with the real encoder
    python -m benchmarks.student_load examples   100,000 examples offered to one task
    python -m benchmarks.student_load tasks      200 tasks of 1,500 examples

The last two leave out the encoder, whose cost the first gives: their embeddings are drawn around 77 centres.
The event loop's lag is how late a timer of 5 ms fires meanwhile, which is what another request would wait.
"""

import argparse
import asyncio
import json
import resource
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from random import Random

import numpy as np

from benchmarks.student import KEY, query_of, reference, reply_of
from benchmarks.workload import add_folder_option, find, read
from thinkrate.estimators.student.labels import short_hash
from thinkrate.estimators.student.vectors import Vectors
from thinkrate.router.execution.student.local_encoder import DEFAULT_ENCODER, LocalEncoder
from thinkrate.router.execution.student.students import Students
from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.outcomes.sqlite import SqliteStore
from thinkrate.router.query import Query
from thinkrate.router.tasks.registry import TaskKey

LABELS = [f"intent_{number}" for number in range(77)]
SCHEMA = {"type": "object", "properties": {"label": {"enum": LABELS}}, "required": ["label"]}
FORM = {"type": "json_schema", "json_schema": {"name": "result", "schema": SCHEMA}}
SYNCED_EVERY = 500
TICK = 0.005


class Drawn:
    name, parallel = "drawn", 1
    centres = np.random.default_rng(0).normal(size=(len(LABELS), 384))

    async def embed(self, text: str, key: str, *, urgent: bool) -> Vectors:
        noise = np.random.default_rng(short_hash(text)).normal(size=384)
        return (self.centres[int(text.split()[0])] + noise).astype(np.float32)

    def close(self) -> None:
        pass


def invented(rng: Random) -> tuple[Query, str]:
    label = rng.randrange(len(LABELS))
    messages = [{"role": "user", "content": f"{label} {rng.randbytes(28).hex(' ', 3)}"}]
    query = Query.parse({"model": "main", "messages": messages, "response_format": FORM})
    return query, json.dumps({"label": LABELS[label]})


def spread(seconds: Sequence[float]) -> str:
    median, tail, most = 1000 * np.quantile(seconds, [0.5, 0.99, 1])
    return f"median {median:.1f} ms, 99th percentile {tail:.1f}, most {most:.1f}"


def peak_megabytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def folder_megabytes(folder: str) -> int:
    return sum(path.stat().st_size for path in Path(folder).iterdir()) >> 20


async def answer_seconds(students: Students, key: TaskKey, queries: Sequence[Query]) -> str:
    seconds, answered = [], 0
    for query in queries:
        began = time.process_time()
        answered += await students.answer(key, query) is not None
        seconds.append(time.process_time() - began)
    return f"CPU for an answer: {spread(seconds)}; {answered} of {len(queries)} had one"


async def reply(args: argparse.Namespace) -> None:
    before, workload = peak_megabytes(), read(find("label-intent", args.folder))
    students, (seen, scored) = Students(LocalEncoder(args.encoder)), workload.halves()
    for question in seen:
        students.learn(KEY, query_of(question), reply_of(reference(workload, question).text))
    await students.settle()
    print(await answer_seconds(students, KEY, list(map(query_of, scored))))
    print(f"Peak memory grew by {peak_megabytes() - before} MB")
    await students.close()


@asynccontextmanager
async def measured(what: str) -> AsyncIterator[None]:
    lags, turns = list[float](), list[float]()

    async def watch() -> None:
        while True:
            wall, own = time.perf_counter(), time.thread_time()
            await asyncio.sleep(TICK)
            lags.append(time.perf_counter() - wall - TICK)
            turns.append(time.thread_time() - own)

    watching, began = asyncio.create_task(watch()), time.process_time()
    yield
    watching.cancel()
    print(f"{what}: {time.process_time() - began:.1f} s of CPU")
    print(f"  The event loop's lag: {spread(lags)}. Its own CPU between two ticks: {spread(turns)}")


async def offer(tasks: int, examples: int, folder: str) -> None:
    rng, before = Random(0), peak_megabytes()
    shared, students = Shared(SqliteStore(Path(folder, "outcomes.db"))), Students(Drawn())
    keys = [TaskKey("local", "main", f"task {number}") for number in range(tasks)]
    async with measured(f"{tasks * examples:,} examples, as fast as it takes them"):
        for key in keys:
            for number in range(1, examples + 1):
                query, text = invented(rng)
                students.learn(key, query, reply_of(text))
                await asyncio.sleep(0)
                if number % SYNCED_EVERY == 0:
                    await students.sync(shared)
            await students.settle()
    print(f"Lessons take {students.size >> 20} MB, and the store {folder_megabytes(folder)} MB")
    print(f"Peak memory grew by {peak_megabytes() - before} MB")
    await students.close()
    students = Students(Drawn())
    async with measured("A new replica loads and fits one task"):
        for _ in range(2):
            await students.answer(keys[0], invented(rng)[0])
            await students.sync(shared)
        await students.settle()
    print(await answer_seconds(students, keys[0], [invented(rng)[0] for _ in range(300)]))
    await students.close()
    shared.close()


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=("reply", "examples", "tasks"))
    parser.add_argument("--encoder", default=DEFAULT_ENCODER)
    add_folder_option(parser)
    args = parser.parse_args(arguments)
    sizes = {"examples": (1, 100_000), "tasks": (200, 1500)}
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(reply(args) if args.what == "reply" else offer(*sizes[args.what], folder))


if __name__ == "__main__":
    main(sys.argv[1:])
