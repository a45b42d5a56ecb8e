"""Samples as a trace keeps them, with their answers read as serving reads them."""

from collections.abc import Iterable

from thinkrate.estimators.answers import Shape
from thinkrate.estimators.answers.samples import SampleReader
from thinkrate.estimators.records import Sample
from thinkrate.router.execution.replies.reading import BLOCKS
from thinkrate.router.execution.replies.reply import Reply


def sample_of(reply: Reply) -> Sample:
    """What a filter stopped is kept as cut, so that it never votes."""
    sample = reply.sample(text=True)
    sample.tool_calls = reply.tool_calls or None
    if any(word in (reply.finish_reason or "").lower() for word in BLOCKS):
        sample.end = "cut"
    return sample


def read_answers(shape: Shape, samples: Iterable[Sample]) -> None:
    """Read one question's samples together, since they may show each other where the answer is."""
    said = [sample for sample in samples if sample.end == "finished" and (sample.text or sample.tool_calls)]
    together = SampleReader(shape)
    for sample in said:
        together.add(sample.text or "", sample.tool_calls or [])
    for sample, reading in zip(said, together.readings, strict=True):
        sample.answer, sample.misspelt = reading.answer, reading.misspelt
        sample.malformed = not reading.well_formed
