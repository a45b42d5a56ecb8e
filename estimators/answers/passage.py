"""The two ends of a reply, cut into sentences. Only these are read, so length costs nothing."""

import re
from functools import cached_property

from thinkrate.estimators.answers import vocabulary as words
from thinkrate.estimators.answers.locales import ascii_digits, may_use_decimal_comma, with_decimal_points
from thinkrate.estimators.answers.question import ParsedQuestion

HEAD_CHARS = 300
TAIL_CHARS = 1500

BREAK = re.compile(
    r"\n| (?<=[.!?] )(?<!\b[A-Z]\. )(?<!\b(?:Mr|Ms|Dr|St|vs)\. )(?<!Mrs\. ) *+"
    r"(?!(?<=\d\. )\w+ \d{4})(?![a-zß-ÿа-я0-9\W](?<![*(¿¡]))"
)
_WIDE_STOP = re.compile(r"[。！？।](?=.)")
_DISPLAY = re.compile(r"(?<!\\)\\\[(.*?)\\\]|\$\$([^$]*)\$\$", re.DOTALL)
_CLUTTER = re.compile(r"<<[^<>\n]*>>|\\(?:begin|end)\{align\w*\*?\}|&(?==)")
_WRAP = re.compile(
    r"(?<=[^.!?\s])[ \n]*\n *(?=[a-z]{2})(?!\w+:|\S+\s*\Z)|(?<=[a-z])(?<![Aa]nswer)[ \n]*\n *(?=\\\()"
)
_STEP = re.compile(r"\n *\d\d?[.)] ")
_RUNS_ON = re.compile(r"\n *[a-z\\]")
_CITATION = re.compile(r" ?(?:\[\^?\d{1,3}(?:, ?\d{1,3})*+\]|【[^】\n]{1,30}】){1,8}+(?=[ .,;。，\n]|$)")
_ASIDE = re.compile(
    r"\W*+(?:i hope|hope (?:this|that)|let me know|please|feel free|if you (?:have|need|want|would|'d)|"
    r"would you|do you|is there|good luck|enjoy|thanks?\b|you're welcome|(?:hello|hi|hey|sure)\b|"
    r"great(?:[!,]| question)|happy \w+ing|"
    r"i(?:'m| am| can(?:not|'t)| don't)\b|sorry|note\b|indeed\b|"
    r"ich hoffe|espero|j'espère|spero|надеюсь|希望|"
    r"(?:this|that|which|it) (?:match|confirm|check|agree|is (?:correct|consistent|the (?:final )?answer))|"
    r"(?:so,? )?(?:the|our) (?:answer|solution) (?:is correct|checks))",
    re.IGNORECASE,
)


class Passage:
    def __init__(self, text: str, question: ParsedQuestion) -> None:
        self.text, self.question = text.strip(), question
        if self.text.startswith(("```yaml", "```yml", "```text", "```xml")) and self.text.count("```") == 2:
            self.text = self.text.partition("\n")[2].partition("```")[0].strip()
        self.is_whole = len(self.text) <= HEAD_CHARS

    @cached_property
    def tail(self) -> str:
        """What follows the last block of code."""
        tail = self.text[-TAIL_CHARS:].rpartition("```")[2]
        if "\\" in tail or "$$" in tail or "<<" in tail:
            tail = _DISPLAY.sub(lambda shown: rf"\({' '.join((shown[1] or shown[2] or '').split())}\)", tail)
            tail = _CLUTTER.sub("", tail)
        tail = _STEP.sub("\n- ", tail)
        return self.tidied(_WRAP.sub(" ", tail) if _RUNS_ON.search(tail) else tail)

    @cached_property
    def closing(self) -> list[str]:
        """The sentences and lines of the tail."""
        return pieces(self.tail)

    @cached_property
    def opening(self) -> list[str]:
        return self.closing if self.head == self.tail else pieces(self.head)

    @cached_property
    def head(self) -> str:
        head = self.tidied(self.text[:HEAD_CHARS])
        if not self.is_whole:  # A sentence that was cut in two would give half an answer.
            head = head[: max((stop.start() for stop in BREAK.finditer(head)), default=0)]
        return head

    def tidied(self, text: str) -> str:
        """With numbers as English writes them, and no citations."""
        if not text.isascii():
            text = _WIDE_STOP.sub("\\g<0>\n", ascii_digits(text))
        if ("[" in text or "【" in text) and not self.question.has_program:
            text = _CITATION.sub(_without_citation, text)
        if _MARKED_NUMBER.search(text) and (
            self.question.is_foreign or may_use_decimal_comma(self.text[-400:])
        ):
            return with_decimal_points(text)
        return text


_MARKED_NUMBER = re.compile(r"\d(?:,\d|[. \u00a0\u202f']\d{3})")


def _without_citation(found: re.Match[str]) -> str:
    before = (found.string[max(0, found.start() - 20) : found.start()].split() or [":"])[-1].lower()
    is_value = before[-1] in ":：=,[(*" or before in (*words.COPULA, *words.AND, *words.OR)
    return found[0] if is_value else ""


def is_aside(sentence: str) -> bool:
    """A pleasantry or a question, which is never the answer."""
    return sentence.rstrip(" *\"')").endswith(("?", "？", "؟")) or _ASIDE.match(sentence) is not None


def pieces(text: str) -> list[str]:
    return [piece for piece in map(str.strip, BREAK.split(text)) if any(map(str.isalnum, piece))]


def sentences(found: list[str]) -> list[str]:
    return [piece for piece in found if not is_aside(piece)]
