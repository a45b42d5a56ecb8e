"""Whether a candidate policy is no worse than the serving one, on questions that neither has seen."""

from collections.abc import Sequence

from msgspec.structs import astuple

from thinkrate.estimators.stats.frontier import Floats, interval
from thinkrate.estimators.stats.interval import Interval
from thinkrate.policies.guard.losses import MARGINS, Losses
from thinkrate.policies.policy import Policy
from thinkrate.router.learning.versions.releases import EffortComparison, Evidence
from thinkrate.router.replay.bench import ACCURACY, TOKENS, Bench, resampled
from thinkrate.router.replay.datasets import Question

REPEATS = 8
LEVEL = 0.9
SPEND_MARGIN = 0.05
"""How much more the far end of the interval may spend."""


def compare(candidate: Policy, serving: Policy, questions: Sequence[Question]) -> Evidence:
    """Both replay the same permutations at each effort, and the intervals resample questions."""
    bench, efforts, objections = Bench(questions, REPEATS), {}, list[str]()
    for effort in serving.efforts:
        played = [bench.play(each.auto(each.efforts[effort])).mean(axis=1) for each in (candidate, serving)]
        ours, theirs = (resampled(means, questions) for means in played)
        spend = _difference(ours[:, TOKENS].clip(1) / theirs[:, TOKENS].clip(1) - 1)
        efforts[effort] = EffortComparison(_difference((ours - theirs)[:, ACCURACY]), spend)
        objections += _objections(effort, Losses((played[1] - played[0])[:, ACCURACY]), spend)
    if serving.arms:
        objections = [f"{serving.version} runs recorded arms, which audits cannot replay"]
    finding = f"worse than {serving.version} on {len(questions):,} held-out questions"
    verdict = f"Not shown to be no {finding}: {'; '.join(objections)}." if objections else f"No {finding}."
    return Evidence(serving.version, len(questions), efforts, not objections, verdict)


def _difference(estimates: Floats) -> Interval:
    return Interval(*(round(each, 5) for each in astuple(interval(estimates, LEVEL))))


def _objections(effort: str, losses: Losses, spend: Interval) -> list[str]:
    """A loss that is shown counts however small, or promotions could give up a margin each."""
    margin, objections = MARGINS[effort], []
    if losses.exceeds(0):
        objections.append(f"at effort {effort} it loses {100 * losses.mean:.1f} points")
    elif not losses.passes(margin):
        objections.append(f"at effort {effort} a loss of {margin:.0%} is not ruled out")
    if spend.high > SPEND_MARGIN or spend.low > 0:
        objections.append(f"at effort {effort} it may spend {spend.high:.1%} more")
    return objections
