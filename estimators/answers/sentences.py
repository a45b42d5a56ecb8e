"""Read an answer that nothing marks: from a short reply, or from the closing sentence of a long one."""

import re
from itertools import dropwhile

from thinkrate.estimators.answers import vocabulary as words
from thinkrate.estimators.answers.choices import NEGATED, mentioned_choice, opening_choice
from thinkrate.estimators.answers.options import OPTION
from thinkrate.estimators.answers.passage import TAIL_CHARS, Passage, pieces, sentences
from thinkrate.estimators.answers.quantities import QUANTITY
from thinkrate.estimators.answers.question import ParsedQuestion
from thinkrate.estimators.answers.values import BOLD, REASON, Values, bare, phrase
from thinkrate.estimators.answers.vocabulary import TOKEN, any_of, mentions, tokens

MAX_LOOK_BACK = 4
MAX_SENTENCES = 8

CHECK = re.compile(
    r"(?:^|(?<=[.!] ))[ *#(]{0,6}(?:(?:to|let's|let me|we can|quick) )?(?:double[- ])?"
    r"(?:check|verif|confirm)(?:\w*\**:|\w*(?: (?:this|it|that|our|the (?:answer|result))\b|,))",
    re.IGNORECASE | re.MULTILINE,
)
LAST_WORD = re.compile(r"\W*+(?:So\b|Therefore|Thus|Hence|\d[\d,.]*+\W*+$)")
_CONCLUDES = re.compile(r"\W*+(?:therefore|thus|hence|in total|altogether)\b,? ?", re.IGNORECASE)
_OR = re.compile(any_of(words.OR))
_VERB = re.compile(r" (?:is called|was \w+ by|is|are|was|were):? ")
_NAME = re.compile(r"\b[A-ZÀ-ÞА-Я][\w'’-]*(?:\.? (?:(?:of|da|de|van|von) )?[A-ZÀ-ÞА-Я][\w'’-]*)*")
_CODE = re.compile(
    r"\n(?:[ \t]{0,12}(?:def |class \w+[:(]|import |return\b|SELECT |function |#include)|(?<=\{\n))"
)
_FUNCTION = re.compile(r"^ *def \w+\(", re.MULTILINE)
_FILLERS = frozenset(
    (*words.COPULA, *tokens("the it a an in that are was by so therefore thus indeed does do"))
)


def opening_answer(passage: Passage, values: Values) -> str | None:
    """A choice or a verdict that comes first, with its explanation after it."""
    first, question = "".join(passage.opening[:1]), passage.question
    if len(first) < 30 and (bare(first).lower() in question.labels or question.has_option(bare(first))):
        return bare(first)
    choice = opening_choice(first, question) if "A" in question.options else None
    if choice and len(OPTION.findall(passage.head)) < 2:
        return choice
    is_solution = values.computed and not passage.is_whole and not question.claim
    return None if is_solution else values.verdict(first)


def closing_answer(passage: Passage, values: Values) -> str | None:
    question, tail = passage.question, passage.tail
    if ends_in_function(passage) or (has_code(passage.text) and not question.wants_number):
        return None
    found = sentences(passage.closing[-MAX_SENTENCES:])
    may_check = mentions(tail, ("heck", "erif", "onfirm"))
    checks = [check.start() for check in CHECK.finditer(tail)] if may_check else []
    if checks and found and not LAST_WORD.match(found[-1]):
        found = sentences(pieces(tail[: checks[-1]])) or found
    if not found:
        return None
    if question.options or (question.labels and not question.wants_number):
        opening = sentences(passage.opening)[:1]
        choice = next(filter(None, (mentioned_choice(one, question) for one in (found[-1], *opening))), None)
        if choice:
            return choice
    if question.date_format and ((date := values.date(found[-1])) or question.wants_date):
        return date
    if question.claim and not re.search(r"\bhow\b", question.asked):
        return values.verdict(found[-1]) or _restated(found[-1], question) or _restated(found[0], question)
    if passage.is_whole and len(found) <= 2 and "\n" not in tail.strip():
        return _brief(found, question, values)
    return _conclusion(found, question, values)


def has_code(text: str) -> bool:
    return "```" in text or _CODE.search(f"\n{text[-TAIL_CHARS:]}") is not None


def ends_in_function(passage: Passage) -> bool:
    """Whether it closes on code with no fence, whose last number or colon is no answer."""
    return "def " in passage.tail and _FUNCTION.search(passage.tail) is not None


def _restated(sentence: str, question: ParsedQuestion) -> str | None:
    """Yes or no, from a clause that only repeats or denies what was asked."""
    clause = re.split(r"[,;:]", REASON.sub("", sentence.lower()))[-1]
    claim = question.claim or ""
    said = [word for word in tokens(NEGATED.sub(" ", clause)) if word not in _FILLERS]
    asked = [word for word in tokens(claim) if word not in _FILLERS]
    if NEGATED.search(claim) or set(said).isdisjoint(asked[1:]):
        return None
    if [word for word in asked if word in said] != said:
        return None
    return "No" if NEGATED.search(clause) else "Yes"


def _brief(found: list[str], question: ParsedQuestion, values: Values) -> str | None:
    first = found[0]
    if len(found) == 2 and (question.wants_number or question.has_figures or values.computed):
        return _conclusion(found, question, values)
    wants_name = not QUANTITY.search(first) or question.wants_name
    if wants_name and not question.wants_number and (named := fact(first, question)):
        return named
    is_reply = len(found) == 1 or phrase(first) or question.asked
    value = values.value(first) if is_reply else None
    # A sentence that only repeats a number of the question says something else, perhaps its denial.
    is_choice = question.wants_number or _OR.search(question.asked) or value == bare(first)
    return value if value and (is_choice or values.is_news(value)) else None


def _conclusion(found: list[str], question: ParsedQuestion, values: Values) -> str | None:
    """The end of a worked solution. Prose that happens to end on a number has none."""
    last = found[-1]
    is_worked = question.has_figures and len(found) <= MAX_LOOK_BACK and QUANTITY.search(last)
    if question.wants_number or is_worked or values.computed:
        earlier = (values.value(sentence, alone=False) for sentence in reversed(found[-MAX_LOOK_BACK:]))
        value = next(earlier)
        if value and (LAST_WORD.match(last) or values.is_news(value)):
            return value
        if not value and QUANTITY.search(last):
            return None
        name = fact(last, question) if LAST_WORD.match(last) and not question.wants_number else None
        return name or next(filter(values.is_news, filter(None, earlier)), value)
    if question.asked and QUANTITY.match(last) and len(tokens(last)) <= 2:
        return values.value(last)
    if _CONCLUDES.match(last) or (LAST_WORD.match(last) and question.asked):
        return values.value(last, alone=False) or fact(last, question)
    return None


def fact(sentence: str, question: ParsedQuestion) -> str | None:
    """The name or term that a short sentence gives: what is bold, new, or on one side of its verb."""
    sentence = re.sub(r"^So,? ", "", REASON.sub("", _CONCLUDES.sub("", sentence, count=1)))
    if len(sentence.split()) > 25 or NEGATED.search(sentence):
        return None
    if len(bold := BOLD.findall(sentence)) == 1:
        return phrase(bold[0])
    return (_new_words(sentence, question) if question.asked else None) or _beside_verb(sentence)


def _new_words(sentence: str, question: ParsedQuestion) -> str | None:
    """What a sentence adds to the question's own words."""
    asked = _FILLERS.union(tokens(question.asked), "的がですま")
    found = list(TOKEN.finditer(sentence))
    rest = list(dropwhile(lambda word: word[0].lower() in asked, found))
    rest = list(dropwhile(lambda word: word[0].lower() in asked, reversed(rest)))[::-1]
    middle = sentence[rest[0].start() : rest[-1].end()] if rest else ""
    names = (name[0].removeprefix("The ") for name in _NAME.finditer(sentence))
    new = [name for name in names if not set(tokens(name.lower())) <= asked]
    if len(new) == 1 and (not sentence.startswith(new[0]) or " " in new[0] or middle == new[0]):
        return new[0]
    is_short = (
        len(found) - len(rest) >= 2
        and len(middle.split()) <= 3
        and len(middle) <= 12 * len(middle.split()) + 8
    )
    return phrase(middle) if is_short else None


def _beside_verb(sentence: str) -> str | None:
    """Paris, from "The capital is Paris" or "Paris is the capital"."""
    sides = _VERB.split(sentence)
    if len(sides) != 2:
        return None
    subject, complement = sides
    if re.match(r"[Tt]he |It$", subject) and (not complement.startswith("the ") or complement[4:5].isupper()):
        return phrase(complement)
    return phrase(subject) if complement.startswith("the ") else None
