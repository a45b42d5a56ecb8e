"""Read the answer in a reply that is text, from the surest sign of it to the least sure."""

import re
from typing import NamedTuple

from thinkrate.estimators.answers import labels
from thinkrate.estimators.answers import vocabulary as words
from thinkrate.estimators.answers.choices import stated_choice
from thinkrate.estimators.answers.dates import dates_in
from thinkrate.estimators.answers.equality import MAX_ANSWER_CHARS, canonical, is_words
from thinkrate.estimators.answers.json_values import literal_answer, written
from thinkrate.estimators.answers.passage import BREAK, Passage, is_aside
from thinkrate.estimators.answers.quantities import QUANTITY
from thinkrate.estimators.answers.question import ParsedQuestion
from thinkrate.estimators.answers.sentences import (
    CHECK,
    LAST_WORD,
    closing_answer,
    ends_in_function,
    fact,
    opening_answer,
)
from thinkrate.estimators.answers.values import ARITHMETIC, REASON, Values, bare, is_sentence, phrase
from thinkrate.estimators.answers.vocabulary import ABSTAINED

MAX_ABSTENTION_CHARS = 800

_ABSTAINS = re.compile(words.ABSTAINS)
_LABEL_IN_BOX = re.compile(r"\\text\w*\{[^{}:]{3,20}: ?([^{}]*)\}(.*)")
_LETTER = re.compile(
    r"[ *$]*(?:(?i:option|choice) )?\(?([A-J])"
    r"(?:\)(?!-)|[*$]*(?::|\.(?! [a-z]|.?[A-Z]\.)| [-–(]|, (?=[a-z]{2})))"
)
_SECOND_LETTER = re.compile(r"\b(?:[A-HJ]|I(?! [a-z]|['’]))\b")
_OUT_OF = re.compile(r"(\d+(?:\.\d+)?) ?(?:/|out of|von|sur|de|из) ?(\d+)\b")


class Stated(NamedTuple):
    answer: str
    marked: bool = True
    """Whether the reply marks it as the answer. Otherwise it was picked out of a sentence."""
    as_asked: bool = False
    """Whether it is marked in a way that the request shows."""
    labelled: bool = False
    """Whether a box, a tag or a word for "answer" marks it, and not just its place."""


def read_text(text: str, question: ParsedQuestion) -> Stated | None:
    stated = _read(text, question)
    return stated if stated and (stated.answer == ABSTAINED or _fits(stated.answer, question)) else None


def _fits(answer: str, question: ParsedQuestion) -> bool:
    """Whether it has the shape that was asked for. "None of these" and "B or C" pick no option."""
    if question.options and question.is_closed:
        return set(answer.split(", ")) <= question.options.keys()
    return not question.wants_date or re.search(r"\d[-/.]\d+[-/.]\d", answer) is not None


def _read(text: str, question: ParsedQuestion) -> Stated | None:
    passage = Passage(labels.before_next_question(text), question)
    box = labels.last_box(passage.text)
    if box and (labelled := _LABEL_IN_BOX.fullmatch(box)):
        box = (labelled[1] + labelled[2]).strip() or box
    asked_for_box = "\\boxed" in question.text
    if box and not question.options:
        return Stated(passage.tidied(box) if "[" not in box else box, as_asked=asked_for_box, labelled=True)
    if box and (choice := stated_choice(canonical(box), question) or stated_choice(box, question)):
        return Stated(choice, as_asked=asked_for_box, labelled=True)
    if answer := _record(labels.tagged(passage), passage) or _record(
        labels.requested_lines(passage), passage
    ):
        return Stated(answer, as_asked=True)
    values = Values(question, passage.tail)
    if answer := _after_answer_label(passage.tail, question, values):
        as_asked = "answer:" in question.lowered and "nswer:" in passage.tail
        ends_on_it = any(labels.after_answer_labels("\n".join(passage.closing[-2:])))
        return Stated(answer, as_asked=as_asked, labelled=ends_on_it)
    if answer := box or opening_answer(passage, values) or _opening_label(passage, values):
        return Stated(answer)
    is_code = "```" in passage.text or ends_in_function(passage)
    if not is_code and (answer := _record(labels.edge_lines(passage), passage)):
        return Stated(answer)
    if _abstains(passage, values):
        return Stated(ABSTAINED)
    if "?" in passage.tail and not values.computed and question.names("answer"):
        return None  # It was told how to mark its answer, and asks a question instead.
    answer = closing_answer(passage, values)
    return Stated(_as_choice(answer, question), marked=False) if answer else None


def field_value(value: str, question: ParsedQuestion) -> str | None:
    """The answer in a string that holds nothing else, such as a JSON reply's `answer`."""
    if question.has_program:
        return _as_literal(value)
    passage = Passage(value, question)
    value = passage.tidied(labels.last_box(value) or passage.text) if len(value) < MAX_ANSWER_CHARS else value
    if choice := stated_choice(value[:MAX_ANSWER_CHARS], question):
        return choice
    if abstains(value):
        return ABSTAINED
    if question.wants_number and len(value.split()) > 2 and "\\" not in value and is_sentence(value):
        return Values(question).value(value) or value
    return value or None


def label_value(label: str, question: ParsedQuestion) -> str:
    """A right answer that someone wrote in words, reduced as a reply's would be."""
    value = field_value(label, question) or label
    if "\\" in value or " " not in value or not is_words(canonical(value)):
        return value
    return _stated(value, question, Values(question), colon=True) or value


def abstains(sentence: str) -> bool:
    lowered = sentence[:300].lower().replace("’", "'")
    if lowered.isascii() and not words.mentions(lowered, words.ABSTENTION_CUES):
        return False
    return _ABSTAINS.search(lowered) is not None


def _as_literal(value: str) -> str | None:
    """What a program returns. Bare words stand for a string, in which case and spaces matter."""
    if len(value) > MAX_ANSWER_CHARS or not value.strip() or literal_answer(value.strip()) is None:
        return written(value)
    return value.strip()


def _as_choice(answer: str, question: ParsedQuestion) -> str:
    return (question.options and stated_choice(answer, question)) or answer


def _record(lines: list[labels.Line], passage: Passage) -> str | None:
    """One line's value, or a JSON object of several, since they must all agree."""
    if not lines:
        return None
    values = Values(passage.question)
    found = {
        line.label.lower(): _stated(passage.tidied(line.value), passage.question, values, colon=True)
        for line in lines
    }
    if len(set(found.values())) < 2 and (len(found) < 2 or passage.question.options):
        return next(iter(found.values()), None)
    return written({label: value and canonical(value) for label, value in found.items()})


def _opening_label(passage: Passage, values: Values) -> str | None:
    first = passage.head.partition("\n")[0].partition(". ")[0]
    if (
        len(passage.text) <= len(passage.tail)
        or "#" in first
        or not labels.ANSWER_LABEL.search(first.lower())
    ):
        return None
    return _after_answer_label(passage.head, passage.question, values)


def _after_answer_label(text: str, question: ParsedQuestion, values: Values) -> str | None:
    for stated, colon in labels.after_answer_labels(text):
        first, *rest = BREAK.split(stated)
        if question.options and (choice := stated_choice(bare(first), question)):
            return choice
        # "Answer:" may also head the whole working, or a list.
        after = CHECK.split("\n".join(rest))[0]
        working = ARITHMETIC.search(after) and (first.count(" ") > 1 or LAST_WORD.match(rest[-1]))
        heading = after.strip() and (first.endswith(":") or re.match(r"[Ll]et(?:'s| us| me) ", first))
        if working or heading or re.match(r"(?:[-*•]|\d+[.)]) \D|not\b", first):
            continue
        if answer := _stated(first, question, values, colon=colon):
            return answer
    return None


def _stated(value: str, question: ParsedQuestion, values: Values, *, colon: bool) -> str | None:
    """The answer in what follows a label. With no colon, the label may be part of an ordinary sentence."""
    if question.has_program:
        return _as_literal(value.strip(" `*").removesuffix(".").strip("`"))
    value = bare(value)
    if choice := stated_choice(value, question):
        return choice
    if abstains(value):
        return ABSTAINED
    if not value or (is_aside(value) and not colon) or value.endswith("?"):
        return None
    if (letter := _LETTER.match(value)) and not _SECOND_LETTER.search(value, letter.end()):
        return letter[1]
    if (score := _OUT_OF.match(value)) and question.rates_out_of(score[2]):
        return score[1]
    short = REASON.sub("", value) or value
    if question.wants_number and not colon and not short.isascii() and not QUANTITY.search(short):
        return None  # "The answer is as follows", in another language.
    numeric = question.wants_number or values.computed or question.date_format or phrase(short)
    numbers = len(QUANTITY.findall(short)) if not numeric else 0
    is_figure = numbers == 1 and not question.wants_name and (len(short.split()) < 12 or dates_in(short))
    if (numeric or is_figure or values.verdict(value)) and (found := values.value(value)):
        return found
    if not is_sentence(short):
        return short[:MAX_ANSWER_CHARS]
    return fact(value, question) or (value[:MAX_ANSWER_CHARS] if colon else None)


def _abstains(passage: Passage, values: Values) -> bool:
    """Whether a reply that marks no answer opens or closes by saying that it has none."""
    if len(passage.text) > MAX_ABSTENTION_CHARS or values.computed:
        return False
    said = passage.closing
    concludes = said and (LAST_WORD.match(said[-1]) or said[-1].startswith(("However", "But ")))
    return any(map(abstains, said[-1:] if concludes else said[:2] + said[-1:]))
