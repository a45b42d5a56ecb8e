"""What the Learning view shows: the predictor, the bandit and the policy's versions."""

import msgspec

from thinkrate.policies.cost_weights import CostWeights
from thinkrate.router.engines.client import Json
from thinkrate.router.learning.service import Learning
from thinkrate.services.dashboard.frontier import Curves


def updates(
    learning: Learning, curves: Curves, model: str | None, weights: CostWeights, key: str | None = None
) -> Json:
    """`model` picks one of the bandit's tasks by its label. With a `key`, only that key's are shown."""
    bandit, releases = learning.bandit, learning.releases
    reports = {
        " · ".join(filter(None, (each.model, "" if key else each.key, each.task))): each.report
        for each in learning.task_reports(weights, key)
    }
    card, models = bandit.policy.card, list(reports)
    model = model if model in models else next(iter(models), None)
    earlier = releases.history if releases.candidate else releases.history[:-1]
    return {
        "policy": bandit.policy.version,
        "verdict": card.verdict,
        "importances": card.importances,
        "calibration": curves.evaluations[0].slices[0].calibration,
        "models": models,
        "model": model,
        "report": None if model is None else reports[model],
        "versions": [
            msgspec.structs.asdict(version) | {"state": releases.state(version)}
            for version in reversed(releases.versions)
        ],
        "trial": releases.share,
        "held": releases.held,
        "back": earlier[-1] if earlier else None,
    }
