"""Train a policy. It keeps its predictor only if that beats the fixed races on held-out questions."""

import itertools
import json
import logging
from collections.abc import Sequence
from statistics import fmean, median_low

import numpy as np
from msgspec.structs import replace

from thinkrate.estimators.difficulty.prompts import FEATURE_VERSION
from thinkrate.estimators.errors import InputError
from thinkrate.estimators.stats import metrics
from thinkrate.estimators.stats.frontier import Floats
from thinkrate.policies.card import Card, Position
from thinkrate.policies.cost_weights import CEILING, EFFORTS, POSITIONS, CostWeights
from thinkrate.policies.policy import DEPTH, Policy, versioned
from thinkrate.router.files.policies import load_policy
from thinkrate.router.offline.progress import Progress
from thinkrate.router.offline.training.arms import AsServed, fit_arms
from thinkrate.router.offline.training.cascade import fit_cascades
from thinkrate.router.offline.training.cascade import verdict as cascade_verdict
from thinkrate.router.offline.training.check import Check, Fold, Lead, calibrate, fit_fold
from thinkrate.router.offline.training.confidence import fit_agreement, fit_labels
from thinkrate.router.offline.training.predictor import fit_predictor
from thinkrate.router.replay.bench import ACCURACY, EXPECTED, TOKENS, mean_metrics, rare_collections
from thinkrate.router.replay.datasets import Question, fingerprints, folds

MIN_QUESTIONS, MIN_SAMPLES = 10, 4
FOLDS = 3
SURE = 1.0
"""Standard errors by which the predictor must lead, with a third less data than it finally gets."""
MAX_SAMPLINGS = 20


logger = logging.getLogger(__name__)


@rare_collections()
def train(
    questions: Sequence[Question],
    *,
    sources: Sequence[str] = (),
    credit: str | None = None,
    progress: Progress = lambda *_: None,
) -> Policy:
    """With recordings of cascades alone, one model's votes are left to the shipped policy."""
    tiered, plain = ([q for q in questions if q.is_cascade == kind] for kind in (True, False))
    cascades = fit_cascades(tiered) if tiered else {}
    if tiered and not plain:
        policy, verdicts = load_policy(None), []
    else:
        plain = _usable(plain)
        policy = _train_votes(plain, progress)
        verdicts = [policy.card.verdict]
    seen = [*plain, *tiered]
    card = replace(
        policy.card,
        questions=len({question.key for question in seen}),
        samples=sum(len(question.groups) for question in seen),
        labelled=len({question.key for question in seen if question.labelled}),
        models=sorted({question.model for question in seen}),
        sampling=_samplings(seen),
        verdict=" ".join([*verdicts, *([cascade_verdict(cascades)] if cascades else [])]),
        sources=list(sources),
        credit=credit or policy.card.credit,
        fingerprints=fingerprints(seen),
    )
    return versioned(replace(policy, card=card, cascades=cascades))


def _train_votes(questions: Sequence[Question], progress: Progress) -> Policy:
    """Its card does not yet say what it was trained on."""
    depth = min(DEPTH, median_low(len(question.groups) for question in questions))
    sweep = [*EFFORTS.values(), *POSITIONS]
    steps, total = itertools.count(), 1 + FOLDS + len(sweep)

    def step() -> None:
        progress("Training", next(steps), total)

    step()
    predictor, importances = fit_predictor(questions)
    fitted, results = [], {}
    for kept, held in folds(questions, FOLDS):
        step()
        fitted.append(fit_fold(kept, held))
    check = Check(fitted, depth)
    for weights in sweep:
        step()
        if weights.ceiling is None:
            results[weights] = check.predicted(weights)
    expected, graded = check.lead(results, EXPECTED), check.lead(results, ACCURACY)
    better = expected.mean > SURE * expected.error and not graded.losses.exceeds(0)
    chances, shares = check.forecasts()
    card = Card(
        feature_version=FEATURE_VERSION,
        typical=round(fmean(question.context.typical or 1.0 for question in questions), 1),
        verdict=_verdict(expected, better=better),
        scores={"lead": expected.mean, "lead_error": expected.error, "graded_lead": graded.mean}
        | {"graded_lead_error": graded.error, **_forecast_scores(chances, shares)},
        curve=[],
        fixed=check.fixed(),
        calibration=metrics.reliability(chances[:, 0], shares[:, 0]) if better else [],
        importances=importances if better else {},
    )
    policy = Policy(
        version="",
        efforts=EFFORTS,
        sweep=POSITIONS,
        predictor=replace(predictor, calibration=calibrate(chances, shares)) if better else None,
        races=check.races,
        arms=list(fit_arms(questions)),
        disagreement=round(float(shares[:, 0].mean()), 4),
        agreement=fit_agreement(questions),
        labels=fit_labels(questions),
        card=card,
    )
    if policy.arms and _held_out(policy, check, EFFORTS["medium"], depth)[:, TOKENS].mean() > CEILING:
        policy = replace(policy, arms=[replace(arm, dear=arm.tokens > CEILING) for arm in policy.arms])
    for weights in sweep:
        if policy.arms or not better or weights not in results:
            results[weights] = _held_out(policy, check, weights, depth)
    curve = sorted(
        (Position(weights, mean_metrics(own)) for weights, own in results.items()),
        key=lambda p: p.result.tokens,
    )
    policy = replace(policy, card=replace(card, curve=curve))
    step()
    return policy


def _usable(questions: Sequence[Question]) -> list[Question]:
    if (count := len({question.key for question in questions})) < MIN_QUESTIONS:
        raise InputError(
            f"Too few questions: the traces hold {count}, and training needs {MIN_QUESTIONS}. "
            "A few hundred make a good policy."
        )
    deep = [question for question in questions if len(question.groups) >= MIN_SAMPLES]
    if (count := len({question.key for question in deep})) < MIN_QUESTIONS:
        raise InputError(
            f"Too few samples: training needs {MIN_QUESTIONS} questions with {MIN_SAMPLES} or more each, and "
            f"the traces hold {count}. Record more with `thinkrate record --samples 16`."
        )
    if all(question.majority is None for question in deep):
        raise InputError("No finished sample has an `answer`, so there is no vote to learn from.")
    if len(deep) < len(questions):
        logger.warning(
            "Left out %d records with fewer than %d samples", len(questions) - len(deep), MIN_SAMPLES
        )
    return deep


def _held_out(policy: Policy, check: Check, weights: CostWeights, depth: int) -> Floats:
    """What a policy of this make gives where its parts were fitted without the question."""
    dear = {arm.name for arm in policy.arms if arm.dear}

    def own(fold: Fold) -> Policy:
        arms = [replace(arm, dear=arm.name in dear) for arm in fold.arms]
        return replace(policy, predictor=policy.predictor and fold.predictor, arms=arms)

    play = check.play if weights.ceiling is None else check.serve
    return play(lambda fold: AsServed(own(fold), weights, depth))


def _forecast_scores(chances: Floats, shares: Floats) -> dict[str, float]:
    scores = {}
    for when, column in (("before", 0), ("after_one", 1)):
        bins = metrics.reliability(chances[:, column], shares[:, column])
        scores[f"calibration_error_{when}"] = metrics.calibration_error(bins)
        differed = shares[:, [column]] > np.linspace(0.025, 0.975, 20)
        if (auc := metrics.auc(np.repeat(chances[:, column], 20), differed.ravel())) is not None:
            scores[f"auc_{when}"] = auc
    return scores


def _samplings(questions: Sequence[Question]) -> list[dict[str, object]]:
    distinct = {json.dumps(q.record.sampling, sort_keys=True) for q in questions if q.record.sampling}
    return [json.loads(text) for text in sorted(distinct)[:MAX_SAMPLINGS]]


def _verdict(lead: Lead, *, better: bool) -> str:
    found = f"{100 * lead.mean:+.2f} ± {100 * lead.error:.2f} points of agreement at equal cost"
    if better:
        return f"On held-out questions the predictor beat the best fixed races, by {found}."
    return (
        f"The predictor was not shown to beat the fixed races ({found}), so the best race at each price runs."
    )
