"""A policy as an `mlflow.pyfunc` model: prompts in, difficulties out. Nothing in it is pickled."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from thinkrate.estimators.difficulty.prompts import prompt_features
from thinkrate.policies.episode import QueryContext
from thinkrate.policies.policy import Policy
from thinkrate.router.files.policies import load_policy


class PolicyModel:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy

    def predict(self, model_input: Any, params: Any = None) -> list[float]:
        """Takes a prompt, a list of prompts, or a table with a column `prompt`."""
        if hasattr(model_input, "keys"):  # Under a signature, MLflow makes a table of any input.
            model_input = model_input["prompt" if "prompt" in model_input else next(iter(model_input))]
        cells: Iterable[Any] = [model_input] if isinstance(model_input, str) else model_input
        prompts = [prompt for cell in cells for prompt in ([cell] if isinstance(cell, str) else cell)]
        return [float(self.policy.difficulty(QueryContext(prompt_features([("user", p)])))) for p in prompts]

    def get_raw_model(self) -> Policy:
        return self.policy


def _load_pyfunc(path: str) -> PolicyModel:
    """MLflow calls this, by its name."""
    return PolicyModel(load_policy(Path(path)))
