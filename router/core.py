"""The router: from a query to its result, with no web framework."""

import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, nullcontext

from msgspec.structs import replace

from thinkrate.estimators.difficulty.prompts import prompt_features
from thinkrate.policies.catalog import install_plugins
from thinkrate.policies.episode import Episode, QueryContext, Strategy
from thinkrate.policies.ledger import Limits
from thinkrate.policies.policy import Policy
from thinkrate.policies.strategies.reasoning import Reasoning
from thinkrate.policies.strategies.several import Several
from thinkrate.policies.strategies.single import Single
from thinkrate.policies.strategies.until_good import UntilGood
from thinkrate.router.engines.client import Engine, EngineError
from thinkrate.router.engines.fleet import Fleet, open_fleet
from thinkrate.router.execution.capabilities import capabilities_for
from thinkrate.router.execution.chunks import chunk_size
from thinkrate.router.execution.live import LiveDriver
from thinkrate.router.execution.reply import CHARACTERS_A_TOKEN
from thinkrate.router.execution.request_body import CallOptions
from thinkrate.router.execution.sampler import Relay, Sampler
from thinkrate.router.execution.scorers.registry import ScorerRegistry, open_scorers
from thinkrate.router.files.policies import load_policy
from thinkrate.router.grouping import Comparer, Groups
from thinkrate.router.plan import Plan, first_plan
from thinkrate.router.query import Query
from thinkrate.router.run import Run
from thinkrate.router.settings import EngineSettings, RoutingSettings
from thinkrate.router.tasks.lengths import Lengths

PlanHook = Callable[[Query, Plan], None]
"""Changes a plan before it runs."""


class Router:
    """Learning, pricing and metrics attach to a router through its hooks, which run in the order below."""

    def __init__(
        self,
        fleet: Fleet,
        policy: Policy,
        comparer: Comparer,
        scorers: ScorerRegistry,
        settings: RoutingSettings,
    ) -> None:
        self.fleet, self.policy, self.settings = fleet, policy, settings
        self.comparer, self.scorers = comparer, scorers
        self.lengths = Lengths()
        """Of the queries that `auto` routes."""
        self._other_lengths = Lengths()
        self.running: set[Run] = set()
        self.admit: Callable[[Query], AbstractAsyncContextManager[None]] = lambda _: nullcontext()
        """Held while a query runs. It may make the query wait, or refuse it."""
        self.choose_policy: PlanHook = lambda *_: None
        self.set_price: PlanHook = lambda *_: None
        self.choose_arm: PlanHook = lambda *_: None
        self.issue_id: Callable[[Query, Plan], str] = lambda *_: f"chatcmpl-{secrets.token_hex(16)}"
        self.observers: list[Callable[[Run], None]] = []
        """Each is shown every request that started: answered, failed or abandoned."""

    async def route(
        self,
        query: Query,
        watch: Callable[[Run], Relay] | None = None,
        signals: frozenset[str] = frozenset(),
    ) -> Run:
        """Answer a query, or raise `InputError` or `EngineError`. Cancelling this cancels its calls.

        `watch` is given the result before it runs, and returns where a lone sample's chunks should go.
        """
        created, began = time.time(), time.monotonic()
        async with self.admit(query):
            run = self._prepare(query, created, signals)
            sampler, deadline = run.driver.sampler, query.options.deadline
            relay = None if watch is None else watch(run)
            if isinstance(run.plan.strategy, Single | Reasoning):
                sampler.relay = relay
            lengths = self.lengths if run.plan.adaptive else self._other_lengths
            sampler.call_options = replace(
                sampler.call_options, chunk=chunk_size(run, lengths.typical(query.model))
            )
            self.running.add(run)
            try:
                await run.driver.run(None if deadline is None else deadline - (time.monotonic() - began))
            finally:
                self.running.discard(run)
                run.seconds = time.monotonic() - began
                lengths.observe(query.model, run.ledger.calls)
                if not run.chosen:
                    run.plan.audit = False
                    run.driver.close()
                for observe in self.observers:
                    observe(run)
        if not run.chosen:
            raise run.failure()
        return run

    def _prepare(self, query: Query, created: float, signals: frozenset[str]) -> Run:
        engine = self.fleet.pick(query.model)
        if engine is None:
            raise EngineError(f"No engine is available for the model {query.model!r}.", 503)
        plan = first_plan(query, self.policy, self._context(query, engine), self.settings)
        for advise in (self.choose_policy, self.set_price, self.choose_arm):
            advise(query, plan)
        episode = Episode.begin(_strategy(query, plan), plan.context, self._limits(query, engine), noted=True)
        signals |= plan.signals | (plan.policy.signals if plan.adaptive else frozenset())
        call_options = CallOptions(None, signals, room=_keeps_room(query, plan, episode.ledger.limits))
        sampler = Sampler(query, self.fleet, engine, Groups(self.comparer), call_options, self.scorers)
        return Run(
            self.issue_id(query, plan), query, plan, LiveDriver(episode, sampler, linger=plan.audit), created
        )

    def _context(self, query: Query, engine: Engine) -> QueryContext:
        prompt_tokens = sum(len(text) for _, text in query.turns) / CHARACTERS_A_TOKEN
        return QueryContext(
            features=prompt_features(query.turns),
            typical=self.lengths.typical(query.model),
            disagreement=self.lengths.disagreement(query.model, len(self.running)),
            start_cost=engine.provider.prompt_price * prompt_tokens,
            cancel_saves=engine.provider.cancel_saves,
            messages=query.body["messages"],
            capabilities=capabilities_for(engine.provider, self.scorers.info, query),
        )

    def _limits(self, query: Query, engine: Engine) -> Limits:
        settings = self.settings
        return Limits(
            budget=min(filter(None, (query.options.budget, settings.max_budget)), default=None),
            sample=min(filter(None, (query.max_tokens, engine.window(query.model))), default=None),
            samples=settings.max_samples,
            extra=settings.extra_tokens,
            room=query.options.answer_room,
        )


def _keeps_room(query: Query, plan: Plan, limits: Limits) -> bool:
    """A lone sample with no budget goes to the engine as the caller wrote it."""
    if "continuation" in plan.context.capabilities.lacks:
        return False
    return bool(limits.budget or limits.room or (query.max_tokens and not isinstance(plan.strategy, Single)))


def _strategy(query: Query, plan: Plan) -> Strategy:
    if plan.strategy is None and plan.scorer is not None:
        return UntilGood(plan.scorer, plan.weights.price, plan.samples)
    strategy = plan.strategy or plan.policy.auto(plan.weights, plan.samples)
    if (choices := query.request.n or 1) == 1:
        return strategy
    return Several(choices=choices, of=None if isinstance(strategy, Single) else strategy)


@asynccontextmanager
async def open_router(
    engines: EngineSettings, routing: RoutingSettings | None = None
) -> AsyncIterator[Router]:
    routing = routing or RoutingSettings()
    policy = load_policy(routing.policy)
    install_plugins()
    async with open_scorers(routing) as scorers, open_fleet(engines) as fleet:
        with closing(Comparer()) as comparer:
            yield Router(fleet, policy, comparer, scorers, routing)
