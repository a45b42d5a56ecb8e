"""Reviews each task's evidence once it has grown, on a thread of its own."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor

from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.student.rows import looked_at
from thinkrate.estimators.tiers.predictor import TierPredictor
from thinkrate.policies.cascade.evidence import Reviewed, TierEvidence
from thinkrate.policies.cascade.news import Concluded
from thinkrate.policies.cascade.review import Review
from thinkrate.policies.cascade.standing import Standing
from thinkrate.router.background import BackgroundTasks
from thinkrate.router.plan import Plan
from thinkrate.router.route import Route
from thinkrate.router.tasks.task import Task

log = logging.getLogger(__name__)

REST = 2.0
"""After a review, the next waits this many times as long as it took, to leave requests most of the CPU."""


Refresh = Callable[[], Awaitable[None]]
"""Brings a task's rows up to date, which may make a review due."""


class Due(Struct, frozen=True):
    task: Task
    key: str
    origin: str
    recorded: TierEvidence | None
    predictor: TierPredictor | None

    @property
    def evidence(self) -> TierEvidence | None:
        """None unless it still wants a review."""
        found = self.task.state.trust.evidence.get(self.key)
        return found if found is not None and found.due(self.origin, self.recorded) else None

    def begin(self, evidence: TierEvidence) -> "Begun":
        review = evidence.review(self.origin, self.recorded)
        rows = looked_at(review.rows) if evidence.lineup.tiers[0].student else review.rows
        return Begun(
            self,
            replace(review, rows=rows, predictor=self.predictor),
            evidence.changes,
            evidence.withdrawals,
        )


class Begun(Struct, frozen=True):
    due: Due
    review: Review
    changes: int
    withdrawals: int

    def conclude(self, standing: Standing) -> None:
        due, before = self.due, self.review.before
        reviewed = Reviewed(standing, self.changes)
        news = Concluded(
            time=time.time(),
            key=due.key,
            origin=due.origin,
            reviewed=reviewed,
            before=before,
            withdrawals=self.withdrawals,
        )
        due.task.learn(news)


def due_of(plan: Plan, route: Route) -> Due:
    return Due(plan.task, route.lineup.key, route.origin, route.recorded, route.predictor)


class Reviewer:
    def __init__(self) -> None:
        self._waiting: dict[tuple[int, str, str], tuple[Due, Refresh | None]] = {}
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="review")
        self._running = BackgroundTasks()

    def warm(self) -> Future[None]:
        """Load scikit-learn now, and not when the first task is waiting for its review."""
        return self._thread.submit(_load)

    def consider(self, due: Due, refresh: Refresh | None = None, *, stale: bool = False) -> None:
        """`stale` says that `refresh` is worth running even if no review is due."""
        if due.evidence is None and not stale:
            return
        self._waiting[id(due.task), due.key, due.origin] = due, refresh
        if not self._running:
            self._running.start(self._work())

    async def stop(self) -> None:
        await self._running.stop()
        self._thread.shutdown(wait=False, cancel_futures=True)

    async def _work(self) -> None:
        while self._waiting:
            due, refresh = self._waiting.pop(next(iter(self._waiting)))
            if refresh is not None:
                await refresh()
            if (evidence := due.evidence) is None:
                continue
            begun = due.begin(evidence)
            try:
                standing, seconds = await asyncio.wrap_future(self._thread.submit(_timed, begun.review))
            except Exception:
                # A bug. What is trusted would serve on unreviewed, and every other task would wait behind it.
                log.exception("A task's evidence could not be reviewed")
                seconds = 5.0
            else:
                begun.conclude(standing)
            await asyncio.sleep(REST * seconds)


def _load() -> None:
    """The arrays are small, and BLAS's own threads would only spin."""
    import sklearn.linear_model  # noqa: F401
    from threadpoolctl import threadpool_limits

    threadpool_limits(1, "blas")


def _timed(review: Review) -> tuple[Standing, float]:
    began = time.thread_time()
    return review.run(), time.thread_time() - began
