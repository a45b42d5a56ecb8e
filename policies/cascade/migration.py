"""Reads a cascade's evidence as tasks of format 1 and policies of format 2 hold it.

Its rows are kept. They say nothing of the kind of input, of rare answers or of free text, so its routes are
not: the guard wants some new rows beside them before anything is trusted.
"""

from msgspec import Struct

from thinkrate.estimators.records import Tier
from thinkrate.estimators.tiers.rows import Row, RowCall, packed
from thinkrate.policies.cascade.evidence import TierEvidence
from thinkrate.policies.cascade.lineup import Lineup
from thinkrate.policies.cascade.trust import Trust


class _OldRow(Struct, array_like=True):
    question: int
    pattern: str
    tokens: list[int]
    prompt_tokens: list[int]
    shape: list[float]
    request: int = 0
    verdicts: list[float | None] | None = None


class _OldEvidence(Struct):
    slots: list[int]
    rows: list[_OldRow] = []


class OldTrust(Struct):
    tiers: list[Tier] = []
    requests: int = 0
    evidence: list[_OldEvidence] = []


def upgraded(*olds: OldTrust) -> Trust:
    trust = Trust()
    for old in olds:
        for own in old.evidence:
            lineup = Lineup(old.tiers, own.slots)
            evidence = trust.evidence.setdefault(lineup.key, TierEvidence(lineup))
            evidence.requests = max(evidence.requests, old.requests)
            evidence.rows |= {row.question: _row(row) for row in own.rows}
    return trust


def _row(old: _OldRow) -> Row:
    grades = old.verdicts or [None] * len(old.pattern)
    calls = [
        RowCall(tokens, prompt, grade=grade)
        for tokens, prompt, grade in zip(old.tokens, old.prompt_tokens, grades, strict=True)
    ]
    rated = bool(old.request) and any(call.grade is not None for call in calls)
    return Row(old.question, old.pattern, calls, packed(old.shape), request=old.request, rated=rated)
