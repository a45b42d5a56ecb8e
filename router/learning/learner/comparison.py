"""Whether a candidate policy is no worse than the serving one, on questions that neither has seen."""

from collections.abc import Sequence

from msgspec.structs import astuple

from thinkrate.estimators.stats.frontier import Floats, interval
from thinkrate.estimators.stats.interval import Interval
from thinkrate.policies.policy import Policy
from thinkrate.router.learning.versions.releases import EffortComparison, Evidence
from thinkrate.router.replay.bench import ACCURACY, TOKENS, Bench, resampled
from thinkrate.router.replay.datasets import Question

REPEATS = 8
LEVEL = 0.9
FEWEST = 100
"""Held-out questions below which nothing is judged to be no worse."""
ACCURACY_MARGIN = 0.01
SPEND_MARGIN = 0.05
"""How much worse the far end of each interval may be."""


def compare(candidate: Policy, serving: Policy, questions: Sequence[Question]) -> Evidence:
    """Both replay the same permutations at each effort, and the intervals resample questions."""
    bench, efforts = Bench(questions, REPEATS), {}
    for effort in serving.efforts:
        ours, theirs = (
            resampled(bench.play(policy.auto(policy.efforts[effort])).mean(axis=1), questions)
            for policy in (candidate, serving)
        )
        spend = ours[:, TOKENS].clip(1) / theirs[:, TOKENS].clip(1) - 1
        efforts[effort] = EffortComparison(_difference((ours - theirs)[:, ACCURACY]), _difference(spend))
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


def _difference(estimates: Floats) -> Interval:
    return Interval(*(round(each, 5) for each in astuple(interval(estimates, LEVEL))))


def _doubts(effort: str, comparison: EffortComparison) -> list[str]:
    accuracy, spend, doubts = comparison.accuracy, comparison.spend, []
    if accuracy.low < -ACCURACY_MARGIN or accuracy.high < 0:
        doubts.append(f"at effort {effort} it may lose {-100 * accuracy.low:.1f} points")
    if spend.high > SPEND_MARGIN or spend.low > 0:
        doubts.append(f"at effort {effort} it may spend {spend.high:.1%} more")
    return doubts
