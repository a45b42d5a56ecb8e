"""How the router stands now, and the settings that decide what it serves."""

import msgspec

from thinkrate.policies.policy import DEPTH
from thinkrate.router.engines.client import Json
from thinkrate.router.learning.service import Learning
from thinkrate.router.learning.task_control import TaskControl
from thinkrate.router.operations.control import Operations
from thinkrate.router.query import Caller
from thinkrate.services.dashboard.events import recent_events

NOT_LOAD = ("key", "browser")
"""Causes of a refusal that say who asked, and nothing of load or a quota."""


def status(operations: Operations, learning: Learning, control: TaskControl, caller: Caller) -> Json:
    router, snapshot = operations.router, operations.snapshot()
    routing, scaling, releases = router.settings, operations.settings, learning.releases
    now: Json = msgspec.to_builtins(snapshot)
    now |= {
        "key": caller.name,
        "admin": caller.admin,
        "policy": learning.bandit.policy.version,
        "trial": releases.share if releases.candidate else 0,
        "models": [model["id"] for model in router.models()],
        "cascades": list(routing.cascades),
        "effort": routing.effort,
        "match": routing.match,
        "shadow": routing.shadow,
        "max_budget": routing.max_budget,
        "max_samples": routing.max_samples,
        "usual_samples": DEPTH,
        "mean_tokens": scaling.mean_tokens,
        "audits": learning.audit_share,
        "bandit": learning.chooses_arms,
        "events": recent_events(router.tasks, control.overrides, None if caller.admin else caller.name),
        "engines_down": sum(not engine.up for engine in snapshot.engines),
    }
    if caller.admin:
        refused = sum(count for cause, count in operations.refused.items() if cause not in NOT_LOAD)
        return now | {"failing": learning.periodic.failing, "refused": refused}
    return now | {"failing": {}, "refused": None, "engines": []}
