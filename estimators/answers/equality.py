"""Keys for answers: two answers with the same key have the same value.

Logs hold hashes of these keys, so a change to a key separates new records from old ones.
"""

import json
import re
from decimal import MAX_PREC, Context, Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Any

MAX_ANSWER_CHARS = 500
MAX_JSON_DEPTH = 100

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
_CONJUNCTION = re.compile(r"(?<=[\d}]),? (?:and|or) (?=-?\d|-?\\|[a-z] ?=)")
_CHOICE = re.compile(
    r"(?:(?i:option|choice) )?(?:[(\[]?([A-Za-z])[)\]]?|\(?([A-J])\)[ :.]+(?!.*\b[A-J]\)(?!-)).+)"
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
_WORD = re.compile(r"[^\W\d_]{3}|[^\x00-\x7f]|\w{12}(?<!\d{12})|^[a-zA-Z ]+$|\d [AaPp]m\b")
_EXACT = Context(prec=MAX_PREC, Emax=999_999_999, Emin=-999_999_999)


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
    *left, right = key.split("=")
    if not left or right == "0" or left[-1].endswith(("<", ">", "!")):
        return None
    return (
        None if any(re.search(r"[,;&]|\\\\| [a-z]|\d[a-z]$", side) for side in left[1:]) else canonical(right)
    )


def is_words(key: str) -> bool:
    """Whether this is text, which only the same text equals, rather than a formula."""
    return _WORD.search(_COMMAND.sub("+", key)) is not None


def json_answer(text: str) -> str | None:
    """Rewrite JSON so that equal values are equal text. None if it is invalid or nested too deeply."""
    try:
        return _write(json.loads(text, parse_float=Decimal, parse_int=Decimal), MAX_JSON_DEPTH)
    except (ValueError, ArithmeticError, RecursionError):
        return None


def tool_answer(calls: list[dict[str, Any]]) -> str | None:
    """One answer for a turn's tool calls, in order, by name and arguments. None if any is malformed."""
    written = []
    for call in calls:
        function = call.get("function") or {}
        name, given = function.get("name"), function.get("arguments") or "{}"
        arguments = json_answer(given) if isinstance(given, str) else None
        if not name or arguments is None:
            return None
        written.append(f'{{"arguments":{arguments},"name":{json.dumps(name)}}}')
    return f"[{','.join(written)}]" if written else None


def _write(value: object, depth: int) -> str:
    if depth < 0:
        raise ValueError("nested too deeply")
    if isinstance(value, dict):
        members = (f"{json.dumps(name)}:{_write(value[name], depth - 1)}" for name in sorted(value))
        return f"{{{','.join(members)}}}"
    if isinstance(value, list):
        return f"[{','.join(_write(item, depth - 1) for item in value)}]"
    if isinstance(value, Decimal):
        number = _EXACT.normalize(value) if value else Decimal(0)
        return format(number, "f" if abs(number.adjusted()) < 100 else "e")
    return json.dumps(value, allow_nan=False)


@lru_cache(maxsize=16_384)
def _key(answer: str) -> str:
    if answer.startswith(("{", "[", '"')) and (written := json_answer(answer)):
        return written
    plain = _plain(answer)
    text = _right_side(plain)
    if choice := _CHOICE.fullmatch(plain) or _CHOICE.fullmatch(text):
        return (choice[1] or choice[2]).upper()
    for pattern, replacement in _BRACES:
        text = pattern.sub(replacement, text)
    if (number := _rational(text)) is not None:
        return str(number)
    if is_words(text):
        words = text.casefold().removeprefix("the ").rstrip("!") if "\\" not in text else text
        return str(NUMBER_WORDS.get(words, words)) or answer
    return _SPACE.sub(lambda space: space[1] or "", text) or answer


def _plain(answer: str) -> str:
    """Remove what only styles an answer: spacing, fonts, currency signs and units."""
    text = " ".join(answer.replace(r"\$", "").translate(_SYMBOLS).split())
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


def _without_unit(text: str, pattern: re.Pattern[str]) -> str:
    unit = pattern.search(text)
    return text[: unit.start()] if unit and not _NOT_UNIT.search(unit[1] or "") else text


def _right_side(text: str) -> str:
    """Reduce `x = 5`, `2 + 3 = 5` and `a = b + 1 = 5` to 5; an equation proper stays whole."""
    exact, approximately, rounded = text.partition(r"\approx")
    if approximately and "," not in text:
        text = rounded if _LABEL.fullmatch(exact.strip()) and not re.search(r"\d", exact) else exact
    *left, right = (side.strip() for side in text.split("="))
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
