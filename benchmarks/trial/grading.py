"""Which recorded answer a client got, and whether it is right."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.workload import Call, Json, Question


class Grade(NamedTuple):
    key: str | int | None
    right: bool


def grade(question: Question, reply: Json, form: str) -> Grade | None:
    """None for an error, or for a reply that no model gave."""
    try:
        message = reply["choices"][0]["message"]
        if question.label is not None:  # A student may give a label that no model did.
            label = json.loads(message["content"])["label"]
            return Grade(label, label == question.label)
        functions = [call["function"] for call in message.get("tool_calls") or ()]
        calls = [Call(function["name"], function["arguments"]) for function in functions]
        got = _content(message.get("content") or "", calls, form)
        same = [sample for sample in question.samples if _content(sample.text, sample.calls, form) == got]
    except (KeyError, TypeError, ValueError):
        return None
    # Graders differ now and then on one text. The last tier's grade then stands for all who wrote it.
    return Grade(same[-1].key, same[-1].right) if same else None


def _content(text: str, calls: Sequence[Call], form: str) -> object:
    if form != "text":  # A vote may merge the other fields of several samples.
        return json.loads(calls[0].arguments if calls else text)["answer"]
    return [(call.name, json.loads(call.arguments)) for call in calls] or text.strip()
