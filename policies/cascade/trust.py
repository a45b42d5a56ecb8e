"""One task's evidence on its cheap tiers, and the route that it allows."""

from collections.abc import Collection, Hashable, Sequence
from itertools import takewhile
from math import log
from random import Random

from msgspec import Struct, field

from thinkrate.estimators.records import Tier
from thinkrate.estimators.tiers.patterns import mark, pattern_of
from thinkrate.estimators.tiers.table import TierRow, shape_of
from thinkrate.policies.cascade.evidence import TierEvidence
from thinkrate.policies.cascade.ratings import Ratings
from thinkrate.policies.cascade.reference import Reference
from thinkrate.policies.cascade.shift import Shift
from thinkrate.policies.cascade.standards import STANDARDS
from thinkrate.policies.cascade.strategies import WRITTEN, Follow, TierAudit, confidence_of
from thinkrate.policies.cascade.summary import Summary, summarise
from thinkrate.policies.episode import QueryContext, Strategy
from thinkrate.policies.ledger import Limits
from thinkrate.policies.observation import Observation, ObservedCall

SLOTS = 4
"""With fewer tiers than this, the cheapest is sampled again where that gives another opinion."""
MAX_EVIDENCE = 3
"""Sets of slots for which evidence is kept. Each set of barred tiers has its own."""
SHIFTED_AUDITS = 0.25
"""The share of requests that are audited while their costs or their rewards are not as they were."""
FAILURES, RETRY_EVERY = 5, 100
"""Failures after which a tier is left out of a task, and the requests between further tries of it."""
ROOM = 2
"""A route is followed under a budget only if that is this many times what all its slots usually write."""
NO_LIMITS = Limits()
FEWEST_RATINGS, SILENCE = 10, 1000
"""Feedback is arriving once there have been so many ratings, until so many requests pass with none."""


def slots_of(count: int, barred: Collection[int], *, greedy: bool) -> list[int]:
    usable = [tier for tier in range(count) if tier not in barred]
    return usable if greedy or len(usable) < 2 else usable[:1] * (SLOTS - len(usable)) + usable


def row_of(
    calls: Sequence[ObservedCall], features: Sequence[float], question: int, request: int = 0
) -> TierRow:
    marks: list[Hashable] = [mark(call.group, call.abstains) for call in calls]
    tokens, prompts = [call.tokens for call in calls], [call.prompt_tokens for call in calls]
    return TierRow(question, pattern_of(marks), tokens, prompts, shape_of(features), request)


class Trust(Struct):
    tiers: list[Tier] = []
    """Those that the evidence is of."""
    requests: int = 0
    resets: int = 0
    evidence: list[TierEvidence] = []
    ratings: Ratings = field(default_factory=Ratings)
    rated: int = 0
    last_rated: int = 0
    """The count of requests when feedback last came."""
    costs: Shift = field(default_factory=Shift)
    rewards: Shift = field(default_factory=Shift)
    failures: dict[int, int] = {}
    """By cheap tier, the calls in a row that it has failed, or an audit has given up on."""

    def observe(self, observation: Observation) -> None:
        self._adopt(observation.tiers)
        self.requests += 1
        self._count_failures(observation)
        if calls := _audited(observation):
            self._add([call.tier for call in calls], observation, calls)
        elif observation.comparable and not observation.audit:
            cost = sum(
                self.tiers[call.tier].cost(call.prompt_tokens, call.tokens) for call in observation.calls
            )
            self.costs.add(log(cost + 1e-9))

    def rate(self, observation: Observation, reward: float, right_group: int | None) -> None:
        if observation.chosen is None:
            return
        self.rated, self.last_rated = self.rated + 1, self.requests
        chosen = observation.calls[observation.chosen]
        if not observation.comparable:
            self.ratings.add(chosen.tier, reward)
            return
        self.rewards.add(reward)
        for evidence in self.evidence:
            calls = _in_slot_order(observation)[: len(evidence.slots)]
            if [call.tier for call in calls] == evidence.slots:
                evidence.rate(observation.id, [_verdict(call, chosen, reward, right_group) for call in calls])
                self._refresh(evidence)

    def strategy(
        self,
        context: QueryContext,
        effort: str,
        random: Random,
        *,
        comparable: bool,
        vote: Strategy,
        explore: bool = True,
        min_confidence: float | None = None,
        limits: Limits = NO_LIMITS,
    ) -> Strategy:
        """`vote` is the policy's vote on the reference. Without `explore`, no tier is tried or audited.

        The result is a `Reference` wherever one tier alone answers, since only that can stream.
        """
        reference, evidence = len(context.tiers) - 1, self._evidence_for(context)
        if reference in context.barred or len(evidence.slots) > limits.samples:
            return Reference()
        if not comparable:
            return self._by_feedback(context, effort, random if explore else None)
        fit, slots = evidence.fit, evidence.slots
        deeper = None if context.greedy or not (effort == "high" or min_confidence) else vote
        audited = (
            explore and len(slots) > 1 and random.random() < self._audit_share(evidence, context, effort)
        )
        if fit is None:
            return TierAudit(slots, vote=deeper) if audited else deeper or Reference()
        if audited:
            return TierAudit(
                slots, fit.elections, fit.labelled, self._hears_feedback and fit.modelled, deeper
            )
        cramped = limits.budget is not None and limits.budget < ROOM * evidence.usual_tokens
        if (route := evidence.choice(effort).draw(random.random())) is None or cramped:
            return deeper or Reference(confidence=confidence_of(fit.accuracy, labelled=fit.labelled))
        return Follow(slots, route, fit.labelled, deeper, min_confidence or 0.0)

    def audit(self, context: QueryContext) -> Strategy:
        """Run every tier that can take the query, and return the reference's reply."""
        slots = self._evidence_for(context).slots
        return TierAudit(slots) if len(slots) > 1 and slots[-1] == len(context.tiers) - 1 else Reference()

    def explain(self, effort: str = "medium") -> Summary:
        """Of the set of slots that has the most evidence."""
        if not self.evidence:
            return Summary(requests=self.requests, resets=self.resets)
        evidence = max(self.evidence, key=lambda each: len(each.rows))
        return summarise(evidence, effort, self.tiers, self.requests, self.resets)

    @property
    def _hears_feedback(self) -> bool:
        return self.rated >= FEWEST_RATINGS and self.requests - self.last_rated < SILENCE

    def _is_of(self, tiers: Sequence[Tier]) -> bool:
        """Names and prices may change without changing any answer."""
        return [(tier.model, tier.fields) for tier in tiers] == [
            (own.model, own.fields) for own in self.tiers
        ]

    def _adopt(self, tiers: Sequence[Tier]) -> None:
        if list(tiers) == self.tiers:
            return
        if not self._is_of(tiers):
            self.evidence, self.ratings, self.failures = [], Ratings(), {}
        self.tiers = list(tiers)
        for evidence in self.evidence:
            if evidence.fit is not None:
                evidence.refit(self.tiers)

    def _evidence_for(self, context: QueryContext) -> TierEvidence:
        """Evidence from one sample of each tier also serves a request that could take more."""
        count, barred = len(context.tiers), context.barred
        if self.requests % RETRY_EVERY:
            barred |= {tier for tier, failures in self.failures.items() if failures >= FAILURES}
        wanted = slots_of(count, barred, greedy=context.greedy)
        for slots in (wanted, slots_of(count, barred, greedy=True)) if self._is_of(context.tiers) else ():
            if (found := self._find(slots)) is not None:
                return found
        return TierEvidence(wanted, self.requests)

    def _count_failures(self, observation: Observation) -> None:
        """A tier may lack a feature that all of a task's requests need, and say so only by refusing them."""
        for call in observation.calls:
            if call.end in WRITTEN:
                self.failures.pop(call.tier, None)
            elif call.tier < len(self.tiers) - 1 and (call.end == "failed" or observation.audit):
                self.failures[call.tier] = self.failures.get(call.tier, 0) + 1

    def _find(self, slots: list[int]) -> TierEvidence | None:
        return next((each for each in self.evidence if each.slots == slots), None)

    def _audit_share(self, evidence: TierEvidence, context: QueryContext, effort: str) -> float:
        share = evidence.audit_share(effort, self.requests, context.tiers)
        shifted = evidence.choice(effort).routes and (self.costs.moved or self.rewards.moved)
        return max(share, SHIFTED_AUDITS) if shifted else share

    def _by_feedback(self, context: QueryContext, effort: str, random: Random | None) -> Reference:
        if not (self._hears_feedback and self.ratings.rewards and self._is_of(context.tiers)):
            return Reference()
        reference = len(context.tiers) - 1
        tier = self.ratings.draw(STANDARDS[effort], reference, context.barred, random)
        return Reference() if tier == reference else Reference(tier, reason="chosen by feedback")

    def _add(self, slots: list[int], observation: Observation, calls: Sequence[ObservedCall]) -> None:
        if (evidence := self._find(slots)) is None:
            kept = sorted(self.evidence, key=lambda each: -len(each.rows))[: MAX_EVIDENCE - 1]
            self.evidence = [*kept, evidence := TierEvidence(slots, self.requests)]
        evidence.add(row_of(calls, observation.features, observation.question, observation.id))
        if evidence.alarmed:
            self.evidence, self.resets = [], self.resets + 1
        else:
            self._refresh(evidence)

    def _refresh(self, evidence: TierEvidence) -> None:
        if evidence.stale:
            evidence.refit(self.tiers)
            self.costs = Shift()


def _in_slot_order(observation: Observation) -> Sequence[ObservedCall]:
    """An audit starts the reference first, and its slot is the last."""
    calls, reference = observation.calls, len(observation.tiers) - 1
    if not (observation.audit and calls and calls[0].tier == reference):
        return calls
    cheap = list(takewhile(lambda call: call.tier != reference, calls[1:]))
    return [*cheap, calls[0], *calls[1 + len(cheap) :]]


def _audited(observation: Observation) -> Sequence[ObservedCall]:
    """The calls of an audit in which every slot wrote a reply. Those of a vote may follow them."""
    calls = _in_slot_order(observation)
    tiers, reference = [call.tier for call in calls], len(observation.tiers) - 1
    if not observation.audit or reference not in tiers[1:] or tiers[0] == reference:
        return ()
    calls = calls[: tiers.index(reference) + 1]
    return calls if all(call.end in WRITTEN for call in calls) else ()


def _verdict(
    call: ObservedCall, chosen: ObservedCall, reward: float, right_group: int | None
) -> float | None:
    if right_group is not None and call.group is not None:
        return float(call.group == right_group)
    same = call.group is not None and call.group == chosen.group and not call.abstains
    return reward if same or call is chosen else None
