"""Sets each query's price from the engines' load and the operator's limits on spend."""

import asyncio
import math
import random
from collections import defaultdict

from msgspec import Struct
from msgspec.structs import replace

from thinkrate.policies.cost_weights import CostWeights
from thinkrate.router.engines.fleet import Fleet
from thinkrate.router.operations.governor import MeanSpend, TokenRate
from thinkrate.router.operations.settings import ScalingSettings
from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.plan import Plan
from thinkrate.router.query import Query
from thinkrate.router.run import Run

CALM, STEADY = 0.35, 0.8
"""Of the calls at which requests are queued: the share below which there is no pressure, and the aim."""
LEAN = CostWeights(0.008, 0.009, 2.7)
"""The cheapest vote that still pays: two samples at once, and enough more to settle a split.

To spend less, it is better to give some queries this and the rest one sample than to raise the price further,
which buys ties.
"""
THINNING = 0.5
"""The level at which the knob is `LEAN`, and past which a growing share of queries takes one sample."""
STEPS = 64
"""Positions of the knob between an effort and one sample. They are few, so that policies can cache them."""
OPENING = 3
"""Calls that `auto` is expected to start at once."""


def weights_at(base: CostWeights, level: float) -> CostWeights:
    """Move the knob geometrically: up to `LEAN`, or below 0 down to a hundredth of its price."""
    if not (level := round(level * STEPS) / STEPS):
        return base
    price, share = max(base.price, 1e-5), min(1, level / THINNING)
    if level < 0:
        return replace(base, price=price * 100**level)
    wait_price = max(base.wait_price, 1e-5)
    assert LEAN.ceiling is not None
    return CostWeights(
        price * max(1, LEAN.price / price) ** share,
        wait_price * max(1, LEAN.wait_price / wait_price) ** share,
        min(base.ceiling or math.inf, LEAN.ceiling / share**2) if share > 1 / 2 else base.ceiling,
    )


class Reservation(Struct):
    """What a running query was expected to cost."""

    level: float
    mean: MeanSpend | None
    advance: float
    """What the limit on tokens a minute has charged for it."""
    free: bool
    """Whether the router chose how much to spend."""
    overrun: float = 0.0
    """What its mean has charged for it beyond the expected."""


class Pricing:
    def __init__(self, fleet: Fleet, settings: ScalingSettings, shared: Shared) -> None:
        self._fleet, self._target = fleet, settings.mean_tokens
        self._mean = MeanSpend(least=-1) if self._target else None
        self.rate = TokenRate(settings.tokens_per_minute, shared) if settings.tokens_per_minute else None
        self._tickets: dict[int, Reservation] = {}
        self._settled: dict[str, float] = defaultdict(float)
        self._opening = 0.0

    def pressure(self, model: str) -> float:
        load = self._load_pressure(model)
        return max(load, self.rate.level) if self.rate else load

    def _load_pressure(self, model: str) -> float:
        """Sharp near the limit, and otherwise close to what has lately kept the engines just full."""
        use = self._fleet.use(model, self._opening)
        if use <= CALM:
            return 0.0
        settled = self._settled[self._fleet.known(model)]
        if use <= STEADY:
            return settled * (use - CALM) / (STEADY - CALM)
        return min(1.0, settled + (1 - settled) * (use - STEADY) / (1 - STEADY))

    def level(self, pressure: float) -> float:
        spend = 0.0 if self._mean is None else self._mean.level
        return spend + (1 - spend) * pressure

    def start(self, query: Query, plan: Plan, *, queued: bool) -> Plan:
        """Price a query that leaves the choice to us, and count any query in. It must `end`."""
        free, rate = plan.strategy is None and not query.tiers, self.rate
        load, known = (
            1.0 if queued else self._load_pressure(query.reference),
            self._fleet.known(query.reference),
        )
        self._settled[known] += (load - self._settled[known]) / (10 + len(self._tickets))
        pressure = max(load, rate.level) if rate else load
        level, mean = self.level(pressure), self._mean
        if free:
            weights = weights_at(replace(plan.weights, ceiling=None) if self._target else plan.weights, level)
            plan = replace(plan, pressure=pressure, weights=weights)
            if level > THINNING and random.random() * (1 - THINNING) < level - THINNING:
                plan = plan.one_sample("load" if load and load == pressure else "spend limit")
        elif plan.strategy is None:  # One sample of a cascade's reference would only add to the load.
            plan = replace(plan, pressure=pressure)
        ticket = self._tickets[id(query)] = Reservation(
            level, mean, rate.expected(level) if rate else 0, free
        )
        if mean is not None:
            mean.start(level)
        if rate:
            rate.charge(ticket.advance)
        # Queries that arrive together are all priced before any of their calls has started.
        if not self._opening:
            asyncio.get_running_loop().call_soon(self._opened)
        self._opening += OPENING if plan.strategy is None else 1
        return plan

    def review(self, run: Run, *, overloaded: bool) -> None:
        """Look at a running query. The dearest end last, which would be too late to act on."""
        if (ticket := self._tickets.get(id(run.query))) is None:
            return
        ledger = run.ledger
        if overloaded and ticket.free and not run.plan.audit:
            run.halt()
        typical = run.plan.context.typical or 0
        committed = ledger.spent + sum(max(call.tokens, typical) for call in ledger.calls if call.open)
        if self.rate and committed > ticket.advance:
            self.rate.charge(committed - ticket.advance)
            ticket.advance = committed
        if ticket.mean is not None:
            overrun = max(0, committed - ticket.mean.expected(ticket.level))
            ticket.mean.charge(overrun - ticket.overrun)
            ticket.overrun = overrun

    def observe(self, run: Run) -> None:
        ticket, spent = self._tickets[id(run.query)], run.ledger.spent
        if not spent:
            return
        if self.rate:
            self.rate.observe(ticket.level, spent, run.seconds)
        if ticket.mean is not None:
            ticket.mean.observe(ticket.level, spent, self._target or 0)

    def end(self, query: Query) -> None:
        if (ticket := self._tickets.pop(id(query), None)) is None:
            return
        if ticket.mean is not None:
            ticket.mean.end(ticket.level)
            ticket.mean.charge(-ticket.overrun)
        if self.rate:
            self.rate.charge(-ticket.advance)

    def charge(self, tokens: int) -> None:
        """Count tokens that were spent outside any query's own answer."""
        if self._mean:
            self._mean.charge(tokens)
        if self.rate:
            self.rate.charge(tokens)

    def _opened(self) -> None:
        self._opening = 0
