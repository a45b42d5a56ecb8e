"""Dates, in figures or with a month's name in any of the known languages."""

import re

from thinkrate.estimators.answers.locales import names
from thinkrate.estimators.answers.vocabulary import LETTER

DATE = re.compile(
    r"(?<![\d./-])(?:(?P<figures>\d{1,4}(?P<mark>[-/.])\d\d?(?P=mark)\d{1,4})(?![-/.]?\d)"
    r"|(?P<year>\d{4}) ?[年년] ?(?P<month>\d\d?) ?[月월] ?(?P<day>\d\d?) ?[日号일]"
    rf"|(?P<before>\d\d?)(?:st|nd|rd|th|er|º|\.)? (?:of |de )?(?P<middle>{LETTER}{{3,12}})\.?,? (?:del? )?"
    r"(?P<end>\d{4})(?: г(?:ода|\.)?)?(?!\d)"
    rf"|\b(?P<first>{LETTER}{{3,9}})\.? (?P<after>\d\d?)(?:st|nd|rd|th)?,? (?P<last>\d{{4}})(?!\d))"
)
_FORMAT = re.compile(r"(?:(?:yyyy|jjjj|aaaa)[-/.])?(?:mm|dd|tt|jj)[-/.](?:mm|dd)(?:[-/.](?:yyyy|jjjj|aaaa))?")
_YEAR = re.compile(r"\d{4}")


def dates_in(text: str) -> list[re.Match[str]]:
    return [date for date in DATE.finditer(text) if date_key(date)] if _YEAR.search(text) else []


def date_key(date: re.Match[str]) -> str | None:
    """ISO where the order of day and month is plain. With slashes it is not, so it stays as written."""
    if date["figures"]:
        first, middle, last = date["figures"].split(date["mark"])
        if len(first) == 4:
            return _iso(first, middle, last)
        if len(last) != 4:
            return None
        return _iso(last, middle, first) if date["mark"] == "." else f"{first:0>2}/{middle:0>2}/{last}"
    if date["year"]:
        return _iso(date["year"], date["month"], date["day"])
    month = names().months.get((date["middle"] or date["first"]).lower())
    return _iso(date["end"] or date["last"], str(month), date["before"] or date["after"]) if month else None


def date_format(lowered: str) -> str | None:
    """The pattern that a prompt asks for, such as mm/dd/yyyy."""
    found = _FORMAT.search(lowered) if "mm" in lowered else None
    if not found:
        return None
    return re.sub("tt|jj", "dd", re.sub("jjjj|aaaa", "yyyy", found[0]))


def formatted(date: re.Match[str], pattern: str | None) -> str:
    """A date with a named month, written in the prompt's pattern, so that it equals those that obeyed."""
    key = date_key(date)
    if not pattern or not key or date["figures"] or "yyyy" not in pattern:
        return date[0]
    year, month, day = key.split("-")
    return pattern.replace("yyyy", year).replace("mm", month).replace("dd", day)


def obeys(date: str, pattern: str) -> bool:
    """Whether a date has the pattern's separators and numbers of digits."""
    return re.sub(r"\d", "0", date) == re.sub("[mdy]", "0", pattern)


def _iso(year: str, month: str, day: str) -> str:
    return f"{year}-{month:0>2}-{day:0>2}"
