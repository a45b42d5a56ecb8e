"""The parts of a message that come in fragments, checked and put together: tool calls, reasoning, logprobs.

A part of the wrong type raises `TypeError`, which the reply reports as the engine's fault.
"""

from typing import Any, TypeVar

import msgspec

from thinkrate.router.engines.client import Json

T = TypeVar("T")
MOST_PARTS = 1024
"""Tool calls, or blocks of reasoning, in one message."""
GROWING = ("text", "summary", "thinking")
"""The fields of a block of reasoning whose text comes a little at a time."""


def checked(value: Any, kind: type[T]) -> T:
    if type(value) is not kind:
        raise TypeError(f"{type(value).__name__} in place of {kind.__name__}")
    return value


class TextBuffer:
    """Grows in linear time, and in little more memory than its characters."""

    __slots__ = ("_pieces", "_settled")

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._settled = 0

    def add(self, piece: str) -> int:
        self._pieces.append(piece)
        if len(self._pieces) - self._settled > 1024:
            self._pieces[self._settled :] = ["".join(self._pieces[self._settled :])]
            self._settled += 1
        return len(piece)

    def __str__(self) -> str:
        if len(self._pieces) != 1:
            self._pieces[:], self._settled = ["".join(self._pieces)], 0
        return self._pieces[0]


def built(part: Json) -> Json:
    """A copy of a part, with its growing texts as strings."""
    return {
        field: str(value) if type(value) is TextBuffer else built(value) if type(value) is dict else value
        for field, value in part.items()
    }


def merge(into: Json, field: str, value: Any) -> int:
    """Keep a field that the router does not read. Return its size, or 0 for a repeat."""
    if type(value) is list and type(into.setdefault(field, [])) is list:
        into[field] += value
    elif into.get(field) != value:
        into[field] = value
    else:
        return 0
    return len(field) + len(msgspec.json.encode(value))


def add_function(function: Json, piece: Any) -> int:
    grown = 0
    for field, given in checked(piece, dict).items():
        text = msgspec.json.encode(given).decode() if field == "arguments" and type(given) is dict else given
        if text is not None and (field != "name" or text != str(function.get(field))):
            grown += function.setdefault(field, TextBuffer()).add(checked(text, str))
    return grown


def in_chat_form(choice: Json, delta: Json) -> Json:
    """A choice's logprobs. Together gives parallel arrays, or in a stream one number for each token."""
    given = choice["logprobs"]
    if type(given) in (int, float):
        token = delta.get("content") or delta.get("reasoning") or choice.get("text")
        given = {"tokens": [token], "token_logprobs": [given], "top_logprobs": [choice.get("top_logprobs")]}
    if "token_logprobs" not in checked(given, dict):
        return checked(given, dict)
    if given.get("content"):
        return {"content": given["content"]}
    tokens, values = (checked(given.get(field) or [], list) for field in ("tokens", "token_logprobs"))
    if len(tokens) != len(values):
        raise TypeError("tokens and logprobs of different lengths")
    others = given.get("top_logprobs")
    if not (type(others) is list and len(others) == len(tokens)):
        others = [None] * len(tokens)
    entries = [
        _entry(token, value) | {"top_logprobs": [_entry(*pair) for pair in checked(top or {}, dict).items()]}
        for token, value, top in zip(tokens, values, others, strict=True)
    ]
    return {"content": entries}


def _entry(token: Any, logprob: Any) -> Json:
    return {"token": token or "", "logprob": logprob, "bytes": None}


class ToolCallBuffer:
    def __init__(self) -> None:
        self._calls: list[Json] = []
        self._places: dict[int | None, int] = {}
        """Where the latest call with each of the engine's indexes is. None is the latest of all."""
        self._ids: list[str | None] = []

    def __bool__(self) -> bool:
        return bool(self._calls)

    def add(self, piece: Any, mark: str) -> int:
        """Take in a fragment, and correct its `index` and `id` for a client. `mark` ends a new call's id."""
        index, given = checked(piece, dict).get("index"), checked(piece.get("id") or "", str) or None
        place = self._places.get(None if index is None else checked(index, int))
        if place is None or self._begins_another(place, piece, given):
            if (place := len(self._calls)) == MOST_PARTS:
                raise TypeError(f"more than {MOST_PARTS} tool calls")
            self._places[index] = self._places[None] = place
            self._calls.append({"type": "function"})
            self._ids.append(None)
        call, grown = self._calls[place], 0
        piece["index"] = place
        if given is not None:
            self._ids[place] = self._ids[place] or given
            piece["id"] = call.get("id") or given + mark
        for field, value in piece.items():
            if field in ("function", "custom") and value is not None:
                grown += add_function(call.setdefault(field, {}), value)
            elif value and field != "index":
                grown += merge(call, field, checked(value, str) if field == "type" else value)
        return grown

    def _begins_another(self, place: int, piece: Json, given: str | None) -> bool:
        """Gemini sends each call whole, with no index or always the same one."""
        function = piece.get("function") or piece.get("custom")
        if not (type(function) is dict and function.get("name")):
            return False
        if given is not None and self._ids[place] is not None:
            return given != self._ids[place]
        return piece.get("index") is None

    def built(self) -> list[Json]:
        return [built(call) for call in self._calls]

    def named(self) -> bool:
        return all((call.get("function") or call.get("custom") or {}).get("name") for call in self.built())


class ReasoningBlocks:
    """Signed reasoning. A signature covers a whole block, so the block's fragments must go back as one."""

    def __init__(self) -> None:
        self._blocks: list[Json] = []

    def add(self, piece: Any) -> int:
        checked(piece, dict)
        if not (self._blocks and _continues(self._blocks[-1], piece)):
            if len(self._blocks) == MOST_PARTS:
                raise TypeError(f"more than {MOST_PARTS} blocks of reasoning")
            self._blocks.append({})
        block, grown = self._blocks[-1], 0
        for field, value in piece.items():
            if field in GROWING and type(value) is str:
                grown += checked(block.setdefault(field, TextBuffer()), TextBuffer).add(value)
            elif value or block.get(field) is None:
                grown += merge(block, field, value)
        return grown

    def built(self) -> list[Json]:
        return [built(block) for block in self._blocks]


def _continues(block: Json, piece: Json) -> bool:
    """A signature, or encrypted data, ends a block."""
    same = all(block.get(field) == piece.get(field) for field in ("type", "index"))
    return same and not (block.get("signature") or block.get("data"))
