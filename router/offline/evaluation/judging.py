"""Measure underthinking: a judge model finds the first correct thought in each wrong response."""

import math
import random
import re
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from thinkrate.estimators.answers.thinking import split_thinking
from thinkrate.estimators.errors import InputError
from thinkrate.estimators.stats.frontier import bootstrap, interval
from thinkrate.estimators.stats.metrics import underthinking
from thinkrate.router.core import Router
from thinkrate.router.offline.evaluation.scorecard import Underthinking
from thinkrate.router.offline.progress import Progress
from thinkrate.router.offline.recording.patience import for_each, patiently, served_model
from thinkrate.router.query import Query
from thinkrate.router.replay.datasets import Question

MAX_THOUGHTS = 32
"""A response with more is judged in runs of neighbouring thoughts."""
THOUGHT_CHARS = 12_000
CONCURRENCY = 16

_SWITCH = re.compile(
    r"(?<=[.?!\n])\s{0,8}+(?=Alternatively\b|Another (?:approach|way|idea)\b|"
    r"Let(?: me|'s) try (?:another|a different)\b)"
)
_VERDICT = re.compile(r"\b(yes|no)\b", re.IGNORECASE)
_ASK = """A problem, its right answer, and one line of thought from an attempt at it follow.

<problem>
{problem}
</problem>
<answer>{answer}</answer>
<thought>
{thought}
</thought>

Followed to its end, would this line of thought reach the right answer? Reply with yes or no alone."""


class Judgements(Struct):
    judge: str
    found: dict[tuple[str, str, str], list[tuple[float | None, float]]]
    """By model, data set and id: each wrong response's useful and total length."""

    def underthinking(self, questions: Sequence[Question]) -> Underthinking | None:
        own = [(q.key, response) for q in questions for response in self.found.get(_name(q), ())]
        if not own:
            return None
        scores = np.array([underthinking([response]) for _, response in own])
        return Underthinking(
            interval(bootstrap(scores, np.array([key for key, _ in own]))), len(own), self.judge
        )


def thought_ends(text: str) -> list[int]:
    """Where each thought ends. One begins where the model says that it will try something else."""
    ends = sorted({match.end() for match in _SWITCH.finditer(text)} | {len(text)})
    return ends[:: -math.ceil(len(ends) / MAX_THOUGHTS)][::-1]


async def judge(
    router: Router, model: str, questions: Sequence[Question], most: int, progress: Progress
) -> Judgements:
    """Judge a seeded choice of at most `most` wrong responses. Lengths are in characters."""
    if most < 1:
        raise InputError(f"`judged` is {most}, and must be at least 1.", "judged")
    wrong = [
        (question, sample.text)
        for question in questions
        if question.record.answer is not None
        for sample, correct in zip(question.record.samples, question.correct, strict=True)
        if sample.text and not correct
    ]
    if not wrong:
        raise InputError(
            "Underthinking needs wrong samples with `text`, and labels. These traces have none.", "judge"
        )
    chosen = random.Random(0).sample(wrong, min(most, len(wrong)))
    judgements, done = Judgements(served_model(router, model), {}), 0

    async def work(item: tuple[Question, str]) -> None:
        nonlocal done
        question, text = item
        if (response := await _useful(router, model, question, text)) is not None:
            judgements.found.setdefault(_name(question), []).append(response)
        done += 1
        progress("Judging", done, len(chosen))

    await for_each(chosen, work, CONCURRENCY)
    if not judgements.found:
        raise InputError(f"The judge {model!r} never replied with yes or no. Try a stronger model.", "judge")
    return judgements


async def _useful(
    router: Router, model: str, question: Question, text: str
) -> tuple[float | None, float] | None:
    """None if the judge gave no verdict on some thought."""
    problem, ends = "\n\n".join(said for _, said in question.record.turns), thought_ends(text)
    for start, end in zip([0, *ends], ends, strict=False):
        thought = text[start:end][:THOUGHT_CHARS]
        verdict = await _verdict(
            router, model, _ASK.format(problem=problem, answer=question.record.answer, thought=thought)
        )
        if verdict is not False:
            return (end, len(text)) if verdict else None
    return None, len(text)


async def _verdict(router: Router, model: str, ask: str) -> bool | None:
    body = {
        "model": model,
        "messages": [{"role": "user", "content": ask}],
        "thinkrate": {"strategy": "single"},
    }
    result = await patiently(lambda: router.route(Query.parse(body)))
    said = _VERDICT.search(split_thinking(result.chosen[0].text())[1])
    return None if said is None else said[1].lower() == "yes"


def _name(question: Question) -> tuple[str, str, str]:
    return question.model, question.dataset, question.record.id
