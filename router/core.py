"""The router: from a query to its finished run, with no web framework."""

import logging
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, closing, nullcontext

from thinkrate.estimators.errors import InputError
from thinkrate.policies.bandit.recorded import RunRecorded
from thinkrate.policies.catalog import install_plugins
from thinkrate.policies.episode import Episode, Strategy
from thinkrate.policies.ledger import Limits
from thinkrate.policies.policy import Policy
from thinkrate.policies.strategies.reasoning import Reasoning
from thinkrate.policies.strategies.single import Single
from thinkrate.policies.strategies.vote import Vote
from thinkrate.router.audits.cascade import CascadeAudits
from thinkrate.router.audits.queue import AuditQueue
from thinkrate.router.bill.list_prices import PriceList, with_list_prices
from thinkrate.router.conversations import affinity_of
from thinkrate.router.engines.client import Engine, EngineError, Json
from thinkrate.router.engines.fleet import Fleet, open_fleet
from thinkrate.router.engines.settings import EngineSettings
from thinkrate.router.execution.live import LiveDriver
from thinkrate.router.execution.relay import Relay, SendChunk
from thinkrate.router.execution.replies.reading import AnswerReader
from thinkrate.router.execution.requests.body import CallOptions
from thinkrate.router.execution.requests.chunk_sizes import chunk_sizes
from thinkrate.router.execution.sampler import Sampler
from thinkrate.router.execution.scorers.registry import ScorerRegistry, open_scorers
from thinkrate.router.execution.student.opening import open_students
from thinkrate.router.execution.student.students import Students, key_of
from thinkrate.router.execution.tiers import Samplers, Use, barred_tiers
from thinkrate.router.files.policies import load_policy
from thinkrate.router.grouping import Comparer
from thinkrate.router.plan import Plan
from thinkrate.router.planner import Planner
from thinkrate.router.query import Query
from thinkrate.router.run import Run
from thinkrate.router.settings import NO_JUDGE, RoutingSettings
from thinkrate.router.tiers import check_listed, without_student

log = logging.getLogger(__name__)

PlanHook = Callable[[Query, Plan], Plan]
"""Returns the plan, or another in its place."""


class Router:
    """Learning, pricing and metrics attach to a router through its hooks, which run in the order below."""

    def __init__(
        self,
        fleet: Fleet,
        policy: Policy,
        comparer: Comparer,
        scorers: ScorerRegistry,
        settings: RoutingSettings,
        students: Students | None = None,
    ) -> None:
        self.fleet, self.settings, self.comparer, self.scorers = fleet, settings, comparer, scorers
        self.planner = Planner(policy, settings, scorers.info)
        self.tasks = self.planner.tasks
        self.audits = AuditQueue(fleet)
        self.students = students
        """None unless a cascade has a student tier."""
        self.cascade_audits = CascadeAudits(self.planner, fleet, comparer, self.audits, students)
        self.running: set[Run] = set()
        self.admit: Callable[[Query], AbstractAsyncContextManager[None]] = lambda _: nullcontext()
        """Held while a query runs. It may make the query wait, or refuse it."""
        self.use: Use = lambda _, model: fleet.use(model)
        self.choose_policy: PlanHook = lambda _, plan: plan
        self.choose_mode: PlanHook = lambda _, plan: plan
        self.set_price: PlanHook = lambda _, plan: plan
        self.choose_arm: PlanHook = lambda _, plan: plan
        self.issue_id: Callable[[Query, Plan], str] = lambda *_: f"chatcmpl-{secrets.token_hex(16)}"
        self.starters: list[Callable[[Run], None]] = []
        """Each is shown every run before its first call."""
        self.observers: list[Callable[[Run], None]] = []
        """Each is shown every request that started: answered, failed or abandoned."""

    @property
    def policy(self) -> Policy:
        return self.planner.policy

    @policy.setter
    def policy(self, policy: Policy) -> None:
        self.planner.policy = policy

    def models(self) -> list[Json]:
        """The cascades, and then the engines' own models."""
        listed = {model["id"]: model for model in self.fleet.models()}
        cascades = [
            listed.get(tiers[-1].model, {"object": "model", "created": 0})
            | {"id": name, "owned_by": "thinkrate"}
            for name, tiers in self.settings.cascades.items()
        ]
        return [*cascades, *(model for name, model in listed.items() if name not in self.settings.cascades)]

    async def route(
        self,
        query: Query,
        watch: Callable[[Run], SendChunk] | None = None,
        signals: frozenset[str] = frozenset(),
    ) -> Run:
        """Answer a query, or raise `InputError` or `EngineError`. Cancelling this cancels its calls.

        `watch` is given the run before it starts, and returns where to stream what can be sent early.
        """
        created, began = time.time(), time.monotonic()
        query = self.planner.resolve(query).with_own_effort()
        async with self.admit(query):
            run, deadline = self._prepare(query, created, watch, signals), query.options.deadline
            self.running.add(run)
            try:
                for start in self.starters:
                    start(run)
                await run.driver.run(None if deadline is None else deadline - (time.monotonic() - began))
            finally:
                self.running.discard(run)
                run.end(time.monotonic() - began)
                if not run.plan.shadow:
                    self.planner.learn(query, run.plan, run.driver.episode, run.id)
                self.cascade_audits.observe(run)
                for observe in self.observers:
                    observe(run)
        if not run.chosen:
            raise run.failure()
        return run

    def _prepare(
        self, query: Query, created: float, watch: Callable[[Run], SendChunk] | None, signals: frozenset[str]
    ) -> Run:
        engine = self.fleet.pick(query.reference, affinity=affinity_of(query, self.fleet))
        if engine is None:
            raise EngineError(f"No engine is available for the model {query.model!r}.", 503)
        if self.students is not None and query.has_student:
            query.lesson = self.students.lesson_of(key_of(query), query)
        warnings: list[str] = []
        barred = barred_tiers(query, self.fleet, self.use, warnings)
        plan = self.planner.plan(query, engine.provider_for(query.reference), barred)
        for hook in (self.choose_policy, self.choose_mode, self.set_price, self.choose_arm):
            plan = hook(query, plan)
        plan = self.planner.settle(query, plan)
        strategy = self.planner.strategy(query, plan)
        limits = self.planner.limits(query, engine.window(query.reference))
        episode = Episode.begin(strategy, plan.context, limits, noted=True)
        driver = self._driver(query, plan, episode, engine, warnings)
        run, sampler = Run(self.issue_id(query, plan), query, plan, driver, created), driver.sampler
        sampler.relay = None if watch is None else _relay(query, plan, strategy, watch(run))
        sampler.call_options = self._call_options(run, strategy, signals)
        return run

    def _driver(
        self, query: Query, plan: Plan, episode: Episode, engine: Engine, warnings: list[str]
    ) -> LiveDriver:
        reference = query.for_tier(query.tiers[-1]) if query.tiers else query
        reader = AnswerReader(query, self.comparer, warnings)
        sampler = Sampler(reference, self.fleet, engine, reader, CallOptions(None), self.scorers, warnings)
        tiered = query.tiers or query.extra_temperature is not None
        students = self.students if plan.comparable else None
        samplers = Samplers(query, sampler, students, probing=_probes(plan)) if tiered else None
        return LiveDriver(episode, sampler, linger=plan.audit, sampler_for=samplers)

    def _call_options(self, run: Run, strategy: Strategy, signals: frozenset[str]) -> CallOptions:
        query, plan, limits, relay = run.query, run.plan, run.ledger.limits, run.driver.sampler.relay
        # A cascade waits for each of its calls to end, as for a lone sample.
        alone = (
            plan.route.controller.vote is None
            if plan.route
            else isinstance(plan.strategy or strategy, Single)
        )
        typical = plan.context.typical or self.tasks.typical(query.model)
        first, rest = chunk_sizes(query, plan, relay, typical, alone=alone, budget=bool(limits.budget))
        return CallOptions(
            rest,
            signals | plan.signals | (plan.policy.signals if plan.adaptive or plan.tentative else set()),
            background=query.batch,
            answer_room=_keeps_answer_room(query, plan, limits, alone=alone or plan.tentative),
            first_chunk=first,
            first_round=relay is None,
            shared=_cancels_together(plan, strategy),
        )


def _relay(query: Query, plan: Plan, strategy: Strategy, send: SendChunk) -> Relay | None:
    """Thinking that goes back to a provider with a tool's result must be the winner's own."""
    whole = isinstance(plan.strategy or strategy, Single | Reasoning)
    if plan.route is not None:
        controller = plan.route.controller
        # A route's first call is to a cheap tier, whose thinking would often be for another answer.
        if controller.arm is not None and not controller.streams:
            return None
        whole = controller.streams
    thinking = plan.name in ("auto", "vote", "race", "first_finish") and (query.request.n or 1) == 1
    if whole or (thinking and not query.request.tools):
        return Relay(send, whole=whole, query=query)
    return None


def _probes(plan: Plan) -> bool:
    """Whether the predictor will read the cheap tiers' logprobs."""
    controller = plan.route and plan.route.controller
    return bool(plan.comparable and controller and controller.choice and not controller.choice.arm.is_lone)


def _cancels_together(plan: Plan, strategy: Strategy) -> bool:
    """`auto` cancels by age, so what it starts together it cancels together. An arm may not."""
    own = plan.adaptive and plan.strategy is None and not isinstance(strategy, RunRecorded)
    return own or isinstance(strategy, Vote)


def _keeps_answer_room(query: Query, plan: Plan, limits: Limits, *, alone: bool) -> bool:
    """A lone sample with no budget goes to the engine as the caller wrote it."""
    if "continuation" in plan.context.capabilities.lacks:
        return False
    return bool(limits.budget or limits.room or (query.max_tokens and not alone))


@asynccontextmanager
async def open_router(
    engines: EngineSettings, routing: RoutingSettings | None = None, *, in_dollars: bool = True
) -> AsyncIterator[Router]:
    routing = routing or RoutingSettings()
    policy = load_policy(routing.policy)
    install_plugins()
    async with open_scorers(routing) as scorers, open_fleet(engines) as fleet:
        named = {tier.model for tiers in routing.cascades.values() for tier in tiers}
        check_listed(
            routing.cascades, {*(model["id"] for model in fleet.models()), *filter(fleet.may_serve, named)}
        )
        _check_judge(routing, fleet)
        _warn_of_unused_trust(routing, policy)
        async with AsyncExitStack() as stack:
            comparer = stack.enter_context(closing(Comparer()))
            students = await stack.enter_async_context(open_students(routing, fleet))
            router = Router(fleet, policy, comparer, scorers, routing, students)
            prices = PriceList(fleet, in_dollars=in_dollars)
            router.planner.cascades.tiers = with_list_prices(routing.cascades, fleet, prices)
            router.planner.cascades.priced = prices.of_model
            try:
                yield router
            finally:
                await router.audits.stop()
                await router.cascade_audits.reviewer.stop()


def _warn_of_unused_trust(routing: RoutingSettings, policy: Policy) -> None:
    """Recordings have no student, so what they showed is of another line-up."""
    recorded = {
        tuple(tier.model for tier in evidence.lineup.tiers)
        for trust in policy.cascades.values()
        for evidence in trust.evidence.values()
    }
    for name, tiers in routing.cascades.items():
        if tiers[0].student and tuple(tier.model for tier in tiers[1:]) in recorded:
            log.warning(
                "The cascade %r has a student, so it cannot use the trust that the policy was trained with. "
                "Its tiers must earn trust from live traffic.",
                name,
            )


def _check_judge(routing: RoutingSettings, fleet: Fleet) -> None:
    """The judge is sent users' prompts, so it must be a model that the operator's own upstreams serve."""
    judge = routing.judge
    if judge is None or judge.lower() == NO_JUDGE or fleet.may_serve(judge):
        return
    if not all(judge in (tier.name for tier in without_student(own)) for own in routing.cascades.values()):
        raise InputError(f"--judge is {judge!r}, which is no tier, and which no upstream lists.", "judge")
