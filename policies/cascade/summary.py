"""What a task's evidence shows, as plain data for reports."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import astuple

from thinkrate.estimators.records import Tier
from thinkrate.estimators.stats.interval import Interval
from thinkrate.policies.cascade.events import Event
from thinkrate.policies.cascade.evidence import TierEvidence
from thinkrate.policies.cascade.fit import EVEN, RouteEstimate

IDLE = 0.01
"""A tier that a route calls on fewer than this share of questions earns nothing."""


class TierSummary(Struct, frozen=True):
    name: str
    calls: float
    """Its calls for the mean question, on the route in use."""
    alone: RouteEstimate | None
    """None before there is enough evidence."""


class Summary(Struct, frozen=True, kw_only=True):
    requests: int
    questions: int = 0
    """Distinct questions on which every tier was run."""
    rated: int = 0
    trusted: bool = False
    """Whether anything but the reference alone is in use."""
    route: str = "the reference"
    estimate: RouteEstimate = EVEN
    """Of the route, without its audits."""
    possible_cost: float | None = None
    """The share of the reference's cost that more evidence may yet allow."""
    audit_share: float = 0.0
    spend: Interval = EVEN.cost
    """The route's cost with its audits, at their present share."""
    basis: str = "agreement with the reference"
    tiers: Sequence[TierSummary] = ()
    idle: Sequence[str] = ()
    """The cheaper tiers that the route does without."""
    resets: int = 0
    """How often audits have ended all trust."""
    events: Sequence[Event] = ()
    """The oldest first."""


def summarise(
    evidence: TierEvidence, effort: str, tiers: Sequence[Tier], requests: int, resets: int
) -> Summary:
    fit, choice, slots = evidence.fit, evidence.choice(effort), evidence.slots
    calls = [sum(each.share * each.calls[slot] for each in choice.routes) for slot in range(len(slots))]
    calls[-1] += 1 - sum(each.share for each in choice.routes)
    audits = min(1.0, evidence.audit_share(effort, requests, tiers))
    whole, cost = evidence.whole_cost(tiers), choice.estimate.cost
    own = [
        TierSummary(
            tiers[tier].name,
            round(sum(share for slot, share in zip(slots, calls, strict=True) if slot == tier), 4),
            None if fit is None else fit.alone[slots.index(tier)],
        )
        for tier in dict.fromkeys(slots)
    ]
    if fit is not None and fit.labelled:
        basis = "labels"
    else:
        basis = "agreement among the tiers" if fit and fit.modelled else "agreement with the reference"
    return Summary(
        requests=requests,
        questions=len(evidence.rows),
        rated=sum(row.verdicts is not None for row in evidence.rows),
        trusted=bool(choice.routes),
        route=", then ".join(_step(tier) for tier in own if tier.calls >= IDLE),
        estimate=choice.estimate,
        possible_cost=None if fit is None else round(min(choice.hope, choice.estimate.cost.value), 4),
        audit_share=round(audits, 4),
        spend=Interval(*(round((1 - audits) * each + audits * whole, 4) for each in astuple(cost))),
        basis=basis,
        tiers=own,
        idle=[tier.name for tier in own[:-1] if fit and tier.calls < IDLE],
        resets=resets,
    )


def _step(tier: TierSummary) -> str:
    if tier.calls > 1.005:
        return f"{tier.name} {tier.calls:.1f} times"
    return tier.name if tier.calls > 0.995 else f"{tier.name} on {tier.calls:.0%}"
