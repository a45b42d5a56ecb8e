"""Learn to read a prompt and a sample: the linear models whose outputs the trees take in."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from random import Random
from statistics import fmean

import numpy as np
from scipy.optimize import minimize
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import StandardScaler

from thinkrate.estimators.difficulty.features import FeatureModel, Linear, Signal
from thinkrate.estimators.difficulty.prompts import PROMPT_FEATURES, SHAPE_FEATURES
from thinkrate.estimators.difficulty.signals import LOGPROB_SIGNALS, TEXT_SIGNALS
from thinkrate.estimators.stats.frontier import Floats
from thinkrate.router.replay.datasets import Question

MIN_PROMPTS = 16
MIN_SIGNALLED = 20
"""Questions whose samples must have a signal before it is learned from."""
WORD_WEIGHT = 0.35
"""Scales the hashed words against the shape, so that they need more evidence to count."""
VOTE_SIZES = (2, 3, 4, 6, 8, 12, 20, 40)
LONGER = 0.3
"""The trust in length from which longer samples are favoured. Below it, length only settles ties."""


def has_prompt(question: Question) -> bool:
    return len(question.context.features) == len(PROMPT_FEATURES)


def fit_reading(questions: Sequence[Question]) -> FeatureModel:
    signals = tuple(_signals(questions))
    return FeatureModel(fit_prompt(questions), signals, _trust(questions, FeatureModel(signals=signals)))


def fit_prompt(questions: Sequence[Question]) -> Linear | None:
    known = list(filter(has_prompt, questions))
    if len({question.key for question in known}) < MIN_PROMPTS:
        return None
    return regress(known, np.array([(np.log(mean_length(q)), 1 - fmean(q.agrees)) for q in known]))


def regress(questions: Sequence[Question], targets: Floats, word_weight: float = WORD_WEIGHT) -> Linear:
    """Ridge regression on prompt features. A question counts once, however many models answered it."""
    _, firsts, members = np.unique([q.key for q in questions], return_index=True, return_inverse=True)
    means = np.stack([np.bincount(members, column) / np.bincount(members) for column in targets.T], axis=1)
    features = np.array([questions[index].context.features for index in firsts])
    scaler = StandardScaler().fit(features)
    scale = np.maximum(scaler.scale_, 0.05)
    scale[len(SHAPE_FEATURES) :] /= word_weight
    ridge = RidgeCV(np.logspace(0, 4, 9), alpha_per_target=True).fit((features - scaler.mean_) / scale, means)
    weights = ridge.coef_ / scale
    return Linear(weights.round(7).tolist(), (ridge.intercept_ - weights @ scaler.mean_).round(7).tolist())


def mean_length(question: Question) -> float:
    """In typical samples."""
    return max(1.0, fmean(s.tokens for s in question.record.samples)) / (question.context.typical or 1.0)


def values(question: Question, reading: FeatureModel) -> list[float]:
    """Each sample's chance of being right, taken as its answer's share of the weighted vote of them all.

    It reads no label. Unlike agreement with the winner, it counts a narrow win as little, so the policy
    learns not to pay for one.
    """
    groups, traits = _ballots(question, reading)
    if not (voted := groups >= 0).any():
        return [0.0] * len(groups)
    members, candidates = _candidates(groups[voted], traits[voted])
    odds = np.exp(candidates @ (1, *reading.trust))
    chances = np.zeros(len(groups))
    chances[voted] = (odds / odds.sum())[members]
    return list(map(float, chances))


def _signals(questions: Sequence[Question]) -> Iterator[Signal]:
    seen = defaultdict(list)
    for question in questions:
        own = defaultdict(list)
        for sample in question.record.samples:
            for name, value in (sample.signals or {}).items():
                own[name].append(value)
        for name, found in own.items():
            seen[name].append(found)
    for name in (*TEXT_SIGNALS, *LOGPROB_SIGNALS):
        if len(seen[name]) >= MIN_SIGNALLED:
            every = np.concatenate(seen[name])
            every = every[np.isfinite(every)]
            if len(every) and (scale := float(every.std())) > 1e-6:
                yield Signal(name, float(every.mean()), scale)


def _trust(questions: Sequence[Question], reading: FeatureModel) -> tuple[float, ...]:
    """Fit which of a split vote's answers is right (a conditional logit), as weights beside log votes."""
    start = np.array([1, *[0] * (2 + len(reading.signals))], float)
    contests = list(_contests(questions, reading))
    if not contests:
        return tuple(start[1:].tolist())
    candidates, right = (np.concatenate(part) for part in zip(*contests, strict=True))
    contest = np.repeat(np.arange(len(contests)), [len(each) for _, each in contests])
    # A signal is in standard deviations, so its weight should be smaller than that of a log or a flag.
    stiffness = len(VOTE_SIZES) * np.array([1, 1, 1, *[4] * len(reading.signals)])

    def loss(weights: Floats) -> tuple[float, Floats]:
        scores, moved = candidates @ weights, weights - start
        totals = np.bincount(contest, odds := np.exp(scores))
        value = np.log(totals).sum() - scores @ right + moved @ (stiffness * moved)
        return value, (odds / totals[contest] - right) @ candidates + 2 * stiffness * moved

    fitted = minimize(loss, start, jac=True, method="L-BFGS-B").x
    length, *others = (fitted[1:] / max(fitted[0], 1.0)).round(4).tolist()
    return (length if length >= LONGER else 0.0, *others)


def _contests(questions: Sequence[Question], reading: FeatureModel) -> Iterator[tuple[Floats, Floats]]:
    """Split votes of several sizes that hold a right answer: the candidates, and which is right."""
    random = Random(0)
    for question in questions:
        if len(set(question.groups) - {None}) < 2:
            continue
        groups, traits = _ballots(question, reading)
        voters, correct = np.flatnonzero(groups >= 0).tolist(), np.array(question.correct, float)
        # Without a label the truth is the whole vote, which its own larger parts would only echo.
        most = len(voters) if question.labelled else len(voters) // 2
        for size in (size for size in VOTE_SIZES if size <= most):
            drawn = random.sample(voters, size)
            if correct[drawn].any() and len(set(groups[drawn])) > 1:
                members, candidates = _candidates(groups[drawn], traits[drawn])
                right = np.bincount(members, correct[drawn]) > 0
                yield candidates, right / right.sum()


def _ballots(question: Question, reading: FeatureModel) -> tuple[np.typing.NDArray[np.int64], Floats]:
    groups = np.array([-1 if group is None else group for group in question.groups])
    return groups, np.array([reading.traits(s.tokens, s.answer, s.signals) for s in question.record.samples])


def _candidates(
    groups: np.typing.NDArray[np.int64], traits: Floats
) -> tuple[np.typing.NDArray[np.intp], Floats]:
    """Each sample's answer; and for each answer, its log votes and its samples' mean traits."""
    _, members, votes = np.unique(groups, return_inverse=True, return_counts=True)
    sums = np.zeros((len(votes), traits.shape[1]))
    np.add.at(sums, members, traits - traits.mean(axis=0))
    return members, np.column_stack([np.log(votes), sums / votes[:, None]])
