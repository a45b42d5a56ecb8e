"""What a returned answer scores: 1 or 0 by its label, and otherwise its agreement with other samples.

A sample never votes on its own grade. Where a vote is tied, the answers that share the lead share the point.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from thinkrate.router.replay.datasets import ArmRun, Question
from thinkrate.router.replay.driver import Permutation


def sample_grades(question: Question, permutations: Sequence[Permutation]) -> list[Sequence[float]]:
    """For each of the question's permutations, the grade of each sample."""
    if question.labelled:
        return [question.correct] * len(permutations)
    if not permutations[0].held_out:
        return [agreement_with_others(question)] * len(permutations)
    votes = (_winners(Counter(_groups(question, own.held_out))) for own in permutations)
    return [[winners.get(group, 0.0) for group in question.groups] for winners in votes]


def run_grade(question: Question, permutation: Permutation, run: ArmRun) -> float:
    if question.labelled or not permutation.held_out:
        return float(run.correct)
    return _winners(Counter(_groups(question, permutation.held_out))).get(run.group, 0.0)


def agreement_with_others(question: Question) -> list[float]:
    """Each sample's agreement with a vote of the reference's other samples.

    Where a cascade's reference has a single sample, that is the standard, and so agrees with itself.
    """
    votes, reference = Counter(_groups(question, question.reference)), set(question.reference)
    whole = _winners(votes)
    less_one = {group: _winners(votes - Counter([group])).get(group, 0.0) for group in votes}
    grades = [
        (less_one if index in reference else whole).get(g, 0.0) for index, g in enumerate(question.groups)
    ]
    if question.is_cascade and len(reference) == 1:
        grades[question.reference[0]] = 1.0
    return grades


def _groups(question: Question, samples: Iterable[int]) -> Iterable[int | None]:
    return (question.groups[index] for index in samples if question.groups[index] is not None)


def _winners(votes: Counter[int | None]) -> dict[int | None, float]:
    most = max(votes.values(), default=0)
    leaders = [group for group, count in votes.items() if count == most]
    return dict.fromkeys(leaders, 1 / max(len(leaders), 1))
