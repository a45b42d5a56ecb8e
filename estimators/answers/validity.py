"""Whether a reply keeps to the request's schema and tools.

A schema is a client's input, and is run on the event loop. So nothing is fetched for it, its patterns match
in linear time, and a check that could take long is not made. What is not checked counts as valid.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from thinkrate.estimators.answers.shape import Shape

MAX_SCHEMA_BYTES = 100_000
MAX_SUBSCHEMAS = 10_000
"""With each reference written out, since thirty that each name the next twice make a billion."""
MAX_WORK = 10_000_000
"""A reply's characters times the checks that one value can meet. A unit takes up to about 20 ns."""
PATTERN_WORK = 1000
PATTERN_BYTES, ALL_PATTERN_BYTES = 2**17, 2**20
"""Of one compiled pattern, and of all in a schema."""


class _Validator(NamedTuple):
    is_valid: Callable[[Any], bool]
    most_chars: float


_ANY = _Validator(lambda _: True, math.inf)


def is_invalid(text: str, calls: list[dict[str, Any]], shape: Shape) -> bool:
    """`text` is what follows the thinking."""
    if calls:
        return any(_is_bad_call(call, shape) for call in calls)
    if shape.must_call:
        return True
    if shape.enforced:
        return _breaks(text, shape.schema)
    return bool(shape.choices) and text.strip() not in map(str.strip, shape.choices)


def _is_bad_call(call: dict[str, Any], shape: Shape) -> bool:
    function = call.get("function") or call.get("custom")
    if not isinstance(function, dict) or (name := str(function.get("name"))) not in shape.tools:
        return True
    if not call.get("function"):  # A custom tool takes any text.
        return False
    arguments = function.get("arguments") or "{}"
    return not isinstance(arguments, str) or _breaks(arguments, shape.tools[name])


def _breaks(text: str, schema: Any) -> bool:
    try:
        value = msgspec.json.decode(text)
    except (msgspec.ValidationError, RecursionError):  # It is JSON, with a huge number or depth.
        return False
    except (msgspec.DecodeError, UnicodeError):
        return True
    if not isinstance(schema, dict):
        return False
    try:
        encoded = msgspec.json.encode(schema)
        validator = _validator(encoded) if len(encoded) <= MAX_SCHEMA_BYTES else _ANY
        return len(text) <= validator.most_chars and not validator.is_valid(value)
    except (ValueError, RecursionError):
        return False


@lru_cache(maxsize=256)
def _validator(encoded: bytes) -> _Validator:
    import jsonschema_rs

    try:
        schema = _with_nulls(msgspec.json.decode(encoded))
        size = _Size(schema)
        limit = min(PATTERN_BYTES, ALL_PATTERN_BYTES // max(1, len(size.patterns)))
        compiled = jsonschema_rs.validator_for(
            schema,
            validate_formats=False,
            pattern_options=jsonschema_rs.RegexOptions(size_limit=limit, dfa_size_limit=limit),
            offline=True,
        )
    except (ValueError, LookupError, TypeError, RecursionError, jsonschema_rs.ReferencingError):
        return _ANY
    return _Validator(compiled.is_valid, MAX_WORK / size.checks)


def _with_nulls(schema: Any) -> Any:
    """OpenAPI's `nullable`, which Gemini's clients write, in JSON Schema's terms."""
    if isinstance(schema, list):
        return list(map(_with_nulls, schema))
    if not isinstance(schema, dict):
        return schema
    schema = {keyword: _with_nulls(member) for keyword, member in schema.items()}
    if schema.get("nullable") is True:
        if isinstance(schema.get("type"), str):
            schema["type"] = [schema["type"], "null"]
        if isinstance(schema.get("enum"), list):
            schema["enum"] = [*schema["enum"], None]
    return schema


class _Size:
    """Measures a schema. It raises if that is too large, or has a reference that is no plain local path."""

    def __init__(self, root: dict[str, Any]) -> None:
        self._root, self._subschemas = root, 0
        self.patterns: set[str] = set()
        self.checks = self._checks(root, frozenset("#"))
        """The most that one value of a reply can meet."""

    def _checks(self, schema: Any, within: frozenset[str]) -> int:
        if isinstance(schema, list):
            return len(schema) + sum(self._checks(member, within) for member in schema)
        if not isinstance(schema, dict):
            return 0
        self._subschemas += 1
        is_rebased = schema is not self._root and any(isinstance(schema.get(k), str) for k in ("$id", "id"))
        if self._subschemas > MAX_SUBSCHEMAS or is_rebased:
            raise ValueError("The schema cannot be measured.")
        return 1 + sum(self._keyword(keyword, member, within) for keyword, member in schema.items())

    def _keyword(self, keyword: str, member: Any, within: frozenset[str]) -> int:
        if keyword in ("$defs", "definitions", "default", "examples"):
            return 0
        if keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
            # The library remembers what it found of a value under a reference that recurs.
            return 1 if member in within else self._checks(self._target(member), within | {member})
        if keyword == "properties" and isinstance(member, dict):
            return max((self._checks(field, within) for field in member.values()), default=0)
        if keyword in ("patternProperties", "dependentSchemas", "dependencies") and isinstance(member, dict):
            patterns = member if keyword == "patternProperties" else ()
            self.patterns.update(patterns)
            return PATTERN_WORK * len(patterns) + self._checks(list(member.values()), within)
        if keyword == "pattern":
            self.patterns.add(member)
            return PATTERN_WORK
        return self._checks(member, within)

    def _target(self, reference: Any) -> Any:
        start, *steps = str(reference).split("/")
        if start != "#" or "%" in reference:
            raise ValueError("The reference is no plain local path.")
        target: Any = self._root
        for step in steps:
            target = target[int(step) if isinstance(target, list) else _unescaped(step)]
        return target


def _unescaped(step: str) -> str:
    return step.replace("~1", "/").replace("~0", "~")
