"""All that the report can say of one task."""

from collections.abc import Mapping, Sequence
from itertools import islice

from msgspec import Struct

from thinkrate.policies.cascade.events import Event
from thinkrate.policies.cascade.summary import summarise
from thinkrate.router.learning.versions import releases
from thinkrate.router.outcomes.entries import Logged
from thinkrate.router.outcomes.store import Filter, Store, scan
from thinkrate.router.outcomes.task_sums import TaskPlace
from thinkrate.router.report.audited import Findings, findings
from thinkrate.router.report.build import Report, build_report, trust_of
from thinkrate.router.report.outlook import NO_CASCADE, route_sentence, ways_to_save
from thinkrate.router.report.period import TaskHistory, fitted_history
from thinkrate.router.report.template import TemplateTurn, template_of
from thinkrate.router.tasks import overrides, stored
from thinkrate.router.tasks.registry import OTHER, TaskKey, is_fingerprint

SEARCHED = 5000
"""The latest requests of each pool among which a rare template's fingerprint is sought."""


class TaskReport(Struct, frozen=True, kw_only=True):
    key: str
    model: str
    task: str
    label: str | None
    pin: str | None
    tiers: list[str]
    """The reference is last. There are none outside a cascade."""
    route: str
    """A sentence on how it is served now."""
    history: TaskHistory
    events: Sequence[Event]
    """All that are kept, of the period and before it, the oldest first."""
    findings: Findings
    ways_to_save: list[str]
    template: list[TemplateTurn]


class ReportOfTasks(Report, frozen=True, kw_only=True):
    tasks: list[TaskReport]


class InMemory(Struct, frozen=True):
    """What a running router knows of a task, and its store does not."""

    pin: str | None = None
    """By the config file as it is now. The store has the pin as of the task's last request."""
    names: Mapping[str, str] = {}
    """Of labels and fields, by their hashes."""


NOTHING_MORE = InMemory()


def find_tasks(store: Store, name: str, key: str | None = None, model: str | None = None) -> list[TaskKey]:
    """Those with that name or label. A rare template's fingerprint finds the task that counts it."""
    labels = overrides.read(store)
    totals = store.totals("day", by=("key", "model", "task"))
    counted = (TaskKey(total.key or "", total.model or "", total.task or "") for total in totals)
    known = dict.fromkeys([*counted, *stored.listed(store)])
    tasks = [own for own in known if own.name and key in (None, own.caller) and model in (None, own.model)]
    found = [own for own in tasks if own.name == name] or [own for own in tasks if labels.label(own) == name]
    if not found and is_fingerprint(name):
        found = [own for own in tasks if own.name.startswith(OTHER) and _has_counted(store, own, name)]
    return sorted(found, key=lambda own: (own.caller, own.model, own.name))


def _has_counted(store: Store, pool: TaskKey, fingerprint: str) -> bool:
    entries = scan(store, Filter(model=pool.model, key=pool.caller, task=pool.name))
    return any(e.episode and e.episode.fingerprint == fingerprint for e in islice(entries, SEARCHED))


def report_tasks(
    store: Store, tasks: Sequence[TaskKey], seconds: float, memory: InMemory = NOTHING_MORE
) -> ReportOfTasks:
    """The report's rows of these tasks alone, and all else that is known of each. It blocks."""
    report = build_report(store, seconds, tasks=tasks)
    return ReportOfTasks(
        since=report.since,
        until=report.until,
        uncosted=report.uncosted,
        rows=report.rows,
        tasks=[_task_report(store, task, report, memory) for task in tasks],
    )


def _task_report(store: Store, task: TaskKey, report: Report, memory: InMemory) -> TaskReport:
    trust, given = trust_of(store, task), overrides.read(store)
    evidence, origin = trust.latest, releases.read(store).origin
    latest = _latest(store, task, "auto") or _latest(store, task)
    described = latest.record.tiers if latest else evidence and evidence.lineup.tiers
    tiers = [tier.name for tier in described or ()]
    ruled = trust.ruled_tier if memory is NOTHING_MORE else memory.pin
    pin = next((tier for tier in (given.pin(task), ruled) if tier in tiers), None)
    found = findings(store, task, report.since, memory.names)
    if latest is not None and latest.requested != "auto":
        route = f"Its clients name a strategy, lately {latest.requested}, so the router chooses nothing."
        ways = ["Leave the strategy to the router."]
    elif tiers:
        summary, looser = (summarise(trust, effort, origin) for effort in (None, "low"))
        route = route_sentence(summary, tiers[-1], pin)
        ways = ways_to_save(summary, looser, evidence, found, pin)
    elif latest is not None and latest.reference_votes in trust.full_votes:
        route = f"Requests get the whole vote of {latest.reference_votes}, as its early stops lost accuracy."
        ways = ["It stops early again once those votes rule out a loss.", NO_CASCADE]
    else:
        reference = f", in place of {TaskPlace.of(latest).reference}" if latest else ""
        route = f"Requests go to {task.model}, with as many samples as each one needs{reference}."
        ways = [NO_CASCADE]
    if latest is not None and latest.in_shadow:
        route = f"Without --shadow, {route[0].lower()}{route[1:]}"
    return TaskReport(
        key=task.caller,
        model=task.model,
        task=task.name,
        label=given.label(task),
        pin=pin,
        tiers=tiers,
        route=route,
        history=fitted_history(store, task, int(report.since)),
        events=trust.events,
        findings=found,
        ways_to_save=ways,
        template=template_of(store, task),
    )


def _latest(store: Store, task: TaskKey, requested: str | None = None) -> Logged | None:
    where = Filter(model=task.model, key=task.caller, task=task.name, requested=requested)
    return next((entry.episode for entry in store.recent(where, limit=1).entries), None)
