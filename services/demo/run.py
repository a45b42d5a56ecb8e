"""Starts the engines and the router, sends the questions, and shows the report."""

import asyncio
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from importlib.util import find_spec

from fastapi import FastAPI
from rich.console import Console
from rich.text import Text

from thinkrate.router.engines.client import Json
from thinkrate.router.report.build import Report, build_report
from thinkrate.services.cli.report_text import show_report
from thinkrate.services.demo import story
from thinkrate.services.demo.questions import DemoQuestion, make_label_questions, make_questions
from thinkrate.services.demo.setup import (
    CASCADE_TASK,
    STUDENT_TASK,
    VOTE_TASK,
    routing,
    start_engines,
    temporary_state,
    together,
)
from thinkrate.services.demo.traffic import TO_CASCADE, TO_STUDENT, TO_VOTE, send
from thinkrate.services.server.logs import start_logging
from thinkrate.services.server.worker import Signals

STEP = 25
"""Replies for each line of progress."""


async def run(seed: int, count: int, port: int, *, keep_serving: bool) -> None:
    start_logging()
    signals, console = Signals(), Console(markup=False, highlight=False, emoji=False)
    questions, began = make_questions(seed, 3 * count), time.monotonic()
    student = find_spec("onnxruntime") is not None
    with suppress(asyncio.CancelledError):
        async with AsyncExitStack() as stack:
            listener = stack.enter_context(socket.create_server(("127.0.0.1", port)))
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            state = stack.enter_context(temporary_state())
            console.print(story.introduction(questions[0], 2 * count, count))
            console.print("Starting both models on the CPU. The first run downloads 1 GB.")
            with console.status("Starting") as status:
                engines = await start_engines(stack, state, lambda line: status.update(Text(line)))
            app = await stack.enter_async_context(routing(engines, state, listener, student=student))
            console.print(f"The router is up, with its dashboard at {url}/dashboard\n", soft_wrap=True)
            await together(
                _ask(url, TO_CASCADE, questions[count:], story.cascade_progress, console),
                _ask(url, TO_VOTE, questions[:count], story.vote_progress, console),
            )
            if student:
                labelled = make_label_questions(seed, 2 * count)
                console.print(story.student_introduction(labelled[0], len(labelled)))
                await _ask(url, TO_STUDENT, labelled, story.student_progress, console)
            _conclude(await _report(app, time.monotonic() - began), console)
            console.print(f"\nThat took {time.monotonic() - began:.0f} seconds.")
            if not keep_serving:
                console.print("To look through these requests in the dashboard, add --keep-serving.")
                return
            console.print(f"The dashboard is at {url}/dashboard. Press Ctrl-C to stop.", soft_wrap=True)
            await asyncio.Event().wait()
    if signals.interrupted:
        raise KeyboardInterrupt


async def _ask(
    url: str,
    fields: Json,
    questions: Sequence[DemoQuestion],
    progress: Callable[[Sequence[Json], int], str],
    console: Console,
) -> None:
    receipts: list[Json] = []

    def seen(receipt: Json) -> None:
        receipts.append(receipt)
        if len(receipts) % STEP == 0 or len(receipts) == len(questions):
            console.print(progress(receipts, len(receipts) % STEP or STEP), style="dim")

    await send(url, fields, questions, seen)


async def _report(app: FastAPI, seconds: float) -> Report:
    await app.state.learning.flush()
    await app.state.tasks.sync(whole=True)
    while (await asyncio.to_thread(app.state.learning.shared.store.counts)).unlearned:  # noqa: ASYNC110
        await asyncio.sleep(0.2)
    return await asyncio.to_thread(build_report, app.state.learning.shared.store, seconds)


def _conclude(report: Report, console: Console) -> None:
    console.print("\nThis is what `thinkrate report` shows.\n")
    show_report(report)
    rows = {row.task: row for row in report.rows}
    student = story.student_verdict(rows[STUDENT_TASK]) if STUDENT_TASK in rows else story.NO_STUDENT
    for verdict in (story.cascade_verdict(rows[CASCADE_TASK]), student, story.vote_verdict(rows[VOTE_TASK])):
        console.print(f"\n{verdict}", style="bold")
    console.print(f"\n{story.CAVEAT}")
