"""The report by task, with its sums over tasks, as the Overview draws it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import asdict, astuple

from thinkrate.estimators.stats.interval import Interval
from thinkrate.router.engines.client import Json
from thinkrate.router.outcomes.store import Filter, Store
from thinkrate.router.report.build import REST, ReportRow, build_report
from thinkrate.router.report.wording import is_vague
from thinkrate.router.tasks.registry import TaskKey
from thinkrate.services.dashboard.entries import shortened
from thinkrate.services.dashboard.events import shown_event

ReportPeriod = Literal["hour", "day", "week", "month"]

SECONDS: dict[ReportPeriod, int] = {"hour": 3600, "day": 86400, "week": 7 * 86400, "month": 30 * 86400}
EXAMPLES = 24
"""How many tasks are shown with a prompt, where text is kept."""


def overview(store: Store, period: ReportPeriod, key: str | None, *, text: bool) -> Json:
    """With a `key`, only that key's traffic. Rows are summed only with those of their mode and unit."""
    report = build_report(store, SECONDS[period], key)
    groups: dict[tuple[str, str], list[ReportRow]] = defaultdict(list)
    for row in report.rows:
        groups[row.mode, row.unit].append(row)

    def shown(place: int, row: ReportRow) -> Json:
        rest = row.task == REST
        example = _example(store, row) if text and place < EXAMPLES and not rest else None
        return shown_row(row) | {"rest": rest, "example": example}

    return {
        "key": key,
        "since": report.since,
        "events": _events(report.rows),
        "uncosted": report.uncosted,
        "groups": [
            {"mode": mode, "unit": unit, "sum": summed(rows), "rows": [shown(*r) for r in enumerate(rows)]}
            for (mode, unit), rows in groups.items()
        ],
    }


def _events(rows: Sequence[ReportRow]) -> list[Json]:
    """The latest first. A task's rows all have its events, which are given once."""
    tasks = {TaskKey(row.key, row.model, row.task): row for row in rows if row.events}
    found = [shown_event(event, task, row.label) for task, row in tasks.items() for event in row.events]
    return sorted(found, key=lambda event: -event["time"])


def shown_row(row: ReportRow) -> Json:
    return asdict(row) | {"incidents": len(row.incidents), "changed_vague": is_vague(row.changed)}


def summed(rows: Sequence[ReportRow]) -> Json:
    """Each share is a mean over the tasks that have it, and `..._tasks` counts those."""
    saved = [(row.saving, row.reference_cost.value) for row in rows if row.saving and row.reference_cost]
    changed = [(row.changed, float(row.requests - row.failed)) for row in rows if row.changed]
    return {
        "requests": sum(row.requests for row in rows),
        "failed": sum(row.failed for row in rows),
        "spent": sum(row.spent for row in rows),
        "checking": sum(row.checking for row in rows),
        "reference_cost": sum(weight for _, weight in saved),
        "saving": _mean(saved),
        "saving_tasks": len(saved),
        "changed": _mean(changed),
        "changed_vague": is_vague(_mean(changed)),
        "changed_tasks": len(changed),
    }


def _mean(weighted: Sequence[tuple[Interval, float]]) -> Interval | None:
    """The ends are averaged too, as if every task erred the same way. So the interval is on the wide side."""
    if not (whole := sum(weight for _, weight in weighted)):
        return None
    return Interval(
        *(sum(astuple(own)[end] * weight for own, weight in weighted) / whole for end in range(3))
    )


def _example(store: Store, row: ReportRow) -> str | None:
    entries = store.recent(Filter(model=row.model, key=row.key, task=row.task), limit=1).entries
    return shortened(entries[0].episode.record.prompt) if entries and entries[0].episode else None
