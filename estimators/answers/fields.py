"""Which fields of a JSON reply are its answer. Reasoning, stated confidence and prose are not."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Literal

from thinkrate.estimators.answers import vocabulary as words

MAX_SCHEMA_FIELDS = 200
MAX_SCHEMA_DEPTH = 8

FieldRole = Literal["result", "confidence", "explanation", "support", "prose", "other"]

_PARTS = re.compile(r"[A-Z]?[^\W\dA-Z_]+|[A-Z]+(?![a-z])")
_QUALIFIERS = frozenset(("final", "the", "my", "correct", "predicted", "short", "finale", "最终答案"))
_VALUE_TYPES = ("integer", "number", "boolean")


def role_of(name: str) -> FieldRole:
    """What a field's name, or a line's label, says that it holds."""
    return _role(name[:80])


@lru_cache(maxsize=4096)
def _role(name: str) -> FieldRole:
    parts = [part.lower() for part in _PARTS.findall(name)] or [name]
    named = [part for part in parts if part not in _QUALIFIERS] or ["answer"]
    if any(part.startswith(words.CONFIDENCE_FIELDS) for part in parts):
        return "confidence"
    if len(named) == 1 and named[0] in words.RESULT_FIELDS:
        return "result"
    # In `source_city` and `reason_code`, the last word says what the field is.
    if named[-1].startswith(words.SIDE_FIELDS) or named[0].startswith(("reasoning", "thought", "thinking")):
        return "explanation"
    if not name.isascii() and name.endswith(words.SIDE_FIELDS):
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


def has_answer_fields(schema: Any) -> bool:
    """Whether replies under this schema hold something short to compare."""
    found = [(role_of(name), is_closed(field)) for name, field in _leaves(schema)]
    if any(role == "result" or (closed and role != "confidence") for role, closed in found):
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


def _leaves(root: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """The fields that hold values, less those inside an explanation."""
    waiting = [("", root)]
    for _ in range(MAX_SCHEMA_FIELDS):
        if not waiting:
            return
        name, schema = waiting.pop(0)
        schema = resolved(schema, root)
        if role_of(name) in ("explanation", "support") and not (is_closed(schema) or properties(schema)):
            continue
        if members := properties(schema):
            waiting += list(members.items())[:MAX_SCHEMA_FIELDS]
        elif "items" in schema:
            waiting.append((name, schema["items"]))
        elif name or is_closed(schema):
            yield name or "value", schema
