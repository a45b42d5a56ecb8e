"""How the candidate's share of traffic compares with the serving version's, since its trial began."""

import math
import time

import numpy as np
from msgspec import Struct

from thinkrate.policies.guard.losses import MARGINS, Losses
from thinkrate.router.learning.versions.releases import Releases
from thinkrate.router.outcomes.store import Store
from thinkrate.router.outcomes.totals import MINUTES_KEPT_SECONDS, SPANS, Span, Total

MARGIN = MARGINS["medium"]
"""Totals do not tell efforts apart."""


class TrialSide(Struct, frozen=True):
    requests: int
    cost: float
    """Of the mean answered request, with what audits and failures spent."""
    feedback: int
    reward: float | None


class TrialComparison(Struct, frozen=True):
    """On one model or cascade. Tiers' tokens differ in price, so the two sides are compared in cost."""

    model: str
    unit: str
    """Of the costs: "money", or "tokens" where there are no prices."""
    candidate: TrialSide
    serving: TrialSide
    no_worse: bool | None
    """By the guard's tests, on feedback. None while neither it nor a loss is shown."""


def trial_results(store: Store, listed: Releases) -> list[TrialComparison]:
    """For each model that both versions have answered for. It blocks."""
    if listed.candidate is None:
        return []
    span: Span = "minute" if listed.since > time.time() - MINUTES_KEPT_SECONDS else "day"
    since = math.floor(listed.since / SPANS[span]) * SPANS[span]
    totals = store.totals(span, since, ("model", "policy", "unit"))
    answered = {(t.model or "", t.unit or "", t.policy): t for t in totals if t.requests and t.unit}
    results = []
    for (model, unit, policy), ours in answered.items():
        if policy == listed.candidate and (theirs := answered.get((model, unit, listed.serving))):
            results.append(TrialComparison(model, unit, _side(ours), _side(theirs), _no_worse(ours, theirs)))
    return sorted(results, key=lambda result: result.model)


def _side(total: Total) -> TrialSide:
    cost = (total.cost + total.audit_cost + total.unanswered_cost) / total.requests
    reward = total.reward / total.feedback if total.feedback else None
    return TrialSide(total.requests, cost, total.feedback, reward)


def _no_worse(ours: Total, theirs: Total) -> bool | None:
    """No request is served by both, so each reward is set against the serving version's mean.

    Rewards are taken to be 0 or 1, which vary the most.
    """
    if not (ours.feedback and theirs.feedback):
        return None
    usual = theirs.reward / theirs.feedback
    smoothed = (theirs.reward + 1) / (theirs.feedback + 2)
    losses = Losses(
        np.array([usual - 1, usual]),
        counts=np.array([ours.reward, max(ours.feedback - ours.reward, 0)]),
        variance=ours.feedback**2 * smoothed * (1 - smoothed) / theirs.feedback,
    )
    if losses.exceeds(0):
        return False
    return True if losses.earns(MARGIN) else None
