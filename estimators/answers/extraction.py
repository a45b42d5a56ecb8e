"""Find the final answer in a finished reply."""

import re
from typing import Any, NamedTuple

from thinkrate.estimators.answers.dates import DATE, obeys
from thinkrate.estimators.answers.fields import role_of
from thinkrate.estimators.answers.json_values import (
    Invalid,
    are_calls,
    embedded,
    parsed,
    parsed_calls,
    written,
)
from thinkrate.estimators.answers.shape import Shape, shape_of
from thinkrate.estimators.answers.structured import AnswerFields
from thinkrate.estimators.answers.text import field_value, label_value, read_text
from thinkrate.estimators.answers.thinking import split_thinking
from thinkrate.estimators.answers.vocabulary import ABSTAINED, BLOCKED

_BLOCKED = re.compile(BLOCKED, re.IGNORECASE)


class Reading(NamedTuple):
    answer: str | None = None
    marked: bool = True
    """Whether the reply marks its answer. If not, other samples may show a better reading."""
    fields: Any = None
    """The answer fields of a JSON reply or of tool calls."""
    well_formed: bool = True
    """Whether a client that parses replies by its own instructions would find the answer."""
    misspelt: bool = False
    """Whether the value breaks a pattern that the request gave for it, as 8/3/1997 does MM/DD/YYYY."""
    lone_field: str | None = None
    """The name of the one field that the answer stands for, as "42" does for `{"answer": 42}`."""
    labelled: bool = False
    """Whether a text calls it the answer, by a box, a tag or a word."""
    invalid: bool = False
    """Whether the reply breaks the request's schema or its rules for tools."""
    free_text: bool = False
    """Whether the caller also uses text of the reply that the answer leaves out."""


def extract(text: str, prompt: str = "") -> str | None:
    """The answer as the model wrote it. None for prose, code, an abstention, or thinking that never ended.

    The prompt, if given, supplies the options, labels and format, and the numbers that are no news.
    """
    shape = shape_of({}, [("user", prompt)])
    answer = read_reply(split_thinking(text)[1], [], shape, AnswerFields(shape)).answer
    return None if answer == ABSTAINED else answer


def read_reply(text: str, calls: list[dict[str, Any]], shape: Shape, fields: AnswerFields) -> Reading:
    """Read a reply's tool calls, or else its text after the thinking."""
    reading = _read(text, calls, shape, fields)
    answer = reading.answer
    if answer and DATE.fullmatch(answer) and "yyyy" in (pattern := shape.question.date_format or ""):
        is_verbatim = reading.fields is not None or answer in text
        if not (is_verbatim and obeys(answer, pattern)):
            return reading._replace(well_formed=False, misspelt=shape.question.wants_date)
        return reading._replace(well_formed=reading.well_formed or reading.fields is None)
    return reading


def _read(text: str, calls: list[dict[str, Any]], shape: Shape, fields: AnswerFields) -> Reading:
    if calls:
        found = parsed_calls(calls)
        return _structured(fields.of_calls(found), fields, shape) if found else Reading()
    if shape.schema and text.strip() in shape.choices:
        return Reading(text.strip(), labelled=True)
    if shape.kind == "json" or text.lstrip().startswith(("{", "```json")):
        value = parsed(text)
        if isinstance(value, dict | list) or (shape.enforced and value is not Invalid):
            return _structured(fields.of_json(value), fields, shape)
        # Where the engine was to enforce JSON, the client will parse it strictly.
        value = embedded(text, repair=True) if not shape.enforced or text.lstrip()[:3] == "```" else Invalid
        if value is not Invalid:
            inner = text.strip().removeprefix("```json").strip("`")
            return _structured(fields.of_json(value), fields, shape)._replace(
                well_formed=parsed(inner) is not Invalid
            )
        if shape.enforced:
            return Reading()
    stated = read_text(text, shape.question)
    if not (stated and stated.marked) and len(text) < 200 and _BLOCKED.fullmatch(text):
        return Reading()
    if stated is None:
        return Reading(marked=False)
    return Reading(stated.answer, stated.marked, well_formed=stated.as_asked, labelled=stated.labelled)


def read_label(label: str, shape: Shape) -> str:
    """A right answer in the form that this request's replies are read into, so that the two compare."""
    value, fields = parsed(label), AnswerFields(shape)
    if are_calls(value):
        calls = [call | {"arguments": _decoded(call["arguments"])} for call in value]
        return _structured(fields.of_calls(calls), fields, shape).answer or label
    if isinstance(value, dict) and shape.kind != "text":
        return _structured(fields.of_json(value), fields, shape).answer or label
    if shape.question.has_program or label in shape.choices:
        return label
    answer = label_value(label, shape.question)
    is_listed = answer == ABSTAINED and any(label in values for values in shape.classes.values.values())
    return label if is_listed else answer


def _decoded(arguments: Any) -> Any:
    return parsed(arguments) if isinstance(arguments, str) else arguments


def _structured(kept: Any, fields: AnswerFields, shape: Shape) -> Reading:
    """A lone field called `answer` or the like stands for its value, which is compared as text is."""
    if kept is Invalid or (shape.vote_on and kept == {}):
        return Reading()
    if isinstance(kept, dict) and len(kept) == 1:
        ((name, value),) = kept.items()
        if role_of(name) == "result":
            answer = field_value(value, shape.question) if isinstance(value, str) else written(value)
            if answer == ABSTAINED and value in shape.classes.values.get(name, ()):
                answer = value  # "Not enough information" is one of the classes.
            return Reading(answer, fields=kept, lone_field=name, free_text=fields.free_text)
    return Reading(written(kept), fields=kept, free_text=fields.free_text)
