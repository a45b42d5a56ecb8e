"""What a policy was trained on, and how it scored on questions that it had not seen."""

from typing import Any

from msgspec import Struct, field

from thinkrate.policies.cost_weights import CostWeights, Metrics


class Position(Struct, frozen=True):
    weights: CostWeights = field(name="knob")
    result: Metrics


class Card(Struct, frozen=True, kw_only=True):
    questions: int
    samples: int
    labelled: int
    """How many of the questions had a right answer or a grade."""
    models: list[str]
    sampling: list[dict[str, Any]]
    feature_version: int
    typical: float
    """Mean tokens in a sample."""
    verdict: str
    """One sentence: whether the predictor beat the fixed races on held-out questions, and by how much."""
    scores: dict[str, float]
    """Held-out scores by name."""
    curve: list[Position]
    """What each position of the knob gave on held-out questions: against labels, or else the deep vote."""
    fixed: dict[str, dict[str, Metrics]] = {}
    """What fixed strategies gave on the same questions, by strategy and setting."""
    calibration: list[tuple[float, float, int]] = []
    """Bins of held-out difficulty before any token: the mean forecast, the share that differed, the count."""
    importances: dict[str, float]
    """Each feature's share of the predictor's gain."""
    sources: list[str] = []
    credit: str | None = None
