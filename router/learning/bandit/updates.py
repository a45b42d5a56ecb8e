"""What the log's entries add to the store's sums: the totals, and each policy version's bandit state.

A request updates the bandit of the version that served it. So a version's state is still there when it
is rolled back to, and has had the feedback that came late.
"""

import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence

from thinkrate.estimators.records import Record
from thinkrate.policies.bandit.selection import Bandit
from thinkrate.policies.bandit.state import Update, context_of
from thinkrate.router.learning.bandit.rewards import (
    ServedRequest,
    audit_update,
    feedback_update,
    request_update,
)
from thinkrate.router.outcomes.entries import Entry, Logged
from thinkrate.router.outcomes.totals import Sums

PROGRESS = "progress"
"""A small state, cheap to poll, whose fields are named below."""
AUDITS = "audits"

BanditLookup = Callable[[str], Bandit | None]
"""A version's bandit, unless that version has been deleted or cannot be read."""


def state_name(version: str) -> str:
    return f"bandit:{version}"


def learned_field(version: str) -> str:
    """How many distinct rewarded requests a version's state holds."""
    return f"learned:{version}"


def stamp_field(version: str) -> str:
    """A number that changes whenever a version's state does."""
    return f"stamp:{version}"


def request_sums(bandits: BanditLookup, episodes: Sequence[Logged]) -> Sums:
    sums = Sums()
    updates: defaultdict[tuple[str, str], Update] = defaultdict(lambda: defaultdict(float))
    for episode in episodes:
        sums.add_request(episode)
        if episode.draw is not None and (served := _served(episode, episode.record)):
            together = updates[episode.policy, _context(episode)]
            for place, amount in request_update(served).items():
                together[place] += amount
    for (version, context), update in updates.items():
        if bandit := bandits(version):
            _add(sums, bandit, context, update)
    return sums


def update_for(bandits: BanditLookup, entry: Entry) -> Sums:
    """All that an entry's feedback and audit add. A request that failed adds nothing."""
    sums, episode = Sums(), entry.episode
    if episode is None:
        return _update_from_id(bandits, entry)
    if episode.chosen is None:
        return sums
    sums.add_verdicts(entry)
    record, reward = entry.trace(), entry.reward
    sums.add_state(PROGRESS, {AUDITS: record.complete, learned_field(episode.policy): reward is not None})
    if (served := _served(episode, record)) and (bandit := bandits(episode.policy)):
        context = _context(episode)
        if record.complete:
            _add(sums, bandit, context, audit_update(served, bandit.policy, list(bandit.arms.values())))
        if reward is not None:
            _add(sums, bandit, context, feedback_update(served, entry.right or reward))
    return sums


def _update_from_id(bandits: BanditLookup, entry: Entry) -> Sums:
    """Feedback has come before its episode, which a crash may have lost."""
    sums, request = Sums(), entry.feedback and entry.feedback.request
    if request and entry.reward is not None:
        sums.add_state(PROGRESS, {learned_field(request.policy): 1})
        if request.model and (bandit := bandits(request.policy)):
            served = ServedRequest(Record(entry.id, []), request.draw, None, 0, 0, 1.0)
            context = context_of(request.model, request.key, request.task)
            _add(sums, bandit, context, feedback_update(served, entry.reward))
    return sums


def _served(episode: Logged, record: Record) -> ServedRequest | None:
    """Any vote's feedback shows what agreement is worth, whether or not the bandit drew its arm.

    A cascade's goes to its task, whose own bandit chooses the route.
    """
    if episode.chosen is None or record.tiers:
        return None
    # A task's first requests come before its typical length is known.
    typical = episode.typical or record.samples[episode.chosen].tokens or 1
    tokens, wait = episode.completion_tokens, episode.sequential_tokens
    return ServedRequest(record, episode.draw, episode.answer, tokens, wait, typical, episode.disagreement)


def _context(episode: Logged) -> str:
    return context_of(episode.record.model or "", episode.key, episode.task)


def _add(sums: Sums, bandit: Bandit, context: str, update: Update) -> None:
    version = bandit.policy.version
    sums.add_state(state_name(version), bandit.increments(context, update))
    sums.add_state(PROGRESS, {stamp_field(version): secrets.randbits(20) + 1})
