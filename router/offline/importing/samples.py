"""What every tool's file is read into."""

from typing import Any

from msgspec import Struct

from thinkrate.estimators.records import Sample
from thinkrate.router.execution.reply import Reply


class Imported(Struct, frozen=True, kw_only=True):
    """One sample, with the question that it answers."""

    id: str
    dataset: str
    body: dict[str, Any]
    """The chat request, with its `model`."""
    answer: str | None
    sample: Sample
    counted: bool
    """Whether its tokens are the engine's own count."""
    origin: str
    """The same wherever one sample is listed twice."""


class Skipped(Struct, frozen=True):
    """A sample that cannot be used."""

    why: str


def reply_of(choice: dict[str, Any]) -> Reply:
    """A chat completion's choice, read as an engine's reply is. Its tokens are estimated from its text."""
    reply = Reply()
    reply.add({"choices": [choice]})
    reply.end = "cut" if reply.finish_reason == "length" else "finished"
    return reply
