"""Training and MLflow run in a child process, which can be heavy, hang or crash at no cost to its parent."""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from thinkrate.estimators.errors import InputError
from thinkrate.router.learning.settings import StoreSettings

RETRAINED = "retrained"
"""The store's value for how many audits there had been at the last retraining."""
REFITTED = "refitted"
"""The store's value for when a cascade's task last stored a new predictor, with a route that may serve."""
SNAPSHOT = "snapshot"
"""And for when those predictors were last read, to be made a version."""
SECONDS = {"mirror": 120, "snapshot": 600, "retrain": 3600}
DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "8",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}

JobKind = Literal["mirror", "snapshot", "retrain"]


class JobError(InputError):
    """A job could not be done, and may be tried again."""


class Job(Struct):
    task: JobKind
    state: str
    redis: str | None
    mlflow: str | None
    wanted: str | None = None
    """A version to fetch from MLflow, however old it is."""
    after: int = 0
    """The new audits without which there is no retraining."""
    promote: bool = False


class JobResult(Struct):
    message: str
    failed: bool = False


def lease_name(task: str) -> str:
    return f"lease:{task}"


def job_for(task: JobKind, settings: StoreSettings, state: Path) -> Job:
    return Job(task, str(state), settings.redis, settings.mlflow)


async def run_job(job: Job) -> str:
    """Return what it did. The job goes through a pipe, since its URLs may hold passwords."""
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "thinkrate.router.learning.learner.child"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env=DEFAULTS | dict(os.environ) | NO_TELEMETRY,
        start_new_session=True,
    )
    assert child.stdin and child.stdout
    try:
        async with asyncio.timeout(SECONDS[job.task]):
            child.stdin.write(msgspec.json.encode(job) + b"\n")
            reply = await child.stdout.readline()
    except TimeoutError:
        raise JobError(f"The job `{job.task}` did not end within {SECONDS[job.task]} seconds.") from None
    finally:
        child.stdin.close()
        if child.returncode is None:
            with suppress(ProcessLookupError):
                child.kill()
        await child.wait()
    if not reply:
        raise JobError(f"The process for the job `{job.task}` ended before its work did.")
    done = msgspec.json.decode(reply, type=JobResult)
    if done.failed:
        raise JobError(done.message)
    return done.message
