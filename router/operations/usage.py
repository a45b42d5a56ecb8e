"""What a request used of each tier, whether it was routed or passed through."""

from collections import defaultdict

from msgspec import Struct

from thinkrate.estimators.records import Tier
from thinkrate.policies.calls import Call
from thinkrate.router.execution.charges import Charge, total
from thinkrate.router.run import Run


class TierUsage(Struct, frozen=True):
    tier: Tier
    calls: int
    charge: Charge
    cost: float


def used_by(run: Run) -> list[TierUsage]:
    tiers, bill = run.plan.context.tiers, run.bill
    calls: dict[int, list[Call]] = defaultdict(list)
    for call in bill.charges:
        calls[call.spec.tier % len(tiers)].append(call)
    return [
        TierUsage(
            tiers[place],
            len(own),
            total(*(bill.charges[call] for call in own)),
            sum(bill.costs[call] for call in own),
        )
        for place, own in calls.items()
    ]
