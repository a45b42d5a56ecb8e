"""What an evaluation found, as it is written to JSON. Accuracies are shares, and tokens are means a query.

Intervals are 95%, by a bootstrap over questions.
"""

import json
import re
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.stats.interval import Interval

EVALUATION_FORMAT = 2
AUTO, SINGLE, TIER, BEST = "auto", "single", "tier", "best"
"""Strategies: the policy, one sample of the reference, each of a cascade's tiers alone, and any fixed one."""

Measure = Literal["accuracy", "agreement", "mixed"]
"""What the `accuracy` fields hold. A question with no label is scored by agreement with its `referee`."""
ParameterValues = dict[str, str | int | float | bool]


class Point(Struct, frozen=True):
    """One setting of a strategy."""

    setting: str
    parameters: ParameterValues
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
    cost: Interval | None = None
    """Of a query, in the evaluation's currency. With no prices it is `tokens` again."""
    gain: Interval | None = None
    """Its accuracy less that of one sample of the reference."""
    options: str | None = None
    """The options that make `thinkrate serve` run it, if there are any."""

    @property
    def spend(self) -> float:
        """The mean cost, or else tokens. It is never 0, so that it can divide."""
        return max((self.cost or self.tokens).value, 1e-12)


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
    """For no more than the policy costs."""
    gain: Interval
    """The policy's accuracy less this one."""
    saving: Interval
    """How many times the policy's cost it needs to be as accurate."""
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


class TierUse(Struct, frozen=True):
    """What one tier does for a cascade, at the evaluation's `setting`. Alone, it is a point of `TIER`."""

    name: str
    model: str
    called: float
    answered: float
    """The shares of requests that call it other than to audit it, and that return its reply."""
    earns: bool | None
    """False if the cascade all but does without it. None for the reference."""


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
    referee: Literal["held-out vote", "reference"] | None = None
    """What stands in for a missing label: a vote of samples that no call got, or a cascade's last tier."""
    gated: dict[str, float] = {}
    """The share of requests on which the router compared no samples, by its reason."""
    tiers: list[TierUse] = []
    """Cheapest first, for a cascade."""

    @property
    def noun(self) -> str:
        """What its figures may be called."""
        return "accuracy" if self.measure == "accuracy" else "agreement"

    def points(self, strategy: str) -> list[Point]:
        return [point for curve in self.curves if curve.strategy == strategy for point in curve.points]


class Dataset(Struct, frozen=True):
    name: str
    model: str
    questions: int
    labelled: int
    digest: str
    """Of its questions, whatever its file is called."""


class RouterResult(Struct, frozen=True):
    accuracy: float
    cost: float


class Advice(Struct, frozen=True):
    setting: str | None
    """The policy's setting to use. None if none was shown to pay."""
    options: str | None
    """For `thinkrate serve`."""
    reason: str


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
    date: str | None = None
    """As 2025-12-31, in UTC. Format 1 had none of the fields from here on."""
    datasets: list[Dataset] = []
    engine: str | None = None
    """The kind of engine whose billing was replayed."""
    currency: str | None = None
    """Of every cost. None where there were no prices, and costs are completion tokens."""
    warnings: list[str] = []
    advice: Advice | None = None
    routers: list[RouterResult] = []
    """Each router's mean at `setting`. An untrained cascade's figures are the mean of several."""

    @property
    def models(self) -> list[str]:
        return sorted({part.model for part in self.slices if part.model is not None})

    @property
    def summary(self) -> str:
        return self.slices[0].summary

    def metrics(self) -> dict[str, float]:
        """The main figures by flat names, such as `medium_accuracy` and `match_vote_8_tokens`."""
        whole, found = self.slices[0], dict[str, float]()
        named = [(SINGLE, point) for point in whole.points(SINGLE)]
        named += [
            (p.setting.removeprefix("effort "), p)
            for p in whole.points(AUTO)
            if p.options or "effort" in p.parameters
        ]
        for name, point in named:
            own = {whole.noun: point.accuracy, "tokens": point.tokens, "wait": point.wait}
            if self.currency is not None and point.cost is not None:
                own["cost"] = point.cost
            found |= {f"{re.sub(r'[^a-z0-9]+', '_', name)}_{what}": each.value for what, each in own.items()}
        return found


def encode_evaluation(evaluation: Evaluation) -> bytes:
    """JSON, with figures rounded to six digits."""
    rounded = json.loads(
        msgspec.json.encode(evaluation), parse_float=lambda text: float(f"{float(text):.6g}")
    )
    return msgspec.json.encode(rounded) + b"\n"


class _EvaluationFormat(Struct):
    format: int


def load_evaluation(path: Path | str) -> Evaluation:
    try:
        return decode_evaluation(Path(path).read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def decode_evaluation(data: bytes, name: str) -> Evaluation:
    """Format 2 only added fields, so format 1 reads with their defaults."""
    try:
        version = msgspec.json.decode(data, type=_EvaluationFormat).format
        if version <= EVALUATION_FORMAT:
            return replace(msgspec.json.decode(data, type=Evaluation), format=EVALUATION_FORMAT)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{name} is not what `thinkrate evaluate --json` writes: {error}.") from None
    raise InputError(
        f"{name}: evaluation format {version} is newer than this release reads ({EVALUATION_FORMAT}). "
        "Upgrade thinkrate."
    )
