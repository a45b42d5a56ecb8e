"""Whether a candidate policy is no worse than the serving one, on questions that neither has seen."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from thinkrate.estimators.stats.interval import Interval
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.policies.policy import Policy
from thinkrate.router.learning.releases import EffortComparison, Evidence
from thinkrate.router.replay.datasets import Question, is_right, permutations
from thinkrate.router.replay.driver import replay

REPEATS = 8
RESAMPLES = 2000
FEWEST = 100
"""Held-out questions below which nothing is judged to be no worse."""
ACCURACY_MARGIN = 0.01
SPEND_MARGIN = 0.05
"""How much worse the far end of each interval may be."""

Floats = NDArray[np.float64]


def compare(candidate: Policy, serving: Policy, questions: Sequence[Question]) -> Evidence:
    """Both replay the same deals at each effort, and the intervals resample questions."""
    picks = np.random.default_rng(0).integers(len(questions), size=(RESAMPLES, len(questions)))
    efforts = {}
    for effort, weights in serving.efforts.items():
        ours, theirs = (
            _results(candidate, candidate.efforts[effort], questions),
            _results(serving, weights, questions),
        )
        gain, spent = ours - theirs, theirs[:, 1]
        efforts[effort] = EffortComparison(
            _difference(gain[:, 0].mean(), gain[picks, 0].mean(axis=1)),
            _difference(
                gain[:, 1].mean() / spent.mean(), gain[picks, 1].mean(axis=1) / spent[picks].mean(axis=1)
            ),
        )
    doubts = [doubt for effort, comparison in efforts.items() for doubt in _doubts(effort, comparison)]
    if serving.arms:
        doubts = [f"{serving.version} runs recorded arms, which audits cannot replay"]
    if len(questions) < FEWEST:
        doubts = [f"{FEWEST} are needed"]
    finding = (
        f"Not shown to be no worse than {serving.version}" if doubts else f"No worse than {serving.version}"
    )
    verdict = (
        f"{finding} on {len(questions):,} held-out questions{': ' if doubts else ''}{'; '.join(doubts)}."
    )
    return Evidence(serving.version, len(questions), efforts, not doubts, verdict)


def _results(policy: Policy, weights: CostWeights, questions: Sequence[Question]) -> Floats:
    """Each question's mean accuracy and tokens."""
    dealt, rows = list(permutations(questions, REPEATS)), []
    for place, (episode, deal) in enumerate(zip(replay(policy.auto(weights), dealt), dealt, strict=True)):
        call = episode.outcome.call if episode.outcome else None
        right = is_right(questions[place // REPEATS], deal, place % REPEATS, call)
        rows.append((right, max(episode.ledger.spent, 1)))
    means: Floats = np.array(rows, float).reshape(len(questions), REPEATS, 2).mean(axis=1)
    return means


def _difference(value: float, resampled: Floats) -> Interval:
    return Interval(*(round(float(each), 5) for each in (value, *np.quantile(resampled, [0.05, 0.95]))))


def _doubts(effort: str, comparison: EffortComparison) -> list[str]:
    accuracy, spend, doubts = comparison.accuracy, comparison.spend, []
    if accuracy.low < -ACCURACY_MARGIN or accuracy.high < 0:
        doubts.append(f"at effort {effort} it may lose {-100 * accuracy.low:.1f} points")
    if spend.high > SPEND_MARGIN or spend.low > 0:
        doubts.append(f"at effort {effort} it may spend {spend.high:.1%} more")
    return doubts
