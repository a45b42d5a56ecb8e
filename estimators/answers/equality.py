"""Keys for answers: two answers with the same key have the same value.

Logs hold hashes of these keys, so a change to a key separates new records from old ones.
"""

import re
from fractions import Fraction
from functools import lru_cache
from typing import Any

from thinkrate.estimators.answers.dates import DATE, date_key
from thinkrate.estimators.answers.json_values import (
    Invalid,
    are_calls,
    json_answer,
    literal_answer,
    parsed,
    written,
)
from thinkrate.estimators.answers.locales import ascii_digits, names
from thinkrate.estimators.answers.units import measure_at
from thinkrate.estimators.answers.vocabulary import DOWNWARD, NEGATION, any_of

__all__ = [
    "MAX_ANSWER_CHARS",
    "canonical",
    "is_words",
    "json_answer",
    "unlabelled",
    "unwrapped",
]

MAX_ANSWER_CHARS = 500

NUMBER_WORDS = {
    word: value
    for value, word in enumerate(
        re.findall(
            r"\w+",
            "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
            "sixteen seventeen eighteen nineteen twenty",
        )
    )
}
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
NUMBER_WORDS |= {
    f"{tens}-{ones}".removesuffix("-zero"): 10 * row + NUMBER_WORDS[ones]
    for row, tens in enumerate(_TENS, 2)
    for ones in list(NUMBER_WORDS)[:10]
}
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SYMBOLS = str.maketrans(
    {
        **dict.fromkeys("−–‑‐", "-"),
        **dict.fromkeys("\u00a0\u2009\u202f~", " "),
        **dict.fromkeys("$€£¥₹°", ""),
        **{"×": r"\cdot ", "·": r"\cdot ", "÷": "/", "π": r"\pi ", "√": r"\sqrt ", "∞": r"\infty "},
        **{"±": r"\pm ", "≤": r"\le ", "≥": r"\ge ", "≈": r"\approx ", "²": "^2", "³": "^3", "’": "'"},
        **{"½": r"\frac12", "¼": r"\frac14", "¾": r"\frac34", "⅓": r"\frac13", "⅔": r"\frac23"},
    }
)
_LAYOUT = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"^#+ |^%(?=\d)|(?<=\d)(?:st|nd|rd|th)$", ""),
        (r"(?<=\d)\{,\}(?=\d\d?(?!\d))", "."),
        (r"\{,\}|,\\!", ","),
        (r"\\(?:left|right|[bB]igg?[lr]?)(?![a-zA-Z])\.?|\\(?:display|text)style", ""),
        (r"\^\s?(?:\\circ|\{\\circ\})|\\degree|(?<!\\)\\[()\[\]!]", ""),
        (r"(?<!\\)\\(?:[,;: ]|q?quad|$|(?=[\d-]))", " "),
        (r"(?<=\d) ?([AaPp])\.?[Mm]\b\.?", r" \1m"),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\[dt]binom", r"\\binom"),
        (r"\\times|(?<=[\w)}])\s?\*(?!\*)\s?(?=[\w(\\])", r"\\cdot "),
        (r"\\([lg]e)q(?:slant)?", r"\\\1"),
    ]
]
_STYLED = re.compile(
    r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it|sf)|mbox|boldsymbol|boxed|fbox)\s?"
    r"\{((?:[^{}]|\{[^{}]*\})*)\}"
)
_TYPESET_UNIT = re.compile(
    r"(?<=[\d}])\s*\\(?:text|mathrm|mbox)\{\s*(?![ei]\s*\})([^\W\d][^{}\d]*)\}(?:\^\{?-?\d\}?)?$"
)
_WRITTEN_UNIT = re.compile(
    r"(?<=[\d}])(?: ?\\?%|((?: (?=[a-z]*[aeiouy])[a-z]{3,}+|[a-z]{5,}+|"
    r" (?:[ckm]m|kg|m[glL]|ft|lbs?|oz|hrs?|sq|mph|m(?=/)|USD))(?:[ /][a-zA-Z]++){0,3})(?:\^\{?\d\}?)?)$"
)
# Words after a number that change its value or meaning, so are no unit.
_NOT_UNIT = re.compile(
    r"\b(?:[ap]\.?m|bce?|ad|or|and|not|more|less|fewer|squared|cubed|factorial|pi|dozen|halves|thirds?|"
    r"quarters|\w+ths|north\w*|south\w*|east|west|left|right|up|down|above|below|increase|decrease|profit|"
    r"loss|gain|[xyz]+|abc|sin|cos|tan|log|jan\w*|feb\w*|march|april|may|june|july|august|sept\w*|"
    rf"october|nov\w*|december|{'|'.join(_SCALES)})\b",
    re.IGNORECASE,
)
_CHANGES_VALUE = re.compile(rf"{any_of((*DOWNWARD, *NEGATION))}|以[上下内]|[前後后半千百]|[α-ω]$")
_WITH_WORDS = re.compile(r"(-?[$€£¥₹]? ?)(\d(?:[\d.,]*\d)?)([^\d\\{}=+]{0,40})")
_COMMA_DECIMAL = re.compile(r"\d{1,3}(?:\.\d{3})+,\d+|\d+,\d\d?|0,\d+")
_AFTERNOON = re.compile(r"(1[3-9]|2[0-3]):([0-5]\d)(?: Uhr)?")
_DOLLARS = re.compile(r"\\\$|^(?:R|US|CA|AU?|HK|NZ)\$|^(?:EUR|USD|GBP|JPY|INR) ?(?=\d)")
_LITERAL = re.compile(r"b?'|[\[({].*(?:['\"]|True|False|None)")
_EQUALS = re.compile(r"=(?![^{}]*\})")  # Not the one under a sum.
_CONJUNCTION = re.compile(r"(?<=[\d}]),? (?:and|or) (?=-?\d|-?\\|[a-z] ?=)")
_CHOICE = re.compile(
    r"(?:(?i:option|choice) )?(?:[(\[]?([A-Za-z])[)\]]?|\(?([A-Z])\)[ :.]+(?!.*\b[A-Z]\)(?!-)).+)"
)
_LABEL = re.compile(r"\|?(?:\\?[a-zA-Z]++ ?){1,3}(?:_\{?[\w+-]+\}?)?(?:\([\w, ]*\))?\|?|[^a-zA-Z]*")
_SECOND_EQUATION = re.compile(r"[,;<>&]|\\\\|\b(?:or|and)\b|[\w}] [a-zA-Z](?:_\S+)?$")
_DECIMAL = r"(?:[1-9]\d{0,2}(?:[, ]\d{3})+|\d+)(?:\.\d*)?|\.\d+"
_NUMBER = re.compile(
    rf"(?P<sign>[-+]?) ?(?:(?P<plain>{_DECIMAL})"
    r"(?:(?:[eE]| ?\\cdot ?10\^\{)(?P<power>[-+]?\d{1,3})\}?)?"
    rf"(?: (?P<scale>{'|'.join(_SCALES)})(?: [a-z]+)?)?"
    rf"|(?:(?P<whole>\d+) ?)?\\frac\{{ ?(?P<top>-?(?:{_DECIMAL})) ?\}}\{{ ?(?P<bottom>-?(?:{_DECIMAL})) ?\}}"
    rf"|(?:(?P<units>\d+) )??(?P<over>{_DECIMAL}) ?/ ?(?P<under>{_DECIMAL}))"
)
_BRACES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?<![\\a-zA-Z])(sqrt|pi)(?![a-zA-Z])", r"\\\1"),
        (r"\\frac ?(\d)", r"\\frac{\1}"),
        (r"(\\frac\{(?:[^{}]|\{[^{}]*\})*\}) ?(\w)", r"\1{\2}"),
        (r"\\sqrt ?\(([^()]*)\)", r"\\sqrt{\1}"),
        (r"(\\sqrt|\^|_) ?(-?\d+(?:\.\d+)?|[a-zA-Z])", r"\1{\2}"),
    ]
]
_SPACE = re.compile(r"(\\[a-zA-Z]+ (?=[a-zA-Z])|\d (?=\d))| ")
_COMMAND = re.compile(r"\\(?:begin|end)\{\w+\}|\\[a-zA-Z]+")
_IDENTIFIER = re.compile(r"0\d{3,}")
"""Its zeros matter, as in an account number. Those of 072 do not, since contests pad to three digits."""
_WORD = re.compile(r"^0\d{3,}$|[^\W\d_]{3}|[^\x00-\x7f]|\w{12}(?<!\d{12})|^[a-zA-Z ]+$|\d [AaPp]m\b")


def canonical(answer: str) -> str:
    """Reduce an answer to its key: a fraction in lowest terms, a letter, JSON, plain words or tidy LaTeX."""
    if len(answer) > MAX_ANSWER_CHARS:
        return answer.strip()
    return _key(answer.strip())


@lru_cache(maxsize=4096)
def unlabelled(key: str) -> str | None:
    """The 127 of `m+n=127`, or the 204 of `204_5`: equal to that alone, but not under another label."""
    if based := re.fullmatch(r"(\d+)_\{\d+\}", key):
        return based[1]
    *left, right = _EQUALS.split(key)
    if not left or right == "0" or left[-1].endswith(("<", ">", "!")):
        return None
    return (
        None if any(re.search(r"[,;&]|\\\\| [a-z]|\d[a-z]$", side) for side in left[1:]) else canonical(right)
    )


@lru_cache(maxsize=1024)
def unwrapped(key: str) -> tuple[str, ...]:
    """The insides of JSON that holds one thing: a call's arguments, an object's field, a string's text.

    Each equals the key, since a right answer may be given at any of these levels.
    """
    value: Any = parsed(key) if key.startswith(("{", "[{", '"')) else Invalid
    inner = []
    if are_calls(value) and len(value) == 1:
        value = value[0]["arguments"]
        inner.append(written(value) or key)
    if isinstance(value, dict) and len(value) == 1:
        (value,) = value.values()
        inner.append(written(value) or key)
    is_bare = isinstance(value, str) and value and value == value.strip()  # A program's spaces matter.
    return (*inner, canonical(value)) if is_bare else tuple(inner)


def is_words(key: str) -> bool:
    """Whether this is text, which only the same text equals, rather than a formula."""
    return _WORD.search(_COMMAND.sub("+", key)) is not None


@lru_cache(maxsize=16_384)
def _key(answer: str) -> str:
    if answer.startswith(("{", "[", '"')) and (value := json_answer(answer)):
        return value
    if _LITERAL.match(answer) and (value := literal_answer(answer)):
        return value
    answer = ascii_digits(answer)
    if _IDENTIFIER.fullmatch(answer):
        return answer
    if (date := DATE.fullmatch(answer.strip("*.。"))) and (value := date_key(date)):
        return value
    if afternoon := _AFTERNOON.fullmatch(answer):
        return f"{int(afternoon[1]) - 12}:{afternoon[2]} pm"
    plain = _plain(_without_foreign_unit(answer))
    text = _right_side(plain)
    if choice := _CHOICE.fullmatch(plain) or _CHOICE.fullmatch(text):
        return (choice[1] or choice[2]).upper()
    for pattern, replacement in _BRACES:
        text = pattern.sub(replacement, text)
    if (number := _rational(text)) is not None:
        return str(number)
    if is_words(text):
        words = _tidy_words(text) if "\\" not in text else text
        return str(NUMBER_WORDS.get(words, words)) or answer
    return _SPACE.sub(lambda space: space[1] or "", text) or answer


def _tidy_words(text: str) -> str:
    """Without case, a leading article, or the ways of punctuating a list and initials."""
    words = re.sub(r"^(?:the|an?) (?=[^\W\d]{3})(?!and )", "", text.casefold()).rstrip("!。！")
    return re.sub(r"[,;] (?:and )?| and |[，、] ?", ", ", re.sub(r"(?<=\b\w\.) ", "", words))


def _plain(answer: str) -> str:
    """Remove what only styles an answer: spacing, fonts, currency signs and units."""
    text = " ".join(_DOLLARS.sub("", answer).translate(_SYMBOLS).split())
    for pattern, replacement in _LAYOUT:
        text = pattern.sub(replacement, text)
    text = _without_unit(text.lstrip(" *`").rstrip(" .*`"), _TYPESET_UNIT)
    styled = 1
    while styled:
        text, styled = _STYLED.subn(r" \1 ", text)
    text = " ".join(text.split()).replace("( ", "(").replace(" )", ")").strip(" *").rstrip(".")
    text = _CONJUNCTION.sub(", ", text)
    bare = _without_unit(text, _WRITTEN_UNIT)
    return text if is_words(bare.rpartition("=")[2]) else bare


def _without_foreign_unit(answer: str) -> str:
    """Reduce "3 дня", "2,50 €" and "1.5万円" to plain numbers. `units.unit_of` keeps what is dropped."""
    found = _WITH_WORDS.fullmatch(answer)
    if not found:
        return answer
    sign, digits, rest = found[1], found[2], found[3].rstrip(" .。")
    if _COMMA_DECIMAL.fullmatch(digits) and (rest or sign.strip("-") or "." in digits or digits[0] == "0"):
        digits = digits.replace(".", "").replace(",", ".")
    if not rest or not re.fullmatch(_DECIMAL, digits):
        return f"{sign}{digits}{rest}"
    word = re.split(r"(?<=[万萬亿億만억])| ", rest.strip().lower())[0]
    if scale := names().scales.get(word):
        digits, rest = str(_decimal(digits) * scale), rest.strip()[len(word) :]
    measure = measure_at(rest) if len(rest) > 1 or not rest.isascii() else None
    if measure and measure[1] == len(rest):
        return sign + digits
    is_noun = not rest.isascii() and rest.strip().isalpha() and rest.strip().lower() not in names().months
    return sign + digits if is_noun and not _CHANGES_VALUE.search(rest.lower()) else sign + digits + rest


def _without_unit(text: str, pattern: re.Pattern[str]) -> str:
    unit = pattern.search(text)
    if not unit:
        return text
    word = (unit[1] or "").strip().lower()
    if word and (_NOT_UNIT.search(word) or _CHANGES_VALUE.search(word) or word in names().months):
        return text
    return text[: unit.start()]


def _right_side(text: str) -> str:
    """Reduce `x = 5`, `2 + 3 = 5` and `a = b + 1 = 5` to 5; an equation proper stays whole."""
    exact, approximately, rounded = text.partition(r"\approx")
    if approximately and "," not in text:
        text = rounded if _LABEL.fullmatch(exact.strip()) and not re.search(r"\d", exact) else exact
    *left, right = (side.strip() for side in _EQUALS.split(text))
    if not left or re.search(r"[<>!]$", left[-1]) or any(map(_SECOND_EQUATION.search, left[1:])):
        return text.strip()
    return right if _LABEL.fullmatch(left[0]) or _LABEL.fullmatch(left[-1]) else text.strip()


def _rational(text: str) -> Fraction | None:
    number = _NUMBER.fullmatch(text)
    if not number:
        return None
    if number["plain"]:
        value = _decimal(number["plain"]) * Fraction(10) ** int(number["power"] or 0)
        value *= _SCALES.get(number["scale"], 1)
    elif bottom := _decimal(number["bottom"] or number["under"]):
        value = (
            int(number["whole"] or number["units"] or 0) + _decimal(number["top"] or number["over"]) / bottom
        )
    else:
        return None
    return -value if number["sign"] == "-" else value


def _decimal(digits: str) -> Fraction:
    return Fraction(digits.replace(",", "").replace(" ", ""))
