"""A prompt as the hashes of its prefixes, which is all that it takes to tell how much of it is a repeat."""

from collections.abc import Hashable, Iterator

import msgspec
from msgspec import Struct

from thinkrate.router.engines.client import Json
from thinkrate.router.execution.charges import MEDIA_TOKENS, TURN_TOKENS
from thinkrate.router.query import CHARACTERS_A_TOKEN, Query

BLOCK = 1024
"""Characters between the hashes within a message. Providers cache in steps of up to about 256 tokens."""
BLOCKS = 64
"""A block is at least this fraction of what comes before it, so a huge prompt has few hashes."""


class Prefixes(Struct, frozen=True):
    hashes: list[int]
    """The shortest prefix first. They are keyed by the process, and never leave it."""
    tokens: list[float]
    """An estimate of each one's length."""
    asked_before: int
    """How many of them an earlier request must have had, if this one carries a conversation on."""


def prefixes_of(query: Query) -> Prefixes:
    hashes: list[int] = []
    lengths: list[float] = []
    chained, tokens, asked_before = hash((query.reference, query.request.cache_salt)), 0.0, 0
    for piece, size in _pieces(query):
        if piece == _REPLY:
            asked_before = len(hashes)
        chained, tokens = hash((chained, piece)), tokens + size
        hashes.append(chained)
        lengths.append(tokens)
    return Prefixes(hashes, lengths, asked_before)


def estimated_tokens(query: Query) -> float:
    """The length of the whole prompt, by the same measure as its prefixes'."""
    return sum(size for _, size in _pieces(query))


_REPLY = ("role", "assistant")


def _pieces(query: Query) -> Iterator[tuple[Hashable, float]]:
    """What a model reads, in order. A marker such as `cache_control` moves between turns, and is left out."""
    if query.request.tools:
        yield _structure(query.request.tools)
    characters = 0
    for (role, text), message in zip(query.turns, query.body["messages"], strict=True):
        yield ("role", role), TURN_TOKENS
        start = 0
        while start < len(text):
            block = text[start : start + max(BLOCK, characters // BLOCKS)]
            start, characters = start + len(block), characters + len(block)
            size = len(block) if block.isascii() else len(block.encode(errors="replace"))
            yield block, size / CHARACTERS_A_TOKEN
        if isinstance(parts := message.get("content"), list):
            for part in parts:
                if part.get("text") is None:
                    yield msgspec.json.encode(part.get(part["type"])), MEDIA_TOKENS
        if calls := message.get("tool_calls"):
            yield _structure(calls)


def _structure(value: list[Json]) -> tuple[bytes, float]:
    encoded = msgspec.json.encode(value)
    return encoded, len(encoded) / CHARACTERS_A_TOKEN
