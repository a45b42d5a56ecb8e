"""The one scorer: replay a way of answering, grade what it returned, and average by question.

Training, evaluation, promotion and simulation all measure through a `Bench`, so their figures agree.
"""

import gc
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np
from msgspec import Struct

from thinkrate.estimators.stats.frontier import Floats, bootstrap
from thinkrate.policies.calls import Spec
from thinkrate.policies.catalog import strategy_from
from thinkrate.policies.cost_weights import Metrics
from thinkrate.policies.episode import Episode, Flow, Outcome, Strategy, finish
from thinkrate.policies.ledger import Limits
from thinkrate.policies.policy import DEPTH
from thinkrate.router.replay.baselines import Baseline, result_of, run_at_once
from thinkrate.router.replay.datasets import ArmRun, Question, permutations
from thinkrate.router.replay.driver import Permutation, replay
from thinkrate.router.replay.grading import run_grade, sample_grades
from thinkrate.router.replay.race_arrays import Integers, PermutationBatch, batch_of, race

COLUMNS = ACCURACY, EXPECTED, TOKENS, WAIT, SAMPLES, COST = range(6)
"""The last axis of scores, whose first two are the question and the repeat.

`TOKENS` are those billed: where cancelling saves nothing, a cancelled sample counts in full. `COST` is at the
tiers' prices, and with no prices is `TOKENS` again.
"""


class _OneSample(Struct, frozen=True):
    tier: int

    def run(self, episode: Episode) -> Flow:
        yield from finish(episode.start(Spec(tier=self.tier)))
        return Outcome(episode.best(), "one sample")


class Bench:
    """Questions whose samples are shuffled once, so that everything is compared on the same orders.

    `expected` gives each sample's chance of being right, for the `EXPECTED` column. That has far less noise
    than a grade, which is what the column holds without it. `orders` are `repeats` for each question.
    """

    def __init__(
        self,
        questions: Sequence[Question],
        repeats: int,
        expected: Callable[[Question], Sequence[float]] | None = None,
        orders: Iterable[Permutation] | None = None,
    ) -> None:
        self.questions, self.repeats = questions, repeats
        self.permutations = list(orders or permutations(questions, repeats))
        # By permutation and sample.
        self._right: list[Sequence[float]] = []
        for number, question in enumerate(questions):
            self._right += sample_grades(
                question, self.permutations[number * repeats : (number + 1) * repeats]
            )
        self._expected = self._right
        if expected is not None:
            self._expected = [own for own in map(expected, questions) for _ in range(repeats)]

    def play(self, strategy: Strategy, limits: Limits | None = None) -> Floats:
        return self.score(replay(strategy, self.permutations, limits))

    def score(self, episodes: Iterable[Episode]) -> Floats:
        """The scores of one ended episode for each of `permutations`."""
        pairs = zip(range(len(self.permutations)), episodes, strict=True)
        return self._by_question(np.array([self.row(row, episode) for row, episode in pairs], float))

    def row(self, row: int, episode: Episode) -> tuple[float, ...]:
        """The `COLUMNS` of an ended episode of the permutation at this place."""
        permutation, calls = self.permutations[row], episode.ledger.calls
        _, wait, samples, chosen = result_of(episode)
        right = expected = 0.0
        if chosen >= 0 and (arm := calls[chosen].spec.arm) is not None:
            right = expected = self._run(row, arm)[1]
        elif chosen >= 0 and (sample := permutation.received(calls, chosen)) is not None:
            right, expected = self._right[row][sample], self._expected[row][sample]
        tokens, cost = self.billed(row, episode)
        return right, expected, tokens, wait, samples, cost

    def billed(self, row: int, episode: Episode) -> tuple[int, float]:
        """The tokens and the cost that the engine charges for, which the episode itself may not know."""
        permutation, context, calls = self.permutations[row], episode.context, episode.ledger.calls
        if context.cancel_saves and not context.tiers[-1].priced:
            return episode.ledger.spent, episode.ledger.spent
        total, cost = 0, 0.0
        for call in calls:
            tokens, prompt = call.tokens, permutation.context.prompt_tokens
            if call.spec.arm is None and (index := permutation.received(calls, call.index)) is not None:
                sample = permutation.samples[index]
                prompt = sample.prompt_tokens or prompt
                if call.state == "cancelled" and not context.cancel_saves:
                    tokens = min(sample.tokens, call.limit or sample.tokens)
            if tokens or call.state != "failed":
                total, cost = total + tokens, cost + context.tiers[call.spec.tier].cost(prompt, tokens)
        return total, cost

    def race(self, lead: int, samples: int, spare: int, *, wait: bool = False) -> Floats:
        """As `play` of a `Race`, many times sooner. With `wait`, it goes on once the result cannot change."""
        return self._graded(race(self._batch, lead, samples, spare, wait=wait))

    def tier(self, place: int, limits: Limits | None = None) -> Floats:
        """One sample of one tier of a cascade."""
        return self.play(_OneSample(place), limits)

    def baseline(self, baseline: Baseline, budget: int | None = None) -> Floats:
        if budget is None:
            return self._graded(run_at_once(self._batch, baseline))
        name, parameters = baseline  # Only the ledger knows how to keep a budget.
        return self.play(strategy_from({"strategy": name, **parameters}), Limits(budget=budget))

    def recorded(self, arm: str, budget: int | None = None) -> Floats:
        """A recorded run cannot be continued, so one that passes the budget stops there, with no answer."""
        most = budget or math.inf
        rows = [
            (
                right,
                right,
                min(run.tokens, most),
                min(run.wait, most),
                1,
                self._cost(row, min(run.tokens, most), 1),
            )
            for row in range(len(self.permutations))
            for run, grade in [self._run(row, arm)]
            for right in [grade * (run.tokens <= most)]
        ]
        return self._by_question(np.array(rows, float))

    def relative(self, scores: Floats) -> Floats:
        """Each question's mean score, with tokens and wait in its model's typical samples."""
        means: Floats = scores.mean(axis=1)
        means[:, [TOKENS, WAIT]] /= [[question.unit] for question in self.questions]
        return means

    def _cost(self, row: int, tokens: float, samples: int) -> float:
        """Of so many samples of the reference."""
        context = self.permutations[row].context
        return context.tiers[-1].cost(samples * context.prompt_tokens, tokens)

    def _run(self, row: int, arm: str) -> tuple[ArmRun, float]:
        """The arm's recorded run that a permutation gets, and its grade."""
        question = self.questions[row // self.repeats]
        run = question.arms[arm][self.permutations[row].repeat % len(question.arms[arm])]
        return run, run_grade(question, self.permutations[row], run)

    @cached_property
    def _batch(self) -> PermutationBatch:
        return batch_of(self.permutations, DEPTH)

    @cached_property
    def _grades(self) -> Floats:
        """`ACCURACY` and `EXPECTED`, by permutation and call. The last call stands for no answer."""
        grades = np.zeros((len(self.permutations), DEPTH + 1, 2))
        for start in range(0, len(grades), self.repeats):
            rows = slice(start, start + self.repeats)
            orders = np.array([permutation.order[:DEPTH] for permutation in self.permutations[rows]])
            for column, own in ((ACCURACY, self._right), (EXPECTED, self._expected)):
                grades[rows, : orders.shape[1], column] = np.take_along_axis(np.array(own[rows]), orders, 1)
        return grades

    def _graded(self, results: Integers) -> Floats:
        rows, (tokens, wait, samples, chosen) = np.arange(len(results)), results.T
        if not (
            saves := np.array([permutation.context.cancel_saves for permutation in self.permutations])
        ).all():
            tokens = np.where(saves, tokens, self._batch.lengths.cumsum(axis=1)[rows, samples - 1])
        cost = (self._prices * np.column_stack([tokens, samples])).sum(axis=1)
        return self._by_question(np.column_stack([self._grades[rows, chosen], tokens, wait, samples, cost]))

    @cached_property
    def _prices(self) -> Floats:
        """By permutation, what a token and what starting a sample costs."""
        return np.array(
            [(self._cost(row, 1, 0), self._cost(row, 0, 1)) for row in range(len(self.permutations))]
        )

    def _by_question(self, rows: Floats) -> Floats:
        return rows.reshape(len(self.questions), self.repeats, len(COLUMNS))


def mean_metrics(means: Floats, accuracy: int = ACCURACY) -> Metrics:
    """The mean over questions of `Bench.relative`, as a policy stores it."""
    mean = means.mean(axis=0)
    return Metrics(
        round(float(mean[accuracy]), 5), round(float(mean[TOKENS]), 3), round(float(mean[WAIT]), 3)
    )


def resampled(means: Floats, questions: Sequence[Question]) -> Floats:
    """A `bootstrap` of values by question. A question that several models answered is drawn as one."""
    return bootstrap(means, np.array([question.key for question in questions]))


@contextmanager
def rare_collections() -> Iterator[None]:
    """Replay keeps many small objects alive, and looking them over for cycles takes a third of its time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, 2, 2)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
