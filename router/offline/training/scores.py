"""What ways of answering give on each question, by replay."""

from collections.abc import Sequence

import numpy as np

from thinkrate.estimators.difficulty.features import FeatureModel
from thinkrate.estimators.stats.frontier import Floats
from thinkrate.policies.cost_weights import Metrics
from thinkrate.policies.episode import Strategy
from thinkrate.policies.policy import DEPTH
from thinkrate.router.offline.training.reading import values
from thinkrate.router.replay.datasets import Question, is_right, permutations
from thinkrate.router.replay.driver import replay
from thinkrate.router.replay.race_arrays import batch_of, race

ACCURACY, EXPECTED, TOKENS, WAIT = range(4)
"""The columns of a question's mean result. `EXPECTED` is accuracy by `values`, which has far less noise."""


class Bench:
    """Questions, dealt once so that everything is compared on the same orders."""

    def __init__(
        self, questions: Sequence[Question], repeats: int, reading: FeatureModel | None = None
    ) -> None:
        self.questions, self._repeats = questions, repeats
        self._deals = list(permutations(questions, repeats))
        self._batch = batch_of(self._deals, DEPTH)
        self._typical = np.array([deal.context.typical or 1.0 for deal in self._deals])
        # By deal and call; the last column stands for no answer.
        self._grades = np.zeros((len(self._deals), DEPTH + 1, 2))
        for number, question in enumerate(questions):
            grades = np.column_stack([question.correct, values(question, reading or FeatureModel())])
            for row in range(number * repeats, (number + 1) * repeats):
                order = self._deals[row].order[:DEPTH]
                self._grades[row, : len(order)] = grades[order]

    def race(self, lead: int, samples: int, spare: int, *, wait: bool = False) -> Floats:
        tokens, clock, _, chosen = race(self._batch, lead, samples, spare, wait=wait).T
        return self._means(self._grades[np.arange(len(chosen)), chosen], tokens, clock)

    def play(self, strategy: Strategy) -> Floats:
        results = []
        for row, episode in enumerate(replay(strategy, self._deals)):
            call = episode.outcome.call if episode.outcome else None
            number, repeat = divmod(row, self._repeats)
            right = is_right(self.questions[number], self._deals[row], repeat, call)
            expected = self._grades[row, call.index, EXPECTED] if call and call.spec.arm is None else right
            results.append((right, expected, episode.ledger.spent, episode.ledger.clock))
        table = np.array(results, float)
        return self._means(table[:, :TOKENS], table[:, TOKENS], table[:, WAIT])

    def _means(self, grades: Floats, tokens: Floats, clock: Floats) -> Floats:
        table = np.column_stack([grades, tokens / self._typical, clock / self._typical])
        means: Floats = table.reshape(len(self.questions), self._repeats, -1).mean(axis=1)
        return means


def mean_metrics(results: Floats, accuracy: int = ACCURACY) -> Metrics:
    means = results.mean(axis=0)
    return Metrics(
        round(float(means[accuracy]), 5), round(float(means[TOKENS]), 3), round(float(means[WAIT]), 3)
    )
