"""A student's part in a task's rows. It has the first slot.

A student keeps learning, so its slot holds what it would now say had it never seen the row's question.
`BAD` there is a pass. `FAILED` says that it has not looked.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from thinkrate.estimators.tiers.rows import BAD, FAILED, Row, RowCall, pattern_of

ANSWERS = "+"
"""Stands for a letter, which depends on the other replies of the row."""

StudentReply = tuple[str, RowCall]
"""Its mark in a pattern, and its signals."""


def with_student(row: Row, reply: StudentReply) -> Row:
    """The row with another reply of its student, graded as far as the other grades tell."""
    mark, call = reply
    if mark == ANSWERS:
        replies = [each for each in zip(row.pattern, row.calls, strict=True) if each[0].isalpha()]
        equal = [(letter, other) for letter, other in replies if set(other.labels) == set(call.labels)]
        if equal:
            mark, call = equal[-1][0], replace(call, grade=equal[-1][1].grade)
        elif any(other.grade == 1 for _, other in replies):
            call = replace(call, grade=0.0)
    if row.calls[0].labels and set(row.calls[0].labels) != set(call.labels):
        row = replace(row, request=0)  # Feedback that is still to come is on the answer that it gave then.
    return replace(row, pattern=pattern_of([mark, *row.pattern[1:]]), calls=[call, *row.calls[1:]])


def looked_at(rows: Sequence[Row]) -> list[Row]:
    """On a kind of input that it answers, a row that it has not looked at would count as free of loss."""
    answered = {row.kind for row in rows if row.pattern[0] not in (BAD, FAILED)}
    return [row for row in rows if row.pattern[0] != FAILED or row.kind not in answered]
