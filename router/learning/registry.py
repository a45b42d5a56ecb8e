"""Keeps MLflow in step with the store's policy versions. Only a job's child process imports this."""

import platform
import re
import tempfile
import time
from importlib.metadata import version as installed
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.models import Model
from sqlalchemy.exc import SQLAlchemyError

from thinkrate.estimators.errors import InputError
from thinkrate.policies.policy import Policy
from thinkrate.router.files.policies import load_policy, save_policy
from thinkrate.router.learning import flavor, releases
from thinkrate.router.learning.jobs import JobError
from thinkrate.router.learning.mirroring import NAMED, mark, mark_name
from thinkrate.router.learning.releases import Releases, Version
from thinkrate.router.outcomes.opening import private_folder
from thinkrate.router.outcomes.store import Store, encode

NAME = "thinkrate"
"""The name of the experiment, and of the registered model."""
TAG = "thinkrate.policy"
ARTIFACT, DATA = "policy", "data"
FETCHED = 20
"""How many of MLflow's newest versions are brought into the store without being asked for."""
LONGEST_PARAMETER = 500


def mirror(store: Store, uri: str | None, state: Path, wanted: str | None = None) -> str:
    """Register the store's versions, fetch those that were registered elsewhere, and set the aliases.

    Return a line for each version that was refused.
    """
    try:
        return _Registry(uri, state).mirror(store, wanted)
    except (MlflowException, SQLAlchemyError, OSError, ImportError) as error:
        cause = re.sub(r"(?<=://)[^/@\s]+@", "", str(error).strip().split("\n")[0])
        raise JobError(f"MLflow cannot be used: {cause[:400]}") from None


class _Registry:
    def __init__(self, uri: str | None, state: Path) -> None:
        self._named, self._artifacts = uri, None
        if uri is None:
            folder = private_folder(state.resolve() / "mlflow")
            uri, self._artifacts = f"sqlite:///{folder / 'mlflow.db'}", (folder / "artifacts").as_uri()
        mlflow.set_tracking_uri(uri)
        self._client = MlflowClient(uri, uri)

    def mirror(self, store: Store, wanted: str | None) -> str:
        if not self._client.search_registered_models(f"name = '{NAME}'"):
            self._client.create_registered_model(NAME, description="thinkrate's policies")
        registered, known, refused = self._versions(), releases.read(store), []
        numbers = {tag: int(each.version) for each in registered if (tag := each.tags.get(TAG))}
        for place, each in enumerate(registered):
            name = each.tags.get(TAG)
            due = place >= len(registered) - FETCHED or wanted in (name, str(each.version))
            try:
                if due and not (name and known.find(name)):
                    numbers.setdefault(self._fetch(store, each), int(each.version))
            except InputError as error:
                refused.append(f"MLflow's version {each.version} is refused: {error}")
        known = releases.read(store)
        for version in known.versions:
            try:
                if version.name not in numbers:
                    numbers[version.name] = self._register(releases.load(store, version.name), version)
            except InputError as error:
                refused.append(str(error))
        self._point({"serving": known.serving, "candidate": known.candidate}, numbers)
        self._record(store, known, numbers)
        return "\n".join(refused)

    def _record(self, store: Store, known: Releases, numbers: dict[str, int]) -> None:
        def number(listed: Releases) -> None:
            for version in listed.versions:
                version.number = numbers.get(version.name)

        if self._named:
            store.set_value(NAMED, "yes")
        if self._named or NAMED not in store.values():
            releases.change(store, number)
        store.set_value(mark_name(self._named), mark(known))

    def _versions(self) -> list[ModelVersion]:
        """Oldest first."""
        found: list[ModelVersion] = []
        token = None
        while True:
            page = self._client.search_model_versions(f"name = '{NAME}'", 1000, page_token=token)
            found += page
            if not (token := page.token):
                return sorted(found, key=lambda each: int(each.version))

    def _point(self, pointed: dict[str, str | None], numbers: dict[str, int]) -> None:
        standing = self._client.get_registered_model(NAME).aliases
        for alias, name in pointed.items():
            if name in numbers:
                self._client.set_registered_model_alias(NAME, alias, str(numbers[name]))
            elif alias in standing:
                self._client.delete_registered_model_alias(NAME, alias)

    def _register(self, policy: Policy, version: Version) -> int:
        client, tags = self._client, {TAG: version.name, "thinkrate.source": version.source}
        found = client.get_experiment_by_name(NAME)
        experiment = found.experiment_id if found else client.create_experiment(NAME, self._artifacts)
        run = client.create_run(experiment, int(version.time * 1000), tags, version.name).info
        client.log_batch(run.run_id, _metrics(policy, version), _parameters(policy, version))
        with tempfile.TemporaryDirectory() as scratch:
            _write_model(policy, version, Path(scratch), run.run_id)
            client.log_artifacts(run.run_id, scratch)
        client.set_terminated(run.run_id)
        summary = version.evidence.verdict if version.evidence else policy.card.verdict
        source = f"{run.artifact_uri}/{ARTIFACT}"
        return int(client.create_model_version(NAME, source, run.run_id, tags, description=summary).version)

    def _fetch(self, store: Store, registered: ModelVersion) -> str:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                folder = mlflow.artifacts.download_artifacts(registered.source, dst_path=scratch)
            except (MlflowException, OSError):
                raise InputError("Its files cannot be downloaded.") from None
            policy = load_policy(Path(folder, DATA))
        releases.add(store, policy, Version(policy.version, "mlflow", registered.creation_timestamp / 1000))
        return policy.version


def _write_model(policy: Policy, version: Version, folder: Path, run: str) -> None:
    save_policy(policy, folder / ARTIFACT / DATA)
    model = Model(ARTIFACT, run)
    python = platform.python_version()
    model.add_flavor("python_function", loader_module=flavor.__name__, data=DATA, python_version=python)
    model.save(folder / ARTIFACT / "MLmodel")
    (folder / ARTIFACT / "requirements.txt").write_text(f"thinkrate=={installed('thinkrate')}\n")
    (folder / "card.json").write_text(encode(policy.card))
    if version.evidence:
        (folder / "evidence.json").write_text(encode(version.evidence))


def _parameters(policy: Policy, version: Version) -> list[Param]:
    card = policy.card
    named = {
        "questions": card.questions,
        "samples": card.samples,
        "labelled": card.labelled,
        "models": ", ".join(card.models),
        "sampling": encode(card.sampling),
        "feature_version": card.feature_version,
        "thinkrate": installed("thinkrate"),
        **{f"price/{effort}": weights.price for effort, weights in policy.efforts.items()},
        **({"against": version.evidence.against} if version.evidence else {}),
    }
    return [Param(name, str(value)[:LONGEST_PARAMETER]) for name, value in named.items()]


def _metrics(policy: Policy, version: Version) -> list[Metric]:
    """The curve's steps are the positions of the cost knob."""
    card = policy.card
    values = [(name, value, 0) for name, value in card.scores.items()]
    values += [(f"importance/{name}", value, 0) for name, value in card.importances.items()]
    for step, position in enumerate(card.curve):
        result = position.result
        curve = {"price": position.weights.price, "accuracy": result.accuracy, "tokens": result.tokens}
        values += [(f"curve/{name}", value, step) for name, value in (curve | {"wait": result.wait}).items()]
    for effort, comparison in version.evidence.efforts.items() if version.evidence else ():
        for name, gap in (("accuracy", comparison.accuracy), ("spend", comparison.spend)):
            bounds = {"": gap.value, "_low": gap.low, "_high": gap.high}
            values += [(f"held_out/{effort}/{name}_change{end}", value, 0) for end, value in bounds.items()]
    now = int(time.time() * 1000)
    return [Metric(re.sub(r"[^\w./ -]", "_", name), value, now, step) for name, value, step in values]
