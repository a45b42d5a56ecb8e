"""Which of a request's options or labels a piece of a reply picks."""

import re

from thinkrate.estimators.answers import vocabulary as words
from thinkrate.estimators.answers.equality import canonical
from thinkrate.estimators.answers.question import ParsedQuestion
from thinkrate.estimators.answers.units import unit_of
from thinkrate.estimators.answers.vocabulary import END, START, any_of

NEGATED = re.compile(any_of(words.NEGATION), re.IGNORECASE)

_AND = re.compile(any_of((*words.AND, "option", "options", "choice", "choices", "both")))
_LETTER = re.compile(rf"{START}(?<![°'’.-])(?<!\d )([A-Z]){END}(?!['’-]\w|\.\w)")
_OPENING = re.compile(
    r"[ *$\"']*(?:[^\W\d]{2,12} ?)??[(（\[]?(?<![A-Za-z])([A-Z]|\w{1,4}(?=[)）\]]|\W*$)|\d\d?)"
    r"(?:[)）\]](?!-)|[*$\"']*(?:[:：,，、。]|\.(?! [a-z]|.?[A-Z]\.|\d)|\W*$| [-–—(]))"
)
_ARTICLE = re.compile(rf"[AIOEY] (?!{any_of((*words.COPULA, *words.AND, *words.OR, 'because', 'as'))})[a-z]")


def stated_choice(value: str, question: ParsedQuestion) -> str | None:
    """The choice in a value that is known to be the answer, as after "Answer:"."""
    if not question.options:
        return _label_at_start(value, question)
    if several := _only_marks(value, question.options):
        return several
    if mark := _spelled_out(value, question.options):
        return mark
    is_formula = re.search(r"[\\^=]", value)
    return opening_choice(value, question) or (None if is_formula else mentioned_choice(value, question))


def opening_choice(text: str, question: ParsedQuestion) -> str | None:
    """The option that a text begins by naming, as "C) Jupiter, because…" does."""
    found = _OPENING.match(text)
    if not found or found[1].upper() not in question.options or NEGATED.search(found[0]):
        return None
    more = re.match(rf",? ?(?:{_AND.pattern}|{any_of(words.OR)})? ?\(?[A-Z][).,]", text[found.end() :] + ".")
    return None if more else found[1].upper()


def mentioned_choice(sentence: str, question: ParsedQuestion) -> str | None:
    """The one option or label that a sentence names, by its letter or its words, and does not deny."""
    choices = question.options or {label: label for label in question.labels}
    named, rest = _named_in_words(sentence, choices)
    if NEGATED.search(rest):
        return None
    letters = {
        found[1]
        for found in _LETTER.finditer(rest)
        if found[1] in question.options and not _ARTICLE.match(rest, found.start())
    }
    picked = letters or named
    return picked.pop() if len(picked) == 1 else None


def _named_in_words(sentence: str, choices: dict[str, str]) -> tuple[set[str], str]:
    """The choices that a sentence spells out, longest first, and the sentence without them."""
    named, lowered = set(), sentence.lower()
    for mark, text in sorted(choices.items(), key=lambda choice: -len(choice[1])):
        text = text.strip(" .?。")
        if text and text.lower() in lowered and (len(text) > 1 or not "a" <= text.lower() <= "z"):
            pattern = rf"{START}(?<!\d\.){re.escape(text)}{END}(?!\.\d)"
            sentence, count = re.subn(pattern, " ", sentence, flags=re.IGNORECASE)
            named |= {mark} if count else set()
    return named, sentence


def _only_marks(value: str, options: dict[str, str]) -> str | None:
    """One option or several, where the value holds nothing but their marks and words."""
    if (bare := value.strip(" .()[]*$\"'").upper()) in options:
        return bare
    if "A" not in options:
        return None
    rest = _AND.sub(" ", _named_in_words(value, options)[1])
    marks = re.findall(r"\w+", rest)
    if len(marks) == 1 and marks[0].isupper() and list(marks[0]) == sorted(set(marks[0])):
        marks = list(marks[0])  # "ABD"
    return ", ".join(sorted(set(marks))) if marks and set(marks) <= options.keys() else None


def _spelled_out(value: str, options: dict[str, str]) -> str | None:
    key = canonical(value)
    marks = [mark for mark, text in options.items() if canonical(text) == key]
    if len(marks) > 1:
        marks = [mark for mark in marks if unit_of(options[mark]) == unit_of(value)]
    return marks[0] if len(marks) == 1 else None


def _label_at_start(value: str, question: ParsedQuestion) -> str | None:
    """The label of "negative (it complains of the delay)"."""
    opening = re.split(r" [-–—(]|[(（,，;:：。]|\.(?!\w)", value.lower())[0].strip(" *\"'`")
    several = len(_named_in_words(value, {label: label for label in question.labels})[0]) > 1
    return opening if opening in question.labels and not several else None
