"""Recorded questions as the requests that a router would get."""

from collections.abc import Sequence
from typing import Any

from thinkrate.estimators.errors import InputError
from thinkrate.policies.policy import Policy
from thinkrate.router.planner import Planner
from thinkrate.router.query import UNSAFE_FIELDS, Query
from thinkrate.router.replay.datasets import Question
from thinkrate.router.settings import RoutingSettings

KEPT_OPTIONS = ("comparable", "vote_on", "task", "min_confidence")
"""The `thinkrate` options that describe a request. The others would overrule the setting being replayed."""
DROPPED_FIELDS = UNSAFE_FIELDS | {"n", "stream", "stream_options"}


def queries_for(questions: Sequence[Question], policy: Policy, settings: RoutingSettings) -> list[Query]:
    """Each question as a client would ask it, in the task that a router would come to put it in."""
    planner = Planner(policy, settings)
    queries = list(map(_query, questions))
    for question, query in zip(questions, queries, strict=True):
        query.tiers = tuple(question.context.tiers) if question.is_cascade else ()
        planner.resolve(query)  # A template is a task only once several prompts have shown it.
    queries = [planner.resolve(query) for query in queries]
    for question, query in zip(questions, queries, strict=True):
        query.tiers = tuple(question.context.tiers) if question.is_cascade else ()
        query.options.check = None  # A task's rules may give one, and a replay runs no scorer.
        query.features = tuple(question.context.features)
        if not question.has_text:
            query.comparable_chance = 1.0
    return queries


def _query(question: Question) -> Query:
    record = question.record
    body: dict[str, Any] = {k: v for k, v in (record.request or {}).items() if k not in DROPPED_FIELDS}
    given = body.get("thinkrate")
    options = {key: given[key] for key in KEPT_OPTIONS if isinstance(given, dict) and key in given}
    if question.context.greedy and body.get("top_k") != 1:
        body["temperature"] = 0
    asked = record.prompt or f"{question.dataset} {record.id}"
    messages = record.messages or [{"role": "user", "content": asked}]
    try:
        return Query.parse(
            body | {"model": question.model, "messages": messages, "thinkrate": options}, task=record.task
        )
    except InputError as error:
        raise InputError(f"The router would refuse question {record.id!r}: {error}") from None
