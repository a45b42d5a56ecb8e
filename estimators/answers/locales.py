"""How other languages write units, months and large numbers, from Unicode's CLDR by way of Babel."""

import pickle
import re
import string
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from thinkrate.estimators.answers.vocabulary import DECIMAL_COMMA, ENGLISH, LETTER

LANGUAGES = "en de fr es pt it nl sv pl cs ru uk tr id vi ar hi th zh ja ko".split()  # noqa: SIM905
"""Where two spell different things alike, the earlier wins."""

_MEASURES = re.compile(
    r"duration-(?:year|month|week|day|hour|minute|(?:milli)?second)|concentr-(?:percent|mole)|speed-.*-per-.*"
    r"|length-(?:(?:kilo|centi|milli|nano)?meter|mile|yard|foot|inch)|area-(?:square-.*|acre|hectare)"
    r"|mass-(?:(?:kilo|milli)?gram|pound|ounce|tonne)|volume-(?:(?:milli)?liter|gallon|cup|cubic-.*meter)"
    r"|temperature-(?:celsius|fahrenheit|kelvin)|digital-.*byte|energy-(?:(?:kilo)?joule|kilowatt-hour)"
    r"|power-(?:kilo|mega)?watt|electric-(?:volt|ampere|ohm)|force-newton|frequency-.*hertz"
)
_CURRENCIES = {
    "dollar": "$ usd dollar dollars us-dollar dólar dólares dollari долларов доллара 美元 ドル 달러",
    "euro": "€ eur euro euros евро 欧元 ユーロ 유로",
    "mass-pound": "£ gbp lbs",
    "yen": "¥ jpy yen 円 元 yuan",
    "rupee": "₹ inr rupee rupees",
    "cent": "¢ cent cents centavos centimes",
}
_FOREIGN_DIGIT = re.compile(r"(?![0-9])\d")
_FULL_WIDTH = ord("Ａ") - ord("A")
_MARKS = str.maketrans({"٫": ".", "٬": ",", "％": "%", "٪": "%", "－": "-", "’": "'"})
_MARKS |= {ord(letter) + _FULL_WIDTH: letter for letter in string.ascii_letters}
_COMMA_DECIMAL = re.compile(
    r"(?<![\d.,(\[/&])(\d{1,3}(?:[. \u00a0\u202f]\d{3})+|\d+),(\d+)(?![.,]?\d|[/&]\d|[)\]]|-[a-z])"
)
_CLEAR_COMMA = re.compile(r"(?<![\d.,(\[/&])\d+,\d\d?(?![.,]?\d|[/&]\d|[)\]]|-[a-z])")
_CLEAR_POINT = re.compile(r"(?<![\d.,])(?:\d+\.\d\d?|0\.\d+)(?![.,]?\d)")
_GROUPED = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:[. \u00a0\u202f']\d{3})+(?![.,]?\d)")
_WORD = re.compile(rf"(?<!\\)\b{LETTER}{{2,}}")
_POINT_SCRIPT = re.compile(r"[^\W\x00-\u058f\u1e00-\u2fff]")
"""A letter of a script other than Latin, Greek or Cyrillic."""


@dataclass
class LocaleWords:
    units: dict[str, str] = field(default_factory=dict)
    months: dict[str, int] = field(default_factory=dict)
    scales: dict[str, int] = field(default_factory=dict)


@cache
def names() -> LocaleWords:
    """Loaded when a word first follows a number, which takes about a tenth of a second."""
    from babel.localedata import resolve_locale_filename

    found = LocaleWords({name: unit for unit, listed in _CURRENCIES.items() for name in listed.split()})
    for language in LANGUAGES:
        # Babel's own loader would keep each whole locale in memory for good.
        data = pickle.loads(Path(resolve_locale_filename(language)).read_bytes())
        for name, unit in _units(data):
            # A short Latin abbreviation is too often a plain word of another language.
            if (
                language == "en"
                or len(name) > 3
                or not name.isascii()
                or name in ("tag", "día", "ans", "dag")
            ):
                found.units.setdefault(name, unit)
        for name, month in _months(data, "wide", *(("abbreviated",) if language == "en" else ())):
            found.months.setdefault(name, month)
        for name, scale in _scales(data):
            found.scales.setdefault(name, scale)
    return found


def _units(data: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for unit, widths in data["unit_patterns"].items():
        if _MEASURES.fullmatch(unit):
            forms = [*widths.get("long", {}).items(), *widths.get("short", {}).items()]
            for plural, pattern in forms:
                if plural != "per" and pattern.startswith("{0}"):
                    yield "".join(pattern[3:].lower().split()).rstrip("."), unit


def _months(data: dict[str, Any], *widths: str) -> Iterator[tuple[str, int]]:
    for context in data["months"].values():
        for width in widths:
            for number, name in dict(context.get(width) or {}).items():
                yield name.lower().rstrip("."), number


def _scales(data: dict[str, Any]) -> Iterator[tuple[str, int]]:
    formats = data.get("compact_decimal_formats", {})
    for width in ("long", "short"):
        for patterns in formats.get(width, {}).values():
            for size, pattern in patterns.items():
                written = re.fullmatch(r"0\s?([^\d\s']+)(?:'\.')?", pattern.pattern)
                if written and (len(written[1]) > 2 or _POINT_SCRIPT.match(written[1])):
                    yield written[1].lower(), int(size)


def ascii_digits(text: str) -> str:
    """With the digits of any script, and full-width letters, as ASCII writes them."""
    if text.isascii():
        return text
    return _FOREIGN_DIGIT.sub(lambda digit: str(unicodedata.digit(digit[0])), text).translate(_MARKS)


def may_use_decimal_comma(text: str) -> bool:
    """Whether more of a text's words point to such a language than to English."""
    found = _WORD.findall(text[:400].lower())
    foreign = sum(word in DECIMAL_COMMA or (len(word) > 2 and not word.isascii()) for word in found)
    return foreign > sum(word in ENGLISH for word in found) and not _POINT_SCRIPT.search(text)


def with_decimal_points(text: str) -> str:
    """Rewrite 1.234,5 as 1234.5. Three digits after a mark are read as the text's other numbers show."""
    comma, point = _CLEAR_COMMA.search(text), _CLEAR_POINT.search(text)

    def decimal(number: re.Match[str]) -> str:
        grouped = len(number[2]) == 3 and number[1].isdigit() and number[1] != "0" and not comma
        return number[0] if grouped else f"{_digits(number[1])}.{number[2]}"

    if comma or not point:
        text = _GROUPED.sub(lambda number: _digits(number[0]), text)
    return _COMMA_DECIMAL.sub(decimal, text)


def _digits(number: str) -> str:
    return re.sub(r"\D", "", number)
