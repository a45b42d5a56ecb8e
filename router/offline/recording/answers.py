"""Samples as a trace keeps them, with their answers read as serving reads them."""

from collections.abc import Sequence

from thinkrate.estimators.answers import Shape
from thinkrate.estimators.answers.samples import read_recorded
from thinkrate.estimators.comparable import expectation
from thinkrate.estimators.records import Sample
from thinkrate.router.execution.replies.reading import BLOCKS
from thinkrate.router.execution.replies.reply import Reply


def sample_of(reply: Reply) -> Sample:
    """What a filter stopped is kept as cut, so that it never votes."""
    sample = reply.sample(text=True)
    sample.tool_calls = reply.tool_calls or None
    cached = reply.usage.get("prompt_tokens_details", {}).get("cached_tokens", 0)
    sample.cached_tokens = min(cached, reply.usage.get("prompt_tokens", 0))
    if any(word in (reply.finish_reason or "").lower() for word in BLOCKS):
        sample.end = "cut"
    return sample


def read_answers(shape: Shape, samples: Sequence[Sample], comparable: bool | None = None) -> None:
    """Read one question's samples together, since they may show each other where the answer is.

    `comparable` is the request's option.
    """
    for sample, reading in read_recorded(shape, samples, expectation(shape, comparable)):
        sample.answer, sample.misspelt = reading.answer, reading.misspelt
        sample.malformed = not reading.well_formed
        sample.invalid, sample.free_text = reading.invalid, reading.free_text
    for sample in samples:
        sample.free_text |= sample.answer is None
