"""Recorded questions as traffic to a new router: the planner that `serve` runs, over the replay driver."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from random import Random

from msgspec.structs import replace

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Tier
from thinkrate.policies.calls import Call
from thinkrate.policies.episode import Episode
from thinkrate.policies.policy import Policy
from thinkrate.router.gate import Verdict
from thinkrate.router.offline.audits import audit_replayed
from thinkrate.router.offline.evaluation.protocol import Protocol, Setting
from thinkrate.router.offline.queries import queries_for
from thinkrate.router.operations.mean_spend import MeanSpend
from thinkrate.router.plan import Plan
from thinkrate.router.planner import Planner
from thinkrate.router.query import Query
from thinkrate.router.replay.bench import Bench
from thinkrate.router.replay.datasets import Question
from thinkrate.router.replay.driver import Permutation, play, play_together
from thinkrate.router.settings import NO_JUDGE, RoutingSettings

AT_ONCE = (4, 32)
"""Requests that are planned before any of them is learned from: at first, and at most."""
PATIENCE = 16
"""In between, one more runs at once for so many that have ended."""


def billed_as_served(questions: Sequence[Question], protocol: Protocol) -> list[Question]:
    """The questions with the operator's prices and kind of engine, so that every strategy is billed alike."""
    cascades, saves = protocol.routing(Setting(""), 1).cascades, protocol.provider.cancel_saves

    def tiers(question: Question) -> Sequence[Tier]:
        if not question.is_cascade:
            return (
                Tier(question.model, question.model, {}, protocol.prompt_price, protocol.completion_price),
            )
        recorded = question.context.tiers
        served = tuple(tier for tier in cascades.get(question.model, ()) if not tier.student)
        if served and [tier.name for tier in served] != [tier.name for tier in recorded]:
            raise InputError(
                f"The cascade {question.model!r} was recorded with other tiers than it has now: "
                f"{', '.join(tier.name for tier in recorded)}. Record it again.",
                "cascade",
            )
        return served or recorded

    return [replace(q, context=replace(q.context, tiers=tiers(q), cancel_saves=saves)) for q in questions]


class Traffic:
    """Routers at one setting, in turn. Each starts new, and learns over `passes` of the questions."""

    def __init__(
        self, policy: Policy, protocol: Protocol, setting: Setting, samples: int, passes: int = 1
    ) -> None:
        self._policy, self._protocol, self._setting, self._passes = policy, protocol, setting, passes
        self._routing = dataclasses.replace(protocol.routing(setting, samples), judge=NO_JUDGE)
        self._provider = protocol.provider

    def serve(self, bench: Bench, queries: Sequence[Query]) -> Iterator[tuple[int, Plan, Episode]]:
        """Each of the bench's permutations, by its place. A pass has every question once, shuffled."""
        for first in range(bench.repeats):
            if (repeat := bench.permutations[first].repeat) % self._passes == 0:
                self._start(repeat)
            rows = Random(repeat).sample(range(first, len(bench.permutations), bench.repeats), len(queries))
            while rows:
                size = min(AT_ONCE[0] + self._served // PATIENCE, AT_ONCE[1])
                yield from self._wave(bench, [(row, queries[row // bench.repeats]) for row in rows[-size:]])
                del rows[-size:]

    def _start(self, seed: int) -> None:
        self._planner = Planner(self._policy, self._routing, random=Random(f"router {seed}"))
        self._planner.prices = self._protocol.prompt_price, self._protocol.completion_price
        self._mean = None if self._setting.mean_tokens is None else MeanSpend(self._setting.mean_tokens)
        self._served = 0

    def _wave(self, bench: Bench, wave: Sequence[tuple[int, Query]]) -> Iterator[tuple[int, Plan, Episode]]:
        planner, mean, begun = self._planner, self._mean, []
        for row, query in wave:
            permutation, aimed = bench.permutations[row], 1.0
            plan = planner.plan(query, self._provider, permutation.context.barred)
            if self._setting.weights is not None:
                plan = replace(plan, weights=self._setting.weights)
            elif mean is not None:
                aimed = mean.samples(planner.tasks.typical(query.model) or plan.policy.card.typical)
                plan = replace(plan, weights=plan.policy.weights_for(aimed))
            plan = planner.settle(query, plan)
            episode = permutation.begin(
                planner.strategy(query, plan), plan.context, planner.limits(query, None)
            )
            begun.append((row, query, plan, episode, aimed))
        play_together(play(episode, bench.permutations[row]) for row, _, _, episode, _ in begun)
        for row, query, plan, episode, aimed in begun:
            self._served += 1
            _prefer_well_formed(episode, bench.permutations[row])
            planner.learn(query, plan, episode)
            audit_replayed(planner, query, plan, episode, bench.permutations[row], str(self._served))
            if mean is not None:
                mean.observe(aimed, bench.billed(row, episode)[0])
            yield row, plan, episode


def _prefer_well_formed(episode: Episode, permutation: Permutation) -> None:
    """Of the winning answer's samples, serving returns one in the format that was asked for, if any is."""
    outcome, calls = episode.outcome, episode.ledger.calls
    if outcome is None or (chosen := outcome.call) is None or chosen.group is None or chosen.spec.arm:
        return
    if outcome.trail is not None:  # A cascade returns the reply that its route chose.
        return

    def well_formed(call: Call) -> bool:
        return (place := permutation.received(calls, call.index)) is not None and not permutation.samples[
            place
        ].malformed

    if not well_formed(chosen):
        equal = (
            call for call in calls if call.group == chosen.group and not call.spec.arm and well_formed(call)
        )
        outcome.call = min(equal, key=lambda call: call.tokens, default=chosen)


def gate_reason(plan: Plan, episode: Episode) -> str | None:
    """Why the router compared no samples of a request, whatever its setting."""
    calls = episode.ledger.calls
    unread = plan.tentative and len(calls) == 1 and calls[0].group is None
    if plan.reason is None and (unread or (len(plan.context.tiers) > 1 and not plan.comparable)):
        return Verdict.UNLIKELY.value
    return plan.reason


def gated_shares(questions: Sequence[Question], policy: Policy) -> dict[str, float]:
    """The share of the questions with each `gate_reason`, as a router with its defaults would serve them."""
    protocol = Protocol()
    router = Traffic(policy, protocol, Setting(""), RoutingSettings.max_samples)
    served = router.serve(Bench(questions, 1), queries_for(questions, policy, RoutingSettings()))
    reasons = Counter(gate_reason(plan, episode) for _, plan, episode in served)
    return {reason: count / len(questions) for reason, count in reasons.items() if reason is not None}
