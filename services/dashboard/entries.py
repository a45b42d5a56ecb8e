"""Logged requests, as a list and one by one."""

from fastapi import HTTPException
from msgspec.structs import replace

from thinkrate.estimators.difficulty.features import HASHED
from thinkrate.estimators.records import Sample
from thinkrate.router.engines.client import Json
from thinkrate.router.outcomes.entries import Entry
from thinkrate.router.outcomes.store import Filter, Store

LISTED_CHARACTERS = 500
UNKNOWN = (
    "The log has no request with this id that this key may see. A request is logged within a second of its "
    "end, and dropped when it passes the log's retention."
)


def listing(store: Store, where: Filter, before: int | None, key: str | None) -> Json:
    """With a `key`, only that key's requests, whatever the filter says."""
    page = store.recent(where if key is None else replace(where, key=key), before)
    rows = [_summary(entry) for entry in page.entries]
    for row in rows:
        row.update({name: _shortened(row[name]) for name in ("prompt", "answer")})
    return {"rows": rows, "next": page.next}


def whole(store: Store, id: str, key: str | None) -> Json:
    entry = store.entry(id)
    if entry is None or (episode := entry.episode) is None or key not in (None, episode.key):
        raise HTTPException(404, UNKNOWN)
    return _summary(entry) | {
        "messages": episode.record.messages,
        "calls": episode.record.samples,
        "hashed": _hashed(episode.record.samples),
        "chosen": episode.chosen,
        "notes": episode.notes,
        "policy": episode.policy,
        "draw": episode.draw,
        "control": episode.control,
        "prompt_tokens": episode.prompt_tokens,
        "audit_tokens": entry.audit and entry.audit.tokens,
    }


def _summary(entry: Entry) -> Json:
    episode = entry.episode
    assert episode is not None
    return {
        "id": entry.id,
        "time": episode.time,
        "key": episode.key,
        "model": episode.record.model,
        "prompt": episode.record.prompt,
        "answer": None if _hashed(episode.record.samples) else episode.answer,
        "strategy": episode.strategy,
        "reason": episode.reason,
        "difficulty": episode.difficulty,
        "started": len(episode.record.samples),
        "tokens": episode.completion_tokens,
        "seconds": episode.seconds,
        "reward": entry.reward,
        "agreement": entry.audit and entry.audit.agreement,
    }


def _hashed(samples: list[Sample]) -> bool:
    return any((sample.answer or "").startswith(HASHED) for sample in samples)


def _shortened(text: str | None) -> str | None:
    return text if text is None or len(text) <= LISTED_CHARACTERS else f"{text[:LISTED_CHARACTERS]}…"
