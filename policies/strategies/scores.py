"""Scoring, for the strategies that choose by it."""

import math
from collections.abc import Generator, Sequence
from typing import Any

from thinkrate.estimators.answers.thinking import split_thinking
from thinkrate.policies.calls import Call, Score, Spec
from thinkrate.policies.capabilities import LOGPROB, ScorerInfo
from thinkrate.policies.episode import Episode, Wait, finish


def score(
    episode: Episode, scorer: str, calls: Sequence[Call], texts: Sequence[str] = (), keep: float = 0.0
) -> Generator[Wait, Any, None]:
    """Give each call a score, or leave it None if the scorer fails or may not be paid for.

    `texts` are unfinished solutions to score in place of the calls' own text. Equal texts are scored once.
    """
    if scorer == LOGPROB:
        for call in calls:
            own = call.source or call
            own.score = call.score = (
                None if own.logprob is None else math.exp(own.logprob / max(1, own.length))
            )
        return
    tokens = (episode.context.capabilities.scorer_info(scorer) or ScorerInfo()).tokens
    tasks = [Score(scorer, text, partial=True) for text in texts] or [_task(scorer, call) for call in calls]
    asked: dict[Score, Call] = {}
    for call, task in zip(calls, tasks, strict=True):
        if task not in asked:
            parent = call.source or call
            spec = Spec(
                role="score", max_tokens=tokens, task=task, parent=parent, together=not tokens, keep=keep
            )
            asked[task] = episode.start(spec)
    yield from finish(*asked.values())
    for call, task in zip(calls, tasks, strict=True):
        (call.source or call).score = call.score = asked[task].score


def rank(call: Call) -> float:
    """A call with no score ranks below all that have one."""
    return -math.inf if call.score is None else call.score


def reply_of(call: Call) -> str:
    """What the caller would read. A tool call has no text, and stands as its answer."""
    return split_thinking(call.text)[1] or call.answer or ""


def _task(scorer: str, call: Call) -> Score:
    if call.whole:
        return Score(scorer, reply_of(call))
    return Score(scorer, "\n\n".join(filter(None, split_thinking(call.text))), partial=True)
