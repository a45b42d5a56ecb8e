"""What a request used of each tier, whether it was routed or passed through."""

from collections import defaultdict

from msgspec import Struct

from thinkrate.estimators.records import Tier
from thinkrate.router.execution.charges import Charge, total
from thinkrate.router.run import Run


class TierUsage(Struct, frozen=True):
    tier: Tier
    calls: int
    charge: Charge


def used_by(run: Run) -> list[TierUsage]:
    tiers = run.plan.context.tiers
    charges: dict[int, list[Charge]] = defaultdict(list)
    for call, charge in run.charges.items():
        charges[call.spec.tier % len(tiers)].append(charge)
    return [TierUsage(tiers[place], len(own), total(*own)) for place, own in charges.items()]
