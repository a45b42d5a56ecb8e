"""Which replies to one question agree, written as a string: in `aab` the first two do."""

from collections.abc import Hashable, Iterable
from string import ascii_lowercase

UNREAD, ABSTAINS = "-", "?"
"""A reply with no answer that can be compared, and one that says it does not know."""
SILENT = (UNREAD, ABSTAINS)


def pattern_of(answers: Iterable[Hashable]) -> str:
    """Equal answers get one letter, in the order they appear. `UNREAD` and `ABSTAINS` stay as they are."""
    letters: dict[Hashable, str] = {}
    return "".join(
        str(answer) if answer in SILENT else letters.setdefault(answer, ascii_lowercase[len(letters)])
        for answer in answers
    )


def mark(group: int | None, abstains: bool) -> Hashable:
    """What stands for a reply in `pattern_of`."""
    return ABSTAINS if abstains else UNREAD if group is None else group
