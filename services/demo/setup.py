"""The two engines, and a router in front of them."""

import asyncio
import json
import os
import shutil
import socket
import tempfile
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from fastapi import FastAPI

from thinkrate.estimators.errors import InputError
from thinkrate.router.engines.local import local_engine
from thinkrate.router.engines.settings import EngineSettings
from thinkrate.router.learning.settings import NO_MLFLOW, LearningSettings
from thinkrate.router.operations.settings import ProcessSettings
from thinkrate.router.settings import RoutingSettings
from thinkrate.services.server.app import open_app
from thinkrate.services.server.settings import ServerSettings, Settings
from thinkrate.services.server.worker import Server, configure

T = TypeVar("T")

SMALL, LARGE = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
NAMES = {SMALL: "SmolLM2-135M", LARGE: "SmolLM2-360M"}
PRICES = {SMALL: 0.25, LARGE: 2.5}
"""Of a million tokens."""
CASCADE, WITH_STUDENT = "small-then-large", "student-then-large"
CASCADE_TASK, STUDENT_TASK, VOTE_TASK = "cascade", "student", "vote"
RULES = {
    # Low effort trusts a tier on about half the evidence that the default needs.
    CASCADE_TASK: {"comparable": True, "effort": "low"},
    STUDENT_TASK: {"comparable": True, "effort": "low"},
    VOTE_TASK: {"comparable": True},
}


async def together(*jobs: Coroutine[Any, Any, T]) -> list[T]:
    """Like `gather`, but a failure ends the other jobs first."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in jobs]
    except* InputError as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]


@contextmanager
def temporary_state() -> Iterator[Path]:
    """It is removed at the end, unless an error has sent the user to a log in it."""
    folder, named = Path(tempfile.mkdtemp(prefix="thinkrate-demo-")), False
    try:
        yield folder
    except InputError as error:
        named = str(folder) in str(error)
        raise
    finally:
        if not named:
            shutil.rmtree(folder)


async def start_engines(stack: AsyncExitStack, state: Path, progress: Callable[[str], None]) -> list[str]:
    """Each gets half of the cores, up to the few that models so small can use."""
    threads = min(max((os.cpu_count() or 1) // 2, 1), 4)
    engine = partial(local_engine, progress=progress, cpu_threads=threads)
    return await together(
        *(stack.enter_async_context(engine(model, state / f"{NAMES[model]}.log")) for model in PRICES)
    )


@asynccontextmanager
async def routing(
    engines: Sequence[str], state: Path, listener: socket.socket, *, student: bool
) -> AsyncIterator[FastAPI]:
    """It reads none of the user's variables or files, so it cannot write to another router's store."""
    tiers = [
        {"model": model, "name": NAMES[model], "prompt-price": price, "completion-price": price}
        for model, price in PRICES.items()
    ]
    cascades = {CASCADE: tiers} | ({WITH_STUDENT: [{"student": True}, tiers[-1]]} if student else {})
    settings = Settings(
        engines=EngineSettings(upstream=list(engines)),
        server=ServerSettings(state=state),
        routing=RoutingSettings(cascade=json.dumps(cascades), task=json.dumps(RULES)),
        learning=LearningSettings(mlflow=NO_MLFLOW, keep_text=True),
        process=ProcessSettings(drain_timeout=1),
    )
    async with open_app(settings) as app:
        server = Server(configure(app, settings.process))
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield app
        finally:
            server.should_exit = True
            server.stopping.set()
            await serving
