"""The tasks' totals over a period: minutes up to its first whole hour, then hours, and then days."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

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

DRAWN_WITHIN: dict[TaskSpan, float] = {"hour": 4 * 86400, "minute": 3 * 3600}
"""Traffic that began within so many seconds is drawn in that span."""


class TaskStep(Struct, frozen=True):
    """A task's traffic in one minute, hour or day."""

    start: int
    unit: Unit
    requests: int
    spent: float
    checking: float
    """On shadow runs and audits, beyond `spent`."""
    tiers: dict[str, TierSums]


class TaskHistory(Struct, frozen=True):
    step: int
    """In seconds."""
    steps: list[TaskStep]

    @property
    def requests(self) -> int:
        return sum(step.requests for step in self.steps)


def true_start(store: Store, wanted: float) -> int:
    """The latest time, at or before the one that is wanted, from which there are totals."""
    by_days_until, now = backfill(store), time.time()
    for span, seconds in TASK_SPANS.items():
        start = max(0, int(wanted // seconds) * seconds)
        # With a span to spare, since the log is trimmed meanwhile.
        if start - seconds > now - KEPT_SECONDS[span] and start > by_days_until:
            break
    return start


def totals_since(store: Store, since: int, longest: TaskSpan = "day") -> Iterator[TaskTotal]:
    """Each request that began at that `true_start` or later is in exactly one of them."""
    for span, longer in pairwise(TASK_SPANS):
        if span == longest:
            break
        until = math.ceil(since / TASK_SPANS[longer]) * TASK_SPANS[longer]
        yield from store.task_totals(span, since, until)
        since = until
    yield from store.task_totals(longest, since)


def fitted_history(store: Store, task: TaskKey, since: int) -> TaskHistory:
    """In days, hours or minutes: whichever suits how long the task has had traffic in the period."""
    history = TaskHistory(TASK_SPANS["day"], task_history(store, task, "day", since))
    for span, within in DRAWN_WITHIN.items():
        if not history.steps or (since := max(since, history.steps[0].start)) < time.time() - within:
            break
        finer = TaskHistory(TASK_SPANS[span], task_history(store, task, span, since))
        if finer.requests < history.requests:  # An earlier version's traffic is known only by the day.
            break
        history = finer
    return history


def task_history(store: Store, task: TaskKey, span: TaskSpan, since: int) -> list[TaskStep]:
    """One task's requests and spend by tier, for each span that had any, the oldest first. It blocks."""
    backfill(store)
    steps: defaultdict[tuple[int, Unit], Amounts] = defaultdict(dict)
    for total in totals_since(store, since, span):
        place, start = total.place, total.start - total.start % TASK_SPANS[span]
        if place.unit is not None and TaskKey(place.key, place.model, place.task) == task:
            add_amounts(steps[start, place.unit], total.amounts)
    summed = ((step, sums_of(steps[step])) for step in sorted(steps))
    return [TaskStep(*step, own.requests, own.spent, own.checking, own.tiers) for step, own in summed]
