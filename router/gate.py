"""Whether more than one sample can help a query, as far as can be told before any token."""

from enum import Enum
from random import Random

from thinkrate.estimators.comparable import THRESHOLD
from thinkrate.router.query import Query
from thinkrate.router.settings import RoutingSettings
from thinkrate.router.tasks.history import History

HOPELESS = 0.1
"""The classifier's probability below which one readable reply does not overrule it."""
RETRY = 1 / 16
"""The share of a task's requests that are still voted on, once its history says that voting is useless."""


class Verdict(Enum):
    """Each value is the receipt's reason for taking one sample."""

    COMPARABLE = "comparable"
    UNLIKELY = "no comparable answer"
    UNCERTAIN = "no answer in the first reply"
    FREE_JSON = "free-text JSON"
    TOOL_TURN = "tool turn"
    UNREADABLE = "the task's answers cannot be read"
    NEVER_DIFFERS = "the task's samples never differ"


SCORABLE = (Verdict.UNLIKELY, Verdict.UNCERTAIN, Verdict.FREE_JSON, Verdict.UNREADABLE)
"""Where a scorer can choose among samples that cannot be compared."""


def from_request(query: Query, settings: RoutingSettings) -> Verdict:
    options, request, shape = query.options, query.request, query.shape
    if options.comparable is not None:
        return Verdict.COMPARABLE if options.comparable else Verdict.UNLIKELY
    if (
        request.functions or query.turns[-1][0] == "function"
    ):  # The older form, whose calls we do not compare.
        return Verdict.TOOL_TURN
    if shape.kind == "agent":
        # Tiers that make the same call confirm it, and a cascade compares them at no loss.
        asked = query.tiers or options.vote_on or options.min_confidence or options.effort == "high"
        return Verdict.COMPARABLE if asked or "tools" in settings.vote_on else Verdict.TOOL_TURN
    if shape.stated:
        return Verdict.COMPARABLE
    if shape.kind != "text":
        asked = "json" in settings.vote_on or (shape.kind == "tool" and "tools" in settings.vote_on)
        return Verdict.COMPARABLE if asked else Verdict.FREE_JSON
    if "prose" in settings.vote_on or (chance := query.comparable_chance) >= THRESHOLD:
        return Verdict.COMPARABLE
    return Verdict.UNCERTAIN if chance >= HOPELESS else Verdict.UNLIKELY


def with_history(prior: Verdict, query: Query, history: History, random: Random) -> Verdict:
    """The task's history overrules the request both ways, unless the caller has said what it wants."""
    if query.options.comparable is not None:
        return prior
    if prior in (Verdict.UNLIKELY, Verdict.UNCERTAIN) and history.readable_anyway:
        verdict = Verdict.COMPARABLE
    elif prior is Verdict.COMPARABLE and history.unreadable and random.random() >= RETRY:
        return Verdict.UNREADABLE
    else:
        verdict = prior
    idle = history.never_differs and not (query.tiers or query.options.min_confidence)
    if verdict in (Verdict.COMPARABLE, Verdict.UNCERTAIN) and idle and random.random() >= RETRY:
        return Verdict.NEVER_DIFFERS
    return verdict
