"""The learner: it learns what feedback and audits say, trims the log, and has new versions made."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from thinkrate.router.learning.bandit.bandits import Bandits
from thinkrate.router.learning.bandit.updates import AUDITS, PROGRESS, update_for
from thinkrate.router.learning.learner.jobs import (
    RETRAINED,
    Job,
    JobError,
    job_for,
    lease_name,
    run_job,
)
from thinkrate.router.learning.learner.leases import leased
from thinkrate.router.learning.learner.snapshots import snapshot_due
from thinkrate.router.learning.periodic import PeriodicJobs
from thinkrate.router.learning.registry.mirroring import behind
from thinkrate.router.learning.settings import LearnerSettings
from thinkrate.router.learning.versions.releases import RELEASES, decode_releases
from thinkrate.router.outcomes.backfill import backfill_step
from thinkrate.router.outcomes.entries import Entry
from thinkrate.router.outcomes.opening import open_store
from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.outcomes.store import TRIMMED, StoreError
from thinkrate.router.outcomes.totals import Sums

log = logging.getLogger(__name__)

LEARN_SECONDS = 1.0
TRIM_SECONDS = 10.0
JOB_SECONDS = 2.0
RETRY_SECONDS = (15, 900)
"""The wait after a job first fails, and the longest to which it doubles."""


class Learner:
    """Any number of them may share a store."""

    def __init__(self, shared: Shared, bandits: Bandits, settings: LearnerSettings, state: Path) -> None:
        self._shared, self._store, self._bandits = shared, shared.store, bandits
        self._settings, self._state = settings, state
        self._pauses: dict[str, float] = {}

    def start(self, periodic: PeriodicJobs) -> None:
        periodic.every(LEARN_SECONDS, "learn", self._learn)
        periodic.every(TRIM_SECONDS, "trim the log", self._trim)
        periodic.every(JOB_SECONDS, "update MLflow", self._mirror)
        if self._settings.retrain_after:
            periodic.every(JOB_SECONDS, "retrain", self._retrain)
            periodic.every(JOB_SECONDS, "publish what cascades have fitted", self._snapshot)

    async def _learn(self) -> None:
        while await self._shared.call(self._store.learn, self._update_for):
            pass

    def _update_for(self, entry: Entry) -> Sums:
        try:
            return update_for(self._bandits.find, entry)
        except StoreError:
            raise
        except Exception:
            # An operator's own strategy may be at fault. Raising would hold up every entry behind this one.
            log.exception("The bandit learns nothing from request %s", entry.id)
            return update_for(lambda _: None, entry)

    async def _trim(self) -> None:
        while await self._shared.call(backfill_step, self._store):
            pass
        before, keep = time.time() - self._settings.keep_days * 86400, self._settings.keep_requests
        while await self._shared.call(self._store.trim, before, keep) >= TRIMMED:
            pass

    async def _mirror(self) -> None:
        if behind(self._settings.mlflow, self._shared.value):
            await self._run(job_for("mirror", self._settings, self._state))

    async def _retrain(self) -> None:
        job = job_for("retrain", self._settings, self._state)
        job.after, job.promote = self._settings.retrain_after, self._settings.auto_promote
        audits = (await self._shared.call(self._store.state, PROGRESS)).get(AUDITS, 0)
        if audits - float(self._shared.value(RETRAINED) or 0) >= job.after:
            await self._run(job)

    async def _snapshot(self) -> None:
        if snapshot_due(self._shared.value, time.time()):
            await self._run(job_for("snapshot", self._settings, self._state))

    async def _run(self, job: Job) -> None:
        first, longest = RETRY_SECONDS
        pause = self._pauses.get(job.task, 0)
        await asyncio.sleep(pause)
        await self._shared.exchange()
        if leased(self._shared.value(lease_name(job.task))):
            return
        try:
            report = await run_job(job)
        except JobError:
            self._pauses[job.task] = min(2 * pause or first, longest)
            raise
        self._pauses.pop(job.task, None)
        if report:
            log.warning("%s", report)
        await self._shared.exchange()


@asynccontextmanager
async def open_learner(settings: LearnerSettings, state: Path) -> AsyncIterator[PeriodicJobs]:
    """A learner with no router beside it."""
    with closing(Shared(open_store(state, settings.redis))) as shared:
        periodic, bandits = PeriodicJobs(), Bandits(shared.store, settings.arms)

        async def follow() -> None:
            await shared.exchange()
            releases = decode_releases(shared.value(RELEASES))
            progress = await shared.call(shared.store.state, PROGRESS)
            for version in filter(None, (releases.serving, releases.candidate)):
                await shared.call(bandits.current, version, progress)

        periodic.every(JOB_SECONDS, "follow the store", follow)
        Learner(shared, bandits, settings, state).start(periodic)
        try:
            yield periodic
        finally:
            await periodic.stop()
