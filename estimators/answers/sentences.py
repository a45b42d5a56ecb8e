"""Read an answer that has no box: after a label, as a short reply, or in the closing sentence.

Only the two ends of a response are read, so length costs nothing.
"""

import re
from itertools import dropwhile

from thinkrate.estimators.answers.equality import canonical
from thinkrate.estimators.answers.quantities import QUANTITY, SPELLED, balanced
from thinkrate.estimators.answers.question import OPTION, Question

HEAD_CHARS = 300
TAIL_CHARS = 1500
MAX_SENTENCE_CHARS = 400
MAX_PHRASE_WORDS = 6
MAX_LOOK_BACK = 4

_BREAK = re.compile(
    r"\n|(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St)\.)(?<!Mrs\.) (?=[A-Z*(])|(?<=[。！？])"
)
_DISPLAY = re.compile(r"(?<!\\)\\\[(.*?)\\\]|\$\$([^$]*)\$\$", re.DOTALL)
_CLUTTER = re.compile(r"<<[^<>\n]*>>|\\(?:begin|end)\{align\w*\*?\}|&(?==)")
_WRAP = re.compile(r"(?<=[^.!?\s])[ \n]*\n *(?=[a-z]{2})|(?<=[a-z])(?<![Aa]nswer)[ \n]*\n *(?=\\\()")
_STEP = re.compile(r"(?<=\n) *\d\d?[.)] ")
_LABEL = re.compile(
    r"\b(?:answer|(?:correct|best|right) (?:option|choice))\b(?: to [^:\n]{1,60}?(?= is))?\**"
    r"(?: (?:is|would be|must be)\b\**:?|\s?:|(?=\n))\**"
    r"|答案[是为]?[:：]?|(?<!#)#### (?=[^\s\d]*\d\S*(?<!\.)\s*\Z)",
    re.IGNORECASE,
)
_ASIDE = re.compile(
    r"\W*+(?:i hope|hope (?:this|that)|let me know|please|feel free|if you (?:have|need|want|would|'d)|"
    r"would you|do you|is there|good luck|enjoy|thanks?\b|you're welcome|(?:hello|hi|hey|sure)\b|"
    r"great(?:[!,]| question)|happy \w+ing|"
    r"i(?:'m| am| can(?:not|'t)| don't)\b|sorry|note\b|indeed\b|"
    r"(?:this|that|which|it) (?:match|confirm|check|agree|is (?:correct|consistent|the (?:final )?answer))|"
    r"(?:so,? )?(?:the|our) (?:answer|solution) (?:is correct|checks))|.*[?？]\W*+$",
    re.IGNORECASE,
)
_CHECK = re.compile(
    r"(?:^|(?<=[.!] ))[ *#(]{0,6}(?:(?:to|let's|let me|we can|quick) )?(?:double[- ])?"
    r"(?:check|verif|confirm)(?:\w*\**:|\w*(?: (?:this|it|that|our|the (?:answer|result))\b|,))",
    re.IGNORECASE | re.MULTILINE,
)
_CONCLUDES = re.compile(r"\W*+(?:therefore|thus|hence|in total|altogether)\b,? ?", re.IGNORECASE)
_LAST_WORD = re.compile(r"\W*+(?:So\b|Therefore|Thus|Hence|\d[\d,.]*+\W*+$)")
_ARITHMETIC = re.compile(r"= ?\**\\?[$€£]? ?(-?\d[\d,]*(?:\.\d+)?)")
_VERDICT = re.compile(
    r"\W*+(?:(?:so|therefore|thus),? \W*+)?(yes|no|true|false)\**(?:[,.!:;]| [-–—]|$)", re.IGNORECASE
)
_LETTER = re.compile(
    r"[ *$]*(?:(?i:option|choice) )?\(?([A-J])(?:\)(?!-)|[*$]*(?:[:,]|\.(?! [a-z]|.?[A-Z]\.)|$| [-–(]))"
)
_BOLD = re.compile(r"\*\*([^*]+)\*\*(?!:)")
_MATH = re.compile(r"\\\((.+?)\\\)|(?<![\\\w])\$(?! )([^$]+)(?<![ \\])\$(?!\d)")
_STATES = re.compile(
    r"(?:\b(?:is|are|was|were|be|equals|total of)|[=≈:])(?: (?:about|approximately))?[ *\\($]*$"
)
_SETS_SCENE = re.compile(
    r"\b(?:after|in|for|over|per|on|at|of|the|all|each|every|from|than|with|if|step) $", re.I
)
_REASON = re.compile(
    r"(?:^|,? )(?:because|since|as there)\b(?:[^,]|,\d)*|, (?:not|but I|but that)\b.*"
    r"|, which (?!makes|is|equals|gives|leaves|means|brings).*|(?<=[^\s=]) \((?=[^()\\]*[a-z]{3})[^()\\]*\)",
    re.IGNORECASE,
)
_DENIAL = re.compile(r"\bnot \W{0,3}\d+\W*+$")
_VERB = re.compile(r" (?:is called|was \w+ by|is|are|was|were):? ")
_NAME = re.compile(r"\b[A-Z][\w'’-]*(?:\.? (?:(?:of|da|de|van|von) )?[A-Z][\w'’-]*)*")
_NOT_A_PHRASE = re.compile(
    r"\b(?:is|are|was|were|has|have|had|will|i|you|we|he|she|it|they|let's|here)\b|[?:;]$|\w\(.*\)|\w_\w|"
    r"</|\\boxed",
    re.I,
)
_CODE = re.compile(
    r"^\s{0,12}(?:def |class \w+[:(]|import |return\b|SELECT |function |#include)|\) ?\{$", re.M
)


def stated_answer(text: str, question: Question) -> str | None:
    tail = text.rstrip()[-TAIL_CHARS:]
    after_code = tail.rpartition("```")[2]
    tail = _DISPLAY.sub(lambda shown: rf"\({' '.join((shown[1] or shown[2] or '').split())}\)", after_code)
    tail = _WRAP.sub(" ", _STEP.sub("- ", _CLUTTER.sub("", tail)))
    reader = _Reader(question, tail)
    if answer := reader.labelled(tail):
        return answer
    if ("```" in text or _CODE.search(after_code)) and not question.wants_number:
        return None
    head = text.lstrip()[:HEAD_CHARS]
    if len(text) > HEAD_CHARS:  # A sentence that was cut in two would give half an answer.
        head = head[: max((stop.start() for stop in _BREAK.finditer(head)), default=0)]
    return reader.opening(head) or reader.closing(whole=len(text) <= HEAD_CHARS)


def _sentences(text: str) -> list[str]:
    pieces = (piece.strip() for piece in _BREAK.split(text))
    return [piece for piece in pieces if any(map(str.isalnum, piece)) and not _ASIDE.match(piece)]


def _phrase(text: str) -> str | None:
    """The text itself, if it is a few words or a formula and no sentence."""
    if (math := _MATH.fullmatch(text.strip(" .*"))) and len(_MATH.findall(text)) == 1:
        return _result(math)
    text = re.sub(r"^[A-Za-z]{3,}: ", "", text.replace("**", "")).lstrip(' "“`').rstrip(' .。!"”`')
    short = len(re.findall(r"[^\W\d]{2,}", text)) <= MAX_PHRASE_WORDS and len(text) <= 80
    return text if text and short and not _NOT_A_PHRASE.search(text) else None


def _result(math: re.Match[str]) -> str:
    """The end of a typeset calculation; all of it, if it sets several variables."""
    formula = math[1] or math[2]
    several = re.search(r"=.*(?:,\D|\\q?quad|\b(?:or|and)\b).*=", formula)
    return (formula if several else formula.rpartition("=")[2]).strip(" .")


def _beside_verb(sentence: str) -> str | None:
    """Paris, from "The capital is Paris" or "Paris is the capital"."""
    sides = _VERB.split(sentence)
    if len(sides) != 2:
        return None
    subject, complement = sides
    if re.match(r"[Tt]he |It$", subject) and (not complement.startswith("the ") or complement[4:5].isupper()):
        return _phrase(complement)
    return _phrase(subject) if complement.startswith("the ") else None


class _Reader:
    """Reads sentences in the light of the question and of the working that led up to them."""

    def __init__(self, question: Question, tail: str) -> None:
        self._question = question
        self._tail = tail
        results = _ARITHMETIC.findall(tail)
        self._computed = canonical(results[-1].rstrip(",")) if results else None

    def labelled(self, text: str) -> str | None:
        for label in reversed(list(_LABEL.finditer(text))[-3:]):
            if re.search(r"\bnot (?:the )?$", text[max(0, label.start() - 8) : label.start()]):
                continue
            stated = text[label.end() :].lstrip(" \n*:")
            first, *rest = _BREAK.split(stated)
            if letter := _LETTER.match(first):
                return letter[1] if not re.match(r",? (?:and )?\(?[A-J]\b", first[letter.end() :]) else first
            # "Answer:" may also head the whole working, or a list.
            after = _CHECK.split("\n".join(rest))[0]
            working = _ARITHMETIC.search(after) and (first.count(" ") > 1 or _LAST_WORD.match(rest[-1]))
            if working or re.match(r"(?:[-*•]|\d+[.)]) \D|not\b", first) or _ASIDE.match(first):
                continue
            if answer := self._value(first) or self._fact(first):
                return answer
        return None

    def opening(self, head: str) -> str | None:
        """An answer that comes first, with its explanation after it."""
        first = _BREAK.split(head, maxsplit=1)[0]
        if self._question.options and (letter := _LETTER.match(first)) and len(OPTION.findall(head)) < 2:
            return letter[1]
        if (verdict := _VERDICT.match(first)) and self._question.allows_verdict:
            return verdict[1]
        return self.labelled(head) if "#" not in first and _LABEL.search(first) else None

    def closing(self, whole: bool) -> str | None:
        sentences = _sentences(self._tail)
        checks = [check.start() for check in _CHECK.finditer(self._tail)]
        if checks and sentences and not _LAST_WORD.match(sentences[-1]):
            sentences = _sentences(self._tail[: checks[-1]]) or sentences
        if not sentences:
            return None
        if letter := self._question.option_in(sentences[-1]) or self._question.option_in(sentences[0]):
            return letter
        if whole and len(sentences) <= 2 and "\n" not in self._tail.strip():
            return self._brief(sentences)
        return self._conclusion(sentences)

    def _brief(self, sentences: list[str]) -> str | None:
        first = sentences[0]
        if len(sentences) == 2 and (self._question.wants_number or _ARITHMETIC.search(self._tail)):
            return self._conclusion(sentences)
        wants_name = not QUANTITY.search(first) or self._question.wants_name
        if wants_name and not self._question.wants_number and (fact := self._fact(first)):
            return fact
        is_reply = len(sentences) == 1 or _phrase(first) or "?" in self._question.text
        return self._value(first) if is_reply else None

    def _conclusion(self, sentences: list[str]) -> str | None:
        """The end of a worked solution. Prose that happens to end on a number has none."""
        last = sentences[-1]
        if self._question.wants_number or _ARITHMETIC.search(self._tail):
            values = (self._value(sentence, bare=False) for sentence in reversed(sentences[-MAX_LOOK_BACK:]))
            value = next(values)
            if value and (_LAST_WORD.match(last) or self._is_news(value)):
                return value
            name = self._fact(last) if _LAST_WORD.match(last) and not self._question.wants_number else None
            return name or next(filter(self._is_news, filter(None, values)), value)
        if _CONCLUDES.match(last) or (_LAST_WORD.match(last) and "?" in self._question.text):
            return self._value(last, bare=False) or self._fact(last)
        return None

    def _is_news(self, value: str) -> bool:
        """Whether a value was worked out, and is not just repeated from the question."""
        return canonical(value) not in self._question.given or canonical(value) == self._computed

    def _value(self, sentence: str, bare: bool = True) -> str | None:
        if len(sentence) > MAX_SENTENCE_CHARS or _DENIAL.search(sentence.partition(",")[0]):
            return None
        if (verdict := _VERDICT.match(sentence)) and self._question.allows_verdict:
            return verdict[1]
        claim = _REASON.sub("", sentence)
        sentence = claim if QUANTITY.search(claim) or (bare and claim.strip(" .")) else sentence
        bold = [span for span in _BOLD.findall(sentence) if not span.endswith(":")]
        if QUANTITY.search(sentence) and (self._question.wants_number or self._computed):
            bold = list(filter(QUANTITY.search, bold))
        if len(bold) == 1:
            return self._value(bold[0])
        phrase = _phrase(sentence) if bare else None
        # In "Total 7 apples" or "3 hours for 4 walls", one of the numbers is the answer.
        if phrase and not re.search(r"=|\b[^\W\d]{2,}:? \W?\d", phrase):
            return phrase if QUANTITY.search(phrase) else self._quantity(phrase) or phrase
        return self._formula(sentence) or self._quantity(sentence) or phrase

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
        if not spans or QUANTITY.search(_MATH.sub("", sentence[spans[-1].end() :])):
            return None
        last = spans[-1]
        if len(spans) > 1 and sentence[spans[-2].end() : last.start()] in (" and ", " or "):
            return ", ".join(span[1] or span[2] for span in spans[-2:])
        return _result(last) if stated or not QUANTITY.search(sentence, 0, last.start()) else None

    def _quantity(self, sentence: str) -> str | None:
        found = list(QUANTITY.finditer(sentence))
        if not found and self._question.wants_number:
            found = list(SPELLED.finditer(sentence))
        if len(found) <= 1:
            return balanced(found[0][0]) if found else None
        equals = sentence.rfind("=")

        def weight(number: re.Match[str]) -> int:
            """High for what the sentence states or the working computed, low for what sets the scene."""
            before, key = sentence[: number.start()][-30:], canonical(number[0])
            stated = bool(_STATES.search(before))
            return (
                2 * stated
                + 3 * (key == self._computed)
                + before.endswith("**")
                + ("$" in number[0])
                - 2 * (not stated and bool(_SETS_SCENE.search(before)))
                - 2 * sentence.startswith("-", number.end())
                - 4 * (key in self._question.given)
                - 9 * (number.end() <= equals)
            )

        return balanced(max(found, key=weight)[0])

    def _fact(self, sentence: str) -> str | None:
        """The name or term that a short sentence gives: what is bold, new, or on one side of its verb."""
        sentence = re.sub(r"^So,? ", "", _REASON.sub("", _CONCLUDES.sub("", sentence, count=1)))
        if len(sentence.split()) > 25 or re.search(r"\bnot\b", sentence):
            return None
        if len(bold := _BOLD.findall(sentence)) == 1:
            return _phrase(bold[0])
        return (self._new_words(sentence) if "?" in self._question.text else None) or _beside_verb(sentence)

    def _new_words(self, sentence: str) -> str | None:
        asked = set(re.findall(r"\w+", f"{self._question.text.casefold()} the it a an in that is are was by"))
        names = (name[0].removeprefix("The ") for name in _NAME.finditer(sentence))
        new = [name for name in names if not set(re.findall(r"\w+", name.casefold())) <= asked]
        if new:
            return new[0] if len(new) == 1 else None
        words = sentence.split()
        rest = list(dropwhile(lambda word: word.strip(".,").casefold() in asked, words))
        return _phrase(" ".join(rest)) if len(words) - len(rest) >= 2 and len(rest) <= 3 else None
