"""The classes that an answer belongs to, and those that a schema lists. Both are called labels."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec

from thinkrate.estimators.answers.equality import canonical
from thinkrate.estimators.answers.fields import compared_fields, has_answer_fields, listed_values, role_of
from thinkrate.estimators.answers.json_values import Invalid, are_calls, leaves, parsed, written
from thinkrate.estimators.answers.vocabulary import ABSTAINED

if TYPE_CHECKING:
    from thinkrate.estimators.answers.shape import Shape

MAX_LABELS = 16
MAX_VALUES = 2000
"""Looked at in one answer."""
MAX_CACHED_BYTES = 100_000


class Classes:
    """The enum and boolean fields of a schema, as far as they are compared."""

    def __init__(self, schema: Any, vote_on: tuple[str, ...]) -> None:
        fields = list(compared_fields(schema, vote_on))
        self.has_answer_fields = has_answer_fields(fields)
        self.values: dict[str, set[str]] = {}
        """By each field's dotted path."""
        for path, field in fields:
            if values := listed_values(field):
                self.values.setdefault(path, set()).update(map(_spelled, values))
        self.labels = frozenset(_label(path, value) for path, own in self.values.items() for value in own)
        self._names = set(vote_on) or {path.partition(".")[0] for path, _ in fields}
        results = [name for name in self._names if role_of(name) == "result"]
        self._lone = results[0] if len(results) == 1 else None

    def of(self, answer: str, shape: "Shape") -> Iterator[str]:
        value = parsed(answer)
        is_whole = isinstance(value, dict) and not self._names.isdisjoint(value)
        if are_calls(value):
            value = [call["arguments"] for call in value]
        elif self._lone is not None and not is_whole:
            value = {self._lone: self._lone_value(self._lone, answer, value, shape)}
        for path, leaf in islice(leaves(value), MAX_VALUES):
            is_flag = isinstance(leaf, bool)
            if leaf is not None and leaf is not Invalid and (path in self.values or is_flag):
                yield _label(path, _spelled(leaf))

    def _lone_value(self, name: str, answer: str, value: Any, shape: "Shape") -> Any:
        """A lone result stands for its value, and was read as text is: perhaps into an option's letter."""
        values = self.values.get(name, ())
        if answer in values:
            return answer
        if not values or isinstance(value, list | dict):
            return value
        keys = canonical(answer), canonical(shape.question.options.get(answer, answer))
        unquoted = value if isinstance(value, str) else answer
        return min((own for own in values if canonical(own) in keys), default=unquoted)


def labels_of(answer: str | None, shape: "Shape") -> tuple[str, ...]:
    """Such as `label=fraud` or a tool's name. With no enum or boolean, the answer's own key is the label."""
    if answer is None or answer == ABSTAINED:
        return ()
    if shape.kind == "agent":
        calls = parsed(answer)
        found = [str(call["name"]) for call in calls] if are_calls(calls) else []
    elif shape.kind == "text" and not answer.startswith("{"):
        return (canonical(answer),)
    else:
        found = list(shape.classes.of(answer, shape)) or [canonical(answer)]
    return tuple(dict.fromkeys(found))[:MAX_LABELS]


def classes_of(schema: Any, vote_on: tuple[str, ...]) -> Classes:
    try:
        encoded = msgspec.json.encode(schema)
    except (UnicodeError, RecursionError):
        return Classes(schema, vote_on)
    return _cached(encoded, vote_on) if len(encoded) <= MAX_CACHED_BYTES else Classes(schema, vote_on)


@lru_cache(maxsize=256)
def _cached(encoded: bytes, vote_on: tuple[str, ...]) -> Classes:
    return Classes(msgspec.json.decode(encoded), vote_on)


def _spelled(value: Any) -> str:
    return value if isinstance(value, str) else written(value) or ""


def _label(path: str, value: str) -> str:
    return f"{path or 'value'}={value}"
