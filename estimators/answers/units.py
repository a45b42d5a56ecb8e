"""The unit of a quantity. Keys drop units, so this keeps 5 hours apart from 5 minutes."""

import re

from thinkrate.estimators.answers.locales import names
from thinkrate.estimators.answers.vocabulary import LETTER

_READ = 48
_MOST_WORDS = 3
_STEM = 4
_NO_UNITS = frozenset(("in", "a", "degree", "degrees", "unit", "units"))
_SPELLINGS = (("metre", "meter"), ("litre", "liter"), ("hrs", "hr"), ("mins", "min"), ("secs", "sec"))
_WORD_END = re.compile(rf"(?:{LETTER}|[-/°²³])+[23]?|[^\s\d.,;:!?()*。，、]")
_MYRIADS = str.maketrans("", "", "万萬亿億만억")
_STYLE = re.compile(r"\\(?:text|mathrm|mbox|[,;! ])|[{}~*^\\]|\$$")
_AFTER_NUMBER = re.compile(r"\d ?([^\d]+(?:(?<=[a-z])[23])?)$")
_AXIS = re.compile(r"\W{0,3}([xyz]) ?=[^=]+")
_CURRENCY = re.compile(r"(?<!R)([$€£¥₹]|EUR|USD|GBP|JPY|INR)\s?-?\d[^$]*$")


def measure_at(text: str) -> tuple[str, int] | None:
    """The known unit that a text starts with, and where its name ends."""
    start = len(text) - len(text.lstrip(" "))
    if not _WORD_END.match(text, start):
        return None
    ends = [word.end() for word in _WORD_END.finditer(text, start, start + _READ)][: _MOST_WORDS + 1]
    for end in reversed(ends):
        name = "".join(text[:end].lower().split())
        for spelling, usual in _SPELLINGS:
            name = name.replace(spelling, usual)
        if name not in _NO_UNITS and (unit := _known(name)):
            return unit, end
    return None


def _known(name: str) -> str | None:
    units = names().units
    squared = name.replace("2", "²").replace("3", "³")
    # CLDR lists one case of a noun, and German puts "Tagen" for "Tage".
    return units.get(squared) or (units.get(name[:-1]) if len(name) > 4 and name[-1] in "ns" else None)


def unit_of(answer: str) -> str | None:
    """None for a bare number. An axis counts as a unit, since `x = 3` and `y = 3` are different lines."""
    if unit := _written_unit(answer):
        return unit
    return axis[1] if (axis := _AXIS.fullmatch(answer)) else None


def _written_unit(answer: str) -> str | None:
    """A known unit's name, or the stem of any other word after the number."""
    if answer[-1:].isdigit() and answer[:1].isdigit() and "^" not in answer:
        return None
    if currency := _CURRENCY.search(answer[-_READ:]):
        return names().units[currency[1].lower()]
    after = _AFTER_NUMBER.search(
        _STYLE.sub("", answer[-_READ:].replace("\\circ", "°").translate(_MYRIADS)).rstrip(" .")
    )
    if not after:
        return None
    if measure := measure_at(after[1]):
        return measure[0]
    word = re.match(r" ?([^\W\d]+)", after[1])
    if not word or word[1].lower() in _NO_UNITS or word[1].lower() in names().scales:
        return None
    spaced = word[1].isascii() and len(word[1]) > 2 and re.search(rf"(?<![\\a-z]){word[1]}", answer)
    return word[1].lower().removesuffix("s")[:_STEM] if spaced or not word[1].isascii() else None
