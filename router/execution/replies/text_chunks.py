"""Nearly every chunk of a stream only adds text. Its type checks all of such a chunk as it is parsed."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from thinkrate.router.execution.replies.usage import LARGEST_COUNT

_Count = Annotated[int, Meta(ge=1, lt=LARGEST_COUNT)]
Text = Annotated[str, Meta(min_length=1)]
Delta = Annotated[dict[Literal["content", "reasoning", "reasoning_content"], Text], Meta(min_length=1)]


class _Choice(Struct, forbid_unknown_fields=True, gc=False):
    index: int
    delta: Delta
    logprobs: None = None
    finish_reason: None = None
    token_ids: None = None
    matched_stop: None = None


class _Usage(Struct, forbid_unknown_fields=True, gc=False):
    prompt_tokens: _Count
    completion_tokens: _Count
    total_tokens: int


class TextChunk(Struct, gc=False):
    choices: tuple[_Choice]
    usage: _Usage | None = None
    error: None = None
    timings: None = None


_decode = msgspec.json.Decoder(TextChunk).decode


def text_chunk(data: bytes) -> TextChunk | None:
    """None if the chunk says anything but more text and a plain count of tokens."""
    try:
        chunk = _decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    usage = chunk.usage
    plain = usage is None or usage.total_tokens == usage.prompt_tokens + usage.completion_tokens
    return chunk if plain else None
