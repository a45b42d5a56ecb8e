"""What a request's entry shows of the answer that its reference would have given."""

from collections import Counter

from thinkrate.estimators.records import Sample
from thinkrate.router.outcomes.entries import Audit, Entry, Logged


def changed(episode: Logged) -> bool | None:
    """Whether the reply is not the reference's answer. None where only an audit can tell."""
    if _is_the_references(episode):
        return False
    assert episode.chosen is not None
    returned, samples = episode.record.samples[episode.chosen], _references(episode)
    votes = Counter(sample.answer for sample in samples if sample.end == "finished")
    ended = sum(sample.end in ("finished", "cut") for sample in samples) == episode.reference_votes
    most = max((count for answer, count in votes.items() if answer is not None), default=0)
    if not (ended or 2 * most > episode.reference_votes):
        return None
    if returned.answer is None:
        return True if most else None
    if not most or votes[returned.answer] < most:
        return True
    return None if returned.free_text else False


def audited_change(episode: Logged, audit: Audit) -> float | None:
    """A deep vote stands for a reference that is a vote, and says nothing of one that is a single sample."""
    if not episode.record.tiers and episode.reference_votes == 1:
        return None
    if audit.changed is not None:
        return float(audit.changed)
    return None if audit.agreement is None else 1 - audit.agreement


def reference_reward(entry: Entry, change: float | None) -> float | None:
    """What feedback on the reply says of the reference's answer. None where it does not say."""
    assert entry.episode is not None
    if not change:
        return None if change is None else entry.reward
    samples = _references(entry.episode)
    if entry.episode.reference_votes == 1 and samples and samples[0].end in ("finished", "cut"):
        return graded(entry, samples[0].answer)
    return 0.0 if entry.reward == 1 and entry.episode.answer is not None else None


def graded(entry: Entry, answer: str | None) -> float | None:
    """What feedback on the returned answer says of another. None where it does not say."""
    assert entry.episode is not None
    if answer is not None and answer == entry.episode.answer:
        return entry.reward
    if entry.right is not None:
        return float(answer == entry.right)
    return 0.0 if entry.reward == 1 else None


def _is_the_references(episode: Logged) -> bool:
    tiers = episode.record.tiers
    if tiers and episode.tier != tiers[-1].name:
        return False
    if episode.requested != "auto":
        return True
    return episode.reference_votes == 1 and (bool(tiers) or episode.chosen == 0)


def _references(episode: Logged) -> list[Sample]:
    """Those of its samples that would have been taken with no router."""
    tiers = episode.record.tiers
    own = [
        s for s in episode.record.samples if s.role == "sample" and (not tiers or s.tier == tiers[-1].name)
    ]
    return own[: episode.reference_votes]
