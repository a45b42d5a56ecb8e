"""A multiple choice whose options stand apart from its question."""

import random
import re
import string
from typing import Any, NamedTuple

from thinkrate.estimators.errors import InputError
from thinkrate.router.offline.prompts.cells import FileRow, is_blank, spelled, structure

CHOOSE = "End your reply with the letter of the right option, as in \\boxed{X}."
LETTERS = string.ascii_uppercase

_COLUMN = re.compile(r"(?:(?:option|choice|answer|ending|opt?)_?\(?([a-z]|\d\d?)|\(?([a-z]))[).]?")
_WRONG = re.compile(r"(?:incorrect_answer|wrong_answer|distractor)_?\d+")


class MultipleChoice(NamedTuple):
    options: dict[str, str]
    """Each option's text, by its letter."""
    columns: list[str]
    first: int | None = 0
    """The number of the first option, where an answer may give its place."""
    right: str | None = None
    """The right letter, where the columns themselves say."""

    def listed(self) -> str:
        return "\n".join(f"{letter}) {text}" for letter, text in self.options.items()) + f"\n\n{CHOOSE}"

    def letter(self, answer: str, numbered: bool) -> str:
        """An answer names an option by its letter, its text or its place. `numbered` prefers the place."""
        if answer in self.options:
            return answer
        by_text = [letter for letter, text in self.options.items() if text == answer]
        by_place = []
        if self.first is not None and answer.isdecimal() and len(answer) < 3 and int(answer) >= self.first:
            by_place = list(self.options)[int(answer) - self.first :][:1]
        if by_place and (numbered or by_place == by_text):
            return by_place[0]
        if by_place and by_text:
            raise InputError(
                f"the answer {answer!r} is one option's text and another's place. Give its letter."
            )
        loosely = [
            letter
            for letter, text in self.options.items()
            if answer.casefold() in (text.casefold(), f"{letter}) {text}".casefold())
            or answer.strip("().").upper() == letter
        ]
        if found := by_text or by_place or loosely:
            return found[0]
        raise InputError(
            f"the answer {answer[:40]!r} is none of the options {', '.join(self.options)}, "
            f"which are read from {', '.join(self.columns)}. Give its letter."
        )


def choice_in(row: FileRow, shuffle: str) -> MultipleChoice | None:
    """`shuffle` seeds the order where the row lists its right answer first, as GPQA does."""
    wrong = [key for key in row if _WRONG.fullmatch(key)]
    if wrong and "correct_answer" in row:
        right = spelled(row["correct_answer"])
        texts = random.Random(shuffle).sample([right, *(spelled(row[key]) for key in wrong)], len(wrong) + 1)
        return MultipleChoice(
            dict(zip(LETTERS, texts, strict=False)), wrong, right=LETTERS[texts.index(right)]
        )
    for key in ("options", "choices"):
        if key in row and (given := structure(row[key])):
            return MultipleChoice(_listed(given), [key])
    return _in_columns(row)


def _listed(given: Any) -> dict[str, str]:
    if isinstance(given, dict) and all(isinstance(given.get(key), list) for key in ("label", "text")):
        given = dict(zip(given["label"], given["text"], strict=False))
    for letter, text in (("key", "value"), ("label", "text")):
        if isinstance(given, list) and all(isinstance(o, dict) and {letter, text} <= o.keys() for o in given):
            given = {str(option[letter]): option[text] for option in given}
    if isinstance(given, list) and len(given) <= len(LETTERS):
        given = dict(zip(LETTERS, given, strict=False))
    # NumPy writes a list with no commas, which Python reads as one text.
    if (
        not isinstance(given, dict)
        or len(given) < 2
        or any(isinstance(t, list | dict) for t in given.values())
    ):
        raise InputError("options must be a JSON list of 2 to 26 texts, or an object from letter to text.")
    return {str(letter): spelled(text) for letter, text in given.items() if not is_blank(text)}


def _in_columns(row: FileRow) -> MultipleChoice | None:
    """Columns such as `A` to `D`, `option_1` to `option_4`, or `ending0` to `ending3`."""
    marks = {found[1] or found[2]: key for key in row if (found := _COLUMN.fullmatch(key))}
    if {"a", "b"} <= marks.keys():
        own = sorted(
            mark for mark in marks if mark.isalpha() and mark <= LETTERS[: len(marks) + 1][-1].lower()
        )
        return MultipleChoice(
            {mark.upper(): spelled(row[marks[mark]]) for mark in own}, [marks[m] for m in own], None
        )
    numbers = {int(mark): key for mark, key in marks.items() if mark.isdecimal()}
    first = min(numbers, default=0)
    if not 2 <= len(numbers) <= len(LETTERS) or first > 1:
        return None
    if max(numbers) - first >= len(numbers):
        raise InputError("one of the options is blank, though a later one is not. Fill it in.")
    columns = [numbers[number] for number in sorted(numbers)]
    return MultipleChoice(
        {letter: spelled(row[key]) for letter, key in zip(LETTERS, columns, strict=False)}, columns, first
    )
