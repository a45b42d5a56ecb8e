"""The tasks' totals over a period: minutes up to its first whole hour, then hours, and then days."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from thinkrate.router.outcomes.backfill import backfill
from thinkrate.router.outcomes.entries import Unit
from thinkrate.router.outcomes.store import Store
from thinkrate.router.outcomes.task_sums import (
    KEPT_SECONDS,
    TASK_SPANS,
    Amounts,
    TaskSpan,
    TaskTotal,
    TierSums,
    add_amounts,
    sums_of,
)
from thinkrate.router.tasks.registry import TaskKey


class TaskStep(Struct, frozen=True):
    """A task's traffic in one minute, hour or day."""

    start: int
    unit: Unit
    requests: int
    spent: float
    checking: float
    """On shadow runs and audits, beyond `spent`."""
    tiers: dict[str, TierSums]


def true_start(store: Store, wanted: float) -> int:
    """The latest time, at or before the one that is wanted, from which there are totals."""
    by_days_until, now = backfill(store), time.time()
    for span, seconds in TASK_SPANS.items():
        start = max(0, int(wanted // seconds) * seconds)
        # With a span to spare, since the log is trimmed meanwhile.
        if start - seconds > now - KEPT_SECONDS[span] and start > by_days_until:
            break
    return start


def totals_since(store: Store, since: int) -> Iterator[TaskTotal]:
    """Each request that began at that `true_start` or later is in exactly one of them."""
    hour, day = (math.ceil(since / TASK_SPANS[span]) * TASK_SPANS[span] for span in ("hour", "day"))
    yield from store.task_totals("minute", since, hour)
    yield from store.task_totals("hour", hour, day)
    yield from store.task_totals("day", day)


def task_history(store: Store, task: TaskKey, span: TaskSpan, since: float) -> list[TaskStep]:
    """One task's requests and spend by tier, for each span that had any, the oldest first. It blocks."""
    backfill(store)
    steps: defaultdict[tuple[int, Unit], Amounts] = defaultdict(dict)
    for total in store.task_totals(span, since):
        place = total.place
        if place.unit is not None and TaskKey(place.key, place.model, place.task) == task:
            add_amounts(steps[total.start, place.unit], total.amounts)
    summed = ((step, sums_of(steps[step])) for step in sorted(steps))
    return [TaskStep(*step, own.requests, own.spent, own.checking, own.tiers) for step, own in summed]
