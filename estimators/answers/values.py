"""Reduce what a reply states to the value that it gives: a choice, a date, a quantity or a phrase."""

import re

from thinkrate.estimators.answers import vocabulary as words
from thinkrate.estimators.answers.choices import NEGATED
from thinkrate.estimators.answers.dates import dates_in, formatted
from thinkrate.estimators.answers.equality import canonical
from thinkrate.estimators.answers.locales import names
from thinkrate.estimators.answers.quantities import QUANTITY, SPELLED, balanced
from thinkrate.estimators.answers.question import ParsedQuestion
from thinkrate.estimators.answers.units import measure_at
from thinkrate.estimators.answers.vocabulary import END, any_of, tokens

MAX_SENTENCE_CHARS = 400
MAX_PHRASE_WORDS = 6

ARITHMETIC = re.compile(r"= ?\**\\?[$€£]? ?(-?\d[\d,]*(?:\.\d+)?)")
BOLD = re.compile(r"\*\*([^*]+)\*\*(?!:)")
REASON = re.compile(
    r"(?:^|,? )(?:because|since|as there|weil|denn|porque|parce que|perché|потому что)\b(?:[^,]|,\d)*"
    r"|, (?:not|but I|but that)\b.*"
    r"|, which (?!makes|is|equals|gives|leaves|means|brings).*"
    r"|(?<=[^\s=]) \((?=[^()\\]*(?:[a-z]{3}| of ))[^()\\]*\)",
    re.IGNORECASE,
)
_VERDICT = re.compile(
    rf"\W*+(?:(?:so|therefore|thus),? \W*+)?((?:{'|'.join((*words.YES, *words.NO))}|true|false){END})"
    r"\**(?:[,.!:;，。、！،]| [-–—]|$)",
    re.IGNORECASE,
)
_MATH = re.compile(r"\\\((.+?)\\\)|(?<![\\\w])\$(?! )([^$]+)(?<![ \\])\$(?!\d)")
_STATES = re.compile(
    rf"(?:{any_of((*words.COPULA, 'are', 'was', 'were', 'be', 'equals', 'total of', 'sind', 'son'))}|[=≈:：])"
    r"(?: (?:about|approximately))?[ *\\($]*$"
)
_SETS_SCENE = re.compile(
    r"\b(?:after|in|for|over|per|on|at|of|the|all|each|every|from|than|with|if|step) $", re.I
)
_FOLLOWS = re.compile(r", (?:so|therefore|thus|which|leaving|making|also|donc)\b|所以|因此")
_DENIAL = re.compile(rf"{NEGATED.pattern}是? ?\W{{0,3}}\d+\W*+$")
_NOT_A_PHRASE = re.compile(
    r"\b(?:is|are|was|were|has|have|had|will|i|you|we|he|she|it|they|let's|here)\b|[?:;：]$|\w\(.*\)|</|\\boxed",
    re.I,
)
_WRAPPED = re.compile(r"\w*\((\"[^\"]*\"|'[^']*')\)|[(\[{<]+([^()\[\]{}<>,]+)[)\]}>]+")
_DOWNWARD, _UPWARD = re.compile(any_of(words.DOWNWARD)), re.compile(any_of(words.UPWARD))
_BOUND = re.compile(rf"({any_of(words.BOUNDS)}) ?$")
_ESTIMATE = re.compile(
    r"^(?:about|approximately|approx\.|around|roughly|etwa|ca\.|environ|约|約|[≈~]) ?", re.I
)


def bare(value: str) -> str:
    """Without the quotes, brackets and stops around it."""
    value = value.replace("**", "").lstrip(' "“„«「`、').rstrip(' .。!！"”“»」`')
    if value.count("'") == 1 or value[:1] == value[-1:] == "'":
        value = value.strip("'").rstrip(".")
    if wrapped := _WRAPPED.fullmatch(value):
        value = (wrapped[1] or wrapped[2]).strip(" \"'")
    return _ESTIMATE.sub("", value).removesuffix("です").removesuffix("입니다")


def is_sentence(text: str) -> bool:
    return _NOT_A_PHRASE.search(text) is not None


def phrase(text: str) -> str | None:
    """The text itself, if it is a few words or a formula and no sentence."""
    if (math := _MATH.fullmatch(text.strip(" .*"))) and len(_MATH.findall(text)) == 1:
        return _result(math)
    text = bare(re.sub(r"^[A-Za-z]{3,}: ", "", text.replace("**", "")))
    short = len(re.findall(r"[^\W\d]{2,}", text)) <= MAX_PHRASE_WORDS and len(text) <= 80
    return text if text and short and not is_sentence(text) else None


def _result(math: re.Match[str]) -> str:
    """The end of a typeset calculation; all of it, if it sets several variables or is an equation."""
    formula = math[1] or math[2]
    several = re.search(r"=.*(?:,\D|\\q?quad|\b(?:or|and)\b).*=", formula)
    return (formula if several or _equation(formula) else formula.rpartition("=")[2]).strip(" .")


def _equation(sentence: str) -> str | None:
    """An equation between unknowns, such as 3x - y + 2 = 0, of which no side alone is the answer."""
    found = re.search(
        r"(?<![^ ])((?:-?\d*[a-z]?(?:\^\d)? ?[-+] ?)+\d*[a-z]?(?:\^\d)? ?= ?-?\d+)\W*$", sentence[-80:]
    )
    return (
        found[1].strip()
        if found and re.search(r"\d[a-z]|[a-z]\^|= ?0$", found[1]) and re.search("[a-z]", found[1])
        else None
    )


class Values:
    """Reads sentences in the light of the question, and of the working that led up to them."""

    def __init__(self, question: ParsedQuestion, working: str = "") -> None:
        self._question = question
        results = ARITHMETIC.findall(working)
        self.computed = canonical(results[-1].rstrip(",")) if results else None

    def is_news(self, value: str) -> bool:
        """Whether a value was worked out, and is not just repeated from the question."""
        return canonical(value) not in self._question.given or canonical(value) == self.computed

    def verdict(self, sentence: str) -> str | None:
        found = _VERDICT.match(sentence)
        return found[1] if found and self._question.allows_verdict else None

    def date(self, sentence: str) -> str | None:
        """The date that a sentence arrives at."""
        found = dates_in(sentence)
        new = [date for date in found if date[0] not in self._question.text] or found
        return formatted(new[-1], self._question.date_format) if new else None

    def value(self, sentence: str, *, alone: bool = True) -> str | None:
        """`alone` says that a few words with no number may be the answer."""
        if len(sentence) > MAX_SENTENCE_CHARS or _DENIAL.search(sentence.partition(",")[0]):
            return None
        if verdict := self.verdict(sentence):
            return verdict
        claim = REASON.sub("", sentence)
        sentence = claim if QUANTITY.search(claim) or (alone and claim.strip(" .")) else sentence
        numeric = self._question.wants_number or self.computed
        if not self._question.wants_number and (date := self.date(sentence)):
            return date
        bold = [span for span in BOLD.findall(sentence) if not span.endswith(":")]
        if numeric and QUANTITY.search(sentence):
            bold = list(filter(QUANTITY.search, bold))
        if len(bold) == 1:
            return self._signed(self.value(bold[0]), sentence)
        short = phrase(sentence) if alone else None
        if short and not self._holds_number(short):
            return short if QUANTITY.search(short) else self._quantity(short) or short
        return self._formula(sentence) or _equation(sentence) or self._quantity(sentence) or short

    def _holds_number(self, short: str) -> bool:
        """In "Total 7 apples" or "3 hours for 4 walls", one of the numbers is the answer."""
        if "=" in short or re.search(r"\b[^\W\d]{2,}:? \W?\d", short):
            return "=" in short or not re.fullmatch(r"[A-Z]{3} [\d.,]+", short)  # "EUR 40" is all one.
        starts = re.match(r"\W?\d[\d.,]* ?(?=[^\W\d]{2})", short)
        wordy = len(tokens(short)) > (4 if starts else 1) and not short.isascii()
        return (self._question.wants_number or self._question.has_figures) and wordy and "\\" not in short

    def _formula(self, sentence: str) -> str | None:
        """Typeset mathematics that a sentence ends on or states."""
        spans = list(_MATH.finditer(sentence))
        stated = [span for span in spans if _STATES.search(sentence[: span.start()][-30:]) or "=" in span[0]]
        stated += [
            span for span in spans[1:] if stated and sentence.endswith((" and ", " or "), 0, span.start())
        ]
        stated.sort(key=re.Match.start)
        if stated:
            spans = spans[: spans.index(stated[-1]) + 1]
        if not spans or re.search(r"\d", _MATH.sub("", sentence[spans[-1].end() :])):
            return None
        last = spans[-1]
        if len(spans) > 1 and sentence[spans[-2].end() : last.start()] in (" and ", " or "):
            return ", ".join(span[1] or span[2] for span in spans[-2:])
        return _result(last) if stated or not QUANTITY.search(sentence, 0, last.start()) else None

    def _quantity(self, sentence: str) -> str | None:
        """The number that a sentence states, with its unit. None where two have an equal claim."""
        found = list(QUANTITY.finditer(sentence))
        if not found and self._question.wants_number:
            found = [number for number in SPELLED.finditer(sentence) if self._counts(number)]
        if not found:
            return None
        if len(found) > 1:
            weights = [self._weight(number, sentence) for number in found]
            found = [number for number, weight in zip(found, weights, strict=True) if weight == max(weights)]
            if len({canonical(number[0]) for number in found}) > 1:
                return None
        value, bound = (
            _with_unit(found[-1], sentence),
            _BOUND.search(sentence[: found[-1].start()].lower()[-20:]),
        )
        if bound and bound[1] not in self._question.lowered and self._question.text and not self.computed:
            value = f"{bound[1]} {value}"
        return self._signed(value, sentence)

    def _counts(self, number: re.Match[str]) -> bool:
        """Whether a number in words is stated, or counts something that the question names."""
        before, after = number.string[: number.start()], tokens(number.string[number.end() :].lower())
        is_noun = bool(after) and re.search(
            rf"\b{re.escape(after[0].removesuffix('s'))}", self._question.lowered
        )
        return not before.strip() or bool(
            _STATES.search(before[-30:]) or (is_noun and after[0] not in words.AND)
        )

    def _weight(self, number: re.Match[str], sentence: str) -> int:
        """High for what the sentence states or the working computed, low for what sets the scene."""
        before, key = sentence[: number.start()][-30:], canonical(number[0])
        stated = bool(_STATES.search(before))
        return (
            2 * stated
            + 3 * (key == self.computed)
            + before.endswith("**")
            + ("$" in number[0])
            + 2 * bool(_FOLLOWS.search(sentence, 0, number.start()))
            - 2 * (not stated and bool(_SETS_SCENE.search(before)))
            - 2 * sentence.startswith("-", number.end())
            - 4 * (key in self._question.given)
            - 9 * (number.end() <= sentence.rfind("="))
        )

    def _signed(self, value: str | None, sentence: str) -> str | None:
        """Keep the word that makes a number a loss, unless the question asked only for a loss."""
        down, asked = _DOWNWARD.search(sentence.lower()), self._question.lowered
        if not value or not down or down[0] in value.lower() or "-" in value:
            return value
        return value if _DOWNWARD.search(asked) and not _UPWARD.search(asked) else f"{value} {down[0]}"


def _with_unit(number: re.Match[str], sentence: str) -> str:
    value, rest = balanced(number[0]), sentence[number.end() :]
    if not value[-1].isdigit() or not re.match(r" ?[^\s\d.,;:!?)*。，]", rest):
        return value
    word = re.match(r" ?([万萬亿億만억]|[^\W\d]+)", rest)
    scale = word.end() if word and word[1].lower() in names().scales else 0
    measure = measure_at(rest[scale:])
    whole = value + rest[: scale + (measure[1] if measure else 0)]
    return whole if scale or canonical(whole) == canonical(value) else value
