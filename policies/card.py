"""What a policy was trained on, and how it scored on questions that it had not seen."""

from typing import Any

from msgspec import Struct, field

from thinkrate.policies.cost_weights import CostWeights, Metrics

UNNAMED = "unnamed"
"""The model of a trace that names none."""


class Position(Struct, frozen=True):
    weights: CostWeights = field(name="knob")
    result: Metrics


class Card(Struct, frozen=True, kw_only=True):
    questions: int = 0
    samples: int = 0
    labelled: int = 0
    """How many of the questions had a right answer or a grade."""
    models: list[str] = []
    sampling: list[dict[str, Any]] = []
    feature_version: int
    typical: float
    """Mean tokens in a sample."""
    verdict: str
    """One sentence: whether the predictor beat the fixed races on held-out questions, and by how much."""
    scores: dict[str, float]
    """Held-out scores by name."""
    curve: list[Position]
    """What the cost weights gave on held-out questions: against labels, or else the deep vote."""
    fixed: dict[str, dict[str, Metrics]] = {}
    """What fixed strategies gave on the same questions, by strategy and setting."""
    calibration: list[tuple[float, float, int]] = []
    """Bins of held-out difficulty before any token: the mean forecast, the share that differed, the count."""
    importances: dict[str, float]
    """Each feature's share of the predictor's gain."""
    sources: list[str] = []
    credit: str | None = None
    fingerprints: list[int] = []
    """Of the training questions, so that an evaluation can tell when it is given them."""

    def covers(self, model: str) -> bool:
        """Whether training may have seen this model."""
        return not model or model in self.models or UNNAMED in self.models
