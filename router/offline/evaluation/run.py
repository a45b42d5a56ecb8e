"""Replay a policy beside the fixed strategies, on every core."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import BinaryIO

import joblib
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.errors import InputError
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.policies.episode import Strategy
from thinkrate.policies.policy import DEPTH, Policy
from thinkrate.router.files.policies import decode_policy, encode_policy
from thinkrate.router.offline.evaluation.scorecard import Evaluation, Underthinking
from thinkrate.router.offline.evaluation.scoring import AUTO, BEST, Column, score_slice
from thinkrate.router.offline.evaluation.trials import Scores, Trial, run_trial
from thinkrate.router.replay.baselines import baselines
from thinkrate.router.replay.datasets import Question, folds

MIN_QUESTIONS, MIN_SAMPLES = 5, 2
MAX_REPEATS, MAX_SETTINGS, MAX_FOLDS = 1024, 64, 50
TRIAL_EPISODES = 2048
"""Episodes of each setting in one worker's task."""
MAX_WORKERS = 8
DEFAULT_EFFORT = "medium"

Progress = Callable[[str, int, int], None]
"""Told the stage, how much of it is done, and its total."""
Trainer = Callable[[Sequence[Question]], Policy]

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """What to replay. With no price, effort or mean tokens, every position of the cost knob is swept."""

    folds: int | None = None
    repeats: int = 64
    budget: int | None = None
    prices: Sequence[float] = ()
    wait_price: float = 0.0
    efforts: Sequence[str] = ()
    mean_tokens: Sequence[float] = ()
    bounds: tuple[float, float] | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        ranges: list[tuple[str, Sequence[float | None], float, float]] = [
            ("folds", [self.folds], 2, MAX_FOLDS),
            ("repeats", [self.repeats], 1, MAX_REPEATS),
            ("budget", [self.budget], 1, math.inf),
            ("price", self.prices, 0, math.inf),
            ("wait_price", [self.wait_price], 0, math.inf),
            ("mean_tokens", self.mean_tokens, 1, math.inf),
            ("workers", [self.workers], 1, 256),
        ]
        for name, values, least, most in ranges:
            for value in values:
                if value is not None and not (least <= value <= most and math.isfinite(value)):
                    allowed = f"at least {least}" if most == math.inf else f"from {least} to {most}"
                    raise InputError(f"`{name}` is {value}, and must be a number {allowed}.", name)
        if len(self.prices) + len(self.efforts) + len(self.mean_tokens) > MAX_SETTINGS:
            raise InputError(f"Give at most {MAX_SETTINGS} prices, efforts and mean tokens in all.")
        if self.wait_price and not self.prices:
            raise InputError("`wait_price` goes with a `price` for tokens. Give both.", "wait_price")
        if self.bounds is not None and not 0 <= self.bounds[0] <= self.bounds[1]:
            raise InputError("`bounds` are the least and then the most tokens.", "bounds")


class _Setting(Struct, frozen=True):
    """A position of the knob, named so that each fold's policy can find its own."""

    name: str
    weights: CostWeights | None = None
    effort: str | None = None
    mean_tokens: float | None = None
    position: int | None = None

    def weights_of(self, policy: Policy, typical: float | None) -> CostWeights:
        if self.effort is not None:
            return policy.efforts[self.effort]
        if self.mean_tokens is not None:
            return policy.weights_for(self.mean_tokens / (typical or policy.card.typical))
        return self.weights or policy.sweep[self.position or 0]


def evaluate(
    questions: Sequence[Question],
    policy: Policy | None,
    protocol: Protocol,
    *,
    train: Trainer | None = None,
    strategies: Mapping[str, Strategy] | None = None,
    episodes: BinaryIO | None = None,
    underthinking: Callable[[Sequence[Question]], Underthinking | None] = lambda _: None,
    progress: Progress = lambda *_: None,
) -> Evaluation:
    """Score `policy`; with None, what `train` makes for each of the protocol's folds.

    `strategies` are the caller's own, by name, to replay beside the fixed ones.
    """
    depth, arms = _depth(questions), _arms(questions)
    tasks = max(protocol.folds or 1, math.ceil(len(questions) * protocol.repeats / TRIAL_EPISODES))
    workers = min(protocol.workers or min(joblib.cpu_count(), MAX_WORKERS), tasks)
    with joblib.Parallel(workers, return_as="generator", batch_size=1, max_nbytes=None) as parallel:
        if policy is None:
            pairs = _cross_trained(questions, train, protocol.folds or 0, parallel, progress)
        else:
            pairs = [(policy, list(questions))]
        settings = _settings(pairs[0][0], protocol)
        featured = next((s for s in settings if s.effort == DEFAULT_EFFORT), settings[0]).name
        common = Trial(
            featured=featured,
            repeats=protocol.repeats,
            depth=depth,
            arms=arms,
            strategies=strategies or {},
            budget=protocol.budget,
            episodes=episodes is not None,
        )
        trials = [trial for own, held in pairs for trial in _trials(common, own, held, settings)]
        batches: list[Scores] = []
        progress("Replaying", 0, len(trials))
        for scores, lines in parallel(joblib.delayed(run_trial)(trial) for trial in trials):
            batches.append(scores)
            if episodes is not None:
                episodes.write(lines)
            progress("Replaying", len(batches), len(trials))
    replayed = [question for trial in trials for question in trial.questions]
    whole = Scores(
        *(np.concatenate([getattr(b, name) for b in batches]) for name in Scores.__struct_fields__)
    )
    columns = list(_columns(pairs[0][0], settings, protocol, common))
    slices = []
    for names, rows in _slices(replayed).items():
        members = [replayed[row] for row in rows]
        scores = Scores(whole.means[rows], whole.tokens[rows], whole.forecasts[rows])
        scored = score_slice(names, members, scores, columns, featured)
        slices.append(replace(scored, underthinking=underthinking(members)))
    return Evaluation(
        policy=None if policy is None else policy.version,
        folds=protocol.folds,
        repeats=protocol.repeats,
        budget=protocol.budget,
        setting=featured,
        slices=slices,
    )


def _depth(questions: Sequence[Question]) -> int:
    """The deepest vote to replay. A question with fewer samples uses all that it has."""
    if (count := len({question.key for question in questions})) < MIN_QUESTIONS:
        raise InputError(f"Too few questions: the traces hold {count}, and evaluating needs {MIN_QUESTIONS}.")
    depth = median_low(len(question.groups) for question in questions)
    if depth < MIN_SAMPLES:
        raise InputError(
            f"Too few samples: most questions have {depth}, and evaluating needs {MIN_SAMPLES}. "
            "Record more with `thinkrate record --samples 16`."
        )
    if not any(q.labelled or q.majority is not None for q in questions):
        raise InputError("No sample has an `answer` or a grade, so there is nothing to score.")
    return min(depth, DEPTH)


def _arms(questions: Sequence[Question]) -> list[str]:
    """The strategies that were recorded on every question."""
    counts = Counter(name for question in questions for name in question.arms)
    for name, count in counts.items():
        if count < len(questions):
            logger.warning("Left out the arm %r: %d of %d questions have it", name, count, len(questions))
    return sorted(name for name, count in counts.items() if count == len(questions))


def _cross_trained(
    questions: Sequence[Question],
    train: Trainer | None,
    count: int,
    parallel: joblib.Parallel,
    progress: Progress,
) -> list[tuple[Policy, list[Question]]]:
    splits = list(folds(questions, count))
    policies = []
    progress("Training", 0, count)
    for data in parallel(joblib.delayed(_train)(train, kept, count) for kept, _ in splits):
        policies.append(decode_policy(data, "a fold's policy"))
        progress("Training", len(policies), count)
    return [(policy, held) for policy, (_, held) in zip(policies, splits, strict=True)]


def _train(train: Trainer | None, questions: Sequence[Question], count: int) -> bytes:
    if train is None:
        from thinkrate.router.offline.training.run import train as default

        train = default

    try:
        return encode_policy(train(questions))
    except InputError as error:
        raise InputError(f"With one of {count} folds held out: {error}", "folds") from None


def _settings(policy: Policy, protocol: Protocol) -> list[_Setting]:
    for effort in protocol.efforts:
        if effort not in policy.efforts:
            raise InputError(
                f"Unknown effort {effort!r}. Choose from: {', '.join(policy.efforts)}.", "effort"
            )
    sweep = [CostWeights(price, protocol.wait_price) for price in protocol.prices]
    asked = [
        *(_Setting(f"effort {effort}", effort=effort) for effort in protocol.efforts),
        *(_Setting(_name(weights), weights=weights) for weights in sweep),
        *(_Setting(f"mean tokens {tokens:g}", mean_tokens=tokens) for tokens in protocol.mean_tokens),
    ]
    swept = [
        *(_Setting(f"effort {effort}", effort=effort) for effort in policy.efforts),
        *(
            _Setting(_name(weights), position=position)
            for position, weights in enumerate(policy.sweep)
            if weights not in policy.efforts.values()
        ),
    ]
    return list({setting.name: setting for setting in asked or swept}.values())


def _name(weights: CostWeights) -> str:
    return f"price {weights.price:.3g}" + (
        f", wait price {weights.wait_price:.3g}" if weights.wait_price else ""
    )


def _trials(
    common: Trial, policy: Policy, questions: Sequence[Question], settings: Sequence[_Setting]
) -> Iterator[Trial]:
    data, size = encode_policy(policy), TRIAL_EPISODES // common.repeats
    by_typical = defaultdict(list)
    for question in questions:
        by_typical[question.context.typical].append(question)
    for typical, own in by_typical.items():
        sweep = {setting.name: setting.weights_of(policy, typical) for setting in settings}
        for start in range(0, len(own), size):
            yield replace(common, policy=data, sweep=sweep, questions=own[start : start + size])


def _columns(
    policy: Policy, settings: Sequence[_Setting], protocol: Protocol, common: Trial
) -> Iterator[Column]:
    for setting in settings:
        weights = setting.weights_of(policy, None)
        parameters: dict[str, str | int | float | bool] = {
            "price": weights.price,
            "wait_price": weights.wait_price,
        }
        if setting.effort is not None:
            parameters["effort"] = setting.effort
        if setting.mean_tokens is not None:
            parameters = {"mean_tokens": setting.mean_tokens}
        yield Column(AUTO, setting.name, parameters, setting.mean_tokens or protocol.budget, protocol.bounds)
    fixed = baselines(common.depth)
    for name, given in fixed:
        label = ", ".join(f"{key} {value}" for key, value in given.items() if key != "wait")
        yield Column(name, label or "samples 1", {**given}, protocol.budget, protocol.bounds)
    taken = {AUTO, BEST, *(name for name, _ in fixed)}
    for arm in common.arms:
        name = arm.partition(":")[0]
        name = f"recorded {name}" if name in taken else name
        yield Column(name, arm, {"arm": arm}, protocol.budget, protocol.bounds)
    for name in common.strategies:
        yield Column(f"custom {name}" if name in taken else name, name, {}, protocol.budget, protocol.bounds)


def _slices(questions: Sequence[Question]) -> Mapping[tuple[str | None, str | None], list[int]]:
    """The rows of everything, of each model, and of each of its data sets; none of them twice."""
    rows: dict[tuple[str, str], list[int]] = defaultdict(list)
    for row, question in enumerate(questions):
        rows[question.model, question.dataset].append(row)
    found: dict[tuple[str | None, str | None], list[int]] = {}
    models = sorted({model for model, _ in rows})
    if len(models) > 1:
        found[None, None] = list(range(len(questions)))
    for model in models:
        own = {names: rows[names] for names in sorted(rows) if names[0] == model}
        if len(own) > 1:
            found[model, None] = [row for members in own.values() for row in members]
        found.update(own.items())
    return found
