"""Reduce a JSON reply or a turn's tool calls to the fields that are its answer."""

import re
from typing import Any

from thinkrate.estimators.answers import vocabulary as words
from thinkrate.estimators.answers.field_uses import FieldUse, argument_use, field_use, is_long
from thinkrate.estimators.answers.fields import properties, resolved, role_of, words_of
from thinkrate.estimators.answers.json_values import MAX_JSON_DEPTH, Invalid, leaves, written
from thinkrate.estimators.answers.shape import Shape

MAX_LONE_REASON_CHARS = 80

_PHONE = re.compile(r"\+?[\d ().-]{7,24}")
_SURELY_PHONE = re.compile(r"\+\d{1,3}[ -][\d ()-]{7,}|(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[.-]\d{4}")


class AnswerFields:
    """Picks the answer fields of one request's replies.

    A field has one use in all of them. Where they differ, it is left out of all and counts as prose.
    """

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._uses: dict[str, FieldUse] = {}
        self.changes = 0
        """How often a field's use has changed, so that earlier replies must be read again."""
        self.free_text = False
        """Whether prose was left out of the reply that was last reduced."""

    def of_json(self, value: Any) -> Any:
        self.free_text = False
        return self._reduced(value)

    def of_calls(self, calls: list[dict[str, Any]]) -> Any:
        """A forced call is structured output. In a free call, every argument acts, so nearly all count."""
        self.free_text = False
        if self._shape.kind == "tool" and len(calls) == 1:
            return self._reduced(calls[0]["arguments"])
        return [{"name": call["name"], "arguments": self._arguments(call)} for call in calls]

    def _reduced(self, value: Any) -> Any:
        if self._shape.vote_on:
            return self._named(value)
        kept = self._kept(value, self._shape.schema, "", 0)
        if not isinstance(value, dict) or not value or any(leaves(kept)):
            return kept
        # With nothing else, a sentence or a probability is itself the answer. A piece of writing is none.
        self.free_text = False
        said = {name: member for name, member in value.items() if role_of(name) != "explanation"}
        said = {name: member for name, member in said.items() if role_of(name) != "confidence"} or said
        if not said:
            return value if len(written(value) or "") < MAX_LONE_REASON_CHARS else Invalid
        return Invalid if any(is_long(leaf) for _, leaf in leaves(said)) else said

    def _arguments(self, call: dict[str, Any]) -> Any:
        arguments, shape = call["arguments"], self._shape
        if shape.kind == "tool":
            return self._reduced(arguments)
        if not isinstance(arguments, dict):
            return arguments
        if shape.vote_on and (named := self._named(arguments)):
            return named
        root = shape.tools.get(call["name"])
        declared = properties(resolved(root, root))
        given = {
            name: value for name, value in arguments.items() if not _is_default(value, declared.get(name))
        }
        return self._acting(given, root, root, f"{call['name']}()", 0)

    def _acting(self, value: Any, schema: Any, root: Any, path: str, depth: int) -> Any:
        if depth > MAX_JSON_DEPTH or not isinstance(value, list | dict):
            return value
        schema = resolved(schema, root)
        if isinstance(value, list):
            return [self._acting(item, schema.get("items"), root, path, depth + 1) for item in value]
        declared, kept = properties(schema), {}
        for name, member in value.items():
            own, place = resolved(declared.get(name), root), f"{path}.{name}"
            if self._is_compared(place, member, argument_use(name, value, own, root, self._shape)):
                kept[name] = self._acting(member, own, root, place, depth + 1)
        return kept

    def _named(self, value: Any) -> dict[str, Any]:
        found = {path: _at(value, path) for path in self._shape.vote_on}
        return {path: value for path, value in found.items() if value is not _MISSING}

    def _kept(self, value: Any, schema: Any, path: str, depth: int) -> Any:
        if depth > MAX_JSON_DEPTH or not isinstance(value, list | dict):
            return value
        root = self._shape.schema
        schema = resolved(schema, root)
        if isinstance(value, list):
            item = resolved(schema.get("items"), root)
            items = [self._kept(member, item, path, depth + 1) for member in value]
            is_set = schema.get("uniqueItems") or ("enum" in item and not re.search("rank|order|seq", path))
            return sorted(items, key=lambda member: written(member) or "") if is_set else items
        declared, kept = properties(schema), {}
        result = next((name for name in value if role_of(name) == "result"), None)
        for name, member in value.items():
            own, place = resolved(declared.get(name), root), f"{path}.{name}"
            if self._is_compared(place, member, field_use(name, member, own, result, self._shape)):
                kept[name] = self._kept(_plain(name, member), own, place, depth + 1)
        return kept

    def _is_compared(self, path: str, value: Any, use: FieldUse) -> bool:
        """An empty value shows nothing of what its field is for."""
        if value is None or value in ("", []):
            return self._uses.get(path, use) == "answer"
        known = self._uses.get(path)
        use = self._uses[path] = use if known in (None, use) else "prose"
        if use != (known or "answer"):
            self.changes += 1
        self.free_text |= use == "prose"
        return use == "answer"


def _plain(name: str, value: Any) -> Any:
    """An empty list says what a null does, and a telephone number's layout says nothing."""
    if value == [] and role_of(name) != "result":
        return None
    if not (isinstance(value, str) and _PHONE.fullmatch(value)):
        return value
    is_phone = _SURELY_PHONE.fullmatch(value) or any(word in words.PHONE_FIELDS for word in words_of(name))
    return re.sub(r"[^\d+]", "", value) if is_phone else value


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
