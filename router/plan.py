"""What to run for a query, decided before any token."""

from typing import Any

from msgspec import Struct

from thinkrate.estimators.comparable import THRESHOLD, comparable
from thinkrate.estimators.errors import InputError
from thinkrate.policies.bandit.selection import Draw
from thinkrate.policies.catalog import lacking, strategy_from
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.policies.episode import QueryContext, Strategy
from thinkrate.policies.policy import Policy
from thinkrate.policies.strategies.single import Single
from thinkrate.router.query import Query
from thinkrate.router.settings import Effort, RoutingSettings

AUTO_SAMPLES = 40
SINGLE = Single()
SCORED = ("no comparable answer", "free-text JSON")
"""Reasons for one sample that a scorer does away with."""


class Plan(Struct, kw_only=True):
    """Advisers may change any of this before the request runs."""

    policy: Policy
    context: QueryContext
    effort: Effort
    weights: CostWeights
    samples: int
    """The most samples that `auto`, or an arm in its place, may start."""
    adaptive: bool = False
    """Whether the router was free to choose, and the query is worth choosing for."""
    strategy: Strategy | None = None
    """None stands for the policy's `auto` at the knob."""
    name: str = "auto"
    reason: str | None = None
    """Why it takes one sample, where that is settled in advance."""
    audit: bool = False
    signals: frozenset[str] = frozenset()
    """Signals to gather, beyond those that the policy reads."""
    pressure: float = 0.0
    """How far the engines' load has raised the price: from 0, not at all, to 1, one sample for all."""
    control: bool = False
    """Whether it belongs to a rollout's single-sample control group."""
    draw: Draw | None = None
    """The bandit's choice, if it made one."""
    scorer: str | None = None
    """What `auto` goes by, where answers cannot be compared."""

    def take_one(self, reason: str) -> None:
        self.strategy, self.name, self.reason, self.adaptive = SINGLE, "single", reason, False


def first_plan(query: Query, policy: Policy, context: QueryContext, settings: RoutingSettings) -> Plan:
    options, most = query.options, settings.max_samples
    effort = options.effort or settings.effort
    samples = options.samples or min(AUTO_SAMPLES, most)
    plan = Plan(
        policy=policy, context=context, effort=effort, weights=policy.efforts[effort], samples=samples
    )
    for field, count in (("thinkrate.samples", samples), ("n", query.request.n or 1)):
        if count > most:
            raise InputError(f"`{field}` is {count}, and this router allows at most {most}.", field)
    if options.strategy != "auto":
        plan.strategy, plan.name = _named(query, context), options.strategy
    elif query.parameters:
        field = f"thinkrate.{next(iter(query.parameters))}"
        raise InputError(f"`{field}` is not an option of strategy 'auto'.", field)
    elif (reason := _why_one(query, settings)) in SCORED and settings.auto_scorer is not None:
        plan.scorer = settings.auto_scorer
    elif reason:
        plan.take_one(reason)
    else:
        plan.adaptive = True
    return plan


def _named(query: Query, context: QueryContext) -> Strategy:
    options = query.options
    samples = {} if options.samples is None else {"samples": options.samples}
    try:
        strategy = strategy_from(
            query.parameters | samples | {"strategy": options.strategy}, query.request.n or 1
        )
        if why := lacking(strategy, context.capabilities):
            raise InputError(f"The strategy {options.strategy!r} {why}.", "strategy")
        return strategy
    except InputError as error:
        raise InputError(str(error), f"thinkrate.{error.field}" if error.field else "thinkrate") from None


def _why_one(query: Query, settings: RoutingSettings) -> str | None:
    request, options = query.request, query.options
    if request.temperature == 0:
        return "temperature: 0"
    if request.top_k == 1:
        return "top_k: 1"
    if (request.n or 1) > 1:
        return f"n: {request.n}"
    if options.samples == 1:
        return "samples: 1"
    if options.comparable is not None:
        return None if options.comparable else "no comparable answer"
    if (
        request.functions or query.turns[-1][0] == "function"
    ):  # The older form, whose calls we do not compare.
        return "tool turn"
    if (request.tools and request.tool_choice != "none") or query.turns[-1][0] == "tool":
        return None if "tools" in settings.vote_on or options.effort == "high" else "tool turn"
    if request.response_format is not None and query.wants_json:
        schema = (request.response_format.json_schema or {}).get("schema")
        return None if "json" in settings.vote_on or _closed(schema) else "free-text JSON"
    return (
        None
        if "prose" in settings.vote_on or comparable(query.turns) >= THRESHOLD
        else "no comparable answer"
    )


def _closed(schema: Any) -> bool:
    """Whether a JSON schema leaves no room for free text, so that right answers are equal by value."""
    if not isinstance(schema, dict):
        return False
    if "enum" in schema or "const" in schema:
        return True
    parts = [schema["items"]] if "items" in schema else []
    for key in ("anyOf", "oneOf", "allOf", "properties", "$defs", "definitions"):
        group = schema.get(key)
        parts += group.values() if isinstance(group, dict) else group if isinstance(group, list) else []
    if parts:
        return all(map(_closed, parts))
    return "$ref" in schema or schema.get("type") in ("integer", "number", "boolean", "null")
