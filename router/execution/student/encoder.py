"""What a student asks of a sentence encoder."""

from typing import Protocol

from thinkrate.estimators.student.vectors import Vectors

MAX_TEXT_CHARS = 4000
"""A longer text is passed on. Every part of a shorter one counts in its embedding."""


class NoEmbedding(Exception):
    """The encoder is busy or has failed. The message is a sentence for the report."""


class TextEncoder(Protocol):
    name: str
    """The same only for encoders whose embeddings can be compared."""
    parallel: int
    """How many texts may be sent at once that no request is waiting for."""

    async def embed(self, text: str, key: str, *, urgent: bool) -> Vectors:
        """Embed a text for an API key. An `urgent` one is refused if it would have to wait long."""

    def close(self) -> None: ...
