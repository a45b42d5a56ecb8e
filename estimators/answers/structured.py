"""Reduce a JSON reply or a turn's tool calls to the fields that are its answer."""

import re
from decimal import Decimal
from typing import Any

from thinkrate.estimators.answers.fields import is_closed, properties, resolved, role_of
from thinkrate.estimators.answers.json_values import MAX_JSON_DEPTH, Invalid, written
from thinkrate.estimators.answers.shape import Shape
from thinkrate.estimators.answers.vocabulary import LETTER, is_unspaced

MAX_LONE_REASON_CHARS = 80

_THOUGHTS = frozenset(
    ("reasoning", "thought", "thoughts", "thinking", "rationale", "explanation", "justification")
)
_PROGRAMS = re.compile(r"code|sql|query|command|script|expression|formula|regex|address|title|name", re.I)
_WORD = re.compile(rf"(?<!\S){LETTER}+")


class AnswerFields:
    """Picks the answer fields of one request's replies.

    A field that is prose in one reply is left out of all, so `prose` grows as replies are read.
    """

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self.prose: set[str] = set()

    def of_json(self, value: Any) -> Any:
        if self._shape.vote_on:
            return self._named(value)
        return self._kept(value, self._shape.schema, "", 0)

    def of_calls(self, calls: list[dict[str, Any]]) -> Any:
        """A forced call is structured output. In a free call, every argument acts, so nearly all count."""
        if self._shape.kind == "tool" and len(calls) == 1:
            return self.of_json(calls[0]["arguments"])
        return [{"name": call["name"], "arguments": self._arguments(call)} for call in calls]

    def _arguments(self, call: dict[str, Any]) -> Any:
        arguments, shape = call["arguments"], self._shape
        if shape.kind == "tool":
            return self.of_json(arguments)
        if not isinstance(arguments, dict):
            return arguments
        if shape.vote_on and (named := self._named(arguments)):
            return named
        schema = shape.tools.get(call["name"])
        declared = properties(resolved(schema, schema))
        sides = _THOUGHTS | {"confidence"} if _THOUGHTS & arguments.keys() else frozenset()
        return {
            name: value
            for name, value in arguments.items()
            if name not in sides and not _is_default(value, declared.get(name))
        }

    def _named(self, value: Any) -> dict[str, Any]:
        found = {path: _at(value, path) for path in self._shape.vote_on}
        return {path: value for path, value in found.items() if value is not _MISSING}

    def _kept(self, value: Any, schema: Any, path: str, depth: int) -> Any:
        if depth > MAX_JSON_DEPTH or not isinstance(value, list | dict):
            return value
        schema = resolved(schema, self._shape.schema)
        if isinstance(value, list):
            item = resolved(schema.get("items"), self._shape.schema)
            items = [self._kept(member, item, path, depth + 1) for member in value]
            is_set = schema.get("uniqueItems") or ("enum" in item and not re.search("rank|order|seq", path))
            return sorted(items, key=lambda member: written(member) or "") if is_set else items
        declared = properties(schema)
        has_result = any(role_of(name) == "result" for name in value)
        voting = [
            name
            for name, member in value.items()
            if self._votes(
                f"{path}.{name}", member, resolved(declared.get(name), self._shape.schema), has_result
            )
        ]
        # With nothing else, a probability or a sentence is itself the answer.
        voting = voting or [name for name in value if role_of(name) != "explanation"]
        if value and not voting and not depth:
            return value if len(written(value) or "") < MAX_LONE_REASON_CHARS else Invalid
        return {
            name: self._kept(value[name], declared.get(name), f"{path}.{name}", depth + 1) for name in voting
        }

    def _votes(self, path: str, value: Any, schema: dict[str, Any], has_result: bool) -> bool:
        name = path.rpartition(".")[2]
        role = role_of(name)
        if role in ("result", "confidence"):
            return role == "result"
        if is_closed(schema) or isinstance(value, bool | Decimal):
            return not (has_result and role == "support")
        if role == "explanation":
            return isinstance(value, dict) and not has_result
        words = _plain_words(value[:400]) if isinstance(value, str) else 0
        if role == "support":
            is_prose = has_result or isinstance(value, list) or words >= 2
        else:
            enough = 3 if role == "prose" or (words and value.rstrip().endswith((".", "。", "!"))) else 8
            is_prose = words >= enough and not _PROGRAMS.search(name)
        if is_prose:
            self.prose.add(path)
        return path not in self.prose


def _plain_words(text: str) -> int:
    """Words with no capital, of which a name or an address has few and a sentence many."""
    unspaced = 0 if text.isascii() else sum(map(is_unspaced, text)) // 3
    return unspaced + sum(word == word.lower() for word in _WORD.findall(text))


_MISSING = object()


def _at(value: Any, path: str) -> Any:
    """The field at a dotted path. Through a list, it is that field of each item."""
    if isinstance(value, list):
        found = [
            item
            for member in value
            if isinstance(member, dict) and (item := _at(member, path)) is not _MISSING
        ]
        return found if found or not value else _MISSING
    if not isinstance(value, dict):
        return _MISSING
    if path in value:
        return value[path]
    name, _, rest = path.partition(".")
    return _at(value[name], rest) if name in value else _MISSING


def _is_default(value: Any, schema: Any) -> bool:
    """An argument that spells out its default does the same as one left out."""
    return isinstance(schema, dict) and "default" in schema and written(value) == written(schema["default"])
