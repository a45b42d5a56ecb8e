"""A cascade learning from its traffic: what it costs and gets right, as the requests go by."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from random import Random

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Tier
from thinkrate.estimators.stats.frontier import Floats
from thinkrate.policies.episode import Episode
from thinkrate.policies.observation import Observation
from thinkrate.policies.policy import Policy
from thinkrate.router.engines.providers import PROVIDERS
from thinkrate.router.offline.queries import queries_for
from thinkrate.router.offline.simulation.run import Conditions
from thinkrate.router.planner import Planner, observe
from thinkrate.router.query import Query
from thinkrate.router.replay.bench import ACCURACY, COST, Bench
from thinkrate.router.replay.datasets import Question, permutations
from thinkrate.router.replay.driver import play, play_together
from thinkrate.router.settings import Effort, RoutingSettings
from thinkrate.router.tasks.task import Rated, Served, Task

PERIODS = 10
IDLE = 0.01
"""A tier that answers less than this share of the last period's requests earns nothing."""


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
    tiers, settings = workloads[0][0].context.tiers, RoutingSettings(effort=effort)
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
    random, awaited = Random(f"traffic {seed}"), deque[tuple[int, Task, Rated]]()
    for number in range(conditions.requests):
        workload = workloads[number * len(workloads) // conditions.requests]
        bench, row = workload.bench, random.randrange(len(workload.reference))
        permutation, query = bench.permutations[row], workload.queries[row // bench.repeats]
        plan = planner.plan(query, PROVIDERS["vllm"], permutation.context.barred)
        episode = permutation.begin(planner.strategy(query, plan), plan.context, planner.limits(query, None))
        play_together([play(episode, permutation)])
        assert episode.outcome is not None
        chosen, score, reference = episode.outcome.call, bench.row(row, episode), workload.reference[row]
        seen = observe(query, plan, episode.ledger.calls, chosen, str(number), audit=episode.outcome.audit)
        plan.task.learn(Served(replace(seen, question=number + 1), plan.adaptive))
        rated, misjudged = random.random() < conditions.feedback, random.random() < conditions.noise
        if rated:
            right = _right_group(bench, row, episode) if conditions.answers and not misjudged else None
            awaited.append(
                (number + conditions.delay, plan.task, _rating(seen, score[ACCURACY], right, misjudged))
            )
        while awaited and awaited[0][0] <= number:
            _, task, rating = awaited.popleft()
            task.learn(rating)
        tiers = len(query.tiers)
        answered = [float(chosen is not None and chosen.spec.tier % tiers == tier) for tier in range(tiers)]
        yield [score[ACCURACY] - reference[ACCURACY], score[COST], reference[COST], *answered]


def _rating(seen: Observation, reward: float, right_group: int | None, misjudged: bool) -> Rated:
    return Rated(replace(seen, question=0), 1 - reward if misjudged else reward, right_group)


def _right_group(bench: Bench, row: int, episode: Episode) -> int | None:
    """The episode's number for the right answer, if any of its calls gave it."""
    correct, calls = bench.questions[row // bench.repeats].correct, episode.ledger.calls
    received = ((call, bench.permutations[row].received(calls, call.index)) for call in calls)
    return next(
        (call.group for call, own in received if own is not None and correct[own] and call.group is not None),
        None,
    )
