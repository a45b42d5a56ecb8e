"""Replay a policy as it would be served, beside the fixed strategies."""

import dataclasses
import hashlib
import itertools
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from statistics import median_low
from typing import BinaryIO, TypeVar

import joblib
import numpy as np
from msgspec.structs import replace

from thinkrate.estimators.errors import InputError
from thinkrate.policies.episode import Strategy
from thinkrate.policies.guard.losses import Losses
from thinkrate.policies.policy import DEPTH, Policy
from thinkrate.router.files.policies import decode_policy, encode_policy
from thinkrate.router.offline.evaluation.advice import advise, serve_options, warnings_for
from thinkrate.router.offline.evaluation.protocol import Protocol, Setting, settings_for
from thinkrate.router.offline.evaluation.scorecard import (
    AUTO,
    SINGLE,
    Dataset,
    Evaluation,
    RouterResult,
    Underthinking,
)
from thinkrate.router.offline.evaluation.scoring import Layout, score_slice
from thinkrate.router.offline.evaluation.traffic import billed_as_served
from thinkrate.router.offline.evaluation.trials import (
    Column,
    Scores,
    Trial,
    TrialResult,
    fixed_strategies,
    run_trial,
)
from thinkrate.router.offline.progress import Progress
from thinkrate.router.replay.bench import ACCURACY, COST
from thinkrate.router.replay.datasets import Question, folds

__all__ = ["Protocol", "evaluate"]

MIN_QUESTIONS, MIN_SAMPLES = 5, 2
REQUESTS, FEWEST_REPEATS, MOST_REPEATS = 12_000, 4, 64
"""Unless repeats are given, about so many requests are replayed over all settings.

Beyond that, the choice of questions is nearly all of the error.
"""
CASCADE_REQUESTS, MOST_ROUTERS = 80_000, 16
"""What an untrained cascade comes to trust rests on a few audits, so several routers are averaged."""
WORKER_EPISODES = 100_000
"""Episodes that are worth the start of another process."""
MAX_WORKERS = 8

Trainer = Callable[[Sequence[Question]], Policy]
Given = TypeVar("Given")
Made = TypeVar("Made")

logger = logging.getLogger(__name__)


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

    `strategies` are the caller's own, by name, to replay beside the fixed ones. Another program averages
    `episodes`, so those default to the whole curve and the most repeats.
    """
    depth = _depth(questions, protocol)
    questions, tiers = billed_as_served(questions, protocol), len(questions[0].by_tier)
    cores = protocol.workers or min(joblib.cpu_count(), MAX_WORKERS)
    if policy is None:
        assert train is not None
        pairs = _cross_trained(questions, train, protocol.folds or 0, cores, progress)
    else:
        pairs = [(policy, list(questions))]
    if episodes is not None and tiers == 1 and not protocol.names_settings:
        protocol = dataclasses.replace(protocol, sweep=True)
    settings = settings_for(pairs[0][0], protocol, depth, tiers)
    passes, routers = _extent(
        len(questions) * len(settings),
        protocol,
        untrained=tiers > 1 and not pairs[0][0].cascades,
        written=episodes is not None,
    )
    common = Trial(
        policy=b"",
        protocol=protocol,
        questions=questions,
        settings=settings,
        leading=True,
        passes=passes,
        routers=routers,
        depth=depth,
        arms=_arms(questions),
        strategies=strategies or {},
        episodes=episodes is not None,
    )
    by_fold = _replay(common, pairs, cores, episodes, progress)
    replayed = [question for _, held in pairs for question in held]
    scores = _joined(
        [_joined([*(r.served for r in own), *filter(None, [own[0].fixed])], 1) for own in by_fold], 0
    )
    conduct = [each for own in by_fold for each in own[0].conduct]
    columns = [Column(AUTO, s.name, s.parameters(pairs[0][0])) for s in settings]
    options = {s.name: serve_options(s, protocol, depth, tiers) for s in settings}
    layout = Layout([*columns, *(column for column, _ in fixed_strategies(common))], options, protocol)
    slices = []
    for names, rows in _slices(replayed).items():
        members, own = [replayed[row] for row in rows], Scores(scores.means[rows], scores.tokens[rows])
        scored = score_slice(names, members, own, [conduct[row] for row in rows], layout)
        slices.append(replace(scored, underthinking=underthinking(members)))
    by_repeat = np.sum([own[0].by_repeat for own in by_fold], axis=0) / len(questions)
    by_router = by_repeat.reshape(routers, passes, -1).mean(axis=1)
    return Evaluation(
        policy=None if policy is None else policy.version,
        folds=protocol.folds,
        repeats=passes,
        budget=protocol.budget,
        setting=settings[0].name,
        slices=slices,
        date=datetime.now(UTC).date().isoformat(),
        datasets=_datasets(questions),
        engine=protocol.provider.kind,
        currency=protocol.currency if questions[0].context.tiers[-1].priced else None,
        warnings=warnings_for(questions, policy, settings, depth, slices[0]),
        advice=advise(slices[0], settings[0], _losses(scores, layout.columns)),
        routers=[RouterResult(*own[[ACCURACY, COST]].tolist()) for own in by_router],
    )


def _losses(scores: Scores, columns: Sequence[Column]) -> dict[str, Losses]:
    """What each of the policy's settings loses on each question, against one sample of the reference."""
    accuracy = scores.means[:, :, ACCURACY]
    [single] = (place for place, column in enumerate(columns) if column.strategy == SINGLE)
    return {
        column.setting: Losses(accuracy[:, single] - accuracy[:, place])
        for place, column in enumerate(columns)
        if column.strategy == AUTO
    }


def _depth(questions: Sequence[Question], protocol: Protocol) -> int:
    """The deepest vote to replay. A question with fewer samples uses all that it has."""
    if (count := len({question.key for question in questions})) < MIN_QUESTIONS:
        raise InputError(f"Too few questions: the traces hold {count}, and evaluating needs {MIN_QUESTIONS}.")
    kinds = {tuple(tier.name for tier in q.context.tiers) if q.is_cascade else () for q in questions}
    if len(kinds) > 1:
        models = ", ".join(sorted({question.model for question in questions}))
        raise InputError(
            f"These traces ({models}) do not all have the same tiers. Evaluate one cascade at a time."
        )
    recorded = median_low(len(question.groups) for question in questions)
    if recorded < MIN_SAMPLES:
        raise InputError(
            f"Too few samples: most questions have {recorded}, and evaluating needs {MIN_SAMPLES}. "
            "Record more with `thinkrate record --samples 16`."
        )
    if not any(q.labelled or q.majority is not None for q in questions):
        raise InputError("No sample has an `answer` or a grade, so there is nothing to score.")
    depth = median_low(question.servable for question in questions)
    return min(depth, DEPTH, protocol.max_samples or DEPTH)


def _extent(requests: int, protocol: Protocol, *, untrained: bool, written: bool) -> tuple[int, int]:
    """How many passes each router makes, and how many routers there are, if one pass is so many requests."""
    if untrained:
        passes = protocol.repeats or FEWEST_REPEATS
        return passes, min(max(CASCADE_REQUESTS // (requests * passes), 1), MOST_ROUTERS)
    usual = MOST_REPEATS if written else min(max(REQUESTS // requests, FEWEST_REPEATS), MOST_REPEATS)
    return protocol.repeats or usual, 1


def _arms(questions: Sequence[Question]) -> list[str]:
    """The strategies that were recorded on every question."""
    counts = Counter(name for question in questions for name in question.arms)
    for name, count in counts.items():
        if count < len(questions):
            logger.warning("Left out the arm %r: %d of %d questions have it", name, count, len(questions))
    return sorted(name for name, count in counts.items() if count == len(questions))


def _each(work: Callable[[Given], Made], jobs: Sequence[Given], workers: int) -> Iterable[Made]:
    parallel = joblib.Parallel(min(workers, len(jobs)), return_as="generator", batch_size=1, max_nbytes=None)
    done: Iterable[Made] = parallel(map(joblib.delayed(work), jobs))
    return done


def _cross_trained(
    questions: Sequence[Question], train: Trainer, count: int, workers: int, progress: Progress
) -> list[tuple[Policy, list[Question]]]:
    def trained(kept: Sequence[Question]) -> bytes:
        try:
            return encode_policy(train(kept))
        except InputError as error:
            raise InputError(f"With one of {count} folds held out: {error}", "folds") from None

    splits, policies = list(folds(questions, count)), []
    progress("Training", 0, count)
    for data in _each(trained, [kept for kept, _ in splits], workers):
        policies.append(decode_policy(data, "a fold's policy"))
        progress("Training", len(policies), count)
    return [(policy, held) for policy, (_, held) in zip(policies, splits, strict=True)]


def _replay(
    common: Trial,
    pairs: Sequence[tuple[Policy, Sequence[Question]]],
    cores: int,
    episodes: BinaryIO | None,
    progress: Progress,
) -> list[list[TrialResult]]:
    """Each fold's results. A setting's requests must run in order, so workers share out the settings."""
    total, done = len(common.questions) * common.repeats * len(common.settings), 0
    workers = common.protocol.workers or min(cores, math.ceil(total / WORKER_EPISODES))
    # Episodes are written after each trial, so theirs are kept small.
    groups = list(_split(common.settings, len(common.settings) if common.episodes else workers))
    trials = [
        replace(common, policy=data, questions=held, settings=group, leading=group is groups[0])
        for policy, held in pairs
        for data in [encode_policy(policy)]
        for group in groups
    ]

    def tick(count: int) -> None:
        nonlocal done
        progress("Replaying", done := done + count, total)

    tick(0)
    results = []
    for result in _each(run_trial, trials, workers) if workers > 1 else (run_trial(t, tick) for t in trials):
        if episodes is not None:
            episodes.write(result.lines)
        if workers > 1:
            tick(result.served.tokens.size)
        results.append(replace(result, lines=b""))
    return [results[start : start + len(groups)] for start in range(0, len(results), len(groups))]


def _split(settings: Sequence[Setting], count: int) -> Iterator[Sequence[Setting]]:
    edges = sorted({len(settings) * part // count for part in range(count + 1)})
    return (settings[start:end] for start, end in itertools.pairwise(edges))


def _joined(parts: Sequence[Scores], axis: int) -> Scores:
    return Scores(
        np.concatenate([p.means for p in parts], axis), np.concatenate([p.tokens for p in parts], axis)
    )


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


def _datasets(questions: Sequence[Question]) -> list[Dataset]:
    found = []
    for (model, name), rows in _slices(questions).items():
        if model is not None and name is not None:
            own = [questions[row] for row in rows]
            digest = hashlib.sha256(repr(sorted(question.fingerprint for question in own)).encode())
            found.append(
                Dataset(name, model, len(own), sum(q.labelled for q in own), digest.hexdigest()[:12])
            )
    return found
