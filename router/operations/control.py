"""Attaches admission, pricing, quotas and rollout to a router."""

import asyncio
import random
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from msgspec.structs import replace

from thinkrate.router.core import Router
from thinkrate.router.engines.client import Engine
from thinkrate.router.engines.fleet import TICK
from thinkrate.router.execution.reply import CHARACTERS_A_TOKEN
from thinkrate.router.operations.admission import Admission, Refusal
from thinkrate.router.operations.demand import Demand
from thinkrate.router.operations.governor import FIRST_GUESS
from thinkrate.router.operations.peers import Peers
from thinkrate.router.operations.pricing import OPENING, Pricing, weights_at
from thinkrate.router.operations.quotas import Quotas
from thinkrate.router.operations.settings import ScalingSettings
from thinkrate.router.operations.snapshot import EngineState, Snapshot
from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.plan import Plan
from thinkrate.router.query import Caller, Query
from thinkrate.router.run import Run

PASS_THROUGH, ROLLOUT = "pass_through", "rollout"
PROMPT_SPEEDUP = 20
"""About how many prompt tokens an engine reads in the time that it makes one."""


class Operations:
    def __init__(self, router: Router, settings: ScalingSettings, shared: Shared, quotas: Quotas) -> None:
        self.router, self.settings, self._shared, self._quotas = router, settings, shared, quotas
        self._fleet, self._peers = router.fleet, Peers(shared)
        self.admission = Admission(router.fleet, settings)
        self.pricing = Pricing(router.fleet, settings, shared)
        self.demand: dict[str, Demand] = defaultdict(Demand)
        self.refused: Counter[str] = Counter()
        self.pass_observers: list[Callable[[str, int, int], None]] = []
        """Each is shown the model, prompt tokens and completion tokens of each unrouted request."""
        self.draining = False
        for engine in router.fleet.engines:
            engine.load.stated = settings.capacity
        router.admit, router.set_price = self._admit, self._set_price
        router.planner.prices = settings.prompt_price, settings.completion_price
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
    async def passing(
        self, caller: Caller, model: str, size: int
    ) -> AsyncIterator[Callable[[int, int], None]]:
        """Admit an unrouted request of `size` bytes. Yield what takes its prompt and completion tokens."""

        def charge(prompt: int, completion: int) -> None:
            known = self._fleet.known(model)
            self._quotas.charge(caller.name, prompt + completion)
            self.pricing.charge(completion)
            self.demand[known].passed(completion)
            for observe in self.pass_observers:
                observe(known, prompt, completion)

        async with self._admitted(caller, model, None, lambda: size // CHARACTERS_A_TOKEN + int(FIRST_GUESS)):
            yield charge

    def audited(self, _: Run, tokens: int) -> None:
        """An audit counts as the operator's spend, but not as demand or against a key's quota."""
        self.pricing.charge(tokens)

    def pressure(self, model: str) -> float:
        return 1.0 if self.admission.waiting(model) else self.pricing.pressure(model)

    def snapshot(self) -> Snapshot:
        settings, effort = self.settings, self.router.settings.effort
        model = max((listed["id"] for listed in self._fleet.models()), key=self.pressure, default="other")
        base, pressure = self.router.policy.efforts[effort], self.pressure(model)
        return Snapshot(
            weights=weights_at(base, self.pricing.level(pressure)),
            base_weights=base,
            pressure=pressure,
            running=self.admission.running + round(self._peers.others("running")),
            queued=self.admission.queued + round(self._peers.others("queued")),
            replicas=self.admission.replicas,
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
            admission, engines = self.admission, self._fleet.engines
            self._peers.report(
                {"running": admission.running, "queued": admission.queued}
                | {"active": bool(admission.running or admission.queued)}
                | {f"calls:{engine.name}": engine.in_flight for engine in engines}
            )
            admission.replicas = 1 + round(self._peers.others("active"))
            for engine in engines:
                if engine.load.reading is None:
                    engine.load.others = self._peers.others(f"calls:{engine.name}")
            self._review()
            admission.release()

    def _review(self) -> None:
        running = self.router.running
        overloaded = {
            model: self.admission.waiting(self._fleet.known(model)) or self._fleet.use(model) > 1
            for model in {run.query.reference for run in running}
        }
        for run in running:
            self.pricing.review(run, overloaded=overloaded[run.query.reference])
        if self.pricing.rate:
            self.pricing.rate.wait()

    @asynccontextmanager
    async def _admit(self, query: Query) -> AsyncIterator[None]:
        def expected() -> int:
            typical = self.router.tasks.typical(query.model) or FIRST_GUESS
            samples = max(query.options.samples or OPENING, query.request.n or 1)
            return int(_prompt_size(query) + samples * min(typical, query.max_tokens or typical))

        async with self._admitted(query.caller, query.reference, query.options.deadline, expected):
            try:
                yield
            finally:
                self.pricing.end(query)

    @asynccontextmanager
    async def _admitted(
        self, caller: Caller, model: str, deadline: float | None, expected: Callable[[], int]
    ) -> AsyncIterator[None]:
        held = 0
        try:
            if caller.name in self._quotas.limits:
                self._quotas.hold(caller.name, tokens := expected())
                held = tokens
            if self.pricing.rate and (seconds := self.pricing.rate.wait()):
                raise Refusal("token_rate", "The router is at its limit of tokens a minute.", seconds)
            await self._enter(self._fleet.known(model), deadline)
            try:
                yield
            finally:
                self.admission.leave()
        except Refusal as refusal:
            self.refused[refusal.cause] += 1
            raise
        finally:
            if held:
                self._quotas.release(caller.name, held)

    async def _enter(self, model: str, deadline: float | None) -> None:
        try:
            await self.admission.enter(model, deadline)
        except (Refusal, asyncio.CancelledError):
            self.demand[model].missed()
            raise

    def _set_price(self, query: Query, plan: Plan) -> Plan:
        if self.pass_through:
            plan = replace(plan.one_sample("pass-through"), shadow=False)
        elif plan.strategy is None and random.random() >= self.rollout:
            plan = replace(plan.one_sample("control group"), control=True)
        return self.pricing.start(
            query, plan, queued=self.admission.waiting(self._fleet.known(query.reference))
        )

    def _observe(self, run: Run) -> None:
        query, engine, spent = run.query, run.driver.sampler.engine, run.ledger.spent
        # A caller that hangs up before the engine has counted its prompt still pays for it.
        prompt = run.prompt_tokens or (_prompt_size(query) if run.abandoned or spent else 0)
        self.pricing.observe(run)
        self.demand[self._fleet.known(query.reference)].observe(run)
        self._quotas.charge(query.caller.name, prompt + spent)
        if engine.load.reading is None:
            reading = prompt / PROMPT_SPEEDUP
            ended = [reply for reply in run.replies.values() if reply.end == "finished" and reply.tokens]
            for reply in ended:
                engine.load.paced(
                    reply.seconds, reply.tokens + reading, (spent + reading) / len(ended), engine.calls
                )

    def _state(self, engine: Engine) -> EngineState:
        now = engine.load.reading
        own = (None, None, None) if now is None else (now.running, now.waiting, now.cache)
        return EngineState(
            engine.name, engine not in self._fleet.down, engine.calls, engine.load.capacity, *own
        )


def _prompt_size(query: Query) -> int:
    return sum(len(text) for _, text in query.turns) // CHARACTERS_A_TOKEN
