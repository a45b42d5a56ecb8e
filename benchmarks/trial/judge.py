"""A simulated judge and a verifier, which both answer from the recorded grades."""

import json
from random import Random

from benchmarks.workload import Json, Question, estimated_tokens

MISJUDGED = 0.03
"""The share of replies that the judge gets wrong. They are always the same, so asking again is no help."""
FAVOURS_FIRST = 0.15
"""The share of ties that it gives to the first reply, as real judges do."""
SEED = 2
WORKING = "I compared both replies with the request, claim by claim."


def passes(question: Question, text: str) -> bool:
    return any(sample.right for sample in question.samples if sample.text.strip() == text.strip())


def verdict(question: Question, first: str, second: str) -> str:
    lead = _merit(question, first) - _merit(question, second)
    if lead:
        return "first" if lead > 0 else "second"
    return "first" if Random(first + second).random() < FAVOURS_FIRST else "tie"


def reply_to(body: Json, verdict: str) -> tuple[str, int, int]:
    """The text that the request's schema asks for, with its prompt and completion tokens."""
    fields = body["response_format"]["json_schema"]["schema"]["properties"]
    text = json.dumps(dict.fromkeys(fields, WORKING) | {"verdict": verdict})
    prompt = [message["content"] for message in body["messages"]]
    return text, estimated_tokens(*prompt), estimated_tokens(text)


def _merit(question: Question, text: str) -> int:
    """A reply to another request is worse than any reply to this one."""
    if all(sample.text.strip() != text.strip() for sample in question.samples):
        return 0
    misjudged = Random(f"{SEED}{text}").random() < MISJUDGED
    return 2 if passes(question, text) != misjudged else 1
