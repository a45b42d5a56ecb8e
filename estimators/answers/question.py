"""What a request's text shows about the answer to expect. A query's samples share one reading of it."""

import re
from functools import cached_property, lru_cache
from itertools import pairwise

from thinkrate.estimators.answers import vocabulary as words
from thinkrate.estimators.answers.dates import date_format
from thinkrate.estimators.answers.equality import canonical
from thinkrate.estimators.answers.locales import may_use_decimal_comma
from thinkrate.estimators.answers.options import labels_in, options_in
from thinkrate.estimators.answers.quantities import QUANTITY
from thinkrate.estimators.answers.vocabulary import START, any_of, mentions

HEAD_CHARS = 1500
TAIL_CHARS = 4000

_ASKS_NUMBER = re.compile(
    r"\bhow (?:many|much|long|old|far|fast)\b|\b(?:calculate|compute|solve)\b|\d ?[-+*/×^] ?\d|"
    r"\bfind (?:the (?:number|sum|value|remainder|area)|\$)|"
    r"\bwhat(?: is| was|'s| will be) (?:the|his|her|their) (?:total|sum|value|average)\b|"
    r"\[num|wie ?viel|wie (?:lange|alt|weit)|cu[aá]nt[oa]|combien|\bquant[oaie]s?\b|hoeveel|\bile\b|сколько|"
    r"\bkaç\b|berapa|bao nhiêu|كم |कितन|多少|几[个天岁]|いく[つら]|何[匹台回冊個人円日時分歳枚本]|몇|얼마"
)
_ASKS_NAME = re.compile(r"(?:^|[.?!,] |\n)(?:who|which (?!year|number)|where)\b[^.?]{0,300}\?")
_ASKS_WHETHER = re.compile(
    r"(?:^|[.?!,:] |\n)(?:is|are|was|were|do|does|did|can|could|will|would|has|have|should) "
    r"(?!you\b)([^?\n]{1,300})\?"
)
_ASKS_OTHERWISE = re.compile(r"\b(?:wh(?:at|o|y|en|ere|ich)|how|the|you|write|tell)\b")
_VERDICTS = re.compile(
    rf"{any_of((*words.YES, 'true'))}\W{{0,3}}(?:/|{any_of(words.OR)})\W{{0,3}}{any_of((*words.NO, 'false'))}"
)
_THIRD_OPTION = re.compile(r"\n *C[).:）．、：]|[(（]C[)）]| C\) ")
_SCALE = re.compile(r"(?<![\d.,])[01] ?(?:[-–~到至]|\w{1,4}) ?(?:[1-7]|10|100)(?![\d.,]\d|\d)")
_JSON_KEY = re.compile(r"[\"'`“](\w{1,30})[\"'`”]")
_PROGRAM = re.compile(r"^ *(?:def \w+\(|function \w+\(|assert \w|print\(|console\.log\()", re.M)
_OR_BEFORE = re.compile(rf"{any_of(words.OR)}\W{{1,2}}$")
_OR_AFTER = re.compile(rf"\W{{1,3}}{any_of(words.OR)}")
_SPACED_OR = tuple(word if not word.isascii() else f" {word} " for word in words.OR)
_CODING = re.compile(any_of(tuple(map(str.strip, words.CODING))))
_RATING = re.compile(f"{START}(?:{'|'.join(words.RATING)})|{any_of(words.RATING)}")


class ParsedQuestion:
    def __init__(self, text: str) -> None:
        self.text = text
        self.lowered = text.lower()

    @cached_property
    def asks_json(self) -> bool:
        if "json" not in self.lowered:
            return False
        names = {name.lower() for name in self.json_keys}
        return bool(names & words.RESULT_FIELDS) or not self.is_about_code()

    @cached_property
    def json_keys(self) -> list[str]:
        """The quoted names near the word JSON, which are likely to be the fields asked for."""
        at = self.lowered.rfind("json")
        return _JSON_KEY.findall(self.text, max(0, at - 200), at + 400) if at >= 0 else []

    @cached_property
    def wants_number(self) -> bool:
        return not self.wants_date and bool(_ASKS_NUMBER.search(self.lowered))

    @cached_property
    def has_figures(self) -> bool:
        """Whether it asks something of several numbers, which in any language suggests a calculation."""
        return bool(self.asked) and not self.wants_name and len(self.given) > 1 and len(self.text) < 1500

    @cached_property
    def is_closed(self) -> bool:
        """Whether only its options are answers. Letters may instead mark points, rules or parts of a task."""
        if len(self.options) < 3 or not _THIRD_OPTION.search(self.text):
            return False
        after = self.text.rpartition([*self.options.values()][-1])[2]
        return len(after) < 400 and "?" not in after and not _ASKS_NUMBER.search(after.lower())

    @cached_property
    def date_format(self) -> str | None:
        return date_format(self.lowered)

    @cached_property
    def wants_date(self) -> bool:
        """Whether the question gives a whole date's pattern. A system prompt may, for other questions."""
        return "yyyy" in (date_format(self.asked + self.lowered[-120:]) or "")

    @cached_property
    def has_program(self) -> bool:
        """Whether it quotes code, so that case and quotation marks in an answer matter."""
        return "(" in self.text and bool(_PROGRAM.search(self.text)) and not (self.options or self.labels)

    @cached_property
    def is_foreign(self) -> bool:
        return may_use_decimal_comma(self.text) or may_use_decimal_comma(self.asked)

    @cached_property
    def asked(self) -> str:
        """The last sentence that ends in a question mark, in lower case."""
        end = max(map(self.lowered.rfind, "?？؟"))
        return re.split(r"[.!?] |[\n。！？]", self.lowered[max(0, end - 400) : end])[-1] if end > 0 else ""

    @cached_property
    def wants_name(self) -> bool:
        return bool(_ASKS_NAME.search(self.lowered))

    @cached_property
    def names_verdicts(self) -> bool:
        return mentions(self.lowered, ("/", *_SPACED_OR)) and bool(_VERDICTS.search(self.lowered[-600:]))

    @cached_property
    def claim(self) -> str | None:
        """What a yes-or-no question asks about, where its wording shows that it is one."""
        found = _ASKS_WHETHER.findall(self.lowered)
        return found[-1] if found and self.asked.endswith(found[-1]) and " or " not in found[-1] else None

    @cached_property
    def allows_verdict(self) -> bool:
        """Whether an opening yes or no would be the answer, and not just a way to begin."""
        if not self.text or _ASKS_WHETHER.search(self.lowered) or self.names_verdicts:
            return True
        return not self.wants_number and not _ASKS_OTHERWISE.search(self.lowered)

    @cached_property
    def given(self) -> set[str]:
        return {canonical(quantity) for quantity in QUANTITY.findall(self.text)}

    @cached_property
    def options(self) -> dict[str, str]:
        return options_in(self.text)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return labels_in(self.lowered)

    def rates_out_of(self, top: str) -> bool:
        """Whether "7/10" is a rating of 7, and no fraction."""
        shown = any(scale[0].endswith(top) for scale in _SCALE.finditer(self.lowered))
        return shown and (not self.wants_number or self.shows_scale())

    def has_option(self, choice: str) -> bool:
        """Whether the request sets these words beside an alternative, as in "safe or unsafe"."""
        if not choice or choice.lower() not in self.lowered:
            return False
        around = self.lowered.split(choice.lower(), 8)
        return any(
            _OR_BEFORE.search(before[-12:]) or _OR_AFTER.match(after) for before, after in pairwise(around)
        )

    def names(self, label: str) -> bool:
        """Whether the request writes this label as a reply would, with a colon."""
        return re.search(rf"{START}{re.escape(label.lower())}\** ?[:：]", self.lowered) is not None

    def is_about_code(self) -> bool:
        return mentions(self.lowered, words.CODING) and bool(_CODING.search(self.lowered))

    def shows_scale(self) -> bool:
        return any(
            _RATING.search(self.lowered, max(0, scale.start() - 100), scale.end() + 30)
            for scale in _SCALE.finditer(self.lowered)
        )


def edges(text: str) -> str:
    """Instructions sit at the two ends of a long message, with pasted material between."""
    return text if len(text) <= HEAD_CHARS + TAIL_CHARS + 1 else f"{text[:HEAD_CHARS]}\n{text[-TAIL_CHARS:]}"


def read_question(prompt: str) -> ParsedQuestion:
    return _question(edges(prompt))


_question = lru_cache(maxsize=256)(ParsedQuestion)
