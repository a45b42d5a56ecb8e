"""From a query to its plan and its strategy, with no I/O: the same for serving and for replay."""

import copy
from collections.abc import Callable, Mapping, Sequence
from random import Random

from msgspec.structs import replace

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Tier
from thinkrate.policies.bandit.recorded import RunRecorded, favoured
from thinkrate.policies.calls import Call
from thinkrate.policies.capabilities import ScorerInfo
from thinkrate.policies.cascade.reference import Reference
from thinkrate.policies.cascade.trust import Trust
from thinkrate.policies.catalog import lacking, strategy_from
from thinkrate.policies.cost_weights import Spend
from thinkrate.policies.episode import Episode, Outcome, QueryContext, Strategy
from thinkrate.policies.ledger import Limits
from thinkrate.policies.observation import Observation, ObservedCall, request_hash
from thinkrate.policies.policy import DEPTH, Policy
from thinkrate.policies.strategies.if_readable import IfReadable
from thinkrate.policies.strategies.several import Several
from thinkrate.policies.strategies.single import Single
from thinkrate.policies.strategies.until_good import UntilGood
from thinkrate.router import gate
from thinkrate.router.engines.providers import Provider
from thinkrate.router.execution.capabilities import capabilities_for
from thinkrate.router.gate import Verdict
from thinkrate.router.plan import Plan
from thinkrate.router.query import Caller, Query
from thinkrate.router.settings import RoutingSettings
from thinkrate.router.tasks.registry import Tasks
from thinkrate.router.tasks.task import Served, Task

RULED = ("effort", "vote_on", "match", "min_confidence", "comparable")
"""The request options that a task's rules may supply."""
RESAMPLING = frozenset(("vote", "race", "first_finish", "last_finish", "weighted_vote", "best_of_n"))
"""Strategies that do nothing but choose among plain samples."""


class Planner:
    """A request goes through `resolve`, `plan` and `strategy`, and once it has ended through `learn`."""

    def __init__(
        self,
        policy: Policy,
        settings: RoutingSettings,
        scorers: Mapping[str, ScorerInfo] | None = None,
        random: Random | None = None,
    ) -> None:
        self.policy, self.settings, self.tasks = policy, settings, Tasks()
        self.prices: tuple[float | None, float | None] = (None, None)
        """Of a million prompt and completion tokens, for the models that are not cascades."""
        self.hash_key: Callable[[Caller], bytes] = lambda _: b""
        self._scorers, self.random = scorers or {}, random or Random()

    def resolve(self, query: Query) -> Query:
        """The query with its cascade, its task, and the operator's rules for that task."""
        rules = self.settings.rules
        query.task, query.fingerprint = self.tasks.recognise(query, self.policy.cascades, rules)
        query.hash_key = self.hash_key(query.caller)
        query.tiers = self.settings.cascades.get(query.model, ())
        if (own := rules.get(query.task)) is None:
            return query
        options = query.options
        ruled = {name: getattr(own, name) for name in RULED if getattr(options, name) is None}
        if options.effort is not None:
            ruled.pop("match", None)
        return replace(
            query,
            options=replace(options, **ruled),
            batch=query.batch or own.batch,
            extra_temperature=own.temperature if query.greedy else None,
        )

    def plan(self, query: Query, provider: Provider, barred: frozenset[int] = frozenset()) -> Plan:
        """`provider` runs the reference, and `barred` holds the tiers that cannot take the query."""
        options, settings, task = query.options, self.settings, self.tasks.of(query)
        effort, match = options.effort or settings.effort, self._match(query)
        samples = options.samples or min(max(DEPTH, match or 0), settings.max_samples)
        for field, count in (("thinkrate.samples", samples), ("n", query.request.n or 1)):
            if count > settings.max_samples:
                message = f"`{field}` is {count}, and this router allows at most {settings.max_samples}."
                raise InputError(message, field)
        prior = gate.from_request(query, settings)
        verdict = gate.with_history(prior, query, task.state.history, self.random)
        plan = Plan(
            policy=self.policy,
            context=self._context(query, task, provider, barred),
            task=task,
            effort=effort,
            weights=self.policy.efforts[effort],
            samples=samples,
            expected=prior is Verdict.COMPARABLE,
            comparable=verdict is Verdict.COMPARABLE,
            match=match,
        )
        return self._automatic(query, plan, verdict) if options.strategy == "auto" else _named(query, plan)

    def strategy(self, query: Query, plan: Plan) -> Strategy:
        strategy = plan.strategy or self._chosen(query, plan)
        if query.tiers and isinstance(strategy, Single) and not plan.unrouted:
            strategy = Reference()  # It passes over a tier that fails.
        if (choices := query.request.n or 1) > 1:
            return Several(choices=choices, of=None if isinstance(strategy, Single) else strategy)
        return strategy

    def limits(self, query: Query, window: int | None) -> Limits:
        settings = self.settings
        return Limits(
            budget=min(filter(None, (query.options.budget, settings.max_budget)), default=None),
            sample=min(filter(None, (query.max_tokens, window)), default=None),
            samples=settings.max_samples,
            extra=settings.extra_tokens,
            room=query.options.answer_room,
        )

    def learn(self, query: Query, plan: Plan, episode: Episode, request_id: str = "") -> None:
        outcome = episode.outcome or Outcome(None, "abandoned")
        observation = observe(
            query,
            plan,
            episode.ledger.calls,
            outcome.call,
            request_id,
            audit=outcome.audit,
            spend=outcome.spend,
        )
        # A request that no engine took may name any text as its model, which must not be stored.
        if any(call.tokens for call in observation.calls):
            voted = plan.adaptive or (plan.tentative and len(observation.calls) > 1)
            plan.task.learn(Served(observation, voted))
        if lengths := [call.tokens for call in observation.calls if call.end == "finished" and call.tokens]:
            self.tasks.measure(query.model, sum(lengths) / len(lengths))

    def trust(self, query: Query, plan: Plan) -> Trust:
        """The task's evidence: what the policy's training found, if anything, and all the traffic since."""
        state, trained = plan.task.state, plan.policy.cascades.get(query.task)
        origin = "" if trained is None else plan.policy.version
        if origin not in state.trust:
            state.adopt(origin, Trust() if trained is None else copy.deepcopy(trained))
        return state.trust[origin]

    def _match(self, query: Query) -> int | None:
        """A request that names its effort is not held to the operator's vote."""
        options = query.options
        match = options.match or (None if options.effort else self.settings.match)
        return None if match is None or query.tiers else int(match.removeprefix("vote:"))

    def _context(self, query: Query, task: Task, provider: Provider, barred: frozenset[int]) -> QueryContext:
        stats, (prompt, completion) = task.state.stats, self.prices
        # One's own engine has the prompt cached for each further sample, whatever its price.
        ratio = (
            prompt / completion if provider.prompt_price and prompt and completion else provider.prompt_price
        )
        return QueryContext(
            features=query.features,
            typical=stats.typical,
            disagreement=stats.disagreement,
            stats=stats,
            start_cost=ratio * query.prompt_tokens,
            cancel_saves=provider.cancel_saves,
            messages=query.body["messages"],
            capabilities=capabilities_for(provider, self._scorers, query),
            tiers=query.tiers or (Tier(query.model, query.model, {}, *self.prices),),
            barred=barred,
            prompt_tokens=query.prompt_tokens,
            greedy=query.greedy is not None,
        )

    def _automatic(self, query: Query, plan: Plan, verdict: Verdict) -> Plan:
        if query.parameters:
            field = f"thinkrate.{next(iter(query.parameters))}"
            raise InputError(f"`{field}` is not an option of strategy 'auto'.", field)
        if query.greedy and not query.tiers:
            return plan.one_sample(query.greedy)
        if (choices := query.request.n or 1) > 1:
            return plan.one_sample(f"n: {choices}")
        if query.options.samples == 1:
            return plan.one_sample("samples: 1")
        if query.tiers:
            return plan
        if verdict is Verdict.COMPARABLE:
            return replace(plan, adaptive=True)
        if verdict in gate.SCORABLE and self.settings.auto_scorer is not None:
            return replace(plan, scorer=self.settings.auto_scorer)
        if verdict is Verdict.UNCERTAIN:
            # A stream cannot wait for its first reply to end.
            streamed = query.request.stream
            return plan.one_sample(Verdict.UNLIKELY.value) if streamed else replace(plan, tentative=True)
        return plan.one_sample(verdict.value)

    def _chosen(self, query: Query, plan: Plan) -> Strategy:
        if plan.scorer is not None:
            return UntilGood(plan.scorer, plan.weights.price, plan.samples)
        wanted = query.options.min_confidence
        vote = plan.policy.vote(plan.weights, plan.samples, plan.match, wanted)
        if query.tiers:
            return self.trust(query, plan).strategy(
                plan.context,
                plan.effort,
                self.random,
                comparable=plan.comparable,
                vote=vote,
                explore=not (plan.pressure or query.options.budget or query.options.deadline),
                min_confidence=wanted,
                limits=replace(self.limits(query, None), samples=plan.samples),
            )
        if plan.adaptive and plan.policy.arms and not (plan.draw or plan.match or wanted):
            budget = self.limits(query, None).budget
            if recorded := favoured(plan.policy.arms, plan.context, plan.weights, plan.samples, budget):
                return RunRecorded(recorded, vote)
        return IfReadable(vote, Verdict.UNLIKELY.value) if plan.tentative else vote


def observe(
    query: Query,
    plan: Plan,
    made: Sequence[Call],
    chosen: Call | None,
    request_id: str,
    *,
    audit: bool,
    spend: Spend | None = None,
) -> Observation:
    context, calls = plan.context, [call for call in made if call.spec.plain]
    return Observation(
        calls=[
            ObservedCall(
                call.spec.tier % len(context.tiers),
                call.group if call.state == "finished" else None,
                call.tokens,
                call.prompt_tokens or context.prompt_tokens,
                call.state,
                call.start,
                call.abstains,
            )
            for call in calls
        ],
        chosen=calls.index(chosen) if chosen in calls else None,
        tiers=context.tiers,
        features=context.features,
        id=request_hash(request_id),
        question=query.stored_question,
        comparable=plan.comparable,
        expected=plan.expected,
        audit=audit,
        spend=spend,
    )


def _named(query: Query, plan: Plan) -> Plan:
    options, choices = query.options, query.request.n or 1
    samples = {} if options.samples is None else {"samples": options.samples}
    try:
        strategy = strategy_from(query.parameters | samples | {"strategy": options.strategy}, choices)
        if why := lacking(strategy, plan.context.capabilities):
            raise InputError(f"The strategy {options.strategy!r} {why}.", "strategy")
    except InputError as error:
        raise InputError(str(error), f"thinkrate.{error.field}" if error.field else "thinkrate") from None
    if query.greedy and options.strategy in RESAMPLING and getattr(strategy, "of", None) is None:
        return plan.one_sample(query.greedy)
    return replace(plan, strategy=strategy, name=options.strategy)
