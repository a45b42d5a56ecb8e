"""Quantities as plain sentences write them, each matched whole so that no part passes for the answer.

In order: dates, times, years BC, compound measures, tuples, lists, fractions, expressions and numbers.
"""

import re

from thinkrate.estimators.answers.equality import NUMBER_WORDS
from thinkrate.estimators.answers.vocabulary import START

_MONTH = "(?:January|February|March|April|May|June|July|August|September|October|November|December)"
_DIGITS = r"(?:(?:\d{1,3}(?:(?:,|\{,\})\d{3})++(?!\d)|\d++)(?:\.\d++)*+|\.\d++)"
_ATOM = rf"(?:{_DIGITS}|[π√]|\\?sqrt|\\pi|(?<![A-Za-zÀ-ž'’])[a-z](?![A-Za-zÀ-ž'’]))"
_ITEM = rf"(?:[a-z] ?= ?)?-?{_DIGITS}(?:/\d++)?"
QUANTITY = re.compile(
    rf"{START}(?<![.^/{{])(?:{_MONTH} \d\d?(?:st|nd|rd|th)?(?:, \d{{4}})?\b|\d\d? {_MONTH}(?: \d{{4}})?"
    r"|\d{4}-\d\d-\d\d|\d+(?::\d\d?)+(?: ?[AaPp]\.?[Mm]\b)?|\d\d? ?[AaPp]\.?[Mm]\b|\d+ BCE?\b"
    r"|\d+ (?:hours?|minutes?|feet|years?)(?:,| and)? \d+ (?:minutes?|seconds?|inch(?:es)?|months?)"
    rf"|[(\[]{_ITEM}(?:, ?{_ITEM})++[)\]]"
    rf"|{_ITEM}(?:(?:, {_ITEM})*+,? (?:and|or) {_ITEM}|(?:, {_ITEM}){{2,}}+)"
    rf"|(?=[a-z]){_ITEM}, (?=[a-z]){_ITEM}"
    r"|[-−]?(?:\\?[$€£¥₹])?-?(?:\d*\\d?frac\{\d+\}\{\d+\}|\d+ \d+/\d+"
    rf"|\(?{_ATOM}(?:[()²³]*+(?: ?[-+*/×^] ?| x (?=\d))?[({{-]*+{_ATOM})++[)}}²³]*|{_DIGITS}[²³]?)"
    r"(?: (?:thousand|[mb]illion|trillion))?(?!st\b|nd\b|rd\b|th\b))"
)
SPELLED = re.compile(
    rf"(?<!-)\b(?:{'|'.join(sorted(NUMBER_WORDS, reverse=True))})\b(?!-| (?:of|hundred|thousand|million))"
)


def balanced(quantity: str) -> str:
    """Drop a parenthesis that belongs to the sentence."""
    excess = quantity.count("(") - quantity.count(")")
    if "," in quantity or not excess:
        return quantity
    return quantity.removeprefix("(") if excess > 0 else quantity.removesuffix(")")
