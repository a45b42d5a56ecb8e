"""Settle most comparisons between keys by floating-point arithmetic, before any algebra is paid for."""

import cmath
import math
import re
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache

from thinkrate.estimators.answers.equality import MAX_ANSWER_CHARS, is_words, json_answer, unlabelled

_RATIONAL = re.compile(r"-?\d+(?:/\d+)?")
_RELATION = re.compile(r"[=<>]|\\(?:le|ge|neq?|in)(?![a-zA-Z])")
_PIECEWISE = re.compile(r"\||\\m(?:in|ax|id)|cases")
_NOT_A_FORMULA = re.compile(
    r"""["':;?@#]|\.\.|dots|^\W*$"""
    r"|\d-\d+-\d|\d\.\d+\.\d|\d/\d+/\d|^\d+-\d+$|^\d+_"  # Dates, versions, ranges and other bases.
    r"|(?<![a-z\\])[a-zA-Z]{1,2}\d"  # Codes such as H2O and Nf3 are no products.
    r"|^(?:(?:-?[\d.]+|[a-zA-Z]),){2,}[-\w.]+$"  # Three plain items in a row may be a sequence.
)
_PLAIN_PAIR = re.compile(r"(?:-?[\d.]+|[a-zA-Z]),(?:-?[\d.]+|[a-zA-Z])")
"""It may be a ranking, or a width and a height, though algebra would take it for a set."""
_SEPARATOR = re.compile(r",|&|\\\\|\\cup|\\(?:begin|end)\{\w+\}")
_TOKEN = re.compile(r"\d+\.?\d*|\.\d+|(?:\\[a-zA-Z]+|[a-zA-Z])(?:_\{\w+\})?|\S")
_CONSTANTS = {r"\pi": math.pi, "e": math.e, "i": 1j, r"\infty": 1e150}
_VARIABLE = re.compile(r"(?:[a-zA-Z]|\\(?:alpha|beta|gamma|theta|lambda|mu|omega|phi|hbar))(?:_\{\w+\})?")
_FUNCTIONS: dict[str, Callable[[complex], complex]] = {
    r"\sin": cmath.sin,
    r"\cos": cmath.cos,
    r"\tan": cmath.tan,
    r"\arctan": cmath.atan,
    r"\ln": cmath.log,
}


def quick_verdict(first: str, second: str) -> bool | None:
    """Whether two keys are equal, or None if it takes algebra to tell."""
    if first == second:
        return True
    if max(len(first), len(second)) > MAX_ANSWER_CHARS:
        return False
    if _RATIONAL.fullmatch(first) and _RATIONAL.fullmatch(second):
        return False
    if unlabelled(first) == second or unlabelled(second) == first:
        return True
    return None if _might_be_equal(first, second) else False


def value_key(key: str) -> str:
    """A key that formulas of one value share, for answers that are kept only as hashes."""
    key = unlabelled(key) or key
    if _RATIONAL.fullmatch(key) or len(key) > MAX_ANSWER_CHARS or _SEPARATOR.search(key):
        return key
    values = _values(key)
    if not values or len(values) > 1 or not cmath.isfinite(value := complex(values[0])) or abs(value) > 1e11:
        return key
    near = Fraction(value.real).limit_denominator(1000)
    return str(near) if cmath.isclose(value, near, rel_tol=1e-13) else f"~{value:.11g}"


def _might_be_equal(first: str, second: str) -> bool:
    ours, theirs = _values(first), _values(second)
    if ours == () or theirs == () or (json_answer(first) and json_answer(second)):
        return False
    if _PLAIN_PAIR.fullmatch(first) and _PLAIN_PAIR.fullmatch(second):
        return ours == theirs
    if ours and theirs:
        return _among(ours, theirs) and _among(theirs, ours)
    if (ours or theirs) and _PIECEWISE.search(first + second):
        return False
    single = any(values and len(values) == 1 for values in (ours, theirs))
    return not (single and _RELATION.search(first + " " + second))


def _among(values: tuple[complex, ...], others: tuple[complex, ...]) -> bool:
    return all(any(cmath.isclose(value, other, rel_tol=1e-11) for other in others) for value in values)


@lru_cache(maxsize=4096)
def _values(key: str) -> tuple[complex, ...] | None:
    """The numbers that a key lists: () if it is only ever compared as text, None if they are unknown."""
    if is_words(key) or _NOT_A_FORMULA.search(key):
        return ()
    signs = ("+", "-") if r"\pm" in key else ("+",)
    listed = [item for sign in signs for item in _SEPARATOR.split(key.replace(r"\pm", sign)) if item]
    try:
        return tuple(_Formula(_unbracketed(item)).value() for item in listed)
    except (OverflowError, ZeroDivisionError, RecursionError):
        return ()
    except ValueError:
        return None


def _unbracketed(item: str) -> str:
    """Drop the brackets of the tuple, set or interval that an item was cut from."""
    item = item.replace(r"\{", "(").replace(r"\}", ")")
    excess = sum(map(item.count, "([")) - sum(map(item.count, ")]"))
    return item[excess:] if excess >= 0 else item[:excess]


class _Formula:
    """Evaluates school LaTeX, giving each variable a fixed arbitrary value. ValueError for anything else."""

    def __init__(self, text: str) -> None:
        self._tokens = ["", *reversed(_TOKEN.findall(text))]

    def value(self) -> complex:
        return self._until("")

    def _take(self, *wanted: str) -> str | None:
        return self._tokens.pop() if self._tokens and self._tokens[-1] in wanted else None

    def _until(self, closer: str) -> complex:
        total = self._product()
        while self._tokens[-1] in ("+", "-"):
            total += self._product()
        if self._take(closer) is None:
            raise ValueError(f"expected {closer!r}")
        return total

    def _product(self) -> complex:
        product = -self._power() if self._take("+", "-") == "-" else self._power()
        while self._tokens[-1] not in ("", "+", "-", ")", "]", "}"):
            product = product / self._power() if self._take("/", r"\cdot") == "/" else product * self._power()
        return product

    def _power(self) -> complex:
        base = self._atom()
        if self._take("!"):
            base = math.gamma(base.real + 1)
        if not self._take("^"):
            return base
        power = base ** self._atom()
        if base and not power:
            raise OverflowError("too small for a float")
        return power

    def _atom(self) -> complex:
        token = self._tokens.pop()
        if closer := {"(": ")", "[": "]", "{": "}"}.get(token):
            return self._until(closer)
        if token == r"\frac":
            return self._atom() / self._atom()
        if token == r"\sqrt":
            degree = self._atom() if self._tokens[-1] == "[" else 2
            return (self._atom() + 0j) ** (1 / degree)
        if token in _FUNCTIONS and (self._tokens[-1] in ("(", "{") or self._tokens[-1].isdigit()):
            return _FUNCTIONS[token](self._atom())
        if token in _CONSTANTS:
            return _CONSTANTS[token]
        if _VARIABLE.fullmatch(token):
            return 1.5 + math.sin(int.from_bytes(token.encode()) % 10_007)
        return float(token)
