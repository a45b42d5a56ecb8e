"""A spreadsheet saves an answer as it shows it, which may not be what was typed."""

import re
from collections.abc import Iterable, Sequence
from math import isclose

from thinkrate.estimators.errors import InputError

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|Mär|Mrz|Mai|Okt|Dez)"
_SPOILT = {
    re.compile(rf"\d\d?(?:-|\. ?){_MONTH}|{_MONTH}-\d\d?"): "a fraction turned into a date",
    re.compile(r"-?\d[.,](?:\d{5}|\d{13,14})E\+[1-9]\d"): "a long number that a spreadsheet has rounded",
}
_ERROR = re.compile(r"#(?:N/A|NAME\?|VALUE!|REF!|DIV/0!|NUM!|NULL!|SPILL!|ERROR!)|#{3,}")
_SERIAL = re.compile(r"[2-5]\d{4}")
_ASKS_DATE = re.compile(r"(?i)\b(?:what|which)(?: is| was| will be)?(?: the)? date\b")
_ACCOUNTING = re.compile(r"\([$€£]?\d+(?:\.\d+)?\)|\([$€£]?\d{1,3}(?:,\d{3})+\.\d+\)|\d[\d,.]*-")
_DATE = re.compile(r"(\d{1,4})([-/.])(\d\d?)\2(\d{1,4})(?:[ T]0?0:00(?::00)?)?")
_COMMA_NUMBER = re.compile(r"[-−]?(?:\d+|\d{1,3}(?:[.\s]\d{3})+)(?:,\d+)?")
_GROUP = re.compile(r"[-−]?[1-9]\d{0,2}[.,]\d{3}")
_POINT_NUMBER = re.compile(r"[-−]?(?:[\d,]*\.\d+|\d{1,3}(?:,\d{3}){2,})")


def check_no_error(label: str) -> None:
    """An error outlasts a spreadsheet's conversion to any other format."""
    if _ERROR.fullmatch(label):
        raise InputError(f"the answer {label!r} looks like a spreadsheet's error. Retype it as text.")


def check_unspoilt(label: str) -> None:
    for pattern, cause in _SPOILT.items():
        if pattern.fullmatch(label):
            raise InputError(
                f"the answer {label!r} looks like {cause}. Format the column as text, and retype it."
            )
    if _ACCOUNTING.fullmatch(label):
        raise InputError(f"the answer {label!r} looks like an accountant's negative. Put a minus sign first.")


def check_date(label: str, prompt: str) -> None:
    """Typed in a cell, 1/2 becomes a day of the present year, and 3/40 the first of March 1940."""
    if _SERIAL.fullmatch(label) and _ASKS_DATE.search(prompt):
        raise InputError(
            f"the answer {label!r} may be a spreadsheet's number for a date. "
            "Retype it as text, or pass --date-answers if it is right as it stands.",
            "date_answers",
        )
    if not (found := _DATE.fullmatch(label)):
        return
    first, second, third = (int(found[place]) for place in (1, 3, 4))
    year, *others = (first, second, third) if len(found[1]) == 4 else (third, first, second)
    if (found[2] == "." and year < 100) or max(others) > 31 or 0 in others:
        return
    asks_date = re.search(rf"(?i)\bdate\b|\b(?:{year - 1:04}|{year:04}|{year + 1:04})\b", prompt)
    if not asks_date and (year < 100 or year >= 2015 or 1 in others):
        raise InputError(
            f"the answer {label!r} may be a fraction that a spreadsheet turned into a date. "
            "Format the column as text and retype it, or pass --date-answers if it is a date.",
            "date_answers",
        )


def is_total(prompt: str, labels: Sequence[str | None]) -> bool:
    """Whether the last row, whose prompt this is, adds up the answers above it."""
    numbers = [float(label) for label in labels if label and re.fullmatch(r"-?\d+(?:\.\d+)?", label)]
    is_heading = re.fullmatch(r"[^\W\d]+(?: [^\W\d]+)?:?", prompt)
    return (
        bool(is_heading) and len(numbers) > 3 and numbers[-1] > 1 and isclose(numbers[-1], sum(numbers[:-1]))
    )


def doubtful_marks(labels: Iterable[str], delimiter: str) -> str:
    """Which of 1,125 and 1.125 could be read two ways in a file. Semicolons go with a decimal comma."""
    if any(_POINT_NUMBER.fullmatch(label) and not _GROUP.fullmatch(label) for label in labels):
        return ""
    return {",": "", ";": ",."}.get(delimiter, ",")


def plain_number(label: str, decimal_comma: bool | None, doubtful: str) -> str:
    if re.fullmatch(r"[-−]?\d{1,3}(?:['’]\d{3})+(?:\.\d+)?", label):
        return re.sub("['’]", "", label)
    if not _COMMA_NUMBER.fullmatch(label):
        return label
    if decimal_comma is not None:
        return re.sub(r"[.\s]", "", label).replace(",", ".") if decimal_comma else label
    if _GROUP.fullmatch(label):
        either = "a decimal or a number of thousands" if label[-4] in doubtful else None
    else:
        either = "a decimal or a list" if "," in label else None
    if either:
        raise InputError(
            f"the answer {label!r} may be {either}. Say whether the file has decimal commas, "
            "with --decimal-comma or --no-decimal-comma.",
            "decimal_comma",
        )
    return label
