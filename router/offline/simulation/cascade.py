"""A cascade learning from its traffic: what it costs and gets right, as the requests go by."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from random import Random

import numpy as np
from msgspec import Struct

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Tier
from thinkrate.estimators.stats.frontier import Floats
from thinkrate.policies.calls import Trail
from thinkrate.policies.cascade.news import Graded
from thinkrate.policies.cascade.summary import IDLE
from thinkrate.policies.episode import Episode
from thinkrate.policies.observation import request_hash
from thinkrate.policies.policy import Policy
from thinkrate.router.audits.plans import served_by
from thinkrate.router.engines.providers import PROVIDERS
from thinkrate.router.offline.audits import audit_replayed
from thinkrate.router.offline.queries import queries_for
from thinkrate.router.offline.simulation.run import Conditions
from thinkrate.router.planner import Planner
from thinkrate.router.query import Query
from thinkrate.router.replay.bench import ACCURACY, COST, Bench
from thinkrate.router.replay.datasets import Question, permutations
from thinkrate.router.replay.driver import play, play_together
from thinkrate.router.settings import NO_JUDGE, Effort, RoutingSettings
from thinkrate.router.tasks.task import Task

PERIODS = 10


class Stretch(Struct, frozen=True):
    """A run of requests, averaged over the streams, against the reference on the same requests."""

    until: int
    gain: float
    cost: float
    """As a multiple of the reference's."""
    answered: list[float]
    """The share of replies that each tier wrote."""


class CascadeRun(Struct, frozen=True):
    tiers: Sequence[Tier]
    alone: list[tuple[float, float]]
    """Each tier's accuracy, and its cost as a multiple of the reference's, on the last workload."""
    periods: list[Stretch]

    @property
    def idle(self) -> list[str]:
        shares = zip(self.tiers[:-1], self.periods[-1].answered, strict=False)
        return [tier.name for tier, share in shares if share < IDLE]


class _Workload(Struct, frozen=True):
    bench: Bench
    queries: Sequence[Query]
    reference: Floats
    """The scores of the reference alone, by permutation."""


def simulate_cascade(
    workloads: Sequence[Sequence[Question]],
    policy: Policy,
    effort: Effort,
    conditions: Conditions,
    seeds: int,
    repeats: int,
) -> CascadeRun:
    """Requests are drawn from each workload in turn, with replacement, and each counts as a new question."""
    tiers, settings = workloads[0][0].context.tiers, RoutingSettings(effort=effort, judge=NO_JUDGE)
    if any(question.context.tiers != tiers for questions in workloads for question in questions):
        raise InputError("These traces do not all have the same tiers. Simulate one cascade at a time.")
    prepared: list[_Workload] = []
    for questions in workloads:
        bench = Bench(questions, repeats, orders=permutations(questions, repeats, hold_out=True))
        queries = queries_for(questions, policy, settings)
        if prepared:  # The change comes unannounced, so it stays in the same task.
            [((model, task), _)] = Counter((own.model, own.task) for own in prepared[0].queries).most_common(
                1
            )
            for query in queries:
                query.request.model, query.task = model, task
        prepared.append(_Workload(bench, queries, bench.tier(-1).reshape(len(bench.permutations), -1)))
    rows = np.mean(
        [
            list(_serve(Planner(policy, settings, random=Random(s)), prepared, conditions, s))
            for s in range(seeds)
        ],
        axis=0,
    )
    periods, until = [], 0
    for part in np.array_split(rows, PERIODS):
        gain, cost, reference, *answered = part.mean(axis=0).tolist()
        periods.append(Stretch(until := until + len(part), gain, cost / (reference or 1), answered))
    alone = [prepared[-1].bench.tier(place).mean(axis=(0, 1)) for place in range(len(tiers))]
    return CascadeRun(tiers, [(own[ACCURACY], own[COST] / (alone[-1][COST] or 1)) for own in alone], periods)


def _serve(
    planner: Planner, workloads: Sequence[_Workload], conditions: Conditions, seed: int
) -> Iterator[list[float]]:
    """For each request: its gain, its cost, the reference's cost, and a 1 for the tier that answered."""
    random, awaited = Random(f"traffic {seed}"), deque[tuple[int, Task, Graded]]()
    for number in range(conditions.requests):
        workload = workloads[number * len(workloads) // conditions.requests]
        bench, row = workload.bench, random.randrange(len(workload.reference))
        permutation, query = bench.permutations[row], workload.queries[row // bench.repeats]
        query.question = number
        plan = planner.settle(query, planner.plan(query, PROVIDERS["vllm"], permutation.context.barred))
        episode = permutation.begin(planner.strategy(query, plan), plan.context, planner.limits(query, None))
        play_together([play(episode, permutation)])
        assert episode.outcome is not None and episode.outcome.trail is not None and plan.route is not None
        planner.learn(query, plan, episode)
        audit_replayed(planner, query, plan, episode, permutation, str(number))
        chosen, score, reference = episode.outcome.call, bench.row(row, episode), workload.reference[row]
        rated, misjudged = random.random() < conditions.feedback, random.random() < conditions.noise
        if rated and (trail := episode.outcome.trail).served is not None:
            reward = abs(score[ACCURACY] - misjudged)
            grades = _grades(bench, row, episode, trail) if conditions.answers and not misjudged else {}
            rating = Graded(
                time=number,
                request=request_hash(str(number)),
                reward=reward,
                grades=grades | {trail.served: reward},
                served=served_by(plan.route, trail),
            )
            awaited.append((number + conditions.delay, plan.task, rating))
        while awaited and awaited[0][0] <= number:
            _, task, rating = awaited.popleft()
            task.learn(rating)
        tiers = len(query.tiers)
        answered = [float(chosen is not None and chosen.spec.tier % tiers == tier) for tier in range(tiers)]
        yield [score[ACCURACY] - reference[ACCURACY], score[COST], reference[COST], *answered]


def _grades(bench: Bench, row: int, episode: Episode, trail: Trail) -> dict[int, float]:
    """What the right answer says of each slot that the request called."""
    correct, permutation = bench.questions[row // bench.repeats].correct, bench.permutations[row]
    samples = {slot: call for slot, call in trail.calls.items() if call.index >= 0 and call.group is not None}
    places = {slot: permutation.received(episode.ledger.calls, call.index) for slot, call in samples.items()}
    return {slot: float(correct[place]) for slot, place in places.items() if place is not None}
