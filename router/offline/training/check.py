"""Cross-validate by question: what the predictor, the arms and the fixed races give on unseen questions."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from random import Random
from statistics import fmean

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from scipy.optimize import linprog
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from thinkrate.estimators.difficulty.predictor import Predictor
from thinkrate.estimators.stats.frontier import Floats
from thinkrate.policies.auto.fallback import Measured
from thinkrate.policies.auto.outcome import Depth
from thinkrate.policies.auto.recorded_arms import RecordedArm
from thinkrate.policies.auto.strategy import Auto, state_after
from thinkrate.policies.cost_weights import CostWeights, Metrics
from thinkrate.policies.episode import Episode, Strategy
from thinkrate.policies.guard.losses import Losses
from thinkrate.policies.observation import Observation, ObservedCall
from thinkrate.policies.task_stats import TaskStats
from thinkrate.router.offline.training.arms import fit_arms
from thinkrate.router.offline.training.predictor import fit_predictor
from thinkrate.router.offline.training.reading import values
from thinkrate.router.replay.baselines import FINISHES, VOTES, races
from thinkrate.router.replay.bench import EXPECTED, TOKENS, WAIT, Bench, mean_metrics
from thinkrate.router.replay.datasets import Question
from thinkrate.router.replay.driver import replay

EPISODES, MOST_REPEATS = 3600, 16
"""Episodes of each setting, where the questions are few; and the most of one question."""
STEADIEST = 0.012
TOGETHER = 32
"""Episodes that are replayed at once, where each learns from those before it."""
PROBES = 3
"""The difficulty is calibrated before any sample, after one, and after two."""


class Fold(Struct, frozen=True):
    """What was fitted without some questions, and those questions."""

    predictor: Predictor
    arms: list[RecordedArm]
    bench: Bench


class Lead(Struct, frozen=True):
    """By how much the predictor's accuracy beat the races' at equal cost, over all cost weights."""

    mean: float
    error: float
    losses: Losses
    """The same by question, with its sign turned, for the guard's tests."""


def fit_fold(kept: Sequence[Question], held: Sequence[Question]) -> Fold:
    predictor, _ = fit_predictor(kept)
    repeats = min(MOST_REPEATS, math.ceil(EPISODES / (len(kept) + len(held))))
    bench = Bench(held, repeats, lambda question: values(question, predictor.reading))
    return Fold(predictor, list(fit_arms(kept)), bench)


class Check:
    """Arrays here have a row for each question, in the order of the folds."""

    def __init__(self, folds: Sequence[Fold], depth: int) -> None:
        self._folds, self._depth = folds, depth
        self._questions = [question for fold in folds for question in fold.bench.questions]
        self._races = {shape: self._race(*shape) for shape in races(depth)}
        self.races = [Measured(*shape, mean_metrics(own, EXPECTED)) for shape, own in self._races.items()]

    def play(self, strategy: Callable[[Fold], Strategy]) -> Floats:
        return np.concatenate([fold.bench.relative(fold.bench.play(strategy(fold))) for fold in self._folds])

    def serve(self, strategy: Callable[[Fold], Strategy]) -> Floats:
        """As `play`, but each model is one task that learns as it goes, which an effort's ceiling needs."""
        stats: defaultdict[str, TaskStats] = defaultdict(TaskStats)
        scores = (fold.bench.score(_served(fold.bench, strategy(fold), stats)) for fold in self._folds)
        return np.concatenate([f.bench.relative(own) for f, own in zip(self._folds, scores, strict=True)])

    def predicted(self, weights: CostWeights) -> Floats:
        return self.play(lambda fold: Auto(fold.predictor, weights, Depth(self._depth)))

    def lead(self, results: dict[CostWeights, Floats], accuracy: int) -> Lead:
        """Against the best mix of races that spends no more, and where the wait is priced waits no longer.

        The mix is chosen on these very questions, which can only favour it.
        """
        rivals = np.array(list(self._races.values()))
        means, leads = rivals.mean(axis=1), []
        for weights, own in results.items():
            costs = [TOKENS, WAIT] if weights.wait_price else [TOKENS]
            ones = np.ones((1, len(means)))
            mix = linprog(-means[:, EXPECTED], means[:, costs].T, own[:, costs].mean(axis=0), ones, [1])
            if mix.success:
                # What a question costs beyond the mix is charged at the mix's own rates of exchange.
                more = own - np.tensordot(mix.x, rivals, 1)
                charge = more[:, costs] @ mix.ineqlin.marginals
                leads.append(more[:, accuracy] + charge - charge.mean())
        if not leads:
            return Lead(0.0, 0.0, Losses(np.zeros(0)))
        # High prices give the noisiest leads, so each position counts by its precision.
        each = np.average(leads, axis=0, weights=1 / np.maximum(np.std(leads, axis=1), STEADIEST))
        members = np.unique([question.key for question in self._questions], return_inverse=True)[1]
        by_question = np.bincount(members, each - each.mean())
        losses = Losses(-np.bincount(members, each) / np.bincount(members))
        return Lead(float(each.mean()), float(np.linalg.norm(by_question) / len(each)), losses)

    def fixed(self) -> dict[str, dict[str, Metrics]]:
        finishes, votes = (sorted({min(size, self._depth) for size in sizes}) for sizes in (FINISHES, VOTES))
        return {
            "single": {"samples 1": mean_metrics(self._races[1, 1, 0])},
            "first_finish": {f"samples {n}": mean_metrics(self._race(1, n, n)) for n in finishes},
            "vote": {f"samples {n}": mean_metrics(self._race(n + 1, n, 0, wait=True)) for n in votes},
            "race": {
                f"lead {lead}, samples {samples}, spare 0": mean_metrics(own)
                for (lead, samples, spare), own in self._races.items()
                if lead > 1 and not spare
            },
        }

    def forecasts(self) -> tuple[Floats, Floats]:
        """By question and by `PROBES`: the forecast difficulty, and the share of later samples to differ."""
        chances = []
        for fold in self._folds:
            rows = [row for question in fold.bench.questions for row in _probed(question, fold.predictor)]
            chances += [forecast.difficulty for forecast in fold.predictor.predict(rows)]
        shares = [[1 - fmean(q.agrees[seen:] or q.agrees) for seen in range(PROBES)] for q in self._questions]
        return np.reshape(chances, (-1, PROBES)), np.array(shares)

    def _race(self, lead: int, samples: int, spare: int, *, wait: bool = False) -> Floats:
        return np.concatenate(
            [fold.bench.relative(fold.bench.race(lead, samples, spare, wait=wait)) for fold in self._folds]
        )


def _served(bench: Bench, strategy: Strategy, stats: defaultdict[str, TaskStats]) -> list[Episode]:
    count, episodes = len(bench.permutations), {}
    order = Random(0).sample(range(count), count)
    for start in range(0, count, TOGETHER):
        rows = order[start : start + TOGETHER]
        tasks = [stats[bench.questions[row // bench.repeats].model] for row in rows]
        shuffled = [bench.permutations[row] for row in rows]
        shuffled = [
            replace(d, context=replace(d.context, stats=own)) for d, own in zip(shuffled, tasks, strict=True)
        ]
        for row, own, episode in zip(rows, tasks, replay(strategy, shuffled), strict=True):
            calls = [ObservedCall(0, c.group, c.tokens, 0, c.state, c.start) for c in episode.ledger.calls]
            spend = episode.outcome.spend if episode.outcome else None
            own.observe(Observation(calls=calls, chosen=None, tiers=(), spend=spend))
            episodes[row] = episode
    return [episodes[row] for row in range(count)]


def calibrate(chances: Floats, shares: Floats) -> tuple[float, float]:
    """Platt's scaling: the slope and intercept for the log odds."""
    if not 0 < shares.mean() < 1:
        return 1.0, 0.0
    log_odds = np.tile(logit(chances.clip(1e-6, 1 - 1e-6)).ravel(), 2)[:, None]
    outcomes, weights = np.repeat([1, 0], chances.size), np.concatenate([shares, 1 - shares], axis=None)
    fitted = LogisticRegression(C=10).fit(log_odds, outcomes, sample_weight=weights)
    return round(float(fitted.coef_[0, 0]), 4), round(float(fitted.intercept_[0]), 4)


def _probed(question: Question, predictor: Predictor) -> Iterator[list[float]]:
    state = state_after((), predictor.reading, question.context)
    for seen in range(PROBES):
        yield state.row(())
        if seen < len(question.groups):
            sample = question.record.samples[seen]
            state.add(sample.tokens, question.groups[seen], sample.answer, sample.signals)
