"""The report: one row for each task, before the switch and after it."""

import time
from collections import defaultdict
from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import asdict, replace

from thinkrate.estimators.stats.interval import Interval
from thinkrate.policies.cascade.events import Event
from thinkrate.policies.cascade.summary import Summary, summarise
from thinkrate.policies.cascade.trust import Trust
from thinkrate.router.learning.versions import releases
from thinkrate.router.outcomes.entries import Unit
from thinkrate.router.outcomes.store import Store
from thinkrate.router.outcomes.task_sums import Amounts, Mode, TaskPlace, TaskSums, add_amounts, sums_of
from thinkrate.router.report.figures import figures_of
from thinkrate.router.report.period import totals_since, true_start
from thinkrate.router.report.wording import advice, effort_of, evidence
from thinkrate.router.tasks import overrides, stored
from thinkrate.router.tasks.overrides import Overrides
from thinkrate.router.tasks.registry import TaskKey

MAX_ROWS = 1000
REST = "(other tasks)"
GUARDED = ("cascade", "vote")


class ReportRow(Struct, frozen=True, kw_only=True):
    """Intervals are 95%, and shares run from 0 to 1. None stands for what the evidence cannot show."""

    key: str
    model: str
    task: str
    label: str | None
    """The name that an admin has given it."""
    pin: str | None
    """The tier to which an admin or the config file has pinned it."""
    mode: Mode
    reference: str
    """What would run with no router."""
    requests: int
    failed: int
    unit: Unit
    spent: float
    """All that was paid for, checks included."""
    checking: float
    """The part of it that went to shadow runs and audits after the reply."""
    reference_cost: Interval | None
    saving: Interval | None
    """The share of the reference's cost. In shadow mode, what the shadow runs would have saved."""
    changed: Interval | None
    """The share of answers that differ from the reference's."""
    rated: int
    accuracy: Interval | None
    reference_accuracy: Interval | None
    evidence: str
    advice: str
    events: list[Event]
    """The task's in the period, the oldest first."""

    @property
    def incidents(self) -> list[Event]:
        return [event for event in self.events if event.incident]


class Report(Struct, frozen=True, kw_only=True):
    since: float
    """The start of a minute, or for a longer period of an hour or a day."""
    until: float
    complete: bool = True
    """Whether it covers every request since then, as it always does."""
    uncosted: int
    """Requests that are left out: completions, embeddings, and those logged before costs were."""
    rows: list[ReportRow]
    """The dearest first."""


def build_report(
    store: Store, seconds: float, key: str | None = None, tasks: Collection[TaskKey] | None = None
) -> Report:
    """Of at least the last so many seconds. It reads totals, and no request. It blocks."""
    until = time.time()
    since, uncosted = true_start(store, until - seconds), 0
    places: defaultdict[TaskPlace, Amounts] = defaultdict(dict)
    latest: defaultdict[tuple[TaskKey, Mode], float] = defaultdict(float)
    for total in totals_since(store, since):
        place, amounts = total.place, total.amounts
        if key not in (None, place.key) or (tasks is not None and _task(place) not in tasks):
            continue
        if place.unit is None:
            uncosted += amounts.get("requests", 0)
            continue
        add_amounts(places[place], amounts)
        if count := amounts.get("automatic"):
            own = _task(place), place.mode
            latest[own] = max(latest[own], amounts["times"] / count)
    rows, given = [], overrides.read(store)
    for place, amounts in _folded(places).items():
        task, sums = _task(place), sums_of(amounts)
        switched = place.mode == "shadow" and latest[task, "serving"] > latest[task, "shadow"]
        if sums.requests:
            summary = _summary(store, task, effort_of(sums)) if place.kind in GUARDED else None
            rows.append(_row(place, sums, summary, given, since, switched=switched))
    rows.sort(key=lambda row: (row.unit, -row.spent))
    return Report(since=since, until=until, uncosted=uncosted, rows=rows)


def trust_of(store: Store, task: TaskKey) -> Trust:
    data = stored.read(store, task)
    return Trust() if data is None else stored.decode(data).trust


def _task(place: TaskPlace) -> TaskKey:
    return TaskKey(place.key, place.model, place.task)


def _folded(places: dict[TaskPlace, Amounts]) -> dict[TaskPlace, Amounts]:
    """The tasks with the fewest requests share a row, past the most that have their own."""
    busiest = sorted(places, key=lambda place: -places[place].get("requests", 0))
    kept = {place: places[place] for place in busiest[:MAX_ROWS]}
    for place in busiest[MAX_ROWS:]:
        add_amounts(kept.setdefault(replace(place, task=REST), {}), places[place])
    return kept


def _summary(store: Store, task: TaskKey, effort: str) -> Summary:
    """The task's present state, under the policy that serves. No figure of a period may rest on it."""
    return summarise(trust_of(store, task), effort, releases.read(store).origin)


def _row(
    place: TaskPlace,
    sums: TaskSums,
    summary: Summary | None,
    given: Overrides,
    since: float,
    *,
    switched: bool,
) -> ReportRow:
    assert place.unit is not None
    figures, pin = figures_of(place, sums), None
    if summary is not None and place.kind == "cascade":
        pin = given.pin(_task(place)) or summary.ruled_tier
    events = [event for event in summary.events if event.time >= since] if summary else []
    return ReportRow(
        key=place.key,
        model=place.model,
        task=place.task,
        label=given.label(_task(place)),
        pin=pin,
        mode=place.mode,
        reference=place.reference,
        requests=sums.requests,
        failed=sums.failed,
        unit=place.unit,
        spent=sums.spent + sums.checking,
        checking=sums.checking,
        rated=sums.accuracy.count,
        evidence=evidence(place, sums),
        advice=advice(place, sums, figures, summary, events, pin, switched=switched),
        events=events,
        **asdict(figures),
    )
