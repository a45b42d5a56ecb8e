"""A cascade's trial with no server: the router's own planner, audits and reviews over the replay driver.

It is many times quicker than `benchmarks.trial`, so it can compare designs over several splits. No two
requests run at once and a review takes no time, so its figures are not those that a user gets.
"""

from collections.abc import Sequence
from random import Random

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, replace

from benchmarks import workload
from benchmarks.workload import Workload
from thinkrate.estimators.answers import shape_of
from thinkrate.estimators.difficulty.signals import ANSWER_LOGPROB
from thinkrate.estimators.records import RECORD_FORMAT, Record, Sample, Tier
from thinkrate.router.engines.providers import PROVIDERS
from thinkrate.router.files.policies import load_policy
from thinkrate.router.offline.audits import audit_replayed
from thinkrate.router.offline.queries import queries_for
from thinkrate.router.offline.recording.answers import read_answers
from thinkrate.router.offline.training.cascade import fit_cascades
from thinkrate.router.planner import Planner
from thinkrate.router.query import Query
from thinkrate.router.replay.datasets import Question, permutations, questions_from
from thinkrate.router.replay.driver import play, play_together
from thinkrate.router.settings import NO_JUDGE, RoutingSettings

SETTINGS = RoutingSettings(judge=NO_JUDGE)
LEARNING_PASSES = 3


class Result(Struct, frozen=True):
    times_cheaper: float
    points: float


class Replayed:
    def __init__(self, recorded: Workload) -> None:
        tiers = [Tier(name, name, {}, *prices) for name, prices in recorded.tiers.items()]
        self._policy = load_policy(None)
        self._questions = questions_from(_record(question, tiers) for question in recorded.questions)
        self._queries = queries_for(self._questions, self._policy, SETTINGS)
        self._groups = [question.group or question.id for question in recorded.questions]

    def result(self, seed: int, *, labels: bool) -> Result:
        """Each half is scored after training on the other with `labels`, or else after serving it."""
        groups = list(dict.fromkeys(self._groups))
        first = set(Random(seed).sample(groups, len(groups) // 2))
        halves = [[p for p, group in enumerate(self._groups) if (group in first) == side] for side in (1, 0)]
        totals = np.zeros(3)
        for seen, scored in (halves, halves[::-1]):
            trained = fit_cascades([self._questions[place] for place in seen]) if labels else {}
            planner = Planner(replace(self._policy, cascades=trained), SETTINGS, random=Random(seed))
            for turn in range(0 if labels else LEARNING_PASSES):
                self._serve(planner, seen, turn)
            totals += self._serve(planner, scored, LEARNING_PASSES)
        cost, reference_cost, gained = totals
        return Result(reference_cost / cost, 100 * gained / len(self._questions))

    def _serve(self, planner: Planner, places: Sequence[int], turn: int) -> np.ndarray:
        order = Random(turn).sample(places, len(places))
        return np.sum([_served(planner, self._questions[p], self._queries[p], turn) for p in order], axis=0)


def _served(planner: Planner, question: Question, query: Query, turn: int) -> tuple[float, float, int]:
    """A request's cost with its audit, the reference's cost, and the right answers that it gained."""
    permutation, name = next(permutations([question], 1, first=turn)), f"{question.record.id} {turn}"
    plan = planner.settle(query, planner.plan(query, PROVIDERS["vllm"]))
    episode = permutation.begin(planner.strategy(query, plan), plan.context, planner.limits(query, None))
    play_together([play(episode, permutation)])
    chosen = episode.outcome.call
    right = chosen is not None and question.correct[permutation.received(episode.ledger.calls, chosen.index)]
    planner.learn(query, plan, episode, name)
    audit_replayed(planner, query, plan, episode, permutation, name)
    plan.task.unshared.clear()
    reference = question.record.samples[permutation.order[0]]
    reference_cost = plan.context.tiers[-1].cost(reference.prompt_tokens, reference.tokens)
    return episode.cost, reference_cost, right - reference.correct


def _record(question: workload.Question, tiers: list[Tier]) -> Record:
    request = dict(question.request)
    samples = [
        Sample(
            sample.tokens,
            text=sample.text,
            tool_calls=[{"function": asdict(call)} for call in sample.calls] or None,
            signals=None if sample.logprob is None else {ANSWER_LOGPROB: sample.logprob},
            correct=sample.right,
            tier=sample.model,
            prompt_tokens=sample.prompt_tokens,
        )
        for sample in question.samples
    ]
    messages = request.pop("messages")
    record = Record(
        question.id,
        samples,
        messages=messages,
        model="main",
        tiers=tiers,
        request=request,
        task="task",
        format=RECORD_FORMAT,
    )
    read_answers(shape_of(request, record.turns, request.get("thinkrate", {}).get("vote_on")), samples)
    return record
