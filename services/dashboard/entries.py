"""Logged requests, as a list and one by one."""

import heapq
import math
from collections.abc import Callable
from itertools import islice
from typing import Literal

from fastapi import HTTPException
from msgspec.structs import replace

from thinkrate.estimators.difficulty.features import HASHED
from thinkrate.estimators.records import Sample
from thinkrate.router.engines.client import Json
from thinkrate.router.outcomes.entries import ABANDONED, Audit, Entry, Logged
from thinkrate.router.outcomes.store import Filter, Store, scan

Order = Literal["newest", "cost", "tokens", "seconds", "confidence", "reward"]

MOST_READ = 20_000
"""The latest requests that a sorted list reads."""
MOST_LISTED = 1000
LISTED_CHARACTERS = 500
UNKNOWN = (
    "The log has no request with this id that this key may see. A request is logged within a second of its "
    "end, and dropped when it passes the log's retention."
)
RANKS: dict[Order, Callable[[Entry], tuple[float, ...]]] = {
    "cost": lambda entry: _cheapness(_episode(entry)),
    "tokens": lambda entry: (-_episode(entry).completion_tokens,),
    "seconds": lambda entry: (-_episode(entry).seconds,),
    "confidence": lambda entry: (_or_last(_episode(entry).confidence),),
    "reward": lambda entry: (_or_last(entry.reward),),
}
"""The lowest rank is listed first."""


def newest(store: Store, where: Filter, before: int | None, limit: int) -> Json:
    page = store.recent(where, before, limit)
    return {"rows": [listed(entry) for entry in page.entries], "next": page.next}


def ranked(store: Store, where: Filter, order: Order, limit: int) -> Json:
    """The first `limit` in that order. `among` is how many were compared, if the log holds more."""
    entries = scan(store, replace(where, rated=True) if order == "reward" and where.rated is None else where)
    first = heapq.nsmallest(limit + 1, islice(entries, MOST_READ), RANKS[order])
    return {
        "rows": [listed(entry) for entry in first[:limit]],
        "more": len(first) > limit,
        "among": None if next(entries, None) is None else MOST_READ,
    }


def whole(store: Store, id: str, key: str | None) -> Json:
    entry = store.entry(id)
    if entry is None or (episode := entry.episode) is None or key not in (None, episode.key):
        raise HTTPException(404, UNKNOWN)
    shadow = episode.shadow
    return _summary(entry) | {
        "messages": episode.record.messages,
        "calls": episode.record.samples,
        "costs": episode.costs,
        "fingerprint": episode.fingerprint or None,
        "tiers": [replace(tier, fields={}) for tier in episode.record.tiers or ()],
        "hashed": _hashed(episode.record.samples),
        "chosen": episode.chosen,
        "notes": episode.notes,
        "draw": episode.draw,
        "control": episode.control,
        "in_shadow": episode.in_shadow,
        "shadow": shadow and {"cost": shadow.cost, "spent": shadow.spent, "changed": shadow.changed},
        "confidence_basis": episode.confidence_basis,
        "fields": episode.fields,
        "reference_cost": episode.reference_cost,
        "cancelled_tokens": episode.cancelled_tokens,
        "audit": entry.audit and _audit(episode, entry.audit),
        "graded": entry.right is not None,
        "right": entry.feedback and entry.feedback.text,
    }


def listed(entry: Entry) -> Json:
    row = _summary(entry)
    return row | {name: shortened(row[name]) for name in ("prompt", "answer")}


def shortened(text: str | None) -> str | None:
    return text if text is None or len(text) <= LISTED_CHARACTERS else f"{text[:LISTED_CHARACTERS]}…"


def _summary(entry: Entry) -> Json:
    episode = _episode(entry)
    return {
        "id": entry.id,
        "time": episode.time,
        "key": episode.key,
        "endpoint": episode.endpoint,
        "model": episode.record.model,
        "task": episode.task or None,
        "policy": episode.policy or None,
        "prompt": episode.record.prompt,
        "answer": None if _hashed(episode.record.samples) else episode.answer,
        "outcome": "failed" if episode.failed else "abandoned" if episode.status == ABANDONED else "answered",
        "status": episode.status,
        "error": episode.error or None,
        "warnings": episode.warnings,
        "requested": episode.requested or None,
        "effort": episode.effort or None,
        "match": episode.match,
        "strategy": episode.strategy,
        "tier": episode.tier,
        "reason": episode.reason or None,
        "difficulty": episode.difficulty if episode.endpoint == "chat" else None,
        "confidence": episode.confidence,
        "started": len(episode.record.samples),
        "prompt_tokens": episode.prompt_tokens,
        "tokens": episode.completion_tokens,
        "cost": episode.cost if episode.unit == "money" else None,
        "seconds": episode.seconds,
        "reward": entry.reward,
        "agreement": entry.audit and entry.audit.agreement,
    }


def _audit(episode: Logged, audit: Audit) -> Json:
    replies = [{"tier": reply.tier, "changed": reply.changed} for reply in audit.replies]
    return {"tokens": audit.tokens, "cost": episode.cost_of(audit), "replies": replies}


def _episode(entry: Entry) -> Logged:
    assert entry.episode is not None
    return entry.episode


def _cheapness(episode: Logged) -> tuple[float, float]:
    return -episode.cost if episode.unit == "money" else 0, -episode.completion_tokens


def _or_last(value: float | None) -> float:
    return math.inf if value is None else value


def _hashed(samples: list[Sample]) -> bool:
    return any((sample.answer or "").startswith(HASHED) for sample in samples)
