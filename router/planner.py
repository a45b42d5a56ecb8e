"""From a query to its plan and its strategy, with no I/O: the same for serving and for replay."""

import time
from collections.abc import Callable, Mapping, Sequence
from random import Random

from msgspec.structs import replace

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Tier
from thinkrate.policies.auto.until_sure import UntilSure
from thinkrate.policies.bandit.recorded import RunRecorded, favoured
from thinkrate.policies.calls import Call
from thinkrate.policies.capabilities import ScorerInfo
from thinkrate.policies.cascade.news import VoteFinished
from thinkrate.policies.catalog import lacking, strategy_from
from thinkrate.policies.cost_weights import Spend
from thinkrate.policies.episode import Episode, Outcome, QueryContext, Strategy
from thinkrate.policies.guard.votes import lead_of, loss_of
from thinkrate.policies.ledger import Limits
from thinkrate.policies.observation import Observation, ObservedCall, request_hash
from thinkrate.policies.policy import DEPTH, Policy
from thinkrate.policies.strategies.if_readable import IfReadable
from thinkrate.policies.strategies.several import Several
from thinkrate.policies.strategies.single import Single
from thinkrate.policies.strategies.until_good import UntilGood
from thinkrate.policies.strategies.vote import Vote
from thinkrate.router import gate
from thinkrate.router.cascades import CascadePlanner, check_options
from thinkrate.router.engines.providers import Provider
from thinkrate.router.execution.capabilities import capabilities_for
from thinkrate.router.gate import Verdict
from thinkrate.router.plan import Plan
from thinkrate.router.query import Caller, Query
from thinkrate.router.replay.driver import Permutation, replay
from thinkrate.router.settings import RoutingSettings
from thinkrate.router.tasks.registry import TaskKey, Tasks
from thinkrate.router.tasks.task import Served, Task

RULED = ("effort", "vote_on", "match", "min_confidence", "comparable", "check")
"""The request options that a task's rules may supply."""
RESAMPLING = frozenset(("vote", "race", "first_finish", "last_finish", "weighted_vote", "best_of_n"))
"""Strategies that do nothing but choose among plain samples."""
WITHDRAWN = "early stops are withdrawn"


class Planner:
    """A request goes through `resolve`, `plan`, `settle` and `strategy`, and at its end through `learn`."""

    def __init__(
        self,
        policy: Policy,
        settings: RoutingSettings,
        scorers: Mapping[str, ScorerInfo] | None = None,
        random: Random | None = None,
    ) -> None:
        self.policy, self.settings, self.tasks = policy, settings, Tasks()
        self.cascades = CascadePlanner(settings)
        self.prices: tuple[float | None, float | None] = (None, None)
        """Of a million prompt and completion tokens, for the models that are not cascades."""
        self.hash_key: Callable[[Caller], bytes] = lambda _: b""
        self._scorers, self.random = scorers or {}, random or Random()

    def tier_of(self, model: str) -> Tier:
        """A model that is not a cascade, with its prices."""
        return self.cascades.priced(model, *self.prices)

    def resolve(self, query: Query) -> Query:
        """The query with its cascade, its task, and the operator's rules for that task."""
        rules = self.settings.rules
        query.task, query.fingerprint = self.tasks.recognise(query, self.policy.cascades, self.cascades.ruled)
        query.hash_key = self.hash_key(query.caller)
        query.tiers = query.tiers or self.cascades.tiers.get(query.model, ())
        if query.tiers and query.options.task is not None:
            query.template = self.tasks.template(query, self._known_templates(query).__contains__)
        if (own := rules.get(query.task)) is None:
            return query
        options = query.options
        ruled = {name: getattr(own, name) for name in RULED if getattr(options, name) is None}
        if options.effort is not None:
            ruled.pop("match", None)
        if not query.tiers:
            ruled.pop("check", None)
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
        check_options(query, self._scorers)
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

    def settle(self, query: Query, plan: Plan) -> Plan:
        """The plan with its way through a cascade, if it has one to take."""
        if len(query.tiers) < 2 or plan.unrouted or not isinstance(plan.strategy, Single | None):
            return plan
        wanted = query.options.min_confidence
        votes = plan.reference_votes > 1 or (plan.comparable and (plan.effort == "high" or wanted))
        vote = plan.policy.vote(plan.weights, plan.samples, plan.match, wanted) if votes else None
        return replace(plan, route=self.cascades.route(query, plan, None if plan.context.greedy else vote))

    def strategy(self, query: Query, plan: Plan) -> Strategy:
        strategy = plan.route.controller if plan.route else plan.strategy or self._chosen(query, plan)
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
        calls = episode.ledger.calls
        observation = observe(query, plan, calls, outcome.call, request_id, audit=False, spend=outcome.spend)
        if plan.route is not None and outcome.trail is not None:
            self.cascades.visited(plan, plan.route, outcome.trail)
        # A request that no engine took may name any text as its model, which must not be stored.
        if any(call.tokens for call in observation.calls):
            voted = plan.adaptive or (plan.tentative and len(observation.calls) > 1)
            plan.task.learn(Served(observation, voted))
        if plan.full_vote and plan.strategy is None:
            _replay_early_stop(plan, calls[: plan.reference_votes])
        if lengths := [call.tokens for call in observation.calls if call.end == "finished" and call.tokens]:
            self.tasks.measure(query.model, sum(lengths) / len(lengths))

    def _known_templates(self, query: Query) -> set[str]:
        """Those that a named task's evidence has, so that they are known at once after a restart."""
        task = self.tasks.find(TaskKey(query.caller.name, query.model, query.task))
        trusts = (task and task.state.trust, self.policy.cascades.get(query.task))
        return {template for trust in trusts if trust for template in trust.templates}

    def _match(self, query: Query) -> int | None:
        """A request that names its effort is not held to the operator's vote."""
        options = query.options
        match = options.match or (None if options.effort else self.settings.match)
        return None if match is None else int(match.removeprefix("vote:"))

    def _context(self, query: Query, task: Task, provider: Provider, barred: frozenset[int]) -> QueryContext:
        stats, tiers = task.state.stats, query.tiers or (self.tier_of(query.model),)
        prompt, completion = tiers[-1].prompt_price, tiers[-1].completion_price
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
            tiers=tiers,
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
            return plan if len(query.tiers) > 1 else plan.one_sample("one sample")
        # That samples never differ is judged by the first two, which the guard may have found to mislead.
        may_vote = verdict in (Verdict.COMPARABLE, Verdict.NEVER_DIFFERS)
        if may_vote and plan.reference_votes in plan.task.state.trust.full_votes:
            return replace(
                plan, adaptive=True, comparable=True, full_vote=True, name="vote", reason=WITHDRAWN
            )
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
        if plan.full_vote:
            whole = Vote(samples=plan.reference_votes, wait=True)
            return UntilSure(whole, plan.policy.confidence, wanted, plan.samples) if wanted else whole
        vote = plan.policy.vote(plan.weights, plan.samples, plan.match, wanted)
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


def _replay_early_stop(plan: Plan, calls: Sequence[Call]) -> None:
    """A whole vote shows, at no cost, what stopping early would have lost."""
    size = plan.reference_votes
    if plan.match is None or sum(call.state in ("finished", "cut") for call in calls) < size:
        return
    early = plan.policy.match(plan.match, plan.samples)
    (episode,) = replay(early, [Permutation.of_calls(calls, plan.context)])
    if episode.outcome is not None and (chosen := episode.outcome.call) is not None:
        lead = lead_of(calls[chosen.index], [call for call in calls if call.state == "finished"])
        plan.task.learn(VoteFinished(time.time(), size, plan.effort, loss_of(lead, size)))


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
