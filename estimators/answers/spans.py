"""Where an answer stands among a reply's tokens, so that its own logprobs can be told from the rest."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

from thinkrate.estimators.answers.extraction import Reading
from thinkrate.estimators.answers.json_values import are_calls, leaves, parsed
from thinkrate.estimators.answers.labels import ANSWER_LABEL
from thinkrate.estimators.answers.shape import Shape
from thinkrate.estimators.answers.thinking import split_thinking
from thinkrate.estimators.answers.vocabulary import ABSTAINED, END, RESULT_WORDS, START, mentions

MAX_CHARS = 50_000
"""Searched, from the end of a reply."""
MAX_PLACES = 20
"""Of a text's answer that are weighed, at each end."""

TextSpan = tuple[int, int]

# Models leave quotation marks unescaped, so only one that punctuation follows ends a string.
_JSON_PIECE = re.compile(
    r'"(?P<string>(?:[^"\\]++|\\.|"(?!\s*+(?:[:}\]]|\Z|,\s*+["{\[\d-]|, *+(?:true|false|null|\n)|\n)))*+)"?'
    r"(?P<key>\s*+:)?|(?P<open>[{\[])|(?P<close>[}\]])|(?P<bare>[\w.+-]++)",
    re.DOTALL,
)
_OPENS = re.compile(r"[{\[]")
_FIRST_KEY = re.compile(r'\s*\{\s*("[^"]*")')
_DRESSING = " \n*$([\"'`“「（"
_MARKS = ("\\boxed{", "\\boxed{\\text{", "\\boxed{\\textbf{", "answer>", "answer", "####")


def answer_tokens(
    reading: Reading, text: str, calls: list[dict[str, Any]], shape: Shape, tokens: Sequence[str]
) -> list[int]:
    """The places of the answer's own tokens, or none. `text` is what follows the thinking."""
    if reading.answer in (None, ABSTAINED):
        return []
    whole = "".join(tokens)
    floor = max(0, len(whole) - MAX_CHARS)
    if calls:
        spans = _in_calls(whole, floor, calls, reading.fields)
    else:
        start = whole.rfind(text.strip(), floor)
        # Tokens that split a character do not spell the text, but the answer's own still may.
        start = start if start >= 0 else max(floor, len(whole) - len(split_thinking(whole)[1]))
        if reading.fields is not None:
            spans = _in_json(whole, start, _paths(reading.fields))
        else:
            spans = _in_text(whole, start, reading.answer or "", shape)
    ends = list(accumulate(map(len, tokens)))
    ranges = (range(bisect_right(ends, a), bisect_left(ends, b) + 1) for a, b in spans if a < b)
    return sorted({place for own in ranges for place in own})


def _paths(fields: Any) -> set[str]:
    return {path for path, _ in leaves(fields)}


def _in_json(whole: str, start: int, paths: set[str]) -> list[TextSpan]:
    """The values at these paths, in the last object or array that has any."""
    if whole[start:].lstrip().startswith('"') or not _OPENS.search(whole, start):
        return _values(whole, start, paths)[0]
    found: list[TextSpan] = []
    while opening := _OPENS.search(whole, start):
        spans, start = _values(whole, opening.start(), paths)
        found = spans or found
    return found


def _values(whole: str, start: int, paths: set[str]) -> tuple[list[TextSpan], int]:
    """The values at these paths in the JSON that begins here, and where it ends."""
    spans: list[TextSpan] = []
    outer: list[str] = []
    path = ""
    for piece in _JSON_PIECE.finditer(whole, start):
        if piece["key"] and outer:
            name = parsed(f'"{piece["string"]}"') if "\\" in piece["string"] else piece["string"]
            path = f"{outer[-1]}.{name}" if outer[-1] else str(name)
        elif piece["open"]:
            outer.append(path)
        elif piece["close"]:
            path = outer.pop() if outer else ""
        elif path in paths:
            spans.append(piece.span("bare" if piece["bare"] else "string"))
        if not outer:
            return spans, piece.end()
    return spans, len(whole)


def _in_calls(whole: str, floor: int, calls: list[dict[str, Any]], fields: Any) -> list[TextSpan]:
    """Each call's compared arguments; and its name, unless the request forced it."""
    is_free, end = are_calls(fields), len(whole)
    spans: list[TextSpan] = []
    for call, kept in zip(reversed(calls), reversed(fields) if is_free else [fields], strict=False):
        name, arguments = call["function"]["name"], call["function"].get("arguments") or ""
        if paths := _paths(kept["arguments"] if is_free else kept) - {""}:
            end = _arguments_at(whole, floor, end, arguments)
            if end < 0:
                return []
            spans += _values(whole, end, paths)[0]
        if is_free and (at := whole.rfind(name, floor, end)) >= 0:
            spans.append((at, at + len(name)))
            end = at
    return spans


def _arguments_at(whole: str, floor: int, end: int, arguments: str) -> int:
    """An engine may space the arguments otherwise than the model did."""
    at = whole.rfind(arguments.strip(), floor, end)
    if at >= 0 or not (key := _FIRST_KEY.match(arguments)):
        return at
    openings = re.compile(rf"\{{\s*+{re.escape(key[1])}").finditer(whole, floor, end)
    return max((opening.start() for opening in openings), default=-1)


def _in_text(whole: str, start: int, answer: str, shape: Shape) -> list[TextSpan]:
    """Several lines that must all agree are one JSON answer, and several options are one list."""
    lines, options = parsed(answer) if answer.startswith('{"') else None, shape.question.options
    if isinstance(lines, dict):
        parts = [(str(value), label) for label, value in lines.items()]
    else:
        several = answer.split(", ")
        parts = [(part, "") for part in (several if set(several) <= options.keys() else [answer])]
    spans = []
    for part, label in parts:
        places = _places(whole, start, part) or _places(whole, start, options.get(part, ""))
        if not places:
            return []
        spans.append(max(places, key=lambda span: (_claim(whole, start, span[0], label), span)))
    return spans


def _places(whole: str, start: int, value: str) -> list[TextSpan]:
    """Where the value stands as whole words. A longer one than a letter may differ in case."""
    text = whole[start:]
    if len(value) > 1 and len(text.lower()) == len(text):
        text, value = text.lower(), value.lower()
    found = list(_occurrences(text, value)) if value else []
    return [(start + at, start + at + len(value)) for at in {*found[:MAX_PLACES], *found[-MAX_PLACES:]}]


_WORD_START, _WORD_END = re.compile(rf"{START}(?<!\d[.,])"), re.compile(rf"{END}(?![.,]\d)")


def _occurrences(text: str, value: str) -> Iterator[int]:
    at = text.find(value)
    while at >= 0:
        starts = not value[0].isalnum() or _WORD_START.match(text, at)
        if starts and (not value[-1].isalnum() or _WORD_END.match(text, at + len(value))):
            yield at
        at = text.find(value, at + len(value))


def _claim(whole: str, start: int, at: int, label: str) -> int:
    """How surely this is the place where the answer is given, and not just mentioned."""
    before = whole[max(start, at - 40) : at].lower()
    bare = before.rstrip(_DRESSING)
    if label and bare.rstrip(":：* ").endswith(label):
        return 3
    if bare.endswith(_MARKS) or before.endswith("[["):
        return 3
    if any(found.end() >= len(bare) for found in ANSWER_LABEL.finditer(before)):
        return 2
    if bare.endswith((":", "：", ">")) and mentions(bare[-20:], RESULT_WORDS):
        return 2
    return 1 if not bare and at - start < 40 else 0
