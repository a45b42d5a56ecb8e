"""One task's report, as a terminal shows it."""

import math
from collections.abc import Iterator, Mapping, Sequence

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table

from thinkrate.estimators.stats.interval import Interval
from thinkrate.router.report.audited import ChangedAnswer, Findings
from thinkrate.router.report.period import TaskHistory, TaskStep
from thinkrate.router.report.task import ReportOfTasks, TaskReport
from thinkrate.services.cli.report_text import (
    amount_of,
    figures_table,
    labelled_lines,
    moment,
    period_of,
    ranged,
    requests_of,
    task_title,
)
from thinkrate.services.cli.terminal import printable, table

BARS = "▁▂▃▄▅▆▇█"
COLUMNS = 36
"""The most that a chart has."""
EVENTS, CHANGES, CHARACTERS = 10, 5, 400
"""The most that are shown. The JSON file has the rest."""

Section = tuple[str, RenderableType]


def show_tasks(report: ReportOfTasks) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(period_of(report))
    for task in report.tasks:
        console.print(f"\n{task_title(task.task, task.label, task.model, task.key)}", style="bold")
        console.print(task.route)
        for row in report.rows:
            if (row.key, row.model, row.task) == (task.key, task.model, task.task):
                console.print(f"\n{requests_of(row)}", style="bold")
                console.print(figures_table(row))
        for title, body in _sections(task):
            console.print(f"\n{title}", style="bold")
            console.print(body)


def _sections(task: TaskReport) -> Iterator[Section]:
    if task.history.steps:
        yield _charts(task.history)
    if task.events:
        events = labelled_lines()
        for event in task.events[-EVENTS:]:
            events.add_row(moment(event.time), event.text, style="red" if event.incident else None)
        yield "Events" if len(task.events) <= EVENTS else f"The latest {EVENTS} events", events
    yield from _findings(task.findings)
    if task.ways_to_save:
        ways = labelled_lines()
        for way in task.ways_to_save:
            ways.add_row("-", printable(way))
        yield "What would let it save more", ways
    if task.template:
        turns = labelled_lines()
        for turn in task.template:
            turns.add_row(turn.role, _lines(turn.text))
        yield "Template", turns
    if changes := task.findings.changes[:CHANGES]:
        yield "Changed answers, which can be rated in the dashboard", _indented(_side_by_side(changes))


def _charts(history: TaskHistory) -> Section:
    steps = [step for step in history.steps if step.unit == history.steps[-1].unit]
    first, spans = steps[0].start, (steps[-1].start - steps[0].start) // history.step + 1
    width = history.step * math.ceil(spans / COLUMNS)
    columns: list[list[TaskStep]] = [[] for _ in range((steps[-1].start - first) // width + 1)]
    for step in steps:
        columns[(step.start - first) // width].append(step)
    lines = labelled_lines()
    for tier in dict.fromkeys(tier for step in steps for tier in step.tiers):
        bars = _bars([_tier_share(own, tier) if own else None for own in columns], 1)
        lines.add_row(tier, bars, f"{_tier_share(steps, tier):.0%} of answers")
    spent = [sum(step.spent + step.checking for step in own) if own else None for own in columns]
    most = max(amount or 0 for amount in spent)
    lines.add_row("Spend", _bars(spent, most), f"up to {amount_of(most, money=steps[0].unit == 'money')}")
    return f"From {moment(first)}, a bar for each {_duration(width)}", lines


def _tier_share(steps: Sequence[TaskStep], tier: str) -> float:
    answers = sum(own.answers for step in steps for own in step.tiers.values())
    return sum(step.tiers[tier].answers for step in steps if tier in step.tiers) / (answers or 1)


def _bars(values: Sequence[float | None], most: float) -> str:
    """A gap is a time with no requests."""
    return "".join(" " if v is None else BARS[round(v / (most or 1) * (len(BARS) - 1))] for v in values)


def _duration(seconds: int) -> str:
    unit, name = next(
        each for each in ((86400, "day"), (3600, "hour"), (60, "minute")) if seconds % each[0] == 0
    )
    return name if seconds == unit else f"{seconds // unit} {name}s"


def _findings(found: Findings) -> Iterator[Section]:
    source = f"from {found.audits:,} audits"
    if found.unnamed:
        source += ". Names are kept only with --keep-text"
    if answers := found.answers:
        rows = ([printable(a.name), f"{a.share:.1%}", *_shares(a.routed, a.tiers)] for a in answers)
        heads = ["Answer", "Requests", "As routed", *answers[0].tiers]
        yield f"Recall of the reference's answers, {source}", _indented(table("", heads, rows, 1))
    if fields := found.fields:
        rows = ([printable(field.name), *_shares(field.routed, field.tiers)] for field in fields)
        heads = ["Field", "As routed", *fields[0].tiers]
        yield f"Fields that differ from the reference's, {source}", _indented(table("", heads, rows, 1))


def _shares(routed: Interval | None, tiers: Mapping[str, Interval | None]) -> list[str]:
    return [ranged(share, "{:.1%}".format) for share in (routed, *tiers.values())]


def _side_by_side(changes: Sequence[ChangedAnswer]) -> Table:
    rows = (
        [
            _lines(change.prompt[-CHARACTERS:]),
            f"{change.tier}{'' if change.routed else ', not returned'}:\n{_lines(change.text[:CHARACTERS])}",
            f"{change.reference}:\n{_lines(change.reference_text[:CHARACTERS])}",
        ]
        for change in changes
    )
    made = table("", ["The prompt's end", "Cheaper tier", "Reference"], rows, 3)
    made.leading = 1
    return made


def _indented(body: Table) -> Padding:
    return Padding(body, (0, 0, 0, 2), expand=False)


def _lines(text: str) -> str:
    return "\n".join(printable(line.expandtabs()) for line in text.splitlines())
