"""The difficulty predictor: from a query's state, what more samples would gain and cost."""

import math
from collections.abc import Sequence
from functools import cached_property

from msgspec import Struct

from thinkrate.estimators.difficulty.features import FeatureModel
from thinkrate.estimators.difficulty.forest import Forest

_LARGEST = 30.0


class Forecast(Struct, frozen=True, gc=False):
    gain: float
    """The accuracy that voting on would add to the present leader's, or else to one sample's."""
    length: float
    """Of the next sample, in typical samples."""
    difficulty: float
    """The chance that one sample differs from a deep vote."""


class Predictor(Struct, frozen=True, kw_only=True, dict=True, eq=False):
    """`gain`, `length` and `difficulty` are LightGBM models as text, over a `FeatureState`'s rows."""

    reading: FeatureModel
    gain: str
    length: str
    difficulty: str
    calibration: tuple[float, float] = (1.0, 0.0)
    """The slope and intercept that correct the log odds of `difficulty`."""

    def __post_init__(self) -> None:
        prompt = self.reading.prompt
        if prompt is not None and not len(prompt.weights) == len(prompt.intercepts) == 2:
            raise ValueError("the prompt model must have two outputs")
        _ = self.forest  # Bad trees are refused on loading, and not on the first request.

    @cached_property
    def forest(self) -> Forest:
        return Forest((self.gain, self.length, self.difficulty), len(self.reading.names))

    def predict(self, rows: Sequence[Sequence[float]]) -> list[Forecast]:
        slope, intercept = self.calibration
        return [
            Forecast(chance(gain), math.exp(length), chance(slope * difficulty + intercept))
            for gain, length, difficulty in self.forest.predict(rows)
        ]


def chance(log_odds: float) -> float:
    return 1 / (1 + math.exp(-log_odds if log_odds > -_LARGEST else _LARGEST))
