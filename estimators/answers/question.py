"""What a request's text shows about the answer to expect. A query's samples share one reading of it."""

import re
from functools import cached_property, lru_cache
from itertools import pairwise

from thinkrate.estimators.answers import vocabulary as words
from thinkrate.estimators.answers.dates import date_format
from thinkrate.estimators.answers.equality import canonical
from thinkrate.estimators.answers.locales import may_use_decimal_comma
from thinkrate.estimators.answers.quantities import QUANTITY
from thinkrate.estimators.answers.vocabulary import END, LETTER, START, any_of, mentions

HEAD_CHARS = 1500
TAIL_CHARS = 4000
MAX_LABEL_WORDS = 3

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
OPTION = re.compile(
    r"(?<!\S)[(（\[]?([A-Za-z])(?:[).:\]] +|[）．、：] *)(.+?)(?=,? +[(（]?[A-Za-z](?:[).:] |[）．、：])|$)",
    re.M,
)
_MARKED_LINE = re.compile(r"^ *[(（]?(\w{1,4}(?=[).）．、])|[①-⑨])[).）．、]? *(.+)", re.M)
_LATIN = tuple("ABCDEFGHIJKLMNOPQRSTUVWXYZ")
_NUMBERS = tuple(map(str, range(1, 27)))
_OTHER_MARKS = (
    *map(tuple, ("АБВГДЕЖЗ", "ΑΒΓΔΕ", "أبجد", "アイウエオ", "가나다라마", "①②③④⑤⑥⑦⑧⑨")),
    ("I", "II", "III", "IV", "V", "VI", "VII", "VIII"),
)
_SECOND_OPTION = re.compile(r"[BБΒイ][).:\]）．、：]|②")
_SEPARATOR = rf"(?: ?[,，、،/|] ?(?:{any_of(words.OR)} ?)?| ?{any_of(words.OR)} ?)"
_SEPARATORS = re.compile(rf"({_SEPARATOR})", re.I)
_CLAUSE = re.compile(r"[\n:：。;；?？!()（）\[\]{}<>]|\.(?!\w)")
_BULLETS = re.compile(r"^ *[-*•] +[*`\"']*([^\n:：(*`\"']{1,40}?)[*`\"']*(?: *[:：(]| [-–—] |$)", re.M)
_QUOTED = re.compile(r"[\"'`“„«「]([^\"'`“”„«»「」\n]{1,30})[\"'`”“»」]")
_QUOTED_RUN = re.compile(rf"{_QUOTED.pattern}(?:[^\"'`“„«「\n]{{0,8}}{_QUOTED.pattern})+")
_QUOTES = " \"'`*“”„«»「」‘’"
_FORMAT = re.compile(
    r"\\boxed|<(?:final_?)?answer>|\[\[\w{1,12}\]\]|#### ?[<\[{]|(?:MM|DD|TT|JJ)[-/.](?:MM|DD)"
    r"|[Tt]he answer is \W?[(<\[{X_]"
)
_SLOT = re.compile(
    r"[:：] ?(?:[\"'”“»」`]|[<\[{$]{1,2}[^\W\d][^\n\"]{0,40}?[>\]}]|\$?[A-Z]{4,}\b|X\b|_{2,}|\w+\(\")"
)
_LAST_WORDS = re.compile(rf"(?:{LETTER}{{2,20}}|[^\W\x00-\u0dff]{{1,6}})$")
_SCALE = re.compile(r"(?<![\d.,])[01] ?(?:[-–~到至]|\w{1,4}) ?(?:[1-7]|10|100)(?![\d.,]\d|\d)")
_JSON_KEY = re.compile(r"[\"'`“](\w{1,30})[\"'`”]")
_PROGRAM = re.compile(r"^ *(?:def \w+\(|function \w+\(|assert \w|print\(|console\.log\()", re.M)
RESULT_WORDS = (*words.RESULT_FIELDS, *words.CHOOSING, *words.RATING, "decision", "choice", "winner")


class Question:
    def __init__(self, text: str) -> None:
        self.text = text
        self.lowered = text.lower()

    @cached_property
    def states_answer(self) -> bool:
        """Whether the text itself shows that a short answer is wanted."""
        text, lowered = self.text, self.lowered
        if _SECOND_OPTION.search(text) and self._is_multiple_choice():
            return True
        if self._shows_format() or (mentions(lowered, words.CHOOSING) and self.labels):
            return not self._is_about_code() or mentions(lowered, ("answer", "\\boxed"))
        if mentions(lowered, words.RATING) and self._shows_scale():
            return True
        return self._asks_for_bare_value() or self.names_verdicts

    @cached_property
    def asks_json(self) -> bool:
        if "json" not in self.lowered:
            return False
        names = {name.lower() for name in self.json_keys}
        return bool(names & words.RESULT_FIELDS) or not self._is_about_code()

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
        """Whether only its options are answers. Letters a and b may instead number the parts of a task."""
        return len(self.options) > 2 and "C" in [letter for letter, _ in OPTION.findall(self.text)]

    @cached_property
    def date_format(self) -> str | None:
        return date_format(self.lowered)

    @cached_property
    def wants_date(self) -> bool:
        """Whether the question itself names a whole date's format. Instructions may, for other questions."""
        return "yyyy" in (date_format(self.asked) or "")

    @cached_property
    def has_program(self) -> bool:
        """Whether it quotes code, so that case and quotation marks in an answer matter."""
        return "(" in self.text and bool(_PROGRAM.search(self.text))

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
        """The last run of lettered options, or of options with other marks that follow a question."""
        lettered = [(letter.upper(), text) for letter, text in OPTION.findall(self.text)]
        if options := _last_run(lettered, _LATIN):
            return options
        end = max(map(self.text.rfind, "?？؟"))
        marked = (
            [(mark.upper(), text) for mark, text in _MARKED_LINE.findall(self.text, end)] if end > 0 else []
        )
        runs = (_last_run(marked, marks) for marks in (_NUMBERS, *_OTHER_MARKS) if marked)
        return next(filter(None, runs), {})

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The items of the lists that follow a request to choose, as in "spam, ham or unsure"."""
        found: list[str] = []
        lowered = self.lowered
        starts = sorted(at for stem in words.CHOOSING if (at := lowered.find(stem)) >= 0)
        for start in starts[:3]:
            near = lowered[start : start + 600]
            for clause in _CLAUSE.split(near)[:4]:
                found += _listed(clause)
            if not found and (quoted := _QUOTED_RUN.search(lowered, max(0, start - 150), start + 300)):
                found += _QUOTED.findall(quoted[0])
            if not found and len(bullets := _BULLETS.findall(lowered, start, start + 3000)) > 1:
                found += [item for item in bullets if len(item.split()) <= MAX_LABEL_WORDS]
        return tuple(dict.fromkeys(found)) if len(found) > 1 else ()

    def rates_out_of(self, top: str) -> bool:
        """Whether "7/10" is a rating of 7, and no fraction."""
        shown = any(scale[0].endswith(top) for scale in _SCALE.finditer(self.lowered))
        return shown and (not self.wants_number or self._shows_scale())

    def offers(self, choice: str) -> bool:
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

    def _is_about_code(self) -> bool:
        return mentions(self.lowered, words.CODING) and bool(_CODING.search(self.lowered))

    def _is_multiple_choice(self) -> bool:
        if len(self.options) > 2 and not "".join(self.options).isascii():
            return True
        marks = [letter for letter, _ in OPTION.findall(self.text)]
        return "B" in marks and "B" in self.options and marks.count("A") <= marks.count("C") + 1

    def _shows_format(self) -> bool:
        """An example of the line to end on, such as `Answer: <number>` or "Rating:"."""
        if mentions(self.text, ("\\boxed", "answer", "[[", "####", "MM")) and _FORMAT.search(self.text):
            return True
        for slot in _SLOT.finditer(self.text):
            before = self.lowered[max(0, slot.start() - 24) : slot.start()]
            label = _LAST_WORDS.search(before.rstrip(" *"))
            if not label or mentions(label[0], words.SIDE_FIELDS):
                continue
            quoted = before[: label.start()].endswith(tuple(_QUOTES[1:]))
            if slot[0][-1] in _QUOTES and "(" not in slot[0] and not quoted:
                continue  # The quotation opens here, so it is material and no format.
            if mentions(f"{label[0]} {slot[0].lower()}", RESULT_WORDS) or (quoted and "|" in slot[0]):
                return True
        return False

    def _shows_scale(self) -> bool:
        return any(
            _RATING.search(self.lowered, max(0, scale.start() - 100), scale.end() + 30)
            for scale in _SCALE.finditer(self.lowered)
        )

    def _asks_for_bare_value(self) -> bool:
        if not mentions(self.lowered, words.ONLY):
            return False
        return (
            any(
                _SHORT_THING.search(self.lowered, max(0, only.start() - 16), only.end() + 24)
                for only in _ONLY.finditer(self.lowered)
            )
            and not self._is_about_code()
        )


_OR_BEFORE = re.compile(rf"{any_of(words.OR)}\W{{1,2}}$")
_OR_AFTER = re.compile(rf"\W{{1,3}}{any_of(words.OR)}")
_SPACED_OR = tuple(word if not word.isascii() else f" {word} " for word in words.OR)
_CODING = re.compile(any_of(tuple(word.strip() for word in words.CODING)))
_RATING = re.compile(f"{START}(?:{'|'.join(words.RATING)})|{any_of(words.RATING)}")
_ONLY = re.compile(any_of(words.ONLY))
_SHORT_THING = re.compile(rf"(?:{'|'.join(words.SHORT_THING)})(?:[a-zа-я]?{END})(?<!s)")


def _last_run(marked: list[tuple[str, str]], series: tuple[str, ...]) -> dict[str, str]:
    """The last run of marks that follow this series, passing over strays such as the "c." of a date."""
    best: dict[str, str] = {}
    run: dict[str, str] = {}
    for mark, text in marked:
        if mark == series[0]:
            run = {}
        if (mark,) == series[len(run) : len(run) + 1]:
            run[mark] = text.strip()
            best = run if len(run) > 1 else best
    return best


def _listed(clause: str) -> list[str]:
    """The items of "…as a, b or c". The first runs on from the sentence, so only its end is taken."""
    parts = _SEPARATORS.split(clause.strip())
    items = [item.strip() for item in parts[::2]]
    if len(items) < 2 or (len(items) == 2 and parts[1].strip() in ",，،"):
        return []
    size = max(len(item.split()) for item in items[1:-1] or items[-1:])
    opening, closing = re.split(r"[为為を\"“「'`](?=.)", items[0])[-1].split(), items[-1].split()
    items[0] = " ".join(opening if len(opening) <= min(size + 1, 2) else opening[-1:])
    items[-1] = " ".join(closing if len(closing) <= MAX_LABEL_WORDS else closing[:1])
    items = [item.strip(_QUOTES) for item in items]
    return (
        items if all(0 < len(item.split()) <= MAX_LABEL_WORDS and len(item) <= 40 for item in items) else []
    )


def edges(text: str, head: int = HEAD_CHARS, tail: int = TAIL_CHARS) -> str:
    """Instructions sit at the two ends of a long message, with pasted material between."""
    return text if len(text) <= head + tail + 1 else f"{text[:head]}\n{text[-tail:]}"


def read_question(prompt: str) -> Question:
    return _question(edges(prompt))


_question = lru_cache(maxsize=256)(Question)
