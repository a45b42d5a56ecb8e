"""Whether a reply in words says more than its answer and the reasoning for it.

Something can be read from nearly any summary or program, and a request's pasted material can look like a
list of labels. So an answer stands for its whole reply only where the request and the reply both show it.
"""

import re
from functools import lru_cache
from typing import Literal

from thinkrate.estimators.answers import vocabulary as words
from thinkrate.estimators.answers.equality import canonical
from thinkrate.estimators.answers.extraction import Reading
from thinkrate.estimators.answers.passage import TAIL_CHARS
from thinkrate.estimators.answers.question import ParsedQuestion
from thinkrate.estimators.answers.sentences import has_code
from thinkrate.estimators.answers.shape import Shape
from thinkrate.estimators.answers.values import ARITHMETIC, bare
from thinkrate.estimators.answers.vocabulary import ABSTAINED, any_of, mentions, tokens

Expectation = Literal["none", "likely", "declared"]
"""Whether a short answer is wanted: by the request's wording, or by the caller's own options."""

MAX_PREAMBLE_CHARS = 300
"""Of the words beside a tool call, which mostly announce it."""
MAX_LABEL_CHARS = 24
"""Beside an answer, which leaves room for "Category:" and none for a sentence."""
MAX_ANSWER_TOKENS = 6
MAX_SENTENCE_CHARS = 160
MAX_PROBLEM_CHARS = 700
"""A longer question has material in it, and the reply may be about that."""

_WRITING = re.compile(
    rf"(?:^|[.!?:;)] |\n|[。，、]|{any_of((*words.AND, 'then', 'also', 'please'))} ?)\W{{0,4}}"
    rf"(?:{'|'.join(words.REWRITING)}|(?:{'|'.join(words.WRITING)})\w{{0,3}} ?(?:[\w-]+ ){{0,4}}?"
    rf"{any_of(words.WRITTEN)})"
)
_VERDICTS = frozenset((*words.YES, *words.NO, "true", "false"))


def is_guess(reading: Reading, text: str, shape: Shape, expected: Expectation) -> bool:
    """Whether the answer of a reply in words was only picked out of what may be prose or code."""
    if expected == "declared" or text.strip() in shape.choices:
        return False
    answer, question = reading.answer or "", shape.question
    is_whole = bare(text.strip()).lower() == bare(answer).lower()
    if expected == "likely":
        return not (is_whole or reading.labelled or _fits(reading, text, question))
    if shape.kind == "agent" or not (is_whole or reading.labelled):
        return True
    return _asks_writing(question) or not (_is_short(answer) or "\\boxed" in text)


def has_writing(reading: Reading, text: str, shape: Shape) -> bool:
    """Whether the request asks for a piece of writing beside the answer, and the reply has room for it."""
    has_room = len(text) > len(reading.answer or "") + MAX_LABEL_CHARS
    return has_room and not shape.vote_on and _asks_writing(shape.question)


def _fits(reading: Reading, text: str, question: ParsedQuestion) -> bool:
    """Whether it is the kind of answer that the question asks for."""
    answer = reading.answer or ""
    is_brief, is_plain = len(text) <= MAX_SENTENCE_CHARS, len(question.text) <= MAX_PROBLEM_CHARS
    is_option = set(answer.split(", ")) <= question.options.keys()
    if is_option and question.is_closed:
        return True
    if has_code(text):
        return False
    if question.wants_date or (reading.well_formed and (is_brief or _is_short(answer))):
        return True
    if answer == ABSTAINED:
        return question.names("answer") or question.is_closed or (is_brief and is_plain)
    if (
        (is_option and not answer.isdigit())
        or answer.lower() in question.labels
        or question.has_option(answer)
    ):
        return reading.marked or is_brief
    if answer.lower() in _VERDICTS:
        return question.names_verdicts or is_plain
    is_problem = is_plain and (is_brief or question.wants_number or question.has_figures)
    return any(map(str.isdigit, answer)) and (is_problem or _is_worked_out(answer, text))


def _is_short(answer: str) -> bool:
    """Several lines that the request named are one answer, in JSON."""
    return answer.startswith("{") or len(tokens(answer)) <= MAX_ANSWER_TOKENS


def _is_worked_out(answer: str, text: str) -> bool:
    return canonical(answer) in (canonical(one.rstrip(",")) for one in ARITHMETIC.findall(text[-TAIL_CHARS:]))


@lru_cache(maxsize=256)
def _asks_writing(question: ParsedQuestion) -> bool:
    asked = question.lowered
    return mentions(asked, (*words.WRITING, *words.REWRITING)) and _WRITING.search(asked) is not None
