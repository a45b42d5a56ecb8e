"""Sets each query's price from its tenant's share of the engines' load, and the limits on spend."""

import asyncio
import math
import random
from collections import Counter, defaultdict

from msgspec import Struct
from msgspec.structs import replace

from thinkrate.policies.cost_weights import CostWeights
from thinkrate.policies.policy import Policy
from thinkrate.router.engines.fleet import Fleet
from thinkrate.router.engines.slots import Tenant
from thinkrate.router.operations.demand import trained_samples
from thinkrate.router.operations.mean_spend import DecayedRatio, MeanSpend
from thinkrate.router.operations.settings import ScalingSettings
from thinkrate.router.operations.shares import models_of, tenant_of, use
from thinkrate.router.operations.token_rate import TokenRate, weight
from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.plan import Plan
from thinkrate.router.query import Query
from thinkrate.router.run import Run
from thinkrate.router.settings import Effort

CALM, STEADY = 0.35, 0.8
"""Of the calls at which requests are queued: the share below which there is no pressure, and the aim."""
LEAN = CostWeights(0.005, 0.006, 2.7)
"""The cheapest vote that still pays: two samples at once, and enough more to settle a split.

To spend less, it is better to give some queries this and the rest one sample than to raise the price further,
which buys ties.
"""
THINNING = 0.5
"""The level at which the weights are `LEAN`, and past which a growing share of queries takes one sample."""
STEPS = 64
"""Steps of the weights between an effort and one sample. They are few, so that policies can cache them."""
OPENING = 3
"""Calls that `auto` is expected to start at once."""


def weights_at(base: CostWeights, level: float) -> CostWeights:
    """Move the weights geometrically towards `LEAN`, as the level rises from 0."""
    if not (level := round(level * STEPS) / STEPS):
        return base
    price, share = max(base.price, 1e-5), min(1, level / THINNING)
    wait_price = max(base.wait_price, 1e-5)
    assert LEAN.ceiling is not None
    return CostWeights(
        price * max(1, LEAN.price / price) ** share,
        wait_price * max(1, LEAN.wait_price / wait_price) ** share,
        min(base.ceiling or math.inf, LEAN.ceiling / share**2) if share > 1 / 2 else base.ceiling,
    )


class KeySpend:
    """Each key's mean is held to the target by itself, so that none pays for another's."""

    def __init__(self, target: float) -> None:
        self.mean, self.length = MeanSpend(target), DecayedRatio()

    def typical(self, policy: Policy) -> float:
        return self.length.value(policy.card.typical)

    def samples(self, policy: Policy) -> float:
        return self.mean.samples(self.typical(policy))


class Reservation(Struct):
    """What a running query was expected to cost."""

    tenant: Tenant
    level: float
    advance: float
    """What the limit on tokens a minute has charged for it."""
    free: bool
    """Whether the router chose how much to spend."""
    spend: KeySpend | None = None
    samples: float = 1.0
    overrun: float = 0.0
    """What its mean has charged for it beyond the expected."""


class Pricing:
    def __init__(self, fleet: Fleet, settings: ScalingSettings, shared: Shared, effort: Effort) -> None:
        self._fleet, self._target, self._effort = fleet, settings.mean_tokens, effort
        self._spends: dict[str, KeySpend] = {}
        self.rate = TokenRate(settings.tokens_per_minute, shared) if settings.tokens_per_minute else None
        self._reservations: dict[int, Reservation] = {}
        self._settled: dict[str, dict[Tenant, float]] = defaultdict(dict)
        self._running: Counter[Tenant] = Counter()
        self._opening: Counter[Tenant] = Counter()

    def pressure(self, model: str) -> float:
        """On the tenant that bears most."""
        settled = max(self._settled[model].values(), default=0.0)
        load = _pressure(self._fleet.use(model, self._opening.total()), settled)
        return max(load, self.rate.level) if self.rate else load

    def weights(self, policy: Policy, pressure: float) -> CostWeights:
        """What a query at the default effort gets now, from the key that has sent most."""
        base = policy.efforts[self._effort]
        if self._target:
            spends = [*self._spends.values(), KeySpend(self._target)]
            base = policy.weights_for(max(spends, key=lambda spend: spend.mean.seen).samples(policy))
        return weights_at(base, pressure)

    def start(self, query: Query, plan: Plan, *, queued: bool) -> Plan:
        """Price a query that leaves the choice to us, and count any query in. It must `end`."""
        tenant, rate = tenant_of(query), self.rate
        load = max(self._load(model, tenant, queued=queued) for model in set(models_of(self._fleet, query)))
        level = max(load, rate.level) if rate and not rate.spares(tenant) else load
        free = plan.strategy is None and not query.tiers
        reservation = Reservation(tenant, level, rate.expected(level) if rate else 0, free)
        self._reservations[id(query)], base = reservation, plan.weights
        self._running[tenant] += 1
        if (spend := self._spend(tenant)) is not None:
            policy, samples = plan.policy, spend.samples(plan.policy)
            reservation.spend, reservation.samples = spend, max(1, samples * weight(level))
            spend.mean.start(reservation.samples)
            # A query that asks for another effort keeps its place above or below the rest.
            more = trained_samples(policy, plan.effort) / trained_samples(policy, self._effort)
            base = policy.weights_for(samples * more)
        if free:
            plan = replace(plan, pressure=level, weights=weights_at(base, level))
            if level > THINNING and random.random() * (1 - THINNING) < level - THINNING:
                plan = plan.one_sample("load" if load == level else "spend limit")
        elif plan.strategy is None:  # One sample of a cascade's reference would only add to the load.
            plan = replace(plan, pressure=level)
        if rate:
            rate.charge(tenant, reservation.advance)
        # Queries that arrive together are all priced before any of their calls has started.
        if not self._opening:
            asyncio.get_running_loop().call_soon(self._opening.clear)
        self._opening[tenant] += OPENING if plan.strategy is None else 1
        return plan

    def review(self, run: Run, *, overloaded: bool) -> None:
        """Look at a running query. The dearest end last, which would be too late to act on."""
        if (reservation := self._reservations.get(id(run.query))) is None:
            return
        ledger = run.ledger
        if overloaded and reservation.free and not run.plan.audit:
            run.halt()
        typical = run.plan.context.typical or 0
        committed = ledger.spent + sum(max(call.tokens, typical) for call in ledger.calls if call.open)
        if self.rate and committed > reservation.advance:
            self.rate.charge(reservation.tenant, committed - reservation.advance)
            reservation.advance = committed
        if (spend := reservation.spend) is not None:
            # A query that has run long is likely to run as long again.
            expected = spend.mean.expected(reservation.samples, spend.typical(run.plan.policy))
            overrun = max(0, committed + ledger.spent - expected)
            spend.mean.charge(overrun - reservation.overrun)
            reservation.overrun = overrun

    def observe(self, run: Run, spent: int) -> None:
        reservation = self._reservations[id(run.query)]
        if not spent:
            return
        if self.rate:
            self.rate.observe(reservation.tenant, reservation.level, spent, run.seconds)
        if reservation.spend is not None:
            reservation.spend.mean.observe(reservation.samples, spent)
            if lengths := [c.tokens for c in run.ledger.calls if c.state == "finished" and c.spec.plain]:
                reservation.spend.length.add(max(1, sum(lengths) / len(lengths)), 1)

    def end(self, query: Query) -> None:
        if (reservation := self._reservations.pop(id(query), None)) is None:
            return
        self._running[reservation.tenant] -= 1
        if reservation.spend is not None:
            reservation.spend.mean.end(reservation.samples)
            reservation.spend.mean.charge(-reservation.overrun)
        if self.rate:
            self.rate.charge(reservation.tenant, -reservation.advance)

    def charge(self, tenant: Tenant, tokens: int) -> None:
        """Count tokens that were spent outside any query's own answer."""
        if (spend := self._spend(tenant)) is not None:
            spend.mean.charge(tokens)
        if self.rate:
            self.rate.charge(tenant, tokens)

    def _spend(self, tenant: Tenant) -> KeySpend | None:
        if self._target and tenant.key not in self._spends:
            self._spends[tenant.key] = KeySpend(self._target)
        return self._spends.get(tenant.key)

    def _load(self, model: str, tenant: Tenant, *, queued: bool) -> float:
        settled = self._settled[model].get(tenant, 0.0)
        load = 1.0 if queued else _pressure(use(self._fleet, model, tenant, self._opening, OPENING), settled)
        self._settled[model][tenant] = settled + (load - settled) / (10 + self._running[tenant])
        return load


def _pressure(use: float, settled: float) -> float:
    """Sharp near the limit, and otherwise close to what has lately kept the engines just full."""
    if use <= CALM:
        return 0.0
    if use <= STEADY:
        return settled * (use - CALM) / (STEADY - CALM)
    return min(1.0, settled + (1 - settled) * (use - STEADY) / (1 - STEADY))
