"""The report, as a terminal shows it."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from rich.console import Console
from rich.table import Table

from thinkrate.estimators.stats.interval import Interval
from thinkrate.policies.cascade.events import Event
from thinkrate.router.report.build import Report, ReportRow
from thinkrate.router.report.wording import is_vague
from thinkrate.services.cli.terminal import printable

SHOWN = 20
"""Rows, beside any that had an incident."""
INCIDENTS = 5
"""The most that a row shows: the latest."""


def show_report(report: Report) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(period_of(report))
    keys = len({row.key for row in report.rows}) > 1
    shown = [row for place, row in enumerate(report.rows) if place < SHOWN or row.incidents]
    for row in shown:
        title = task_title(row.task, row.label, row.model, row.key if keys else None)
        console.print(f"\n{title}: {requests_of(row)}", style="bold")
        console.print(figures_table(row, row.incidents))
    if hidden := len(report.rows) - len(shown):
        console.print(f"\n{hidden:,} smaller tasks are not shown. --json FILE has them all.")
    if report.rows:
        console.print("\nFor one task's route, events and recall, add --task NAME.")
    if report.uncosted:
        console.print(
            f"\n{report.uncosted:,} requests are left out: they were not routed, or have no logged cost."
        )


def period_of(report: Report) -> str:
    since, until = moment(report.since), moment(report.until)
    if not report.rows:
        return f"No routed request was logged from {since} to {until}."
    return f"From {since} to {until}. Ranges are 95% intervals."


def task_title(task: str, label: str | None, model: str, key: str | None) -> str:
    name = task if label is None else f"{label} ({task})"
    return printable(f"Task {name}, model {model}" + ("" if key is None else f", key {key}"))


def requests_of(row: ReportRow) -> str:
    mode = "in shadow mode" if row.mode == "shadow" else "routed"
    failed = f", of which {row.failed:,} failed" if row.failed else ""
    requests = "1 request" if row.requests == 1 else f"{row.requests:,} requests"
    return f"{requests} {mode}{failed}"


def labelled_lines() -> Table:
    table = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
    table.add_column(no_wrap=True)
    return table


def figures_table(row: ReportRow, incidents: Sequence[Event] = ()) -> Table:
    amount, would = partial(amount_of, money=row.unit == "money"), row.mode == "shadow"
    table = labelled_lines()
    audits = f", of which {amount(row.checking)} on audits" if row.checking else ""
    table.add_row(
        "Spent",
        f"{amount(row.spent)} {'at your prices' if row.unit == 'money' else 'tokens'}{audits}",
    )
    table.add_row("Reference", f"{ranged(row.reference_cost, amount)}, for {row.reference}")
    if (saving := row.saving) is not None and saving.value < 0:
        times = Interval(1 - saving.value, 1 - saving.high, 1 - saving.low)
        table.add_row(
            "Would cost" if would else "Cost", f"{ranged(times, '{:.2f}'.format)} times the reference"
        )
    else:
        table.add_row("Would save" if would else "Saved", ranged(saving, _percent))
    table.add_row("Answers that would change" if would else "Answers changed", _changed(row.changed))
    if row.rated:
        both = ranged(row.accuracy, _percent), ranged(row.reference_accuracy, _percent)
        table.add_row("Accuracy", "{} with routing; {} for the reference".format(*both))
    if (earlier := len(incidents) - INCIDENTS) > 0:
        table.add_row("Incidents", f"{earlier:,} earlier ones are in --json FILE.", style="red")
    for event in incidents[-INCIDENTS:]:
        table.add_row("Incident", f"{moment(event.time)}. {event.text}", style="red")
    table.add_row("Evidence", row.evidence)
    table.add_row("Next", row.advice)
    return table


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def ranged(interval: Interval | None, write: Callable[[float], str]) -> str:
    if interval is None:
        return "not measured"
    value, low, high = map(write, (interval.value, interval.low, interval.high))
    return value if low == high else f"{value} ({low} to {high})"


def _changed(share: Interval | None) -> str:
    if share is not None and is_vague(share):
        return f"between {_percent(share.low)} and {_percent(share.high)}"
    return ranged(share, _percent)


def _percent(share: float) -> str:
    return f"{share:.1%}"


def amount_of(value: float, *, money: bool) -> str:
    return f"{value:,.0f}" if not money else f"{value:,.2f}" if value >= 1 else f"{value:.3g}"
