"""Answers that a reply marks as such: in a box, in tags, or after a label and a colon, in any language."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from thinkrate.estimators.answers import vocabulary as words
from thinkrate.estimators.answers.equality import MAX_ANSWER_CHARS
from thinkrate.estimators.answers.fields import role_of
from thinkrate.estimators.answers.passage import Passage, is_aside
from thinkrate.estimators.answers.vocabulary import RESULT_WORDS, any_of, mentions, tokens

MAX_BOXES_TRIED = 8
MAX_VALUE_TOKENS = 8

_BOX = re.compile(r"\\boxed\s{0,3}(?:\{|(?<=\s)([\w.-]*\w))")
_BESIDE = re.compile(
    r"(?:[ $]|\\[()]|\\quad|\\text\{)*+(?:, ?(?:and|or)?|and|or)(?:[ $}]|\\[()]|\\quad|[a-z] ?=)*+"
)
_BRACE = re.compile(r"\\.|[{}]")
_BLANK = re.compile(r"(?:\\(?:text|phantom|q?quad|[ ,;])|[\s{}?.]|(?:your |final )?answer)*", re.IGNORECASE)
_TAGGED = re.compile(r"<([^\W\d][\w-]{0,30})>([^<]{1,500}(?:<(?![/\w])[^<]{0,200})?)</\1>")
_BRACKETED = re.compile(r"\[\[([^\[\]\n,]{1,30})\]\]|<\|begin_of_box\|>(.{1,500}?)<\|end_of_box\|>")
_LINE = re.compile(r"[-*#>•\s]*([^\W\d][^:：=.,!?，。\n]{0,30}?)[* ]*(?::(?!//)|：)[* ]*(.*)", re.DOTALL)
_DIGIT = re.compile(r"\d")
_COPULA = any_of(words.COPULA)
ANSWER_LABEL = re.compile(
    rf"(?:{any_of(words.ANSWER)}|(?:correct|best|right) (?:option|choice)\b)"
    rf"(?:(?: (?:to|for) [^:\n]{{1,60}}?| \([^()\n]{{1,30}}\)|(?: [^\W\d]+){{1,2}}?)??\** ?{_COPULA}\**[:：]?"
    r"|(?: final\w*| correct\w*)?\** ?(?:[:：]|[—–] )|\**(?=\n))\**"
    r"|答案|odpowiedź to |vastaus on |(?<!#)#### (?=[^\s\d]*\d\S*(?<!\.)\s*\Z)"
)
_NEXT_QUESTION = re.compile(r"\n\n\W{0,4}(?:Q|Question|Problem|Frage|Pregunta|问题|問題)\**[:：]")


class Line(NamedTuple):
    label: str
    value: str


def before_next_question(text: str) -> str:
    """A model that was shown examples may go on to set itself another question, and answer that."""
    found = _NEXT_QUESTION.search(text, 0, 20_000)
    before = text[: found.start()] if found else ""
    return before if found and ("\\boxed" in before or ANSWER_LABEL.search(before[-200:].lower())) else text


def last_box(text: str) -> str | None:
    r"""The last box, with those listed beside it, as in `\boxed{2} or \boxed{3}`."""
    contents: list[str] = []
    start = len(text)
    for _ in range(MAX_BOXES_TRIED):
        following = start
        start = text.rfind(r"\boxed", max(0, start - MAX_ANSWER_CHARS) if contents else 0, start)
        if start < 0:
            break
        box = _BOX.match(text, start, start + MAX_ANSWER_CHARS)
        if not box:
            continue
        content = box[1] or _until_closed(text, box.end())
        if content is None:
            break  # An earlier box would be the answer that this one was replacing.
        if contents and not _BESIDE.fullmatch(text, box.end() + len(content) + 1, following):
            break
        if not _BLANK.fullmatch(content):
            contents.insert(0, content.strip())
    return ", ".join(dict.fromkeys(contents)) or None


def _until_closed(text: str, start: int) -> str | None:
    depth = 1
    for brace in _BRACE.finditer(text, start, start + 4 * MAX_ANSWER_CHARS):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return text[start : brace.start()]
    return None


def tagged(passage: Passage) -> list[Line]:
    """Values in tags that the request names or that say "answer", or else in double brackets."""
    text, question = passage.text, passage.question
    if "<" not in text and "[[" not in text:
        return []
    ends = text if len(text) < 3000 else f"{text[:1000]}\n{text[-2000:]}"
    found = {
        tag: Line(tag, value.strip())
        for tag, value in _TAGGED.findall(ends)
        if role_of(tag) == "result"
        or (role_of(tag) == "other" and f"<{tag}>" in question.text and _is_short(value))
    }
    if results := [line for line in found.values() if role_of(line.label) == "result"]:
        return results[-1:]
    brackets = [] if question.has_program else _BRACKETED.findall(ends)
    wanted = [double or box for double, box in brackets if box or "[[" in question.text or len(double) < 5]
    return list(found.values()) or [Line("", value) for value in wanted[-1:]]


def requested_lines(passage: Passage) -> list[Line]:
    """Lines such as `Rating: 3` whose label the request shows, or whose label means a result."""
    question = passage.question
    if not _has_colon(passage.tail + passage.head):
        return []
    closing = _lines(passage.closing)
    if any(line and _is_answer(line.label) and line.value for line in closing[-1:]):
        return []

    def wanted(line: Line | None) -> bool:
        if line is None or not _holds_value(line) or line.label.upper() in question.options:
            return False
        copied = f"{line.label}: {line.value}".lower() in question.lowered
        return _is_result(line.label) or (question.names(line.label) and not copied)

    opening = _lines(passage.opening)
    found = [*takewhile(wanted, _without_sides(closing[::-1]))][::-1]
    if not found and not any(line and _is_answer(line.label) for line in closing):
        found = [*takewhile(wanted, _without_sides(opening))]
        if question.wants_number or not found:
            either = filter(None, filter(wanted, opening + closing))
            return [line for line in either if _is_result(line.label) and question.names(line.label)][-1:]
    return list({line.label.lower(): line for line in found if line}.values())


def edge_lines(passage: Passage) -> list[Line]:
    """The lines of the form `label: value` that a reply ends on, or else begins with, whatever the label."""
    if not _has_colon(passage.tail + passage.head):
        return []
    closing = _lines(passage.closing)
    found = [*takewhile(_holds_value, _without_sides(closing[::-1]))][::-1]
    if found and (passage.question.wants_number or passage.question.date_format or "=" in passage.tail):
        return [line for line in found[-1:] if line and _DIGIT.search(line.value)]
    opening = _lines(passage.opening)
    if not found and len(opening) > 1 and opening[1] and role_of(opening[1].label) in _SIDES:
        found = [*takewhile(_holds_value, opening)]
    return [line for line in found if line and line.label.upper() not in passage.question.options]


def after_answer_labels(text: str) -> Iterator[tuple[str, bool]]:
    """What follows each of the last words for "answer", last first, and whether a colon marks it."""
    lowered = text.lower() if len(text.lower()) == len(text) else text
    cues = [at for cue in _ANSWER_CUES if (at := lowered.find(cue)) >= 0]
    for label in reversed(list(ANSWER_LABEL.finditer(lowered, max(0, min(cues) - 8)))[-3:] if cues else []):
        if not re.search(r"\bnot (?:the )?$", lowered[max(0, label.start() - 8) : label.start()]):
            yield text[label.end() :].lstrip(" \n*:："), bool(re.search(r"[:：]", label[0]))


_ANSWER_CUES = (*words.ANSWER, "option", "choice", "####")


def _has_colon(text: str) -> bool:
    return ":" in text or "：" in text


def _lines(pieces: list[str]) -> list[Line | None]:
    """Each piece as a label and a value, or None. A label alone takes the next piece as its value."""
    lines: list[Line | None] = []
    for piece in pieces:
        found = _LINE.fullmatch(piece) if _has_colon(piece) else None
        if found and len(found[1].split()) <= 3 and not found[1][-1].isdigit():  # Not "Step 4:".
            lines.append(Line(found[1], found[2].strip()))
        elif lines and (last := lines[-1]) and not last.value:
            lines[-1] = Line(last.label, piece)
        else:
            lines.append(None)
    while lines and pieces and lines[-1] is None and is_aside(pieces[-1]):
        lines, pieces = lines[:-1], pieces[:-1]
    return lines


def _without_sides(lines: list[Line | None]) -> Iterator[Line | None]:
    return (line for line in lines if not line or role_of(line.label) not in _SIDES)


_SIDES = ("confidence", "chance", "explanation", "support")


def _is_result(label: str) -> bool:
    return mentions(f"{label.lower()} ", RESULT_WORDS) and not _is_answer(label)


def _is_answer(label: str) -> bool:
    return ANSWER_LABEL.search(f"{label.lower()}:") is not None


def _holds_value(line: Line | None) -> bool:
    return line is not None and role_of(line.label) not in _SIDES and _is_short(line.value)


def _is_short(value: str) -> bool:
    """A value may have a remark after it, as in "0 (it does not use the fact)"."""
    return 0 < len(tokens(re.split(r" [-–—(]|（", value)[0])) <= MAX_VALUE_TOKENS
