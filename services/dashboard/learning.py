"""What the Learning view shows: the bandit by task, the policy's versions, and its predictor."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

from thinkrate.policies.cost_weights import CostWeights
from thinkrate.router.engines.client import Json
from thinkrate.router.learning.service import Learning


class Promotion(Struct, forbid_unknown_fields=True):
    version: str
    expect: str
    """The version that the admin saw serving."""
    share: Annotated[float, Meta(gt=0, le=1)] = 1.0


class Rollback(Struct, forbid_unknown_fields=True):
    expect: str
    """The version that the admin means to undo."""


def learned(learning: Learning, weights: CostWeights, key: str | None) -> Json:
    """With a `key`, only that key's tasks."""
    policy, releases = learning.bandit.policy, learning.releases
    earlier = releases.history if releases.candidate else releases.history[:-1]
    # Feedback on a named strategy makes a task, though the bandit chooses for none of it.
    tasks = learning.task_reports(weights, key) if learning.chooses_arms else []
    return {
        "policy": policy.version,
        "verdict": policy.card.verdict,
        "importances": policy.card.importances,
        "tasks": [task for task in tasks if task.report.requests],
        "versions": [
            asdict(version) | {"state": releases.state(version)} for version in reversed(releases.versions)
        ],
        "serving": releases.serving,
        "candidate": releases.candidate,
        "trial": releases.share,
        "held": releases.held,
        "undoable": releases.undoable,
        "back": earlier[-1] if earlier else None,
    }
