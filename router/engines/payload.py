"""Request bodies as bytes. What a request's calls have in common is encoded once, and sent without copies."""

from collections.abc import AsyncIterator, Hashable, Mapping, Sequence
from typing import Any

import msgspec

BLOCK = 1 << 16
"""Bytes handed to a socket at a time. A body of up to this size goes in one piece."""
_GAP = b"\0"
"""Stands for shared bytes. JSON has no other use for it."""

BodyPart = bytes | memoryview


class Spread:
    """In a list: all the items of a list that many calls share, which is not empty."""

    __slots__ = ("items",)

    def __init__(self, items: Sequence[Any]) -> None:
        self.items = items


class Joined:
    """A string made of several, of which the long ones are shared by many calls."""

    __slots__ = ("pieces",)

    def __init__(self, *pieces: str) -> None:
        self.pieces = pieces


class Payload:
    __slots__ = ("model", "parts", "samples", "size")

    def __init__(self, parts: list[BodyPart], samples: int, model: str = "") -> None:
        self.parts, self.samples, self.model, self.size = parts, samples, model, sum(map(len, parts))

    async def blocks(self) -> AsyncIterator[memoryview]:
        """A socket copies whatever it cannot send at once, so it is given little at a time."""
        for part in self.parts:
            view = memoryview(part)
            for start in range(0, len(view), BLOCK):
                yield view[start : start + BLOCK]


class Encoder:
    """Encodes bodies that are made from `common`. It keeps what they share for as long as it lives."""

    def __init__(self, common: Mapping[str, Any]) -> None:
        self._common = common
        self._kept: dict[Hashable, tuple[object, memoryview]] = {}

    def encode(self, body: Mapping[str, Any]) -> Payload:
        common, fillings = self._common, list[BodyPart]()
        own = {field: value for field, value in body.items() if common.get(field, self) is not value}

        def gap(value: object) -> msgspec.Raw:
            if isinstance(value, Spread):
                fillings.append(self._inside(id(value.items), value.items))
                return msgspec.Raw(_GAP)
            if isinstance(value, Joined):
                fillings.extend(self._inside(id(piece), piece) for piece in value.pieces)
                return msgspec.Raw(b'"%b"' % (_GAP * len(value.pieces)))
            raise NotImplementedError(f"A request's body cannot hold a {type(value).__name__}.")

        data = msgspec.json.encode(own, enc_hook=gap)
        if len(own) < len(body):
            shared = {field: value for field, value in body.items() if field not in own}
            fillings.insert(0, self._inside(tuple(shared), shared))
            data = b"{%b%b%b" % (_GAP, b"," if own else b"", data[1:])
        first, *rest = data.split(_GAP)
        parts: list[BodyPart] = [first]
        for pair in zip(fillings, rest, strict=True):
            parts += pair
        return Payload(parts, _samples_in(body), body.get("model", ""))

    def _inside(self, key: Hashable, value: object) -> memoryview:
        """A value's JSON, less its brackets or quotes. The value is kept, so that its id stays its own."""
        if key not in self._kept:
            self._kept[key] = value, memoryview(msgspec.json.encode(value))[1:-1]
        return self._kept[key][1]


def _samples_in(body: Mapping[str, Any]) -> int:
    """One request may hold several prompts, and ask for several samples of each."""
    each, prompt = body.get("n"), body.get("prompt")
    several = isinstance(prompt, list) and prompt and not isinstance(prompt[0], int)
    return (len(body["prompt"]) if several else 1) * (max(each, 1) if isinstance(each, int) else 1)
