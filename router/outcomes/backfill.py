"""Sums up by task what was logged before format 3, a page at a time.

A store that is upgraded notes where its log then ended. Each step is a numbered batch that also moves that
mark, so any number of processes may take steps, or die between them, and each request counts once.
"""

import time
from collections import defaultdict

from thinkrate.router.outcomes.entries import Unit
from thinkrate.router.outcomes.store import BACKFILL, Batch, Store
from thinkrate.router.outcomes.task_sums import Amounts, Mode, TaskPlace, TaskSums, add_amounts, sums_of
from thinkrate.router.outcomes.totals import Sums, Total

PAGE = 500
UNITS: dict[str | None, Unit] = {"money": "money", "tokens": "tokens"}
LOG_READ = 1
"""The mark once no entry is before it. It is 0 when the last step has been taken."""


def backfill_step(store: Store) -> bool:
    """False if there was nothing left to do. Until then the log must not be trimmed."""
    state = store.state(BACKFILL)
    if not (before := int(state.get("before", 0))):
        return False
    sums, number = Sums(), int(state.get("steps", 0)) + 1
    if before > LOG_READ:
        page = store.recent(before=before, limit=PAGE)
        for entry in page.entries:
            sums.add_old_entry(entry)
        following = page.next or LOG_READ
        if page.entries and (oldest := page.entries[-1].episode) is not None:
            sums.add_state(BACKFILL, {"oldest": oldest.time - state.get("oldest", 0)})
    else:
        following = 0
        if _add_trimmed(store, sums):
            sums.add_state(BACKFILL, {"by days until": state.get("oldest") or time.time()})
    sums.add_state(BACKFILL, {"before": following - before, "steps": 1})
    store.append(Batch(sums=sums, writer=BACKFILL, number=number))
    return True


def backfill(store: Store) -> float:
    """Finish it. Return the time before which there are totals only for whole days."""
    while backfill_step(store):
        pass
    return store.state(BACKFILL).get("by days until", 0.0)


def _add_trimmed(store: Store, sums: Sums) -> bool:
    """Of requests that have left the log, the days' totals still have the number and the spend."""
    # In this order, a request that is logged meanwhile cannot pass for one that was trimmed.
    totals = store.totals("day", by=["start", "key", "model", "task", "endpoint", "unit"])
    summed: defaultdict[tuple[object, ...], Amounts] = defaultdict(dict)
    for own in store.task_totals("day"):
        add_amounts(
            summed[own.start, own.place.key, own.place.model, own.place.task, own.place.unit], own.amounts
        )
    days: defaultdict[tuple[object, ...], list[Total]] = defaultdict(list)
    for total in totals:
        days[total.start, total.key, total.model, total.task, _place(total, "serving").unit].append(total)
    for day, own_totals in days.items():
        _add_rest(sums, own_totals, sums_of(summed[day]))
    return bool(sums.tasks)


def _add_rest(sums: Sums, totals: list[Total], summed: TaskSums) -> None:
    requests = sum(t.requests + t.failures + t.abandoned for t in totals) - summed.requests
    if requests <= 0:
        return
    shadowed = sum(t.shadows for t in totals) > summed.shadows.cost.count + summed.early_shadows.cost.count
    audits = sum(t.audit_tokens * t.cost / t.completion_tokens for t in totals if t.completion_tokens)
    rest = sums.task(totals[0].start or 0, _place(totals[0], "shadow" if shadowed else "serving"))
    rest.requests = rest.old = requests
    rest.failed = max(0, sum(t.failures for t in totals) - summed.failed)
    rest.spent = max(0.0, sum(t.cost + t.unanswered_cost for t in totals) - summed.spent)
    rest.checking = max(0.0, sum(t.shadow_spent for t in totals) + audits - summed.checking)


def _place(total: Total, mode: Mode) -> TaskPlace:
    unit = UNITS.get(total.unit) if total.endpoint == "chat" else None
    return TaskPlace(total.key or "", total.model or "", total.task or "", mode, unit, "unknown", "unknown")
