"""What an MLflow run holds of a policy's training, or of its evaluation."""

import hashlib
import platform
import re
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version as installed
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param
from mlflow.models import Model
from mlflow.types import ColSpec, Schema

from thinkrate.policies.card import Card
from thinkrate.policies.cost_weights import Metrics
from thinkrate.policies.policy import Policy
from thinkrate.router.files.policies import save_policy
from thinkrate.router.learning import flavor
from thinkrate.router.learning.versions.releases import Version
from thinkrate.router.offline.evaluation.scorecard import Evaluation, encode_evaluation
from thinkrate.router.outcomes.store import encode

ARTIFACT, DATA = "policy", "data"
SIGNATURE = {"inputs": "string", "outputs": "double"}
LONGEST_PARAMETER = 500
METRICS_A_BATCH = 900
"""MLflow takes 1,000 metrics and parameters in one call."""

MetricPoint = tuple[str, float, int]
"""A metric's name, value and step."""


def log_training(client: MlflowClient, run: str, policy: Policy, version: Version) -> None:
    card = policy.card
    parameters = {
        "questions": card.questions,
        "samples": card.samples,
        "labelled": card.labelled,
        "models": ", ".join(card.models),
        "sampling": encode(card.sampling),
        "feature_version": card.feature_version,
        "fitted_tasks": version.fitted,
        **{f"price/{effort}": weights.price for effort, weights in policy.efforts.items()},
        **({"against": version.evidence.against} if version.evidence else {}),
    }
    _log(client, run, parameters, list(_training_values(policy, version)))
    profile = {"questions": card.questions, "labelled": card.labelled, "models": card.models}
    sources = card.sources or ["audits" if version.source == "learner" else "traces"]
    if version.fitted:
        sources = [*sources, "audits of cascades"]
    client.log_inputs(run, [_dataset(name, profile, "training") for name in sources])
    with tempfile.TemporaryDirectory() as scratch:
        _write_model(policy, version, Path(scratch), run)
        client.log_artifacts(run, scratch)
    client.set_terminated(run)


def log_evaluation(client: MlflowClient, run: str, evaluation: Evaluation) -> None:
    whole = evaluation.slices[0]
    parameters = {"questions": whole.questions, "labelled": whole.labelled, "repeats": evaluation.repeats}
    _log(client, run, parameters, [(name, value, 0) for name, value in evaluation.metrics().items()])
    datasets = [_dataset(each.name, each, "evaluation", each.digest) for each in evaluation.datasets]
    client.log_inputs(run, datasets)
    client.log_text(run, encode_evaluation(evaluation).decode(), "evaluation.json")
    client.set_terminated(run)


def _training_values(policy: Policy, version: Version) -> Iterator[MetricPoint]:
    """MLflow shows a metric's last step, so each effort has its own, apart from the curve's."""
    card = policy.card
    yield from ((name, value, 0) for name, value in card.scores.items())
    yield from ((f"importance/{name}", value, 0) for name, value in card.importances.items())
    results = {position.weights: position.result for position in card.curve}
    for effort, weights in policy.efforts.items():
        if weights in results:
            yield from _result_values(f"{effort}_", results[weights], card, 0)
    for step, position in enumerate(sorted(card.curve, key=lambda each: -each.result.tokens)):
        yield "curve/price", position.weights.price, step
        yield from _result_values("curve/", position.result, card, step)
    for effort, comparison in version.evidence.efforts.items() if version.evidence else ():
        for name, gap in (("accuracy", comparison.accuracy), ("spend", comparison.spend)):
            for end, value in {"": gap.value, "_low": gap.low, "_high": gap.high}.items():
                yield f"held_out/{effort}/{name}_change{end}", value, 0


def _result_values(prefix: str, result: Metrics, card: Card, step: int) -> Iterator[MetricPoint]:
    yield f"{prefix}{'accuracy' if card.labelled == card.questions else 'agreement'}", result.accuracy, step
    yield f"{prefix}tokens", result.tokens * card.typical, step
    yield f"{prefix}wait", result.wait * card.typical, step


def _log(
    client: MlflowClient, run: str, parameters: Mapping[str, object], values: Sequence[MetricPoint]
) -> None:
    named = {**parameters, "thinkrate": installed("thinkrate")}
    client.log_batch(
        run, params=[Param(name, str(value)[:LONGEST_PARAMETER]) for name, value in named.items()]
    )
    now = int(time.time() * 1000)
    metrics = [Metric(_metric_name(name), value, now, step) for name, value, step in values]
    for first in range(0, len(metrics), METRICS_A_BATCH):
        client.log_batch(run, metrics[first : first + METRICS_A_BATCH])


def _metric_name(name: str) -> str:
    """MLflow refuses a name that is not a plain relative path."""
    parts = (re.sub(r"[^\w. -]", "_", part).strip(". ") for part in name.split("/"))
    return "/".join(filter(None, parts))[-250:].lstrip("/.")


def _dataset(name: str, profile: object, context: str, digest: str = "") -> DatasetInput:
    digest = digest[:32] or hashlib.sha256(encode([name, profile]).encode()).hexdigest()[:8]
    name = name[:LONGEST_PARAMETER]
    dataset = Dataset(name, digest, "local", encode({"uri": name}), profile=encode(profile))
    return DatasetInput(dataset, [InputTag("mlflow.data.context", context)])


def _write_model(policy: Policy, version: Version, folder: Path, run: str) -> None:
    save_policy(policy, folder / ARTIFACT / DATA)
    model = Model(ARTIFACT, run)
    python = platform.python_version()
    model.add_flavor("python_function", loader_module=flavor.__name__, data=DATA, python_version=python)
    # MLflow's class for a signature needs pandas, which mlflow-skinny does not bring. JSON is valid YAML.
    signature = {side: Schema([ColSpec(kind)]).to_json() for side, kind in SIGNATURE.items()}
    (folder / ARTIFACT / "MLmodel").write_text(encode(model.to_dict() | {"signature": signature}))
    (folder / ARTIFACT / "requirements.txt").write_text(f"thinkrate=={installed('thinkrate')}\n")
    (folder / "card.json").write_text(encode(policy.card))
    if version.evidence:
        (folder / "evidence.json").write_text(encode(version.evidence))
