"""The `thinkrate` command, set up in a scratch folder in front of the recorded engine."""

import asyncio
import json
import os
import socket
import sys
from asyncio.subprocess import Process
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp

from benchmarks.trial.engine import Engine
from benchmarks.workload import Json, Question

CASCADE = "main"
CAPACITY = 4096
"""Enough that nothing queues, and that load never raises the price."""
START_SECONDS = 120
RECORDING_TURN = -1
TRAINING_SAMPLES = 16


class Thinkrate:
    def __init__(self, folder: Path, engine: Engine, student: str | None) -> None:
        self.folder, self.engine = folder, engine
        self.model = CASCADE if engine.workload.is_cascade else engine.workload.reference
        (folder / "thinkrate.toml").write_text(_config(engine, student))

    async def run(self, *arguments: object) -> None:
        if await (await self._start(*arguments)).wait():
            raise self._failure(f"thinkrate {arguments[0]} failed")

    async def record(self, questions: list[Question], out: str, *, labels: bool, most: int) -> Path:
        """Traces with up to `most` samples a question, from a deal that no scored pass has."""
        workload = self.engine.workload
        with (self.folder / "prompts.jsonl").open("w") as prompts:
            for question in questions:
                answer = {"answer": question.answer} if labels and question.answer else {}
                print(json.dumps({"id": question.id, "body": question.request} | answer), file=prompts)
        self.engine.begin(RECORDING_TURN)
        samples = min(most, workload.depth(next(iter(workload.tiers))))
        await self.run("record", "prompts.jsonl", "--model", self.model, "--samples", samples, "--out", out)
        return self.folder / out

    async def train(self, questions: list[Question], *, labels: bool) -> Path:
        traces = await self.record(questions, "seen.jsonl", labels=labels, most=TRAINING_SAMPLES)
        await self.run("train", traces, "--out", "policy")
        return self.folder / "policy"

    async def report(self) -> list[Json]:
        """The rows of `thinkrate report`, once a router has stopped and so written all its log."""
        await self.run("report", "--json", "report.json")
        return json.loads((self.folder / "report.json").read_text())["rows"]

    @asynccontextmanager
    async def serving(self, *options: object) -> AsyncIterator[aiohttp.ClientSession]:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        process = await self._start("serve", "--port", port, "--capacity", CAPACITY, *options)
        try:
            async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session:
                await self._ready(process, session)
                yield session
        finally:
            if process.returncode is None:
                process.terminate()
            await process.wait()

    async def _ready(self, process: Process, session: aiohttp.ClientSession) -> None:
        for _ in range(10 * START_SECONDS):
            if process.returncode is not None:
                break
            with suppress(aiohttp.ClientError):
                async with session.get("/readyz") as response:
                    if response.ok:
                        return
            await asyncio.sleep(0.1)
        raise self._failure("thinkrate serve did not start")

    async def _start(self, *arguments: object) -> Process:
        program = os.environ.get("THINKRATE") or Path(sys.executable).with_name("thinkrate")
        with (self.folder / "output").open("a") as output:
            return await asyncio.create_subprocess_exec(
                program,
                *map(str, arguments),
                *("--config", "thinkrate.toml"),
                cwd=self.folder,
                stdout=output,
                stderr=output,
            )

    def _failure(self, what: str) -> RuntimeError:
        return RuntimeError(f"{what}. Its output ends:\n{(self.folder / 'output').read_text()[-1000:]}")


@contextmanager
def new_router(engine: Engine, student: str | None = None) -> Iterator[Thinkrate]:
    """One that has seen no traffic."""
    with TemporaryDirectory() as folder:
        yield Thinkrate(Path(folder), engine, student)


def _config(engine: Engine, student: str | None) -> str:
    workload, lines = engine.workload, [f'upstream = ["{engine.url}"]']
    if workload.is_cascade:
        if student:
            lines += [f"[[cascade.{CASCADE}]]", "student = true"]
        for tier in [workload.reference] if student == "alone" else workload.tiers:
            prompt, completion = workload.tiers[tier]
            lines += [f"[[cascade.{CASCADE}]]", f'model = "{tier}"']
            lines += [f"prompt-price = {prompt}", f"completion-price = {completion}"]
    return "\n".join([*lines, ""])
