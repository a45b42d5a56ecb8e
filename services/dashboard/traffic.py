"""The log's totals over a period, as the Live view draws them."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any, Literal

from thinkrate.router.engines.client import Json
from thinkrate.router.operations.snapshot import Snapshot
from thinkrate.router.outcomes.store import Store
from thinkrate.router.outcomes.totals import BANDS, LATENCY_BOUNDS, MEASURES, Dimension, Span, Total

Period = Literal["hour", "hours", "week", "month", "year"]

DAY = 86400
PERIODS: dict[Period, tuple[Span, int, int]] = {
    "hour": ("minute", 60, 60),
    "hours": ("minute", 600, 36),
    "week": ("day", DAY, 7),
    "month": ("day", DAY, 30),
    "year": ("day", DAY, 365),
}
"""The totals that each period reads, the seconds in one of its steps, and how many steps it has."""
SPENT_BY: tuple[Dimension, ...] = ("key", "model", "policy", "control")
FILTERS: tuple[Dimension, ...] = ("key", "model", "strategy")


def traffic(store: Store, period: Period, key: str | None, now: Snapshot) -> Json:
    """With a `key`, only that key's traffic."""
    span, step, steps = PERIODS[period]
    until = (int(time.time()) // step + 1) * step
    since = until - step * steps

    def grouped(totals: Iterable[Total], name: str, place: Callable[[Total], Any]) -> list[Json]:
        groups = defaultdict(list)
        for total in totals:
            groups[place(total)].append(total)
        return [{name: value} | _summed(groups[value], now) for value in sorted(groups)]

    spent, timed, mixed = (
        _totals(store, span, since, by, key) for by in (SPENT_BY, ("start",), ("strategy", "band"))
    )
    latency = [sum(counts) for counts in zip(*(total.latency for total in spent), strict=True)]
    return {
        "key": key,
        "currency": now.currency,
        "since": since,
        "until": until,
        "step": step,
        "bounds": LATENCY_BOUNDS,
        "bands": BANDS,
        "total": _summed(spent, now) | {"latency": latency},
        "series": grouped(timed, "start", lambda total: (total.start or 0) // step * step),
        "mix": [{"strategy": t.strategy, "band": t.band, "requests": t.requests} for t in mixed],
        "spend": {
            name: sorted(grouped(spent, name, attrgetter(name)), key=lambda row: -row["completion_tokens"])
            for name in SPENT_BY
        },
    }


def filters(store: Store, key: str | None) -> Json:
    """The values that requests have had in the last year."""
    totals = _totals(store, "day", time.time() - 365 * DAY, FILTERS, key)
    return {name: sorted({getattr(total, name) for total in totals}) for name in FILTERS}


def _totals(store: Store, span: Span, since: float, by: Sequence[Dimension], key: str | None) -> list[Total]:
    if key is None:
        return store.totals(span, since, by)
    return [t for t in store.totals(span, since, by if "key" in by else (*by, "key")) if t.key == key]


def _summed(totals: Sequence[Total], now: Snapshot) -> Json:
    sums: Json = {name: sum(map(attrgetter(name), totals)) for name in MEASURES}
    if now.prompt_price is None and now.completion_price is None:
        return sums | {"cost": None}
    prompts = sums["all_prompt_tokens"] * (now.prompt_price or 0)
    completions = (sums["completion_tokens"] + sums["audit_tokens"]) * (now.completion_price or 0)
    return sums | {"cost": (prompts + completions) / 1e6}
