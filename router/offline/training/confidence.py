"""Fit the confidence of a vote: to survive a deep vote, and where there are labels to be right."""

from collections import Counter
from collections.abc import Iterator, Sequence
from random import Random

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from thinkrate.estimators.difficulty.confidence import UNTRAINED, Calibrator, Votes, relative_length, terms
from thinkrate.estimators.stats.frontier import Floats
from thinkrate.policies.episode import QueryContext
from thinkrate.router.offline.training.tasks import task_contexts
from thinkrate.router.replay.datasets import Question, unmatched_labels

MIN_LABELS = 30
SHUFFLES = 6
"""Of each question."""
SIZES = {1: 1.0, 2: 2.0, 3: 1.0, 4: 0.5, 6: 0.3, 8: 0.3, 12: 0.1, 20: 0.1}
"""The sizes of vote that are fitted, with weights that follow how often each is served."""
ANY_ANSWER = 0.1
"""The weight of an answer taken at random, as a scorer or the last to finish may pick one that is behind."""
STIFFNESS = 0.2
"""Holds the weights near the untrained ones where the questions are few."""

Example = tuple[list[float], bool, float]


def fit_agreement(questions: Sequence[Question]) -> Calibrator:
    random = Random(0)
    examples = [
        example
        for question, contexts in zip(questions, task_contexts(questions, SHUFFLES, random), strict=True)
        for context in contexts
        # A vote of most of the samples would only echo the vote of them all.
        for example in _examples(question, context, question.agrees, len(question.groups) // 2, random)
    ]
    return _fit(examples, len(questions), UNTRAINED.weights)


def fit_labels(questions: Sequence[Question]) -> Calibrator | None:
    """None where the labels are too few, or are not in the form of the answers."""
    labelled, random = [question for question in questions if question.labelled], Random(0)
    if len({question.key for question in labelled}) < MIN_LABELS or unmatched_labels(labelled):
        return None
    examples = [
        example
        for question in labelled
        for context in [QueryContext(typical=question.context.typical)] * SHUFFLES
        for example in _examples(question, context, question.correct, len(question.groups), random)
    ]
    # Labels speak for the recorded traffic as it is, so the task's disagreement is given no say.
    return _fit(examples, len(labelled), (*UNTRAINED.weights[:-1], 0.0))


def _examples(
    question: Question, context: QueryContext, good: Sequence[bool], most: int, random: Random
) -> Iterator[Example]:
    samples = question.record.samples
    order = random.sample(range(len(samples)), min(most, max(SIZES)))
    for size, weight in SIZES.items():
        drawn = [index for index in order[:size] if samples[index].end == "finished"]
        voters = [index for index in drawn if question.groups[index] is not None]
        if size > most or not voters:
            continue
        groups = [question.groups[index] for index in drawn]
        counts, length = Counter(groups), relative_length([samples[i].tokens for i in drawn], context.typical)
        leader = min(voters, key=lambda index: (-counts[question.groups[index]], samples[index].tokens))
        for index, share in ((leader, 1 - ANY_ANSWER), (voters[0], ANY_ANSWER)):
            votes = Votes.of(groups, question.groups[index])
            yield terms(votes, length, context.disagreement), good[index], weight * share


def _fit(examples: Sequence[Example], questions: int, start: Sequence[float]) -> Calibrator:
    if not examples:
        return Calibrator(tuple(start))
    rows, good, weights = (np.array(column, float) for column in zip(*examples, strict=True))
    weights *= questions / weights.sum()  # A question is one piece of evidence, however often it is shuffled.

    def loss(fitted: Floats) -> tuple[float, Floats]:
        scores, moved = rows @ fitted, fitted - start
        value = weights @ (np.logaddexp(0, scores) - good * scores) + STIFFNESS * moved @ moved
        return value, (weights * (expit(scores) - good)) @ rows + 2 * STIFFNESS * moved

    return Calibrator(tuple(minimize(loss, start, jac=True, method="L-BFGS-B").x.round(4).tolist()))
