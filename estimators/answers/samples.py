"""Read a request's samples together, since a later one may show how to read those before it."""

from collections.abc import Iterable
from typing import Any

from thinkrate.estimators.answers.equality import canonical
from thinkrate.estimators.answers.extraction import Reading, read_reply
from thinkrate.estimators.answers.frames import Edges, shared_slots
from thinkrate.estimators.answers.free_text import MAX_PREAMBLE_CHARS, Expectation, has_writing, is_guess
from thinkrate.estimators.answers.json_values import are_calls
from thinkrate.estimators.answers.shape import Shape
from thinkrate.estimators.answers.structured import AnswerFields
from thinkrate.estimators.answers.thinking import split_thinking
from thinkrate.estimators.answers.validity import is_invalid
from thinkrate.estimators.answers.vocabulary import ABSTAINED
from thinkrate.estimators.records import Sample

ToolCalls = list[dict[str, Any]]


INVALID_ALONE = 3
"""Invalid replies that, with no valid one, show that the model cannot meet the schema, and so vote."""


class SampleReader:
    def __init__(self, shape: Shape, *, expected: Expectation = "likely", cascade: bool = False) -> None:
        """A cascade passes over an invalid reply by itself, and has a judge for prose.

        So there an invalid reply keeps its answer, and one whose answer was only a guess has none.
        """
        self.shape, self._expected, self._cascade = shape, expected, cascade
        self.readings: list[Reading] = []
        """The present reading of each reply, in the order that they were added."""
        self.replies: list[tuple[str, ToolCalls]] = []
        """Each one's text after its thinking, and its tool calls."""
        self._alone: list[Reading] = []
        self._invalid: list[bool] = []
        self._edges: dict[int, Edges] = {}
        self._judged: dict[int, tuple[Reading, Reading]] = {}
        """Each reply's last reading, before and after it was judged for free text."""
        self._fields = AnswerFields(shape)

    def add(self, text: str, calls: ToolCalls, *, lone: bool = False) -> Reading:
        """Read a finished reply, and revise `readings` in its light.

        A `lone` sample of one model is returned whatever it says, so it is validated only if another follows.
        """
        changes = self._fields.changes
        self.replies.append((split_thinking(text)[1], calls))
        self._alone.append(read_reply(*self.replies[-1], self.shape, self._fields))
        if self._fields.changes > changes:
            self._alone = [read_reply(*reply, self.shape, self._fields) for reply in self.replies]
        self.readings = list(self._alone)
        if len(self.readings) > 1 and not all(reading.marked for reading in self.readings):
            self._revise()
        if any(reading.misspelt for reading in self.readings):
            self._hold_back_misspelt()
        if self._cascade or not lone:
            self._invalid += [is_invalid(*reply, self.shape) for reply in self.replies[len(self._invalid) :]]
        if any(self._invalid):
            self._hold_back_invalid()
        for index, reading in enumerate(self.readings):
            if index not in self._judged or self._judged[index][0] is not reading:
                self._judged[index] = reading, self._with_free_text(reading, self.replies[index])
            self.readings[index] = self._judged[index][1]
        return self.readings[-1]

    def _hold_back_invalid(self) -> None:
        pairs = list(zip(self.readings, self._invalid, strict=True))
        has_valid = any(reading.answer is not None and not invalid for reading, invalid in pairs)
        keeps_answer = self._cascade or (not has_valid and sum(self._invalid) >= INVALID_ALONE)
        for index, (reading, invalid) in enumerate(pairs):
            if invalid:
                kept = reading if keeps_answer else Reading()
                self.readings[index] = kept._replace(invalid=True, well_formed=False)

    def _with_free_text(self, reading: Reading, reply: tuple[str, ToolCalls]) -> Reading:
        text, calls = reply
        if reading.answer is None:
            free_text = True
        elif reading.fields is not None:
            free_text = bool(calls) and not self.shape.vote_on and len(text.strip()) > MAX_PREAMBLE_CHARS
        elif is_guess(reading, text, self.shape, self._expected):
            is_declined_call = self.shape.kind == "agent" and reading.answer == ABSTAINED
            if self._cascade and not is_declined_call:
                return Reading(marked=False, invalid=reading.invalid, free_text=True)
            free_text = True
        else:
            free_text = has_writing(reading, text, self.shape)
        return reading._replace(free_text=True) if free_text else reading

    def _hold_back_misspelt(self) -> None:
        """A value that the client could not parse votes only once another sample has written it properly.

        A cascade may return any one reply, so there such a reply is invalid.
        """
        proper = {canonical(one.answer) for one in self.readings if one.answer and not one.misspelt}
        for index, reading in enumerate(self.readings):
            if reading.misspelt and self._cascade:
                self.readings[index] = reading._replace(invalid=True, misspelt=False)
            elif reading.misspelt and canonical(reading.answer or "") not in proper:
                self.readings[index] = Reading()

    def _revise(self) -> None:
        unmarked = [index for index, reading in enumerate(self._alone) if not reading.marked]
        if any(are_calls(reading.fields) for reading in self._alone):
            # To reply in words where others call a tool is to decline the call.
            for index in unmarked:
                self.readings[index] = Reading(ABSTAINED)
            return
        if len(unmarked) < 2:
            return
        for index in set(unmarked) - self._edges.keys():
            self._edges[index] = Edges.of(self.replies[index][0], self.shape.question)
        slots = shared_slots([self._edges[index] for index in unmarked], self.shape.question)
        filled = {index: slot for index, slot in zip(unmarked, slots, strict=True) if slot}
        if self._misread(filled):
            for index, slot in filled.items():
                self.readings[index] = Reading(slot, marked=False, well_formed=False)

    def _misread(self, slots: dict[int, str]) -> bool:
        """Whether samples were left unread, or were read as equal where the slot shows a difference."""
        by_answer: dict[str, str] = {}
        for index, slot in slots.items():
            if (answer := self._alone[index].answer) is None:
                return True
            is_wording = any(map(str.isdigit, answer)) and not any(map(str.isdigit, slot))
            if (
                not is_wording
                and answer not in slot
                and by_answer.setdefault(canonical(answer), slot) != slot
            ):
                return True
        return False


def read_recorded(
    shape: Shape, samples: Iterable[Sample], expected: Expectation
) -> list[tuple[Sample, Reading]]:
    """Each of one question's samples that ended and said something, with its reading."""
    said = [sample for sample in samples if sample.end == "finished" and (sample.text or sample.tool_calls)]
    together = SampleReader(shape, expected=expected, cascade=any(sample.tier for sample in said))
    for sample in said:
        together.add(sample.text or "", sample.tool_calls or [])
    return list(zip(said, together.readings, strict=True))


def read_together(shape: Shape, replies: Iterable[tuple[str, ToolCalls]]) -> list[str | None]:
    """The answers of one request's finished replies, each given as its text and its tool calls."""
    samples = SampleReader(shape)
    for text, calls in replies:
        samples.add(text, calls)
    return [reading.answer for reading in samples.readings]
