"""Each arm replayed once on each permutation of each question, so that a simulated request is a look-up."""

import itertools
import zlib
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Record, Sample
from thinkrate.estimators.stats.frontier import Floats
from thinkrate.policies.bandit.arms import Arm
from thinkrate.policies.bandit.selection import Draw
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.policies.episode import Strategy
from thinkrate.policies.policy import Policy
from thinkrate.router.learning.bandit.rewards import AUDIT_SAMPLES, ServedRequest
from thinkrate.router.replay.bench import EXPECTED, TOKENS, WAIT, Bench
from thinkrate.router.replay.datasets import Question
from thinkrate.router.replay.driver import Permutation, replay

RIGHT = "right"
"""The right answer, as a simulated user would send it."""


class Runs(Struct, frozen=True):
    """One strategy's episodes, by row."""

    right: NDArray[np.bool_]
    tokens: NDArray[np.int64]
    wait: NDArray[np.int64]
    answers: list[str | None]
    calls: list[tuple[tuple[int, int | None], ...]]
    """For each plain sample, when it started, and the tokens at which it was cancelled if it was."""


class ArmTable:
    """Row `r` is a permutation of question `r // repeats`."""

    def __init__(self, questions: Sequence[Question], policy: Policy, repeats: int) -> None:
        self.questions, self.policy, self.repeats = questions, policy, repeats
        self.difficulty = np.array([policy.difficulty(question.context) for question in questions])
        self.typical = np.repeat([question.context.typical or 1.0 for question in questions], repeats)
        self._orders = [_shuffled(question) for question in questions]
        self._samples = [_as_logged(question) for question in questions]
        orders = (
            Permutation(question.record.samples, question.groups, self._order(row), question.context)
            for number, question in enumerate(questions)
            for row in range(number * repeats, (number + 1) * repeats)
        )
        self._bench = Bench(questions, repeats, lambda question: question.correct, orders)
        self._runs: dict[str | CostWeights, Runs] = {}

    def runs(self, arm: Arm, weights: CostWeights) -> Runs:
        key = arm.name if arm.fixed else arm.weights(weights)
        if key not in self._runs:
            self._runs[key] = (
                self._replay(arm.strategy(self.policy, weights))
                if arm.replayable
                else self._recorded(arm.name)
            )
        return self._runs[key]

    def utility(self, arm: Arm, weights: CostWeights) -> NDArray[np.float64]:
        """The arm's expected utility on each question."""
        runs = self.runs(arm, weights)
        cost = (weights.price * runs.tokens + weights.wait_price * runs.wait) / self.typical
        means: NDArray[np.float64] = np.reshape(runs.right - cost, (-1, self.repeats)).mean(axis=1)
        return means

    def played(self, row: int, runs: Runs, draw: Draw) -> ServedRequest:
        """The request as the outcome log would hold it."""
        context = self.questions[row // self.repeats].context
        seen = [
            replace(sample, start=start) if stop is None else Sample(stop, end="cancelled", start=start)
            for (start, stop), sample in zip(runs.calls[row], self._in_order(row), strict=False)
        ]
        record = Record(str(row), seen, features=list(context.features), complete=False)
        spent, waited = int(runs.tokens[row]), int(runs.wait[row])
        return ServedRequest(
            record, draw, runs.answers[row], spent, waited, context.typical or 1.0, context.disagreement
        )

    def audited(self, row: int, played: ServedRequest) -> tuple[ServedRequest, int]:
        """The request once its audit has ended, and the tokens that the audit added."""
        own = played.record.samples
        samples = list(itertools.islice(self._in_order(row), max(AUDIT_SAMPLES, len(own))))
        added = sum(sample.tokens for sample in samples) - (played.tokens if own else 0)
        return replace(played, record=replace(played.record, samples=samples, complete=True)), added

    def _in_order(self, row: int) -> Iterator[Sample]:
        return map(self._samples[row // self.repeats].__getitem__, self._order(row))

    def _order(self, row: int) -> list[int]:
        """Rotations of one shuffle put every sample first equally often, which steadies the means."""
        order = self._orders[row // self.repeats]
        start = row % self.repeats * len(order) // self.repeats
        return order[start:] + order[:start]

    def _replay(self, strategy: Strategy) -> Runs:
        episodes = list(replay(strategy, self._bench.permutations))
        chosen = (episode.outcome.call if episode.outcome else None for episode in episodes)
        answers = [
            None if call is None else self._samples[row // self.repeats][self._order(row)[call.index]].answer
            for row, call in enumerate(chosen)
        ]
        calls = [
            tuple((c.start, c.tokens if c.state == "cancelled" else None) for c in episode.ledger.calls)
            for episode in episodes
        ]
        return Runs(*_columns(self._bench.score(episodes)), answers, calls)

    def _recorded(self, name: str) -> Runs:
        if missing := sum(name not in question.arms for question in self.questions):
            raise InputError(
                f"The arm {name!r} cannot be replayed from plain samples, and {missing} questions have no"
                f" recorded run of it. Add them with `thinkrate record --arm {name}`.",
                "arms",
            )
        right, tokens, wait = _columns(self._bench.recorded(name))
        return Runs(right, tokens, wait, [RIGHT if each else "wrong" for each in right], [()] * len(right))


def _columns(scores: Floats) -> tuple[NDArray[np.bool_], NDArray[np.int64], NDArray[np.int64]]:
    right, tokens, wait = (scores[:, :, column].ravel() for column in (EXPECTED, TOKENS, WAIT))
    return right > 0, tokens.astype(np.int64), wait.astype(np.int64)


def _shuffled(question: Question) -> list[int]:
    rng = np.random.default_rng(zlib.crc32(question.record.id.encode()))
    return list(map(int, rng.permutation(len(question.record.samples))))


def _as_logged(question: Question) -> list[Sample]:
    """Answers become opaque names, as they are in the log, where an update can only compare them."""
    return [
        replace(
            sample, answer=None if group is None else RIGHT if right else str(group), text=None, correct=None
        )
        for sample, group, right in zip(
            question.record.samples, question.groups, question.correct, strict=True
        )
    ]
