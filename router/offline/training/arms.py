"""Learn for which prompts a recorded arm beats plain samples."""

import logging
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np
from msgspec import Struct

from thinkrate.estimators.errors import InputError
from thinkrate.policies.auto.recorded_arms import RecordedArm
from thinkrate.policies.bandit.arms import AUTO, arm_options
from thinkrate.policies.bandit.recorded import RunRecorded, favoured
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.policies.episode import Episode, Flow
from thinkrate.policies.policy import Policy
from thinkrate.router.offline.training.reading import MIN_PROMPTS, has_prompt, regress
from thinkrate.router.replay.bench import ACCURACY, TOKENS, WAIT, Bench
from thinkrate.router.replay.datasets import Question

RIVALS = ((1, 4, 0), (2, 6, 0), (3, 24, 1))
"""The (lead, samples, spare) of races that stand for plain sampling, from cheap to dear."""
REPEATS = 8
ERRORS = 3.0
"""Standard errors by which an arm must lead, as it is judged afresh on every prompt."""

logger = logging.getLogger(__name__)


class AsServed(Struct, frozen=True):
    """`auto` with its recorded arms, chosen as a router chooses them before it has any feedback."""

    policy: Policy
    weights: CostWeights
    samples: int

    def run(self, episode: Episode) -> Flow:
        plain, budget = self.policy.auto(self.weights, self.samples), episode.ledger.limits.budget
        arm = favoured(self.policy.arms, episode.context, self.weights, self.samples, budget)
        return (plain if arm is None else RunRecorded(arm, plain)).run(episode)


def fit_arms(questions: Sequence[Question]) -> Iterator[RecordedArm]:
    for name in sorted({name for question in questions for name in question.arms}):
        own = [question for question in questions if name in question.arms and has_prompt(question)]
        try:
            options = arm_options(name)
        except InputError as error:
            logger.warning("Left out an arm: %s", error)
            continue
        if options["strategy"] == AUTO or (count := len({question.key for question in own})) < MIN_PROMPTS:
            continue
        bench, runs = Bench(own, REPEATS), np.array([_mean_run(question, name) for question in own])
        leads = np.hstack(
            [runs - bench.relative(bench.race(*rival))[:, [ACCURACY, TOKENS, WAIT]] for rival in RIVALS]
        )
        model = regress(own, leads, word_weight=1.0)
        misses = leads - np.array([model(question.context.features) for question in own])
        yield RecordedArm(
            name=name,
            options=options,
            tokens=float(runs[:, 1].mean()),
            leads=model,
            error=float(ERRORS * misses[:, ::3].std(axis=0).max() / np.sqrt(count)),
        )


def _mean_run(question: Question, name: str) -> tuple[float, float, float]:
    runs, typical = question.arms[name], question.context.typical or 1.0
    return (
        fmean(run.correct for run in runs),
        fmean(run.tokens for run in runs) / typical,
        fmean(run.wait for run in runs) / typical,
    )
