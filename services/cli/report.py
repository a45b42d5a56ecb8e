import re
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from thinkrate.estimators.errors import InputError
from thinkrate.services.cli.stores import DEFAULT, Where, existing_store

SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def report(
    *,
    period: str = "7d",
    task: str | None = None,
    of_key: str | None = None,
    to: Annotated[Path | None, Parameter(name="--json")] = None,
    where: Where = DEFAULT,
) -> None:
    """Say what routing spent, saved and changed, by task, and what to do next.

    Parameters
    ----------
    period
        How far back to look: minutes, hours, days or weeks, as in 30m, 12h, 7d or 2w.
    task
        Say all that is known of one task: its route, events and recall, and what would let it save more.
        Give its name, its label, or the `task` of a receipt.
    of_key
        Only the traffic of the API key with this name.
    to
        Also write every figure to this JSON file.
    """
    import msgspec

    from thinkrate.router.files.text import replacing
    from thinkrate.router.report.build import Report, build_report
    from thinkrate.router.report.task import find_tasks, report_tasks
    from thinkrate.services.cli.report_task import show_tasks
    from thinkrate.services.cli.report_text import show_report

    if not (match := re.fullmatch(r"([1-9]\d{0,5}) ?([mhdw])", period.strip().lower())):
        raise InputError(f"--period is {period!r}, and must be like 30m, 12h, 7d or 2w.", "period")
    seconds = int(match[1]) * SECONDS[match[2]]
    found: Report
    with existing_store(where) as store:
        if task is None:
            show_report(found := build_report(store, seconds, of_key))
        elif tasks := find_tasks(store, task, of_key):
            show_tasks(found := report_tasks(store, tasks, seconds))
        else:
            raise InputError(f"No task {task!r} has had traffic. `thinkrate report` lists them.", "task")
    if to is not None:
        with replacing(to) as file:
            file.write(msgspec.json.format(msgspec.json.encode(found)) + b"\n")
