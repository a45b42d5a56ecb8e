import pytest

from thinkrate.estimators.student.rows import ANSWERS, looked_at, with_student
from thinkrate.estimators.tiers.rows import BAD, Row, RowCall


def row(pattern, kind="short"):
    """Its letter `b` is graded right."""
    calls = [RowCall(labels=(ord(mark),), grade=float(mark == "b")) for mark in pattern]
    return Row(1, pattern, calls, b"", kind, request=7)


@pytest.mark.parametrize(
    ("before", "said", "after", "grade"),
    [("xab", "b", "aba", 1), ("xab", "a", "aab", 0), ("aab", "z", "abc", 0), ("aaa", "z", "abb", None)],
)
def test_a_new_answer_takes_its_letter_and_its_grade_from_the_other_replies(before, said, after, grade):
    found = with_student(row(before), (ANSWERS, RowCall(labels=(ord(said),))))
    assert (found.pattern, found.calls[0].grade, found.calls[1:]) == (after, grade, row(before).calls[1:])


def test_feedback_on_an_earlier_answer_cannot_grade_a_new_one():
    requests = [with_student(row("ab"), (ANSWERS, RowCall(labels=(ord(said),)))).request for said in "ab"]
    assert requests == [7, 0]


def test_a_pass_leaves_the_others_agreement_as_it_was():
    assert with_student(row("abb"), (BAD, RowCall())).pattern == "!aa"


def test_rows_that_it_never_looked_at_cannot_dilute_its_losses():
    rows = [row("ab"), row("!a"), row("xa"), row("!a", "long"), row("xa", "long")]
    assert looked_at(rows) == [*rows[:2], *rows[3:]]
