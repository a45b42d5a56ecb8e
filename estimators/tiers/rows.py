"""What one audited request showed. A row holds no text.

A slot is one call of an audit. A tier that is sampled twice has two, and the last is the reference's.
A pattern says how the slots' answers agree: in `aab` the first two do.
"""

import struct
from collections.abc import Hashable, Iterable, Sequence
from string import ascii_lowercase

from msgspec import Struct

UNREAD = "-"
"""A reply with no answer that can be compared by value."""
ABSTAINS = "?"
BAD = "!"
"""A reply that breaks its schema, fails its check, or was cut short."""
FAILED = "x"
"""No reply: the tier failed, hung or could not take the request."""
SILENT = (UNREAD, ABSTAINS, BAD, FAILED)


class RowCall(Struct, array_like=True, omit_defaults=True, gc=False):
    tokens: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    labels: tuple[int, ...] = ()
    """Hashes of the classes that its answer belongs to."""
    logprob: float | None = None
    """Of its answer's own tokens."""
    free_text: bool = False
    judged: float | None = None
    """A judge's verdict on its free text: from 1, worse than the reference's, to -1, better."""
    grade: float | None = None
    """From 0 for wrong to 1 for right, where a label or feedback tells."""


class Row(Struct, array_like=True, omit_defaults=True, gc=False):
    question: int
    pattern: str
    calls: list[RowCall]
    features: bytes
    """Of the prompt, `packed`."""
    kind: str = ""
    """Of the input. The rows of an earlier format have none."""
    weight: float = 1.0
    """Below 1 where it was likelier to be audited than other requests of its time."""
    request: int = 0
    """A hash of the request's id, which feedback has too."""
    conversation: int = 0
    steps: int = 1
    """How many like steps of its conversation it stands for."""
    rated: bool = False
    """Whether its grades are from feedback, which a user may have sent just because the reply was bad."""


def packed(features: Sequence[float]) -> bytes:
    return struct.pack(f"<{len(features)}e", *features)


def pattern_of(answers: Iterable[Hashable]) -> str:
    """Equal answers get one letter, in the order they appear. The `SILENT` marks stay as they are."""
    letters: dict[Hashable, str] = {}
    return "".join(
        str(answer) if answer in SILENT else letters.setdefault(answer, ascii_lowercase[len(letters)])
        for answer in answers
    )


def needing_judge(row: Row) -> list[int]:
    """The cheap slots that are like the reference's as far as values can tell, and have free text."""
    marks, theirs = row.pattern[:-1], row.pattern[-1]
    if theirs in (BAD, FAILED):
        return []
    free = theirs == UNREAD or row.calls[-1].free_text
    return [slot for slot, mark in enumerate(marks) if mark == theirs and (free or row.calls[slot].free_text)]


def usable(mark: Hashable, call: RowCall, *, judge: bool) -> bool:
    """Whether a cheap tier's reply may be returned at all. Only a judge can vouch for free text."""
    if mark in (BAD, FAILED):
        return False
    return judge or not (mark == UNREAD or call.free_text)
