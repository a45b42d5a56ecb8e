"""What a task's latest audits show: recall for each answer, the fields that differ, and changed answers."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, takewhile

from msgspec import Struct

from thinkrate.estimators.difficulty.features import HASHED
from thinkrate.estimators.stats.interval import Interval
from thinkrate.estimators.stats.running import Z, wilson
from thinkrate.router.outcomes.entries import Logged, TierReply
from thinkrate.router.outcomes.store import Filter, Store, scan
from thinkrate.router.report import verdicts
from thinkrate.router.report.verdicts import AuditVerdict
from thinkrate.router.tasks.registry import TaskKey

MOST_AUDITS, MOST_ROWS, MOST_CHANGES = 1000, 50, 50
LEAST_SEEN = 3
"""An answer that came up less often is no class, but one question's own."""
LONGEST_PROMPT = 4000


class AnswerRecall(Struct, frozen=True):
    """Of the requests on which the reference gave one answer, the shares on which others gave it too."""

    name: str
    audits: int
    share: float
    """Of the task's requests."""
    routed: Interval | None
    tiers: dict[str, Interval | None]


class FieldChanges(Struct, frozen=True):
    """The shares of replies in which one field differs from the reference's."""

    name: str
    alone: float
    """Of the cheap replies that changed, the share in which nothing else did."""
    routed: Interval | None
    tiers: dict[str, Interval | None]


class ChangedAnswer(Struct, frozen=True, kw_only=True):
    id: str
    time: float
    prompt: str
    tier: str
    text: str
    reference: str
    reference_text: str
    fields: list[str]
    routed: bool
    """Whether the route returned it, or in shadow mode would have."""
    in_shadow: bool
    verdict: AuditVerdict | None


class Findings(Struct, frozen=True, kw_only=True):
    audits: int = 0
    since: float | None = None
    """When the first of them began."""
    answers: list[AnswerRecall] = []
    fields: list[FieldChanges] = []
    unnamed: bool = False
    """Whether some of those go by a number, because text is not kept."""
    changes: list[ChangedAnswer] = []
    """Those of the route first, and then the latest first."""


class _Audited(Struct, frozen=True):
    episode: Logged
    replies: Sequence[TierReply]

    @property
    def weight(self) -> float:
        """The requests that it stands for."""
        return 1 / (self.episode.audit_chance or 1.0)

    @property
    def routed(self) -> TierReply | None:
        return next((reply for reply in self.replies if reply.routed), None)

    def of_tier(self, tier: str) -> TierReply | None:
        return next((reply for reply in self.replies if reply.tier == tier), None)


def findings(store: Store, task: TaskKey, since: float, known: Mapping[str, str]) -> Findings:
    """`known` are names for the log's hashes. It blocks."""
    entries = scan(store, Filter(model=task.model, key=task.caller, task=task.name, audited=True))
    logged = (_Audited(e.episode, e.audit.replies) for e in entries if e.episode and e.audit)
    recent = takewhile(lambda each: each.episode.time >= since, islice(logged, MOST_AUDITS))
    if not (audits := [each for each in recent if each.replies]):
        return Findings()
    tiers = list(dict.fromkeys(reply.tier for each in audits for reply in each.replies[:-1]))
    labels = Counter(label for each in audits for label in each.replies[-1].labels)
    labels = Counter({label: count for label, count in labels.items() if count >= LEAST_SEEN})
    fields = Counter(field for each in audits for reply in each.replies for field in reply.fields)
    answer_names, field_names = _names(labels, known, "answer"), _names(fields, known, "field")
    answers = [_recall(audits, tiers, label, name) for label, name in answer_names.items()]
    return Findings(
        audits=len(audits),
        since=min(each.episode.time for each in audits),
        answers=sorted(answers, key=lambda answer: -answer.share),
        fields=[_field_changes(audits, tiers, field, name) for field, name in field_names.items()],
        unnamed=any(_is_unnamed(name, known) for name in (*answer_names, *field_names)),
        changes=_changes(store, audits),
    )


def _is_unnamed(name: str, known: Mapping[str, str]) -> bool:
    return name.startswith(HASHED) and name not in known


def _names(counts: Counter[str], known: Mapping[str, str], noun: str) -> dict[str, str]:
    """What to call each of the commonest."""
    commonest = enumerate((name for name, _ in counts.most_common(MOST_ROWS)), 1)
    return {
        name: f"{noun} {place}" if _is_unnamed(name, known) else known.get(name, name)
        for place, name in commonest
    }


def _recall(audits: Sequence[_Audited], tiers: Sequence[str], label: str, name: str) -> AnswerRecall:
    own = [each for each in audits if label in each.replies[-1].labels]

    def recall(replies: Iterable[TierReply | None]) -> Interval | None:
        pairs = zip(replies, own, strict=True)
        return _share([(label in reply.labels, each.weight) for reply, each in pairs if reply])

    return AnswerRecall(
        name,
        len(own),
        sum(each.weight for each in own) / sum(each.weight for each in audits),
        recall(each.routed for each in own),
        {tier: recall(each.of_tier(tier) for each in own) for tier in tiers},
    )


def _field_changes(audits: Sequence[_Audited], tiers: Sequence[str], field: str, name: str) -> FieldChanges:
    def differing(replies: Iterable[TierReply | None]) -> Interval | None:
        pairs = zip(replies, audits, strict=True)
        return _share([(field in reply.fields, each.weight) for reply, each in pairs if reply])

    changed = [reply for each in audits for reply in each.replies if reply.changed]
    return FieldChanges(
        name,
        sum(reply.fields == [field] for reply in changed) / len(changed),
        differing(each.routed for each in audits),
        {tier: differing(each.of_tier(tier) for each in audits) for tier in tiers},
    )


def _share(weighted: Sequence[tuple[bool, float]]) -> Interval | None:
    """With Wilson's interval, for Kish's effective size of a sample with unequal weights."""
    if not (whole := sum(weight for _, weight in weighted)):
        return None
    share = sum(weight for hit, weight in weighted if hit) / whole
    size = whole**2 / sum(weight**2 for _, weight in weighted)
    return Interval(share, wilson(share, size, -Z), wilson(share, size, Z))


def _changes(store: Store, audits: Sequence[_Audited]) -> list[ChangedAnswer]:
    found = [(each, reply) for each in audits if (reply := verdicts.shown_reply(each.replies))]
    found.sort(key=lambda pair: not pair[1].routed)
    return [
        ChangedAnswer(
            id=each.episode.record.id,
            time=each.episode.time,
            prompt=(each.episode.record.prompt or "")[:LONGEST_PROMPT],
            tier=reply.tier,
            text=reply.text or "",
            reference=each.replies[-1].tier,
            reference_text=each.replies[-1].text or "",
            fields=reply.fields,
            routed=reply.routed,
            in_shadow=each.episode.in_shadow,
            verdict=verdicts.read(store, each.episode.record.id),
        )
        for each, reply in found[:MOST_CHANGES]
    ]
