"""The serving policy's held-out curves: from the evaluation beside it, or else from its card."""

import logging
from functools import lru_cache
from importlib.resources import files
from pathlib import Path

from msgspec import Struct

from thinkrate.estimators.errors import InputError
from thinkrate.policies.policy import Policy
from thinkrate.router.files.policies import load_policy
from thinkrate.router.offline.evaluation.scorecard import Evaluation, load_evaluation
from thinkrate.services.dashboard.card_curves import evaluation_from_card

log = logging.getLogger(__name__)

EVALUATION_FILE = "evaluation.json"


class Curves(Struct, frozen=True):
    policy: str
    source: str
    """Whose curves they are, in words."""
    evaluations: list[Evaluation]
    credit: str | None


def curves_of(policy: Policy, folder: Path | None) -> Curves:
    """`folder` is the one that the router was started with. Another version may be serving by now."""
    for place in dict.fromkeys([folder, None]):
        path = Path(str(files("thinkrate.router") / "shipped" if place is None else place), EVALUATION_FILE)
        if path.is_file() and (found := _evaluation(policy.version, place, path, path.stat().st_mtime_ns)):
            source = "Shipped policy, held-out questions" if place is None else "Your policy's evaluation"
            return Curves(policy.version, source, [found], policy.card.credit)
    source = "This policy's held-out questions in training"
    return Curves(policy.version, source, [evaluation_from_card(policy)], policy.card.credit)


@lru_cache(maxsize=4)
def _evaluation(version: str, folder: Path | None, path: Path, modified: int) -> Evaluation | None:
    try:
        evaluation = load_evaluation(path)
        # Cross-validation names no version, and is taken to be of the policy beside it.
        return evaluation if (evaluation.policy or load_policy(folder).version) == version else None
    except InputError as error:
        log.warning("The dashboard draws the policy's card instead of its evaluation. %s", error)
        return None
