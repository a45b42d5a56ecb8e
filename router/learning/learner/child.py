"""The process that does one of the jobs in `jobs.py`."""

import os
import sys
import threading
from contextlib import closing
from pathlib import Path

import msgspec

from thinkrate.estimators.errors import InputError
from thinkrate.router.learning.learner.jobs import Job, JobResult, lease_name
from thinkrate.router.learning.learner.leases import lease
from thinkrate.router.learning.learner.snapshots import snapshot
from thinkrate.router.outcomes.opening import open_store
from thinkrate.router.outcomes.store import StoreError

NICENESS = 10


def perform(job: Job) -> str:
    with closing(open_store(Path(job.state), job.redis)) as store, lease(store, lease_name(job.task)):
        if job.task == "mirror":
            from thinkrate.router.learning.registry.sync import mirror

            return mirror(store, job.mlflow, Path(job.state), job.wanted)
        os.nice(NICENESS)
        if job.task == "snapshot":
            return snapshot(store)
        from thinkrate.router.learning.learner.retraining import retrain

        return retrain(store, job.after, promote=job.promote)


def _leave_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    job = msgspec.json.decode(sys.stdin.buffer.readline(), type=Job)
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    with os.fdopen(os.dup(1), "wb") as reply:
        os.dup2(2, 1)  # Whatever libraries print stays out of the reply.
        try:
            done = JobResult(perform(job))
        except (InputError, StoreError) as error:
            done = JobResult(str(error), failed=True)
        reply.write(msgspec.json.encode(done) + b"\n")


if __name__ == "__main__":
    main()
