"""What commands do to the stores of a router, which need not be running."""

import asyncio
import shlex
from contextlib import closing

from thinkrate.estimators.errors import InputError
from thinkrate.policies.policy import Policy
from thinkrate.router.learning.learner.jobs import JobError, job_for, run_job
from thinkrate.router.learning.registry.mirroring import NAMED
from thinkrate.router.learning.settings import NO_MLFLOW, StoreLocation
from thinkrate.router.learning.versions import evaluations, releases
from thinkrate.router.learning.versions.releases import Version
from thinkrate.router.offline.evaluation.scorecard import Evaluation
from thinkrate.router.outcomes.opening import has_store, open_store
from thinkrate.router.outcomes.store import Store, StoreError


def publish(policy: Policy, where: StoreLocation) -> str:
    """Make a trained policy a version that can be promoted. Say how that went; a failure loses nothing."""
    try:
        with closing(open_store(where.state, where.redis)) as store:
            releases.add(store, policy, Version(policy.version, "train"))
            trouble = mirror(store, where)
            version = releases.read(store).find(policy.version)
    except (StoreError, InputError, OSError) as error:
        return f"It is not registered as a version: {error}"
    registered = f"It is version {version.number} in MLflow. " if version and version.number else ""
    command = f"thinkrate policy promote {policy.version}{_place(where)}"
    return f"{trouble}\n{registered}To serve it: {command}".strip()


def publish_evaluation(evaluation: Evaluation, where: StoreLocation) -> str:
    """Keep an evaluation with its policy's version, if there is a store that knows that version."""
    if evaluation.policy is None or not has_store(where.state, where.redis):
        return ""
    try:
        with closing(open_store(where.state, where.redis)) as store:
            if releases.read(store).find(evaluation.policy) is None:
                return ""
            evaluations.keep(store, evaluation.policy, evaluation)
            trouble = mirror(store, where)
    except (StoreError, InputError, OSError) as error:
        return f"The evaluation is not kept with its version: {error}"
    return f"{trouble}\nThe evaluation is kept with version {evaluation.policy}.".strip()


def _place(where: StoreLocation) -> str:
    """The options that find the same store. A Redis URL may hold a password."""
    if where.redis is not None:
        return ", with the same --redis"
    return "" if where.state == StoreLocation().state else f" --state {shlex.quote(str(where.state))}"


def mirror(store: Store, where: StoreLocation, wanted: str | None = None) -> str:
    """Bring MLflow and the store into step, and return whatever went wrong.

    A command that names no MLflow, of a store that has one, leaves this to the learner.
    """
    if where.mlflow == NO_MLFLOW or (where.mlflow is None and NAMED in store.values()):
        return ""
    job = job_for("mirror", where, where.state)
    job.wanted = wanted
    try:
        return asyncio.run(run_job(job))
    except JobError as error:
        return f"{error}\nMLflow is behind, until the learner or a `thinkrate policy` command reaches it."
