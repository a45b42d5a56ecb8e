"""Find the final answer in a finished response."""

import re

from thinkrate.estimators.answers.equality import MAX_ANSWER_CHARS
from thinkrate.estimators.answers.question import read_question
from thinkrate.estimators.answers.sentences import stated_answer
from thinkrate.estimators.answers.thinking import split_thinking

MAX_BOXES_TRIED = 8

_BOX = re.compile(r"\\boxed\s{0,3}(?:\{|(?<=\s)([\w.-]*\w))")
_BESIDE = re.compile(
    r"(?:[ $]|\\[()]|\\quad|\\text\{)*+(?:, ?(?:and|or)?|and|or)(?:[ $}]|\\[()]|\\quad|[a-z] ?=)*+"
)
_BRACE = re.compile(r"\\.|[{}]")
_BLANK = re.compile(r"(?:\\(?:text|phantom|q?quad|[ ,;])|[\s{}?.]|(?:your |final )?answer)*", re.IGNORECASE)


def extract(text: str, prompt: str = "") -> str | None:
    """The answer as the model wrote it, or None for prose, code and thinking that never ended.

    The prompt, if given, supplies the options of a multiple choice and the numbers that are no news.
    """
    visible, question = split_thinking(text)[1], read_question(prompt)
    answer = _last_box(visible) or stated_answer(visible, question)
    return question.as_option(answer) if answer else None


def _last_box(text: str) -> str | None:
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
