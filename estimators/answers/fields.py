"""Which fields of a JSON reply are its answer. Reasoning, stated confidence and prose are not."""

import re
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Literal

from thinkrate.estimators.answers import vocabulary as words

MAX_SCHEMA_FIELDS = 200
MAX_SCHEMA_DEPTH = 8

FieldRole = Literal["result", "confidence", "chance", "explanation", "support", "prose", "other"]

_PARTS = re.compile(r"[A-Z]?[^\W\dA-Z_]+|[A-Z]+(?![a-z])")
_QUALIFIERS = frozenset(("final", "the", "my", "correct", "predicted", "short", "finale", "最终答案"))
_MEASURES = frozenset(("score", "level", "value", "percent", "pct", "of", "correct", "estimate"))
_VALUE_TYPES = ("integer", "number", "boolean")


def role_of(name: str) -> FieldRole:
    """What a field's name, or a line's label, says that it holds."""
    return _role(name[:80])


def words_of(name: str) -> tuple[str, ...]:
    """The words of `finalAnswer` or `final_answer`, in lower case."""
    return _parts(name[:80])


@lru_cache(maxsize=4096)
def _parts(name: str) -> tuple[str, ...]:
    return tuple(part.lower() for part in _PARTS.findall(name)) or (name,)


@lru_cache(maxsize=4096)
def _role(name: str) -> FieldRole:
    parts = _parts(name)
    named = [part for part in parts if part not in _QUALIFIERS] or ["answer"]
    if any(part.startswith(words.CONFIDENCE_FIELDS) for part in parts) and "interval" not in parts:
        return "confidence"
    if chances := {part for part in named if part.startswith(words.CHANCE_FIELDS)}:
        return "confidence" if set(named) - chances <= _MEASURES | words.RESULT_FIELDS else "chance"
    if len(named) == 1 and named[0] in words.RESULT_FIELDS:
        return "result"
    # In `source_city` and `reason_code`, the last word says what the field is.
    if named[-1].startswith(words.SIDE_FIELDS) or named[0].startswith(("reasoning", "thought", "thinking")):
        return "explanation"
    if named == ["why"] or (not name.isascii() and name.endswith(words.SIDE_FIELDS)):
        return "explanation"
    if named[-1].removesuffix("s") in words.SUPPORT_FIELDS:
        return "support"
    return "prose" if named[-1].removesuffix("s") in words.PROSE_FIELDS else "other"


def is_closed(schema: Any) -> bool:
    """Whether a field's schema leaves no room for free text."""
    if not isinstance(schema, dict):
        return False
    kinds = schema.get("type")
    return (
        "enum" in schema
        or "const" in schema
        or "format" in schema
        or any(kind in _VALUE_TYPES for kind in (kinds if isinstance(kinds, list) else [kinds]))
    )


def has_answer_fields(fields: list[tuple[str, dict[str, Any]]]) -> bool:
    """Whether replies with these `compared_fields` hold something short to compare."""
    found = [(role_of(path.rpartition(".")[2] or "value"), field) for path, field in fields]
    if any(role == "result" or (is_closed(field) and role != "chance") for role, field in found):
        return True
    roles = {role for role, _ in found}
    return "other" in roles and "prose" not in roles


def names_answer_fields(names: list[str]) -> bool:
    """The same, for JSON that a prompt asks for by naming its keys."""
    roles = set(map(role_of, names))
    return "result" in roles or ("other" in roles and "prose" not in roles)


def resolved(schema: Any, root: Any) -> dict[str, Any]:
    """A schema with its reference followed, and an optional value's `null` left out."""
    for _ in range(MAX_SCHEMA_DEPTH):
        if not isinstance(schema, dict):
            break
        choices = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
        if isinstance(reference := schema.get("$ref"), str):
            schema = root
            for step in reference.split("/")[1:]:
                schema = schema.get(step) if isinstance(schema, dict) else None
        elif isinstance(choices, list) and "properties" not in schema:
            schema = next((choice for choice in choices if choice != {"type": "null"}), None)
        else:
            return schema
    return {}


def properties(schema: dict[str, Any]) -> dict[str, Any]:
    found = schema.get("properties")
    return found if isinstance(found, dict) else {}


def listed_values(schema: dict[str, Any]) -> list[Any]:
    """All that an enum or a boolean may hold, but for null."""
    kinds = schema.get("type")
    if isinstance(schema.get("enum"), list) or "const" in schema:
        values = [schema["const"]] if "const" in schema else schema["enum"]
        return [value for value in values if isinstance(value, str | int | float)]
    return [True, False] if "boolean" in (kinds if isinstance(kinds, list) else [kinds]) else []


def is_flag(schema: dict[str, Any]) -> bool:
    return any(isinstance(value, bool) for value in listed_values(schema)[:1])


def compared_fields(root: Any, vote_on: tuple[str, ...] = ()) -> Iterator[tuple[str, dict[str, Any]]]:
    """The fields that hold values, by dotted path, less the model's own working and confidence."""
    waiting = deque([("", root)])
    for _ in range(MAX_SCHEMA_FIELDS):
        if not waiting:
            return
        path, given = waiting.popleft()
        for schema in variants(given, root):
            if not vote_on and _is_aside(path.rpartition(".")[2], schema, root):
                continue
            if members := list(properties(schema).items())[:MAX_SCHEMA_FIELDS]:
                waiting += [(f"{path}.{name}" if path else name, member) for name, member in members]
            elif "items" in schema:
                waiting.append((path, schema["items"]))
            elif (path or is_closed(schema)) and _is_named(path, vote_on):
                yield path, schema


def variants(schema: Any, root: Any) -> list[dict[str, Any]]:
    """Each of the forms that a value may take, as `resolved` gives the first."""
    choices = schema.get("anyOf") or schema.get("oneOf") if isinstance(schema, dict) else None
    if not isinstance(choices, list) or "properties" in schema:
        return [resolved(schema, root)]
    return [resolved(choice, root) for choice in choices[:MAX_SCHEMA_FIELDS] if choice != {"type": "null"}]


def holds_closed(schema: dict[str, Any], root: Any) -> bool:
    """Whether it is closed, or a list of enums."""
    return is_closed(schema) or "enum" in resolved(schema.get("items"), root)


def _is_aside(name: str, schema: dict[str, Any], root: Any) -> bool:
    role = role_of(name) if name else "other"
    if role == "confidence":
        return not is_flag(schema)
    return role in ("explanation", "support") and not (holds_closed(schema, root) or properties(schema))


def _is_named(path: str, vote_on: tuple[str, ...]) -> bool:
    return not vote_on or any(f"{path}.".startswith(f"{name}.") for name in vote_on)
