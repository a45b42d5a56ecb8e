"""How likely a request is to be audited, and the calls that its audit makes."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from thinkrate.policies.calls import Spec, Trail
from thinkrate.policies.cascade.arms import Choice
from thinkrate.policies.cascade.evidence import TierEvidence
from thinkrate.policies.cascade.replies import check_of
from thinkrate.policies.cascade.standing import Options, Standing
from thinkrate.policies.episode import Episode, Flow, Outcome, Strategy, finish
from thinkrate.policies.guard.watch import audit_rate

FEWEST = 0.002
"""The share of requests that are audited where the reference serves and no tier shows promise."""
ALLOWANCE = 0.24
"""While tiers are tried, the mean request costs at most this share more than the reference alone."""
EARLY_REQUESTS, DECAY = 450, 4.0
"""The requests for which all of that is spent, and the power with which it then falls."""
STAKE = 0.8
"""What is spent after that, as a share of the saving that it is expected to bring.

Audits that cost more than a call to the reference pay back later, and get that much less.
"""
PROMISING, JUDGED_PROMISING = 600, 12_000
"""The requests for which that lasts. A judge's verdicts are noisy and dear, so they take far longer."""
RECORDED_AGE = 15
"""The requests that a recorded question counts for."""
RARE_ALLOWANCE = 0.05
"""What may be spent on the requests to which the reference gave a rare answer.

It falls off after `PROMISING` of those, or a route that never quite passes would cost for ever.
"""


class AuditChances(Struct, frozen=True):
    watching: float
    """Of any request, whatever else is true of it."""
    learning: float = 0.0
    """Of a new question, or of a whole conversation."""
    rare: float = 0.0
    """Of a new question to which the reference, asked at once, gave a rare answer."""


def chances(
    evidence: TierEvidence,
    standing: Standing | None,
    options: Options,
    choice: Choice | None,
    *,
    age: float,
) -> AuditChances:
    """`choice` served the request, and there have been `age` requests or conversations of its kind."""
    cost = 1.0 if choice is None else choice.cost.value
    added = max(evidence.whole_cost - cost, 1e-3)
    watching = FEWEST
    if choice is not None and standing is not None:
        changed = choice.changed.value / choice.cheap
        watching = audit_rate(changed, judged=standing.judged) / choice.cheap * evidence.watch.urgency
    spend = 1 + ALLOWANCE - cost
    if standing is not None:
        age, left_out = max(age, 1), choice is None and options.choice is not None
        early = spend * min(1.0, EARLY_REQUESTS / age) ** DECAY if options.improvable or left_out else 0.0
        lasting = JUDGED_PROMISING if standing.judged else PROMISING
        stake = STAKE * options.promise / max(added, 1.0) * min(1.0, lasting / age) ** 2
        spend = min(spend, max(early, stake))
    rare = 0.0
    if standing is not None and choice is None and options.promise:
        share = standing.rare_share + 1e-9
        allowed = min(RARE_ALLOWANCE, options.promise) * min(1.0, PROMISING / (age * share))
        rare = allowed / (added * share)
    return AuditChances(min(watching, 1.0), min(spend / added, 1.0), min(rare, 1.0))


class OtherSide(Struct, frozen=True):
    """Makes the calls of an audit that its request did not, and adds them to the trail."""

    slots: Sequence[int]
    trail: Trail
    left_out: frozenset[int] = frozenset()
    """Tiers."""
    vote: Strategy | None = None
    """Runs in place of one sample of the reference."""
    check: str | None = None
    patience: Mapping[int, float] = {}

    def run(self, episode: Episode) -> Flow:
        calls, last = self.trail.calls, len(self.slots) - 1
        for slot, tier in enumerate(self.slots):
            if slot in calls or (tier in self.left_out and slot != last):
                continue
            if slot == last and self.vote is not None:
                calls[slot] = episode.spawn(self.vote)
            else:
                calls[slot] = episode.start(Spec(tier=tier, patience=self.patience.get(tier)))
        yield from finish(*calls.values())
        for slot in sorted(calls.keys() - {last, *self.trail.passed}):
            self.trail.passed[slot] = yield from check_of(episode, self.check, calls[slot])
        return Outcome(None, "audit")
