"""Attaches admission, pricing, quotas and rollout to a router."""

import asyncio
import random
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from msgspec import Struct
from msgspec.structs import replace

from thinkrate.policies.ledger import Stop
from thinkrate.router.bill.bill import ReferenceMemory, cost_of
from thinkrate.router.core import Router
from thinkrate.router.engines.client import Engine
from thinkrate.router.engines.fleet import TICK
from thinkrate.router.engines.slots import Tenant
from thinkrate.router.execution.charges import Charge, Meter
from thinkrate.router.operations.admission import Admission, Models, Refusal
from thinkrate.router.operations.demand import Demand
from thinkrate.router.operations.peers import Peers
from thinkrate.router.operations.pricing import Pricing
from thinkrate.router.operations.quota_gate import QuotaGate
from thinkrate.router.operations.quotas import Allowance, Quotas
from thinkrate.router.operations.settings import ScalingSettings
from thinkrate.router.operations.shares import models_of, tenant_of, use
from thinkrate.router.operations.snapshot import EngineState, Snapshot
from thinkrate.router.operations.token_rate import FIRST_GUESS
from thinkrate.router.operations.usage import TierUsage, used_by
from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.plan import Plan
from thinkrate.router.query import Caller, Query
from thinkrate.router.run import Run

PASS_THROUGH, ROLLOUT = "pass_through", "rollout"
PROMPT_SPEEDUP = 20
"""About how many prompt tokens an engine reads in the time that it makes one."""


class Admitted(Struct):
    """What an admitted request is charged when it ends."""

    allowance: Allowance | None = None
    charge: Charge = Charge()


class Operations:
    def __init__(self, router: Router, settings: ScalingSettings, shared: Shared, quotas: Quotas) -> None:
        self.router, self.settings, self._shared, self.quotas = router, settings, shared, quotas
        self._fleet, self._peers = router.fleet, Peers(shared)
        self.admission = Admission(router.fleet, settings)
        self.pricing = Pricing(router.fleet, settings, shared, router.settings.effort)
        self.demand: dict[str, Demand] = defaultdict(Demand)
        self.refused: Counter[str] = Counter()
        self.pass_observers: list[Callable[[str, TierUsage], None]] = []
        """Each is shown the key's name and the usage of each unrouted request."""
        self.audit_observers: list[Callable[[Run, float], None]] = []
        """Each is shown every audit's request, and its cost."""
        self._open: dict[int, Admitted] = {}
        self._memory = ReferenceMemory()
        self.draining = False
        self.replicas = 1
        """The processes that are using the engines."""
        for engine in router.fleet.engines:
            engine.load.stated = settings.capacity
        router.admit, router.set_price = self._admit, self._set_price
        router.use = lambda query, model: use(router.fleet, model, tenant_of(query), {}, 1)
        router.planner.prices = settings.prompt_price, settings.completion_price
        router.starters.append(self._start)
        router.observers.append(self._observe)

    @property
    def pass_through(self) -> bool:
        return self._shared.value(PASS_THROUGH) == "on"

    @property
    def rollout(self) -> float:
        return float(self._shared.value(ROLLOUT) or self.settings.rollout)

    async def set_pass_through(self, on: bool) -> None:
        await self._shared.set_value(PASS_THROUGH, "on" if on else "off")

    async def set_rollout(self, share: float | None) -> None:
        """None gives each replica its own setting again."""
        await self._shared.set_value(ROLLOUT, "" if share is None else repr(share))

    @asynccontextmanager
    async def passing(self, caller: Caller, model: str, calls: int, most: int) -> AsyncIterator[Admitted]:
        """Admit an unrouted request that can use `most` tokens. It fills in its own charge."""
        tenant, known = Tenant(caller.name, caller.batch), self._fleet.known(model)
        async with self._admitted(
            tenant, (known,), None, lambda: min(most, calls * int(FIRST_GUESS))
        ) as admitted:
            if admitted.allowance is not None:
                await admitted.allowance.hold(self, most)
            try:
                yield admitted
            finally:
                self.pricing.charge(tenant, admitted.charge.completion)
                self.demand[known].passed(admitted.charge.completion)
                tier = self.router.planner.tier_of(known)
                for observe in self.pass_observers:
                    observe(
                        caller.name, TierUsage(tier, calls, admitted.charge, cost_of(tier, admitted.charge))
                    )

    def audited(self, run: Run, tokens: int, cost: float = 0.0) -> None:
        """An audit counts as the operator's spend, but not as demand or against a key's quota."""
        self.pricing.charge(tenant_of(run.query), tokens)
        for observe in self.audit_observers:
            observe(run, cost)

    def pressure(self, model: str) -> float:
        return 1.0 if self.admission.waiting(model) else self.pricing.pressure(model)

    def snapshot(self) -> Snapshot:
        settings, effort = self.settings, self.router.settings.effort
        model = max((listed["id"] for listed in self._fleet.models()), key=self.pressure, default="other")
        base, pressure = self.router.policy.efforts[effort], self.pressure(model)
        return Snapshot(
            weights=self.pricing.weights(self.router.policy, pressure),
            base_weights=base,
            pressure=pressure,
            running=self.admission.running + round(self._peers.others("running")),
            queued=self.admission.queued + round(self._peers.others("queued")),
            replicas=self.replicas,
            pass_through=self.pass_through,
            rollout=self.rollout,
            draining=self.draining,
            prompt_price=settings.prompt_price,
            completion_price=settings.completion_price,
            currency=settings.currency,
            engines=[self._state(engine) for engine in self._fleet.engines],
        )

    async def run(self) -> None:
        while True:
            await asyncio.sleep(TICK)
            self._hear_peers()
            self._review()
            self.quotas.review()
            for engine in self._fleet.engines:
                engine.slots.fill()
            self.admission.release()

    def _hear_peers(self) -> None:
        admission, engines, peers, quotas = self.admission, self._fleet.engines, self._peers, self.quotas
        peers.report(
            {"present": 1, "running": admission.running, "queued": admission.queued}
            | {"active": bool(admission.running or admission.queued)}
            | {f"calls:{engine.name}": engine.in_flight for engine in engines}
        )
        self.replicas = 1 + round(peers.others("active"))
        self._memory.caches.alone = quotas.workers == 1 and not peers.others("present")
        if self.pricing.rate:
            self.pricing.rate.replicas = self.replicas
        for engine in engines:
            engine.slots.replicas = self.replicas
            if engine.load.reading is None:
                engine.load.others = peers.others(f"calls:{engine.name}")

    def _review(self) -> None:
        places = {
            run: (self._fleet.known(run.query.reference), tenant_of(run.query)) for run in self.router.running
        }
        overloaded = {
            place: self.admission.waiting(*place) or use(self._fleet, *place, {}, 0) > 1
            for place in set(places.values())
        }
        for run, place in places.items():
            self.pricing.review(run, overloaded=overloaded[place])
        if self.pricing.rate:
            self.pricing.rate.wait()

    @asynccontextmanager
    async def _admit(self, query: Query) -> AsyncIterator[None]:
        def expected() -> int:
            typical = min(FIRST_GUESS, query.max_tokens or FIRST_GUESS)
            samples = max(query.options.samples or 1, query.request.n or 1)
            return int(samples * (query.prompt_tokens + typical))

        models = models_of(self._fleet, query)
        async with self._admitted(tenant_of(query), models, query.options.deadline, expected) as admitted:
            self._open[id(query)] = admitted
            try:
                yield
            finally:
                del self._open[id(query)]
                self.pricing.end(query)

    @asynccontextmanager
    async def _admitted(
        self, tenant: Tenant, models: Models, deadline: float | None, expected: Callable[[], int]
    ) -> AsyncIterator[Admitted]:
        admitted, rate = Admitted(), self.pricing.rate
        try:
            if tenant.key in self.quotas.accounts:
                admitted.allowance = self.quotas.open(tenant.key, expected())
            if rate and (seconds := rate.wait()) and not rate.spares(tenant):
                raise Refusal("token_rate", "The router is at its limit of tokens a minute.", seconds)
            await self._enter(tenant, models, deadline)
            try:
                yield admitted
            finally:
                self.admission.leave(tenant)
        except Refusal as refusal:
            self.refused[refusal.cause] += 1
            raise
        finally:
            if admitted.allowance is not None:
                admitted.allowance.close(admitted.charge.prompt + admitted.charge.completion)

    async def _enter(self, tenant: Tenant, models: Models, deadline: float | None) -> None:
        try:
            await self.admission.enter(tenant, models, deadline)
        except (Refusal, asyncio.CancelledError):
            self.demand[models[-1]].missed()
            raise

    def _set_price(self, query: Query, plan: Plan) -> Plan:
        if self.pass_through:
            plan = replace(plan.one_sample("pass-through"), unrouted=True, routed=None)
        elif plan.strategy is None and random.random() >= self.rollout:
            plan = replace(plan.one_sample("control group"), unrouted=True, control=True)
        queued = self.admission.waiting(self._fleet.known(query.reference), tenant_of(query))
        return self.pricing.start(query, plan, queued=queued)

    def _start(self, run: Run) -> None:
        if (allowance := self._open[id(run.query)].allowance) is not None:
            run.driver.gate = QuotaGate(run, allowance)

    def _observe(self, run: Run) -> None:
        query, known = run.query, self._fleet.known
        charge = self._open[id(query)].charge = run.charge
        self.pricing.observe(run, charge.completion)
        if run.chosen:
            run.bill.recall(self._memory, run.created)
        if run.ledger.closed is Stop.QUOTA and not run.chosen:
            self.refused["quota"] += 1
        if not query.tiers:
            self.demand[known(query.model)].observe(run, charge.completion)
        for used in used_by(run) if query.tiers else ():
            self.demand[known(used.tier.model)].passed(used.charge.completion)
        _time_engines(run)

    def _state(self, engine: Engine) -> EngineState:
        now = engine.load.reading
        own = (None, None, None) if now is None else (now.running, now.waiting, now.cache)
        return EngineState(
            engine.name, engine not in self._fleet.down, engine.calls, engine.load.capacity, *own
        )


def _time_engines(run: Run) -> None:
    """Tell each engine that reports no load how fast its calls ran."""
    meters: dict[Engine, list[Meter]] = defaultdict(list)
    for meter in run.driver.sampler.meters.all:
        if meter.engine.load.reading is None:
            meters[meter.engine].append(meter)
    reading = (run.prompt_tokens or run.query.prompt_tokens) / PROMPT_SPEEDUP if meters else 0
    for engine, own in meters.items():
        spent = sum(meter.call.tokens for meter in own) + reading
        ended = [meter.reply for meter in own if meter.reply.end == "finished" and meter.reply.tokens]
        for reply in ended:
            engine.load.paced(reply.seconds, reply.tokens + reading, spent / len(ended), engine.calls)
