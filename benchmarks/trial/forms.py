"""The same replies as plain text, as JSON under a schema, or as a forced tool call."""

import json
from random import Random

from msgspec.structs import replace

from benchmarks.workload import Call, Json, Question, Sample, Workload

NAME = "result"
FIELDS = {"reasoning": "string", "answer": "string", "confidence": "number"}
SCHEMA = {
    "type": "object",
    "properties": {name: {"type": kind} for name, kind in FIELDS.items()},
    "required": list(FIELDS),
    "additionalProperties": False,
}
FORMS: dict[str, Json] = {
    "text": {},
    "json": {
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": NAME, "strict": True, "schema": SCHEMA},
        }
    },
    "tool": {
        "tools": [{"type": "function", "function": {"name": NAME, "parameters": SCHEMA}}],
        "tool_choice": {"type": "function", "function": {"name": NAME}},
    },
}


def in_form(workload: Workload, form: str) -> Workload:
    if form == "text":
        return workload
    return replace(workload, questions=[_asked_for(form, question) for question in workload.questions])


def _asked_for(form: str, question: Question) -> Question:
    samples = [_wrapped(form, sample) for sample in question.samples]
    return replace(question, request=question.request | FORMS[form], samples=samples)


def _wrapped(form: str, sample: Sample) -> Sample:
    confidence = round(Random(sample.text).uniform(0.7, 1), 2)  # Noise, which must not split a vote.
    fields = json.dumps({"reasoning": sample.text, "answer": sample.key or "", "confidence": confidence})
    if form == "json":
        return replace(sample, text=fields)
    return replace(sample, text="", calls=(Call(NAME, fields),))
