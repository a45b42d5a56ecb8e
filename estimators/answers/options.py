"""Find the options, or the set of labels, that a prompt offers."""

import re

from thinkrate.estimators.answers import vocabulary as words
from thinkrate.estimators.answers.vocabulary import any_of

MAX_LABEL_WORDS = 3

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
_SEPARATOR = rf"(?: ?[,，、،/|] ?(?:{any_of(words.OR)} ?)?| ?{any_of(words.OR)} ?)"
_SEPARATORS = re.compile(rf"({_SEPARATOR})", re.I)
_CLAUSE = re.compile(r"[\n:：。;；?？!()（）\[\]{}<>]|\.(?!\w)")
_BULLETS = re.compile(r"^ *[-*•] +[*`\"']*([^\n:：(*`\"']{1,40}?)[*`\"']*(?: *[:：(]| [-–—] |$)", re.M)
_QUOTED = re.compile(r"[\"'`“„«「]([^\"'`“”„«»「」\n]{1,30})[\"'`”“»」]")
_QUOTED_RUN = re.compile(rf"{_QUOTED.pattern}(?:[^\"'`“„«「\n]{{0,8}}{_QUOTED.pattern})+")
_KEY = re.compile(r'\w+": ')
QUOTES = " \"'`*“”„«»「」‘’"


def options_in(text: str) -> dict[str, str]:
    """The last run of lettered options, or of options with other marks that follow a question."""
    lettered = [(letter.upper(), said) for letter, said in OPTION.findall(text)]
    if options := _last_run(lettered, _LATIN):
        return options
    end = max(map(text.rfind, "?？؟"))
    marked = [(mark.upper(), said) for mark, said in _MARKED_LINE.findall(text, end)] if end > 0 else []
    runs = (_last_run(marked, marks) for marks in (_NUMBERS, *_OTHER_MARKS) if marked)
    return next(filter(None, runs), {})


def labels_in(lowered: str) -> tuple[str, ...]:
    """The items of the lists that follow a request to choose, as in "spam, ham or unsure"."""
    found: list[str] = []
    starts = sorted(at for stem in words.CHOOSING if (at := lowered.find(stem)) >= 0)
    for start in starts[:3]:
        near = lowered[start : start + 600]
        if _KEY.match(near) and "json" not in lowered:
            continue  # It is pasted data, as in `"categories": "Bars, Cafes"`.
        for clause in _CLAUSE.split(near)[:4]:
            found += _listed(clause)
        if not found and (quoted := _QUOTED_RUN.search(lowered, max(0, start - 150), start + 300)):
            found += _QUOTED.findall(quoted[0])
        if not found and len(bullets := _BULLETS.findall(lowered, start, start + 3000)) > 1:
            found += [item for item in bullets if len(item.split()) <= MAX_LABEL_WORDS]
    return tuple(dict.fromkeys(found)) if len(found) > 1 else ()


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
    items = [item.strip(QUOTES) for item in items]
    return (
        items if all(0 < len(item.split()) <= MAX_LABEL_WORDS and len(item) <= 40 for item in items) else []
    )
