"""Find the answer from what samples share: a line that they all write but for one slot holds it."""

import re
from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

from thinkrate.estimators.answers.passage import Passage, sentences
from thinkrate.estimators.answers.question import ParsedQuestion
from thinkrate.estimators.answers.values import bare
from thinkrate.estimators.answers.vocabulary import LETTER

MAX_LINE_CHARS = 240
MAX_SLOT_PIECES = 8
LINES_PAIRED = 6

_PIECE = re.compile(rf"[-−$€£]*\d+(?:[.,:/]\d+)*|{LETTER}+(?:[-_']{LETTER}+)*|\S")


class _Line(NamedTuple):
    text: str
    pieces: list[re.Match[str]]
    words: list[str]


class _Frame(NamedTuple):
    before: list[str]
    after: list[str]

    def slot(self, line: _Line) -> str | None:
        start, end = len(self.before), len(line.words) - len(self.after)
        if not 0 < end - start <= MAX_SLOT_PIECES:
            return None
        if line.words[:start] != self.before or line.words[end:] != self.after:
            return None
        return bare(line.text[line.pieces[start].start() : line.pieces[end - 1].end()]) or None


class Edges(NamedTuple):
    """A reply's last and first sentences."""

    last: _Line
    first: _Line

    @classmethod
    def of(cls, text: str, question: ParsedQuestion) -> "Edges":
        passage = Passage(text, question)
        last, first = sentences(passage.closing)[-1:], sentences(passage.opening)[:1]
        return cls(_line("".join(last)), _line("".join(first)))


def shared_slots(samples: Sequence[Edges], question: ParsedQuestion) -> list[str | None]:
    """What each sample puts in the slot of a line that most of them share."""
    if question.options or question.wants_date:
        return [None] * len(samples)  # The request has shown the shape, and no sample fits it.
    for lines in ([sample.last for sample in samples], [sample.first for sample in samples]):
        distinct = list({tuple(line.words): line for line in lines if line.words}.values())
        frames = [
            frame for pair in combinations(distinct[:LINES_PAIRED], 2) if (frame := _frame(*pair, question))
        ]
        filled = ([frame.slot(line) for line in lines] for frame in frames)
        slots = max(filled, key=lambda found: len(found) - found.count(None), default=[])
        if 2 * (len(slots) - slots.count(None)) > len(lines):
            return slots
    # Where samples agree there is no slot to see, and the shared line is itself the answer.
    last = [sample.last for sample in samples]
    if (
        question.asked
        and all(line.words == last[0].words for line in last)
        and _echoes(last[0].words, question)
    ):
        return [bare(last[0].text)] * len(last)
    return [None] * len(last)


def _line(text: str) -> _Line:
    text = text.rstrip(" .。!*") if len(text) <= MAX_LINE_CHARS else ""
    pieces = list(_PIECE.finditer(text))
    return _Line(text, pieces, [piece[0].lower() for piece in pieces])


def _frame(first: _Line, second: _Line, question: ParsedQuestion) -> _Frame | None:
    most = min(len(first.words), len(second.words)) - 1
    start = next((at for at in range(most) if first.words[at] != second.words[at]), most)
    end = next((at for at in range(most - start) if first.words[~at] != second.words[~at]), most - start)
    frame = _Frame(first.words[:start], first.words[len(first.words) - end :])
    slots = frame.slot(first), frame.slot(second)
    if not slots[0] or not slots[1] or 2 * (start + end) < max(len(first.words), len(second.words)):
        return None
    # Pleasantries are shared too, but they are no label, hold no number and repeat nothing of the question.
    is_label = bool(frame.before) and not frame.before[-1].isalnum() and frame.before[-1] != ","
    has_number = all(re.search(r"\d", slot or "") for slot in slots)
    if question.wants_number and not has_number:
        return None
    return frame if is_label or has_number or _echoes(frame.before + frame.after, question) else None


def _echoes(words: list[str], question: ParsedQuestion) -> bool:
    asked = question.asked or question.lowered[-400:]
    unspaced = [a + b for a, b in pairwise(words) if len(a + b) == 2 and not (a + b).isascii()]
    return any(word in asked for word in [*unspaced, *(word for word in words if len(word) > 4)])
