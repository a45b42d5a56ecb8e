"""The log's totals over a period, as the Live view draws them."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any, Literal

from thinkrate.estimators.records import Tier
from thinkrate.router.engines.client import Json
from thinkrate.router.outcomes.entries import Logged
from thinkrate.router.outcomes.store import Filter, Store
from thinkrate.router.outcomes.totals import BANDS, LATENCY_BOUNDS, MEASURES, Dimension, Span, Total
from thinkrate.services.dashboard.entries import listed

Period = Literal["hour", "hours", "week", "month", "year"]
Grouping = Literal["start", "task", "key", "model", "endpoint", "policy", "control"]

DAY = 86400
PERIODS: dict[Period, tuple[Span, int, int]] = {
    "hour": ("minute", 60, 60),
    "hours": ("minute", 600, 36),
    "week": ("day", DAY, 7),
    "month": ("day", DAY, 30),
    "year": ("day", DAY, 365),
}
"""The totals that each period reads, the seconds in one of its steps, and how many steps it has."""
FILTERS: tuple[Dimension, ...] = ("key", "model", "task", "requested", "strategy")
RECENT_MINUTES = 15
RECENT_REQUESTS = 200
"""How many are searched for a failing reference. One that is failing now shows in far fewer."""
ROUTED_ONLY: tuple[Grouping, ...] = ("task", "policy", "control")
"""Completions and embeddings have none of these."""


def traffic(store: Store, period: Period, by: Grouping, key: str | None, prices: Tier) -> Json:
    """With a `key`, only that key's traffic. `prices` stand in where none were logged."""
    span, step, steps = PERIODS[period]
    until = (int(time.time()) // step + 1) * step
    since = until - step * steps

    def grouped(totals: Iterable[Total], place: Callable[[Total], Any]) -> list[Json]:
        groups = defaultdict(list)
        for total in totals:
            groups[place(total)].append(total)
        return [{"group": value} | _summed(own, prices) for value, own in groups.items()]

    def group_of(total: Total) -> Any:
        return None if by in ROUTED_ONLY and total.endpoint != "chat" else getattr(total, by)

    timed = _totals(store, span, since, ("start", "unit"), key)
    mixed = _totals(store, span, since, ("requested", "strategy", "band", "endpoint"), key)
    series = sorted(grouped(timed, lambda t: (t.start or 0) // step * step), key=lambda row: row["group"])
    if by == "start":
        spend = series[::-1]
    else:
        spend = grouped(_totals(store, span, since, (by, "endpoint", "unit"), key), group_of)
        spend.sort(key=lambda row: (-(row["cost"] or 0), -row["completion_tokens"]))
    latency = [sum(counts) for counts in zip(*(total.latency for total in timed), strict=True)]
    return {
        "key": key,
        "since": since,
        "until": until,
        "step": step,
        "bounds": LATENCY_BOUNDS,
        "bands": BANDS,
        "total": _summed(timed, prices) | {"latency": latency},
        "series": series,
        "mix": [
            {"requested": t.requested, "strategy": t.strategy, "band": t.band, "requests": t.requests}
            for t in mixed
            if t.endpoint == "chat" and t.requests
        ],
        "by": by,
        "spend": spend,
    }


def failures(store: Store, key: str | None) -> Json:
    """How many of the latest requests failed, and the last of them."""
    since = time.time() - 60 * RECENT_MINUTES
    totals = _totals(store, "minute", since, (), key)
    failed = sum(total.failures for total in totals)
    latest = store.recent(Filter(key=key, failed=True), limit=1).entries if failed else []
    return {
        "minutes": RECENT_MINUTES,
        "requests": sum(map(_count, totals)),
        "failed": failed,
        "latest": listed(latest[0]) if latest else None,
        "references": _failing_references(store, since, key),
    }


def _failing_references(store: Store, since: float, key: str | None) -> list[Json]:
    """The cascades in which a cheaper tier has stood in for the reference. Such a request has not failed."""
    cascades = defaultdict(list)
    for entry in store.recent(Filter(key=key), limit=RECENT_REQUESTS).entries:
        if (episode := entry.episode) and episode.record.tiers and episode.time >= since:
            cascades[episode.record.model, episode.record.tiers[-1].name].append(episode)
    found = []
    for (model, reference), episodes in cascades.items():
        if failed := [episode.record.id for episode in episodes if _stood_in(episode, reference)]:
            counts = {"failed": len(failed), "requests": len(episodes)}
            found.append({"model": model, "reference": reference, "latest": failed[0]} | counts)
    return found


def _stood_in(episode: Logged, reference: str) -> bool:
    ends = {sample.end for sample in episode.record.samples if sample.tier == reference}
    # One that has failed several times is rested, and then leaves a warning and no call.
    resting = any(f"{reference!r} was passed over" in warning for warning in episode.warnings)
    return episode.chosen is not None and episode.tier != reference and (resting or ends == {"failed"})


def filters(store: Store, key: str | None) -> Json:
    """The values that requests have had in the last year."""
    totals = _totals(store, "day", time.time() - 365 * DAY, FILTERS, key)
    return {name: sorted({getattr(total, name) for total in totals} - {""}) for name in FILTERS}


def _totals(store: Store, span: Span, since: float, by: Sequence[Dimension], key: str | None) -> list[Total]:
    totals = store.totals(span, since, list(dict.fromkeys([*by, "key"])))
    return [total for total in totals if key in (None, total.key)]


def _count(total: Total) -> int:
    return total.requests + total.failures + total.abandoned


def _summed(totals: Sequence[Total], prices: Tier) -> Json:
    priced = [total for total in totals if total.unit == "money" or prices.priced]
    return {name: sum(map(attrgetter(name), totals)) for name in MEASURES} | {
        "all": sum(map(_count, totals)),
        "cost": sum(_cost(total, prices) for total in priced) if priced else None,
        "answered_cost": sum(_answered_cost(total, prices) for total in priced),
        "priced": sum(total.requests for total in priced),
    }


def _answered_cost(total: Total, prices: Tier) -> float:
    return (
        total.cost if total.unit == "money" else prices.cost(total.all_prompt_tokens, total.completion_tokens)
    )


def _cost(total: Total, prices: Tier) -> float:
    """All that was paid for: replies, requests that got none, audits and shadow runs."""
    audits = prices.cost(0, total.audit_tokens) if prices.priced else 0
    if total.unit == "money":
        return total.cost + total.unanswered_cost + total.shadow_spent + (total.audit_cost or audits)
    others = prices.cost(total.unanswered_prompt_tokens, total.unanswered_tokens + total.shadow_spent)
    return _answered_cost(total, prices) + others + audits
