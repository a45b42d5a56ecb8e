"""What a prompt says about the answer to expect. Every sample of a query shares one reading of it."""

import re
from functools import cached_property, lru_cache

from thinkrate.estimators.answers.equality import canonical
from thinkrate.estimators.answers.quantities import QUANTITY

PROMPT_CHARS = 4000

_ASKS_NUMBER = re.compile(
    r"\bhow (?:many|much|long|old|far|fast)\b|\b(?:calculate|compute|solve)\b|\d ?[-+*/×^] ?\d|"
    r"\bfind (?:the (?:number|sum|value|remainder|area)|\$)|"
    r"\bwhat(?: is| was|'s| will be) (?:the|his|her|their) (?:total|sum|value|average)\b",
    re.IGNORECASE,
)
_ASKS_NAME = re.compile(r"(?:^|[.?!,] )(?:who|which (?!year|number)|where)\b[^.?]*\?", re.IGNORECASE)
_ASKS_WHETHER = re.compile(
    r"(?:^|[.?!,:] |\n)(?:is|are|was|were|do|does|did|can|could|will|would|has|have|should) "
    r"(?!you\b)[^?\n]{1,300}\?|yes or no|true or false",
    re.IGNORECASE,
)
OPTION = re.compile(r"(?:^|(?<=\s))\(?([A-Ja-j])[).:] +(.+?)(?=,? +\(?[A-Ja-j][).:] |$)", re.MULTILINE)
_NAMED_LETTER = re.compile(
    r"(?:\b(?i:option|choice) \**\(?|(?<!\w)\(|\*\*|\bis:? )([A-J])(?=[).:*,]| is\b|$)"
)


class AnswerShape:
    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def wants_number(self) -> bool:
        return bool(_ASKS_NUMBER.search(self.text))

    @cached_property
    def wants_name(self) -> bool:
        return bool(_ASKS_NAME.search(self.text))

    @cached_property
    def allows_verdict(self) -> bool:
        """Whether an opening yes or no would be the answer, and not just a way to begin."""
        return not self.text or bool(_ASKS_WHETHER.search(self.text))

    @cached_property
    def given(self) -> set[str]:
        return {canonical(quantity) for quantity in QUANTITY.findall(self.text)}

    @cached_property
    def options(self) -> dict[str, str]:
        options = {letter.upper(): text for letter, text in OPTION.findall(self.text)}
        return options if {"A", "B"} <= options.keys() else {}

    def as_option(self, answer: str) -> str:
        """The letter of the option that an answer spells out, or else the answer."""
        key = canonical(answer) if self.options else None
        letters = [letter for letter, text in self.options.items() if canonical(text) == key]
        return letters[0] if len(letters) == 1 and key not in self.options else answer

    def option_in(self, sentence: str) -> str | None:
        """The one option that a sentence picks, by its letter or its text."""
        if not self.options or re.search(r"\b(?:not|incorrect|wrong)\b", sentence):
            return None
        letters = set(_NAMED_LETTER.findall(sentence)) or {
            letter
            for letter, text in self.options.items()
            if re.search(rf"(?<![\w.]){re.escape(text.strip(' .?'))}(?!\w|\.\d)", sentence, re.IGNORECASE)
        }
        return letters.pop() if len(letters) == 1 else None


def read_question(prompt: str) -> AnswerShape:
    return _question(prompt[-PROMPT_CHARS:])


_question = lru_cache(maxsize=256)(AnswerShape)
