"""What every tool's file is read into."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec import Struct

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Sample
from thinkrate.router.engines.client import EngineError
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.offline.recording.answers import sample_of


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
    cached: bool = False
    """Whether the tool took it from its own cache of replies, and so it may be another sample's copy."""


class Skipped(Struct, frozen=True):
    """A sample that cannot be used."""

    why: str


@contextmanager
def reading(place: str) -> Iterator[None]:
    """Refuse what is malformed, and say where it is."""
    try:
        yield
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, SyntaxError, EngineError) as error:
        cause = f"it has no `{error.args[0]}`" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"{place} is not as its tool writes it: {cause}.") from None


def reply_of(choice: dict[str, Any]) -> Reply:
    """A chat completion's choice, read as an engine's reply is. Its tokens are estimated from its text."""
    reply = Reply()
    reply.add({"choices": [choice]})
    reply.end = "cut" if reply.finish_reason == "length" else "finished"
    return reply


def sharing(replies: Sequence[Reply], total: int | None, hidden: int | None) -> list[Sample]:
    """One count covers all of a request's choices. Its thinking is shared evenly, and the rest by length."""
    samples, lengths = list(map(sample_of, replies)), [reply.tokens or 1 for reply in replies]
    for sample, length in zip(samples, lengths, strict=True):
        if total:
            thinking = min(hidden or 0, total)
            sample.tokens = round(thinking / len(samples) + (total - thinking) * length / sum(lengths))
    return samples
