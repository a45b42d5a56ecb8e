"""JSON and Python literals, written so that equal values are equal text."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from decimal import MAX_PREC, Context, Decimal
from typing import Any

MAX_JSON_DEPTH = 100
MAX_REPAIRED_CHARS = 12_000
MAX_REPAIR_WORK = 400_000
"""Characters times braces and colons, since the library may scan the text again at each."""

_EXACT = Context(prec=MAX_PREC, Emax=999_999_999, Emin=-999_999_999)
_FAILURES = (ValueError, ArithmeticError, RecursionError)
_FENCED = re.compile(r"```(?:json5?)?[ \n]*(?=[{\[])")
_OBJECT = re.compile(r"^[^{\n]{0,40}?(\{)\s*[\"']", re.MULTILINE)
_ESCAPE = re.compile(
    r"\\(?:(frac|b(?:oxed|inom|egin|eta)|t(?:imes|ext|heta|frac)|right|neq)|[\"\\/bfnrt]|u[0-9a-fA-F]{4}|())"
)


def _refuse(constant: str) -> None:
    raise ValueError(constant)


_STRICT = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal, parse_constant=_refuse)
_LENIENT = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal, parse_constant=_refuse, strict=False)


class Invalid:
    """What parsing gives for no value, since None is JSON's null."""


def parsed(text: str) -> Any:
    try:
        return _STRICT.decode(text)
    except _FAILURES:
        return Invalid


def written(value: Any) -> str | None:
    """None if it is nested too deeply, or is no JSON value."""
    try:
        return _write(value, MAX_JSON_DEPTH)
    except _FAILURES:
        return None


def json_answer(text: str) -> str | None:
    """Rewrite JSON so that equal values are equal text. None if it is invalid or nested too deeply."""
    return written(parsed(text))


def literal_answer(text: str) -> str | None:
    """The same for a Python literal, in which case and spaces inside quotes matter."""
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text)
    except (*_FAILURES, SyntaxError, TypeError, MemoryError):
        return None
    return written(value) or repr(value)


def embedded(text: str, *, repair: bool) -> Any:
    """The object or array that a reply holds: all of it, its last fenced block, or its last object."""
    text = text.strip()
    fences = [fence.end() for fence in _FENCED.finditer(text)] if "```" in text else []
    objects = (
        [found.start(1) for found in _OBJECT.finditer(text)] if not fences and text[:1] not in "{[" else []
    )
    indent = min((start - text.rfind("\n", 0, start) for start in objects[-50:]), default=0)
    outer = [start for start in objects[-50:] if start - text.rfind("\n", 0, start) == indent]
    start = (fences or outer or [0])[-1]
    if not text.startswith(("{", "["), start):
        return Invalid
    try:
        value, end = _LENIENT.raw_decode(_with_latex_kept(text[start:]))
        if isinstance(value, dict) or fences or end >= len(text):
            return value
    except _FAILURES:
        if repair and text[start] == "{":
            return _repaired(_with_latex_kept(text[start:].removesuffix("```")))
    return Invalid


def _with_latex_kept(text: str) -> str:
    r"""Models write `\frac` and `\(` inside strings, where JSON sees a form feed and an error."""
    return _ESCAPE.sub(lambda found: found[0] if found.lastindex is None else f"\\{found[0]}", text)


def _repaired(text: str) -> Any:
    if len(text) > MAX_REPAIRED_CHARS or len(text) * (text.count("{") + text.count(":")) > MAX_REPAIR_WORK:
        return Invalid
    from json_repair import repair_json

    try:
        value = parsed(repair_json(text, skip_json_loads=True))
    except _FAILURES:
        return Invalid
    if not isinstance(value, dict):
        return Invalid
    # A stray quotation mark makes the text after it into names.
    return {name: member for name, member in value.items() if re.fullmatch(r"[\w -]{1,40}", name)} or Invalid


def _write(value: object, depth: int) -> str:
    if depth < 0:
        raise ValueError("nested too deeply")
    if isinstance(value, dict) and all(isinstance(name, str) for name in value):
        members = (f"{json.dumps(name)}:{_write(value[name], depth - 1)}" for name in sorted(value))
        return f"{{{','.join(members)}}}"
    if isinstance(value, list):
        items = [_write(item, depth - 1) for item in value]
        return f"[{','.join(sorted(items) if are_calls(value) else items)}]"
    if isinstance(value, bool | str) or value is None:
        return json.dumps(value)
    if isinstance(value, Decimal | int | float):
        number = _EXACT.normalize(Decimal(str(value))) if value else Decimal(0)
        return format(number, "f" if abs(number.adjusted()) < 100 else "e")
    raise ValueError("not JSON")


def leaves(value: Any) -> Iterator[tuple[str, Any]]:
    """Each value that holds no other, with its dotted path. A list's items share the list's path."""
    waiting = [("", value)]
    while waiting:
        path, value = waiting.pop()
        if isinstance(value, dict):
            waiting += [(f"{path}.{name}" if path else name, value[name]) for name in reversed(value)]
        elif isinstance(value, list):
            waiting += [(path, item) for item in reversed(value)]
        else:
            yield path, value


def are_calls(value: Any) -> bool:
    """Whether this is a turn's tool calls. They run side by side, so their order means nothing."""
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(call, dict) and call.keys() == {"name", "arguments"} for call in value)
    )


def parsed_calls(calls: list[dict[str, Any]]) -> list[dict[str, Any]] | None:
    """A reply's tool calls as names and arguments. None if any is malformed."""
    found = []
    for call in calls:
        function = call.get("function") or {}
        name, given = function.get("name"), function.get("arguments") or "{}"
        arguments = parsed(given) if isinstance(given, str) else Invalid
        if not name or arguments is Invalid:
            return None
        found.append({"name": name, "arguments": arguments})
    return found
