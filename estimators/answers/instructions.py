"""Whether a prompt's own words show that it wants a short answer. This runs on every request."""

import re

from thinkrate.estimators.answers import vocabulary as words
from thinkrate.estimators.answers.options import OPTION, QUOTES
from thinkrate.estimators.answers.question import ParsedQuestion
from thinkrate.estimators.answers.vocabulary import END, LETTER, RESULT_WORDS, any_of, mentions

_SECOND_OPTION = re.compile(r"[BБΒイ][).:\]）．、：]|②")
_FORMAT = re.compile(
    r"\\boxed|<(?:final_?)?answer>|\[\[\w{1,12}\]\]|#### ?[<\[{]|(?:MM|DD|TT|JJ)[-/.](?:MM|DD)"
    r"|[Tt]he answer is \W?[(<\[{X_]"
)
_SLOT = re.compile(
    r"[:：] ?(?:[\"'”“»」`]|[<\[{$]{1,2}[^\W\d][^\n\"]{0,40}?[>\]}]|\$?[A-Z]{4,}\b|X\b|_{2,}|\w+\(\")"
)
_LAST_WORDS = re.compile(rf"(?:{LETTER}{{2,20}}|[^\W\x00-\u0dff]{{1,6}})$")
_ONLY = re.compile(any_of(words.ONLY))
_SHORT_THING = re.compile(rf"(?:{'|'.join(words.SHORT_THING)})(?:[a-zа-я]?{END})(?<!s)")


def states_answer(question: ParsedQuestion) -> bool:
    lowered = question.lowered
    if _SECOND_OPTION.search(question.text) and _is_multiple_choice(question):
        return True
    if _shows_format(question) or (mentions(lowered, words.CHOOSING) and question.labels):
        return not question.is_about_code() or mentions(lowered, ("answer", "\\boxed"))
    if mentions(lowered, words.RATING) and question.shows_scale():
        return True
    return _asks_for_bare_value(question) or question.names_verdicts


def _is_multiple_choice(question: ParsedQuestion) -> bool:
    if len(question.options) > 2 and not "".join(question.options).isascii():
        return True
    marks = [letter for letter, _ in OPTION.findall(question.text)]
    return "B" in marks and "B" in question.options and marks.count("A") <= marks.count("C") + 1


def _shows_format(question: ParsedQuestion) -> bool:
    """An example of the line to end on, such as `Answer: <number>` or "Rating:"."""
    if mentions(question.text, ("\\boxed", "answer", "[[", "####", "MM")) and _FORMAT.search(question.text):
        return True
    for slot in _SLOT.finditer(question.text):
        before = question.lowered[max(0, slot.start() - 24) : slot.start()]
        label = _LAST_WORDS.search(before.rstrip(" *"))
        if not label or mentions(label[0], words.SIDE_FIELDS):
            continue
        quoted = before[: label.start()].endswith(tuple(QUOTES[1:]))
        if slot[0][-1] in QUOTES and "(" not in slot[0] and not quoted:
            continue  # The quotation opens here, so it is material and no format.
        if mentions(f"{label[0]} {slot[0].lower()}", RESULT_WORDS) or (quoted and "|" in slot[0]):
            return True
    return False


def _asks_for_bare_value(question: ParsedQuestion) -> bool:
    if not mentions(question.lowered, words.ONLY):
        return False
    return (
        any(
            _SHORT_THING.search(question.lowered, max(0, only.start() - 16), only.end() + 24)
            for only in _ONLY.finditer(question.lowered)
        )
        and not question.is_about_code()
    )
