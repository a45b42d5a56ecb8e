"""What the Learning view shows: the predictor, the bandit and the policy's versions."""

import msgspec

from thinkrate.policies.bandit.history import CHANGE
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.router.engines.client import Json
from thinkrate.router.learning.service import Learning
from thinkrate.services.dashboard.frontier import Curves


def updates(learning: Learning, curves: Curves, model: str | None, weights: CostWeights) -> Json:
    bandit, releases = learning.bandit, learning.releases
    card, models = bandit.policy.card, bandit.models
    model = model if model in models else next(iter(models), None)
    earlier = releases.history if releases.candidate else releases.history[:-1]
    return {
        "policy": bandit.policy.version,
        "verdict": card.verdict,
        "importances": card.importances,
        "calibration": curves.evaluations[0].slices[0].calibration,
        "models": models,
        "model": model,
        "report": None if model is None else bandit.report(model, weights),
        "change": CHANGE,
        "versions": [
            msgspec.structs.asdict(version) | {"state": releases.state(version)}
            for version in reversed(releases.versions)
        ],
        "trial": releases.share,
        "held": releases.held,
        "back": earlier[-1] if earlier else None,
    }
