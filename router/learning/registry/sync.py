"""Keeps MLflow in step with the store's policy versions. Only a job's child process imports this."""

import re
import tempfile
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from thinkrate.estimators.errors import InputError
from thinkrate.policies.policy import Policy
from thinkrate.router.files.policies import load_policy
from thinkrate.router.learning.learner.jobs import JobError
from thinkrate.router.learning.registry import tracking
from thinkrate.router.learning.registry.mirroring import NAMED, mark, mark_name
from thinkrate.router.learning.registry.tracking import ARTIFACT, DATA
from thinkrate.router.learning.versions import evaluations, releases
from thinkrate.router.learning.versions.releases import Releases, Version
from thinkrate.router.outcomes.opening import private_folder
from thinkrate.router.outcomes.store import Store

NAME = "thinkrate"
"""The name of the experiment, and of the registered model."""
TAG = "thinkrate.policy"
EVALUATION_TAG = "thinkrate.evaluation"
FETCHED = 20
"""How many of MLflow's newest versions are brought into the store without being asked for."""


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
        tags = {int(each.version): each.tags for each in registered}
        for version in known.versions:
            number = numbers.get(version.name)
            if number and version.evaluation not in (None, tags.get(number, {}).get(EVALUATION_TAG)):
                self._log_evaluation(store, version, number)
        self._point(known, numbers)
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

    def _point(self, known: Releases, numbers: dict[str, int]) -> None:
        """A store that no router has used names its newest version, and moves no other store's aliases."""
        standing = self._client.get_registered_model(NAME).aliases
        pointed = {"serving": known.serving, "candidate": known.candidate}
        if known.serving is None:
            if self._named and "serving" in standing:
                return
            pointed = {"serving": next((version.name for version in reversed(known.versions)), None)}
        for alias, name in pointed.items():
            if name in numbers:
                self._client.set_registered_model_alias(NAME, alias, str(numbers[name]))
            elif alias in standing:
                self._client.delete_registered_model_alias(NAME, alias)

    def _register(self, policy: Policy, version: Version) -> int:
        client, tags = self._client, {TAG: version.name, "thinkrate.source": version.source}
        run = client.create_run(self._experiment(), int(version.time * 1000), tags, version.name).info
        tracking.log_training(client, run.run_id, policy, version)
        summary = version.verdict or policy.card.verdict
        source = f"{run.artifact_uri}/{ARTIFACT}"
        return int(client.create_model_version(NAME, source, run.run_id, tags, description=summary).version)

    def _log_evaluation(self, store: Store, version: Version, number: int) -> None:
        """Each evaluation is a run of its own, under the run that holds the policy."""
        client, evaluation = self._client, evaluations.stored(store, version.name)
        if evaluation is None:
            return
        tags = {TAG: version.name, "thinkrate.source": "evaluate"}
        if parent := client.get_model_version(NAME, str(number)).run_id:
            tags["mlflow.parentRunId"] = parent
        run = client.create_run(self._experiment(), tags=tags, run_name=f"evaluation of {version.name}").info
        tracking.log_evaluation(client, run.run_id, evaluation)
        client.set_model_version_tag(NAME, str(number), EVALUATION_TAG, version.evaluation)

    def _experiment(self) -> str:
        found = self._client.get_experiment_by_name(NAME)
        return str(found.experiment_id if found else self._client.create_experiment(NAME, self._artifacts))

    def _fetch(self, store: Store, registered: ModelVersion) -> str:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                folder = mlflow.artifacts.download_artifacts(registered.source, dst_path=scratch)
            except (MlflowException, OSError):
                raise InputError("Its files cannot be downloaded.") from None
            policy = load_policy(Path(folder, DATA))
        releases.add(store, policy, Version(policy.version, "mlflow", registered.creation_timestamp / 1000))
        return policy.version
