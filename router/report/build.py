"""The report: one row for each task, before the switch and after it."""

import time
from typing import Literal

from msgspec import Struct

from thinkrate.estimators.stats.interval import Interval
from thinkrate.policies.cascade.summary import Summary
from thinkrate.router.outcomes.entries import Logged, Unit
from thinkrate.router.outcomes.store import Filter, Store, scan
from thinkrate.router.report.sums import TaskSums
from thinkrate.router.tasks import stored
from thinkrate.router.tasks.registry import TaskKey

MAX_ROWS = 1000
REST = "(other tasks)"
LONGEST_REQUEST = 2 * 3600
"""The log is in order of ending, so it is read this many seconds past the period's start."""
ENOUGH = 100
"""Requests below which no advice is given."""
WORTHWHILE = 0.05

Mode = Literal["shadow", "serving"]


class Row(Struct, frozen=True, kw_only=True):
    """Intervals are 95%, and shares run from 0 to 1. None stands for what the evidence cannot show."""

    key: str
    model: str
    task: str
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
    """The share of the reference's cost. In shadow mode, what switching now would save."""
    changed: Interval | None
    """The share of answers that differ from the reference's."""
    rated: int
    accuracy: Interval | None
    reference_accuracy: Interval | None
    evidence: str
    advice: str


class Report(Struct, frozen=True, kw_only=True):
    since: float
    until: float
    complete: bool
    """False where only the latest requests were read, and `since` is the first of those."""
    uncosted: int
    """Requests that are left out: completions, embeddings, and those logged before costs were."""
    rows: list[Row]
    """The dearest first."""


class _Place(Struct, frozen=True):
    task: TaskKey
    mode: Mode
    unit: Unit


def build_report(store: Store, seconds: float, key: str | None = None, most: int | None = None) -> Report:
    """Of the last so many seconds, reading at most `most` requests. It blocks."""
    until = time.time()
    since, complete, uncosted = until - seconds, True, 0
    sums: dict[_Place, TaskSums] = {}
    for count, entry in enumerate(scan(store, Filter(key=key))):
        if (episode := entry.episode) is None:
            continue
        if episode.time < since - LONGEST_REQUEST:
            break
        if episode.time < since:
            continue
        if most is not None and count >= most:
            since, complete = episode.time, False
            break
        if episode.unit is None or episode.endpoint != "chat":
            uncosted += 1
        else:
            _sums_of(sums, episode, episode.unit).add(entry, episode)
    rows = [_row(place, own, _summary(store, place.task, own)) for place, own in sums.items()]
    rows.sort(key=lambda row: (row.unit, -row.spent))
    return Report(since=since, until=until, complete=complete, uncosted=uncosted, rows=rows)


def _sums_of(sums: dict[_Place, TaskSums], episode: Logged, unit: Unit) -> TaskSums:
    mode: Mode = "shadow" if episode.in_shadow else "serving"
    place = _Place(TaskKey(episode.key, episode.record.model or "", episode.task), mode, unit)
    if place not in sums and len(sums) >= MAX_ROWS:
        place = _Place(TaskKey(episode.key, place.task.model, REST), mode, unit)
    if place not in sums:
        tiers = episode.record.tiers
        sums[place] = TaskSums(episode.effort, episode.match, tiers[-1].name if tiers else None)
    return sums[place]


def _summary(store: Store, task: TaskKey, sums: TaskSums) -> Summary | None:
    data = stored.read(store, task) if sums.cascade else None
    trusts = [] if data is None else list(stored.decode(data).trust.values())
    return trusts[-1].explain(sums.effort) if trusts else None


def _row(place: _Place, sums: TaskSums, summary: Summary | None) -> Row:
    spent, changed = sums.spent + sums.checking, sums.changed.interval()
    if place.mode == "serving":
        reference = sums.reference_cost()
        cost = reference and _share(spent, reference)
    else:
        reference, cost = Interval(sums.spent, sums.spent, sums.spent), sums.paired.interval()
    if summary is not None and summary.questions:
        changed = summary.estimate.differs
        if place.mode == "shadow":
            # Early shadow runs had less evidence than there is now. The cost of audits fades.
            cost = Interval(summary.spend.value, summary.estimate.cost.low, summary.spend.high)
    saving = cost and Interval(1 - cost.value, 1 - cost.high, 1 - cost.low)
    return Row(
        key=place.task.caller,
        model=place.task.model,
        task=place.task.name,
        mode=place.mode,
        reference=sums.cascade or (f"a vote of {sums.match}" if sums.match else "one sample"),
        requests=sums.requests,
        failed=sums.failed,
        unit=place.unit,
        spent=spent,
        checking=sums.checking,
        reference_cost=reference,
        saving=saving,
        changed=changed,
        rated=max(sums.routed.count, sums.reference.count),
        accuracy=sums.routed.interval(),
        reference_accuracy=sums.reference.interval(),
        evidence=_evidence(place.mode, sums, summary),
        advice=_advice(place.mode, sums, summary, saving),
    )


def _share(spent: float, reference: Interval) -> Interval | None:
    if reference.low <= 0:
        return None
    return Interval(spent / reference.value, spent / reference.high, spent / reference.low)


def _evidence(mode: Mode, sums: TaskSums, summary: Summary | None) -> str:
    if summary is not None and summary.questions:
        forecast = (
            "A forecast from" if mode == "shadow" else "Changes, and the reference's cost, are estimated from"
        )
        cost = (
            f"{forecast} {summary.questions:,} questions on which every tier ran, judged by {summary.basis}."
        )
    elif mode == "shadow":
        cost = f"Measured on {sums.paired.count:,} shadow runs."
    elif sums.match:
        audits = sums.changed.count
        cost = f"The vote's cost is estimated from first samples, and changes from {audits:,} audits."
    else:
        cost = "Each request is compared with the reference's own sample on it."
    rated = max(sums.routed.count, sums.reference.count)
    return f"{cost} " + (
        f"Accuracy is from {rated:,} ratings." if rated else "With no feedback, accuracy is unknown."
    )


def _advice(mode: Mode, sums: TaskSums, summary: Summary | None, saving: Interval | None) -> str:
    seen = sums.paired.count if mode == "shadow" else sums.requests
    ours, theirs = sums.routed.interval(), sums.reference.interval()
    if seen < ENOUGH or saving is None:
        counted = "shadow runs" if mode == "shadow" else "requests"
        return f"Wait for more traffic: advice needs {ENOUGH} {counted}."
    if ours and theirs and ours.high < theirs.low:
        return (
            "Feedback shows routing to be less accurate than the reference. Give this task the effort high."
        )
    idle = (
        f" The route does without {', '.join(summary.idle)}."
        if summary and summary.trusted and summary.idle
        else ""
    )
    if saving.low > WORTHWHILE:
        return ("Switch: restart without --shadow." if mode == "shadow" else "Keep routing.") + idle
    if summary is not None and not summary.trusted:
        if summary.possible_cost is not None and summary.possible_cost > 1 - WORTHWHILE:
            return "No cheaper tier matches the reference on this task. Try other tiers, or the effort low."
        return "No cheaper tier has earned trust yet. Wait, send feedback, or record and train with labels."
    if saving.high >= 0 or sums.match or sums.cascade:
        return "Routing has not been shown to save anything on this task." + idle
    if ours and theirs and ours.low > theirs.high:
        return (
            "The extra samples buy accuracy, by your feedback."
            + " Switch if that is worth their cost." * (mode == "shadow")
        )
    if ours and theirs:
        return "The extra samples cost more than one, and your feedback does not yet show what they buy."
    return "The extra samples cost more than one. Send feedback with the right answers, to see what they buy."
