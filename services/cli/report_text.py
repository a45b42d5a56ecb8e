"""The report, as a terminal shows it."""

import time
from collections.abc import Callable
from functools import partial

from rich.console import Console
from rich.table import Table

from thinkrate.estimators.stats.interval import Interval
from thinkrate.router.report.build import Report, ReportRow
from thinkrate.router.report.wording import incident_text, is_vague

SHOWN = 20
"""Rows, beside any that had an incident."""
INCIDENTS = 5
"""The most that a row shows: the latest."""


def show_report(report: Report) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    since, until = _moment(report.since), _moment(report.until)
    if not report.rows:
        console.print(f"No routed request was logged from {since} to {until}.")
    else:
        console.print(f"From {since} to {until}. Ranges are 95% intervals.")
    keys = len({row.key for row in report.rows}) > 1
    shown = [row for place, row in enumerate(report.rows) if place < SHOWN or row.incidents]
    for row in shown:
        whose, mode = f", key {row.key}" * keys, "in shadow mode" if row.mode == "shadow" else "routed"
        failed = f", of which {row.failed:,} failed" * bool(row.failed)
        console.print(
            f"\nTask {row.task}, model {row.model}{whose}: {row.requests:,} requests {mode}{failed}",
            style="bold",
        )
        console.print(_table(row))
    if hidden := len(report.rows) - len(shown):
        console.print(f"\n{hidden:,} smaller tasks are not shown. --json FILE has them all.")
    if report.uncosted:
        console.print(
            f"\n{report.uncosted:,} requests are left out: they were not routed, or have no logged cost."
        )


def _table(row: ReportRow) -> Table:
    amount, would = partial(_amount, money=row.unit == "money"), row.mode == "shadow"
    table = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
    table.add_column(no_wrap=True)
    checks = f", of which {amount(row.checking)} on checks after the reply" * bool(row.checking)
    table.add_row(
        "Spent",
        f"{amount(row.spent)} {'at your prices' if row.unit == 'money' else 'tokens'}{checks}",
    )
    table.add_row("Reference", f"{_range(row.reference_cost, amount)}, for {row.reference}")
    if (saving := row.saving) is not None and saving.value < 0:
        times = Interval(1 - saving.value, 1 - saving.high, 1 - saving.low)
        table.add_row(
            "Would cost" if would else "Cost", f"{_range(times, '{:.2f}'.format)} times the reference"
        )
    else:
        table.add_row("Would save" if would else "Saved", _range(saving, _percent))
    table.add_row("Answers that would change" if would else "Answers changed", _changed(row.changed))
    if row.rated:
        both = _range(row.accuracy, _percent), _range(row.reference_accuracy, _percent)
        table.add_row("Accuracy", "{} with routing; {} for the reference".format(*both))
    if (earlier := len(row.incidents) - INCIDENTS) > 0:
        table.add_row("Incidents", f"{earlier:,} earlier ones are in --json FILE.", style="red")
    for event in row.incidents[-INCIDENTS:]:
        table.add_row("Incident", f"{_moment(event.time)}. {incident_text(event)}", style="red")
    table.add_row("Evidence", row.evidence)
    table.add_row("Next", row.advice)
    return table


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def _range(interval: Interval | None, write: Callable[[float], str]) -> str:
    if interval is None:
        return "not measured"
    value, low, high = map(write, (interval.value, interval.low, interval.high))
    return value if low == high else f"{value} ({low} to {high})"


def _changed(share: Interval | None) -> str:
    if share is not None and is_vague(share):
        return f"between {_percent(share.low)} and {_percent(share.high)}"
    return _range(share, _percent)


def _percent(share: float) -> str:
    return f"{share:.1%}"


def _amount(value: float, *, money: bool) -> str:
    return f"{value:,.0f}" if not money else f"{value:,.2f}" if value >= 1 else f"{value:.3g}"
