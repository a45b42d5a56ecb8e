from dataclasses import dataclass
from typing import Annotated

from thinkrate.router.learning.settings import LearnerSettings, StoreLocation
from thinkrate.services.server.settings import section


@dataclass(frozen=True, kw_only=True)
class LearnerOptions(LearnerSettings, StoreLocation):
    learner_host: str = "127.0.0.1"
    """The address of its health check."""
    learner_port: int | None = None
    """Answer GET /healthz on this port."""


def learner(*, options: Annotated[LearnerOptions | None, section("Learner")] = None) -> None:
    """Learn from the outcome log, retrain and update MLflow, as a process of its own."""
    import asyncio

    from thinkrate.services.server.learner import run

    given = options or LearnerOptions()
    asyncio.run(run(given, given.state, given.learner_host, given.learner_port))
