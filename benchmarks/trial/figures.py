"""A trial's result. The reference is one sample of the last tier, and costs are multiples of its cost.

reference, accuracy   The share of right answers with no router, and with it, in percent
points, cost          The accuracy gained over the reference, and what was paid
first_pass_cost       What was paid for the first pass that a router saw, scored or not
pays_after            For each router, the requests after which its whole bill stayed below the reference's
agreement             How often the answer was the reference's, in percent
wait                  The mean latency, in replies of the reference. Rough: all tiers run at one speed
failed                Requests that got an error, or a reply that no model gave
report_error          The saving that `thinkrate report` claims less the engine's, in points; the worse half's
worst_class           The points of the true class that loses most
confidence            Its AUC against being right, and its mean gap from accuracy over ten bins
votes, tiers          Each fixed vote, or each tier alone
hindsight_cost        The cheapest mix of fixed rules within half a point of the reference
vs_tuned              The cheapest mix of fixed rules with the router's accuracy, over the router's cost
"""

from collections import defaultdict
from statistics import fmean

from benchmarks.trial import baselines
from benchmarks.trial.baselines import Rule, Score
from benchmarks.trial.client import Outcome
from benchmarks.trial.engine import REPLY_SECONDS
from benchmarks.trial.run import Split
from benchmarks.workload import Json, Workload

HALF_A_POINT = 0.005
BINS = 10


def figures(workload: Workload, passes: int, splits: list[Split]) -> Json:
    scores = baselines.score(workload, baselines.rules_for(workload), passes)
    reference = scores[baselines.alone(workload, workload.reference)]
    result = {"reference": _percent(reference.accuracy)} | _fixed(workload, scores, reference)
    return result | _served(splits, scores, reference) if splits else result


def _fixed(workload: Workload, scores: dict[Rule, Score], reference: Score) -> Json:
    if not workload.is_cascade:
        votes = {rule.counts[0]: score for rule, score in scores.items() if rule.lead is None}
        return {"votes": {str(size): _shown(score, reference) for size, score in votes.items() if size > 2}}
    tiers = {tier: _shown(scores[baselines.alone(workload, tier)], reference) for tier in workload.tiers}
    hindsight = baselines.cheapest(scores.values(), reference.accuracy - HALF_A_POINT)
    return {"tiers": tiers, "hindsight_cost": round(hindsight / reference.cost, 3)}


def _served(splits: list[Split], scores: dict[Rule, Score], reference: Score) -> Json:
    passes = [each for split in splits for each in split.scored]
    outcomes = [outcome for each in passes for outcome in each.outcomes]
    ours = Score(sum(each.spent for each in passes) / len(outcomes), fmean(each.right for each in outcomes))
    tuned = baselines.cheapest(scores.values(), ours.accuracy)
    first = sum(split.first.spent for split in splits) / sum(split.first.reference_cost for split in splits)
    result = _shown(ours, reference) | {
        "points": _percent(ours.accuracy - reference.accuracy),
        "first_pass_cost": round(first, 3),
        "agreement": _percent(fmean(each.agrees for each in outcomes)),
        "vs_tuned": tuned and round(tuned / ours.cost, 2),
        "wait": round(fmean(each.seconds for each in outcomes) / REPLY_SECONDS, 1),
        "failed": sum(each.grade is None for each in outcomes),
    }
    if errors := [split.report_error for split in splits if split.report_error is not None]:
        result["report_error"] = _percent(max(errors, key=abs))
        result["pays_after"] = [split.pays_after for split in splits]
    if all(each.question.label is not None for each in outcomes):
        result["worst_class"] = _percent(_worst_class(outcomes))
    stated = [each for each in outcomes if each.confidence is not None]
    if {each.right for each in stated} == {True, False}:
        result["confidence"] = _confidence(stated)
    return result


def _worst_class(outcomes: list[Outcome]) -> float:
    gains = defaultdict(list)
    for each in outcomes:
        gains[each.question.label].append(each.right - each.reference.right)
    return min(map(fmean, gains.values()))


def _confidence(outcomes: list[Outcome]) -> Json:
    from sklearn.metrics import roc_auc_score

    gaps: dict[int, float] = defaultdict(float)
    for each in outcomes:
        gaps[min(int(each.confidence * BINS), BINS - 1)] += each.confidence - each.right
    auc = roc_auc_score([each.right for each in outcomes], [each.confidence for each in outcomes])
    error = sum(map(abs, gaps.values())) / len(outcomes)
    return {"auc": round(float(auc), 3), "calibration_error": round(error, 3)}


def _shown(score: Score, reference: Score) -> Json:
    return {"accuracy": _percent(score.accuracy), "cost": round(score.cost / reference.cost, 3)}


def _percent(share: float) -> float:
    return round(100 * share, 1)
