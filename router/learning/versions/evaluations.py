"""A policy version's evaluation, which the store keeps beside the policy so that every replica has it."""

import hashlib
import logging
from contextlib import closing, suppress
from importlib.resources import files
from pathlib import Path

from thinkrate.estimators.errors import InputError
from thinkrate.policies.policy import Policy
from thinkrate.router.files.policies import load_policy
from thinkrate.router.learning.settings import StoreLocation
from thinkrate.router.learning.versions import releases
from thinkrate.router.learning.versions.releases import Releases, evaluation_blob
from thinkrate.router.offline.evaluation.scorecard import (
    Evaluation,
    decode_evaluation,
    encode_evaluation,
    load_evaluation,
)
from thinkrate.router.outcomes.opening import has_store, open_store
from thinkrate.router.outcomes.store import Store, StoreError

log = logging.getLogger(__name__)

EVALUATION_FILE = "evaluation.json"
TRAINED_ON = "The policy was trained on"
"""How an evaluation's warning starts, if its questions were not held out."""


def keep(store: Store, name: str, evaluation: Evaluation) -> None:
    """It takes the place of the version's earlier evaluation."""
    data = encode_evaluation(evaluation)

    def edit(listed: Releases) -> None:
        if version := listed.find(name):
            version.evaluation = hashlib.sha256(data).hexdigest()[:12]

    store.put(evaluation_blob(name), data)
    releases.change(store, edit)


def would_hide_held_out(evaluation: Evaluation, where: StoreLocation) -> bool:
    """Whether it scored its policy's own training questions, and the version's present one did not."""
    if evaluation.policy is None or _held_out(evaluation) or not has_store(where.state, where.redis):
        return False
    # A store that cannot be read is reported by whoever then tries to write to it.
    with suppress(StoreError, InputError, OSError), closing(open_store(where.state, where.redis)) as store:
        present = of_version(store, evaluation.policy)
        return present is not None and _held_out(present)
    return False


def _held_out(evaluation: Evaluation) -> bool:
    return not any(warning.startswith(TRAINED_ON) for warning in evaluation.warnings)


def stored(store: Store, name: str) -> Evaluation | None:
    data = store.get(evaluation_blob(name))
    return decode_evaluation(data, f"The evaluation of {name}") if data else None


def of_version(store: Store, name: str) -> Evaluation | None:
    """What the store holds, or else for the shipped policy what the package does."""
    if (found := stored(store, name)) is None and (shipped := load_policy(None)).version == name:
        return beside(shipped, None)
    return found


def beside(policy: Policy, folder: Path | None) -> Evaluation | None:
    """The evaluation in a policy's folder, or with None the shipped one, if it is of this policy."""
    path = Path(str(files("thinkrate.router") / "shipped" if folder is None else folder), EVALUATION_FILE)
    if not path.is_file():
        return None
    try:
        evaluation = load_evaluation(path)
    except InputError as error:
        log.warning("The policy's evaluation is left out. %s", error)
        return None
    if evaluation.policy is not None or folder is None:
        return evaluation if evaluation.policy in (None, policy.version) else None
    # Cross-validation names no version. It speaks for a policy that was trained on the same questions.
    scored, card = evaluation.slices[0], policy.card
    return evaluation if (scored.questions, scored.labelled) == (card.questions, card.labelled) else None


def adopt(store: Store, policy: Policy, folder: Path) -> None:
    """Keep the evaluation in a starting policy's folder, unless its version has one already."""
    version = releases.read(store).find(policy.version)
    if version and version.evaluation is None and (evaluation := beside(policy, folder)):
        keep(store, policy.version, evaluation)
