"""One query's scores, and its account of those that failed."""

import logging
from collections.abc import Sequence

from thinkrate.policies.calls import Call, Score
from thinkrate.router.engines.client import EngineError
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.execution.scorers.registry import ScorerRegistry
from thinkrate.router.query import Query

log = logging.getLogger(__name__)


class Scoring:
    def __init__(self, query: Query, scorers: ScorerRegistry, warnings: list[str]) -> None:
        self.query, self.scorers, self.warnings = query, scorers, warnings
        self._failed: set[str] = set()

    async def score(self, calls: Sequence[Call]) -> dict[Call, Reply]:
        """Make calls to one scorer that is not a judge. No replies means: make them one by one."""
        tasks, failure = [task for call in calls if isinstance(task := call.spec.task, Score)], None
        try:
            scores = await self.scorers.scores(self.query, tasks)
        except EngineError as error:
            if error.status == 400 and len(calls) > 1:  # One text may be too long, and the others not.
                return {}
            scores, failure = [None] * len(calls), error
        replies = {call: Reply() for call in calls}
        for reply, task, score in zip(replies.values(), tasks, scores, strict=True):
            self.enter(task, reply, score, failure)
        return replies

    def enter(self, task: Score, reply: Reply, score: float | None, error: EngineError | None = None) -> None:
        reply.score, reply.error, reply.end = score, error, "failed" if error else "finished"
        if score is None and task.scorer not in self._failed:
            self._failed.add(task.scorer)
            why = str(error)[:200] if error else "It gave no score."
            self.warnings.append(
                f"The scorer {task.scorer!r} failed, so what it did not score ranks last, "
                f"and passes no check. {why}"
            )
            log.warning("The scorer %s failed (%s).", task.scorer, error.status if error else "no score")
