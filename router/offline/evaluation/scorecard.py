"""What an evaluation found, as it is written to JSON. Accuracies are shares, and tokens are means a query.

Intervals are 95%, by a bootstrap over questions.
"""

import json
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.stats.interval import Interval

EVALUATION_FORMAT = 1

Measure = Literal["accuracy", "agreement", "mixed"]
"""What the `accuracy` fields hold. A question with no label is scored by agreement with its deep vote."""


class Point(Struct, frozen=True):
    """One setting of a strategy."""

    setting: str
    parameters: dict[str, str | int | float | bool]
    accuracy: Interval
    tokens: Interval
    wait: Interval
    """Sequential tokens."""
    samples: float
    target: float
    """The tokens that the next three are measured against."""
    control: float
    mean_deviation: float
    rmse: float


class Curve(Struct, frozen=True):
    strategy: str
    """The policy's is "auto"."""
    points: list[Point]
    """Cheapest first."""
    scaling: float | None
    """Accuracy gained per token."""


class Rival(Struct, frozen=True):
    """A fixed strategy, or "best" for any of them, at its best mix of settings in hindsight."""

    strategy: str
    accuracy: Interval
    """For no more tokens than the policy spends."""
    gain: Interval
    """The policy's accuracy less this one."""
    saving: Interval
    """How many times the policy's tokens it needs to be as accurate."""
    reaches: bool
    """False if it never is as accurate, so that `saving` is to its best accuracy and a lower bound."""


class Comparison(Struct, frozen=True):
    """One setting of the policy, beside the fixed strategies."""

    setting: str
    rivals: list[Rival]


class Bin(Struct, frozen=True):
    predicted: float
    observed: float
    count: int


class Calibration(Struct, frozen=True):
    """How well difficulty foretells that a fresh sample differs from the deep vote."""

    stage: Literal["prompt", "samples"]
    """Before any token, or as the receipt gives it."""
    auc: float | None
    auc_wrong: float | None
    """The AUC for that sample being wrong, over the questions with a label."""
    brier: float
    error: float
    """Expected calibration error."""
    bins: list[Bin]


class Underthinking(Struct, frozen=True):
    score: Interval
    responses: int
    judge: str


class Slice(Struct, frozen=True):
    """The results for one model and data set. None stands for all of them."""

    model: str | None
    dataset: str | None
    questions: int
    labelled: int
    measure: Measure
    summary: str
    curves: list[Curve]
    comparisons: list[Comparison]
    pass_at_k: dict[int, Interval]
    calibration: list[Calibration]
    underthinking: Underthinking | None = None
    saving_no_slower: Interval | None = None
    """The best rival's `saving` at the summary's setting, if it may wait no longer. None if none can."""


class Evaluation(Struct, frozen=True, kw_only=True):
    format: int = EVALUATION_FORMAT
    policy: str | None
    """Its version. None under cross-validation, where each fold trains its own."""
    folds: int | None
    repeats: int
    budget: int | None
    setting: str
    """The setting that summaries and calibration speak of."""
    slices: list[Slice]
    """The first covers every question."""

    @property
    def summary(self) -> str:
        return self.slices[0].summary


def encode_evaluation(evaluation: Evaluation) -> bytes:
    """JSON, with figures rounded to six digits."""
    rounded = json.loads(
        msgspec.json.encode(evaluation), parse_float=lambda text: float(f"{float(text):.6g}")
    )
    return msgspec.json.encode(rounded) + b"\n"


class _Version(Struct):
    format: int


def load_evaluation(path: Path) -> Evaluation:
    try:
        data = path.read_bytes()
        version = msgspec.json.decode(data, type=_Version).format
        if version <= EVALUATION_FORMAT:
            return msgspec.json.decode(data, type=Evaluation)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not what `thinkrate evaluate --json` writes: {error}.") from None
    raise InputError(
        f"{path}: evaluation format {version} is newer than this release reads ({EVALUATION_FORMAT}). "
        "Upgrade thinkrate."
    )
