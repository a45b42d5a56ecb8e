"""What the long-running commands show on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TaskID

from thinkrate.estimators.errors import InputError
from thinkrate.router.engines.client import EngineError

LOGGED_STEPS = 10
QUIET_SECONDS = 15
"""For a command whose report should fit one screen."""


@contextmanager
def stages(quiet_seconds: float = 0) -> Iterator[Callable[[str, int, int], None]]:
    """A bar for each stage on a terminal; elsewhere, a line for each tenth, `quiet_seconds` or more apart."""
    console = Console(stderr=True)
    tasks: dict[str, TaskID] = {}
    logged: dict[str, int] = {}
    last = time.monotonic()
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bars:

        def show(stage: str, done: int, total: int) -> None:
            nonlocal last
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=total, completed=done)
            bars.update(tasks[stage], completed=done)
            step = LOGGED_STEPS * done // max(total, 1)
            if (
                not console.is_terminal
                and step > logged.get(stage, 0)
                and time.monotonic() - last >= quiet_seconds
            ):
                logged[stage], last = step, time.monotonic()
                console.out(f"{stage}: {done:,} of {total:,}")

        yield show


@contextmanager
def engine_errors_plainly(advice: str = "") -> Iterator[None]:
    try:
        yield
    except EngineError as error:
        raise InputError(f"{error} {advice}".strip()) from None
