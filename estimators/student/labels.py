"""The replies that a student can write whole, each as a label: one number for each field."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from thinkrate.estimators.answers.classes import MAX_LABELS
from thinkrate.estimators.answers.fields import MAX_SCHEMA_DEPTH, properties

MAX_FIELDS = MAX_LABELS
"""A row keeps no more of a reply's labels, and must show whether the student's are the reference's."""
MAX_VALUES = 10_000
MAX_BARE_CHARS = 100
KEPT_TEXTS = 1024
ABSENT = ""
"""The value of an optional field that was left out. Every other value is JSON."""
_SORTED = json.JSONEncoder(sort_keys=True)

Label = tuple[int, ...]


class Unwritable(Exception):
    """The message says why a student cannot write the reply, in a sentence for the report."""


class _Field(NamedTuple):
    path: tuple[str, ...]
    values: list[str]


class SchemaLabels:
    """JSON whose fields are all enums or booleans. A label holds each value's place in its field's list."""

    def __init__(self, schema: Any, *, quoted: bool = True) -> None:
        """The schema of a guided choice is not `quoted`: its reply is the bare string."""
        self.fields: list[_Field] = []
        self._quoted = quoted
        for field in _fields(schema, schema, (), optional=False):
            self.fields.append(field)
            if len(self.fields) > MAX_FIELDS:
                raise Unwritable(f"The reply has more than {MAX_FIELDS} fields.")

    def read(self, text: str) -> Label | None:
        """None unless `write` would give the same value back."""
        try:
            value = json.loads(text) if self._quoted else text
            label = tuple(field.values.index(_value_at(value, field.path)) for field in self.fields)
            return label if _canonical(self._built(label)) == _canonical(value) else None
        except (ValueError, RecursionError):
            return None

    def read_feedback(self, text: str) -> Label | None:
        """Feedback may give a reply whole, or just the value of its only field."""
        if (label := self.read(text)) is not None or len(self.fields) > 1:
            return label
        values = self.fields[0].values
        for spelling in (_canonical(text), _canonical(text.strip()), text.strip().lower()):
            if spelling != ABSENT and spelling in values:
                return (values.index(spelling),)
        return None

    def write(self, label: Label) -> str | None:
        value = self._built(label)
        return json.dumps(value, ensure_ascii=False) if self._quoted else str(value)

    def _built(self, label: Label) -> Any:
        reply: dict[str, Any] = {}
        for (path, values), place in zip(self.fields, label, strict=True):
            if not path:
                return json.loads(values[place])
            if values[place] != ABSENT:
                holder = reply
                for name in path[:-1]:
                    holder = holder.setdefault(name, {})
                holder[path[-1]] = json.loads(values[place])
        return reply


class BareLabels:
    """Short replies, exactly as the reference wrote them. A label is a hash, so that no text is stored.

    It can write only those that it has itself read.
    """

    def __init__(self) -> None:
        self._texts: dict[Label, str] = {}

    def read(self, text: str) -> Label | None:
        if not text.strip() or len(text) > MAX_BARE_CHARS:
            return None
        label = (short_hash(text),)
        self._texts[label] = self._texts.pop(label, text)
        if len(self._texts) > KEPT_TEXTS:
            del self._texts[next(iter(self._texts))]
        return label

    def read_feedback(self, text: str) -> Label | None:
        """The reference's latest spelling of this answer. Feedback's own text is never served."""
        if not text.strip() or len(text) > MAX_BARE_CHARS:
            return None
        own = (short_hash(text),)
        if own in self._texts:
            return own
        wanted = text.strip().casefold()
        spellings = (label for label, written in reversed(self._texts.items()) if _value(written) == wanted)
        return next(spellings, own)

    def write(self, label: Label) -> str | None:
        return self._texts.get(label)


def short_hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=6).digest())


def _value(text: str) -> str:
    """The value in `Spam.`, `Label: spam` or `{"label": "spam"}`."""
    value = text.partition(":")[2] if text.count(":") == 1 else text
    return value.strip(" \n\"'*`.。}").casefold()


def _canonical(value: Any) -> str:
    """As text, `true` differs from 1."""
    return _SORTED.encode(value)


def _value_at(value: Any, path: tuple[str, ...]) -> str:
    for name in path:
        if not isinstance(value, dict) or name not in value:
            return ABSENT
        value = value[name]
    return _canonical(value)


def _fields(schema: Any, root: Any, path: tuple[str, ...], *, optional: bool) -> Iterator[_Field]:
    schema = _followed(schema, root)
    if (members := properties(schema)) and len(path) < MAX_SCHEMA_DEPTH:
        required = schema.get("required")
        for name, member in members.items():
            needed = isinstance(required, list) and name in required
            yield from _fields(member, root, (*path, name), optional=optional or not needed)
    elif (values := _values(schema, root, 0)) and len(values) <= MAX_VALUES and _are_plain(values):
        yield _Field(path, [*map(_canonical, values), *([ABSENT] if optional else [])])
    elif path:
        raise Unwritable(f"The field `{'.'.join(path)[:80]}` is not an enum or a boolean.")
    else:
        raise Unwritable("The reply's schema does not consist of enums and booleans.")


def _are_plain(values: list[Any]) -> bool:
    """A row has no label for a value that is an array or an object."""
    return not any(isinstance(value, list | dict) for value in values)


def _values(schema: dict[str, Any], root: Any, depth: int) -> list[Any]:
    """All that a field may hold, or nothing if that cannot be listed."""
    if "const" in schema:
        return [schema["const"]]
    if isinstance(schema.get("enum"), list):
        return list(schema["enum"])
    choices = schema.get("anyOf") or schema.get("oneOf")
    if isinstance(schema.get("type"), list):
        choices = [{"type": kind} for kind in schema["type"]]
    if not isinstance(choices, list):
        return [False, True] if schema.get("type") == "boolean" else [None] * (schema.get("type") == "null")
    values: list[Any] = []
    for choice in choices:
        # Two levels allow for a nullable union, and bound the work on a schema that refers to itself.
        own = _values(_followed(choice, root), root, depth + 1) if depth < 2 else []
        if not own or len(values) > MAX_VALUES:
            return []
        values += own
    return values


def _followed(schema: Any, root: Any) -> dict[str, Any]:
    """A schema with its references followed. Unlike `resolved`, it keeps every choice of a union."""
    for _ in range(MAX_SCHEMA_DEPTH):
        if not isinstance(schema, dict):
            break
        if isinstance(reference := schema.get("$ref"), str):
            schema = root
            for step in reference.split("/")[1:]:
                schema = schema.get(step) if isinstance(schema, dict) else None
        elif isinstance(parts := schema.get("allOf"), list) and len(parts) == 1 and not properties(schema):
            schema = parts[0]
        else:
            return schema
    return {}
