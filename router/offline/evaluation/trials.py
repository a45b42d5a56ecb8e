"""Replay a policy and the fixed strategies on a batch of questions. One batch is one worker's task."""

import math
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from thinkrate.estimators.stats.frontier import Floats
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.policies.episode import Episode, Strategy
from thinkrate.policies.ledger import Limits
from thinkrate.router.files.policies import decode_policy
from thinkrate.router.replay.baselines import baselines, result_of
from thinkrate.router.replay.bench import TOKENS, Bench, rare_collections
from thinkrate.router.replay.datasets import Question
from thinkrate.router.replay.driver import Permutation, replay

BEFORE, AFTER, DIFFERS, WRONG = range(4)


class Trial(Struct, frozen=True, kw_only=True):
    policy: bytes = b""
    sweep: dict[str, CostWeights] = {}
    """By the name of the setting."""
    featured: str
    """The setting whose forecasts are kept."""
    questions: Sequence[Question] = ()
    repeats: int
    depth: int
    arms: Sequence[str]
    """The recorded strategies to score."""
    strategies: Mapping[str, Strategy]
    budget: int | None
    episodes: bool


class Scores(Struct, frozen=True):
    """By question. The settings are the policy's, the baselines, recorded arms and custom strategies."""

    means: Floats
    """By setting: the bench's `COLUMNS`."""
    tokens: NDArray[np.float32]
    """By setting and repeat."""
    forecasts: NDArray[np.float32]
    """By repeat: difficulty BEFORE and AFTER sampling, and whether the last sample DIFFERS or is WRONG."""


def run_trial(trial: Trial) -> tuple[Scores, bytes]:
    """The scores and, if they were asked for, the policy's episodes as lines of JSON."""
    policy, limits = decode_policy(trial.policy, "the policy"), Limits(budget=trial.budget)
    bench = Bench(trial.questions, trial.repeats)
    dealt, shape = bench.permutations, (len(trial.questions), trial.repeats)
    tables, after, lines = [], [], []
    with rare_collections():
        for setting, weights in trial.sweep.items():
            episodes = list(replay(policy.auto(weights, trial.depth), dealt, limits))
            tables.append(bench.score(episodes))
            if setting == trial.featured:
                after = list(map(_forecast, episodes, dealt))
            if trial.episodes:
                lines.append(_lines(setting, trial, episodes, dealt))
        tables += [bench.baseline(baseline, trial.budget) for baseline in baselines(trial.depth)]
        tables += [bench.recorded(arm, trial.budget) for arm in trial.arms]
        tables += [bench.play(strategy, limits) for strategy in trial.strategies.values()]
    forecasts = np.empty((*shape, 4), np.float32)
    forecasts[:, :, AFTER] = np.reshape(after, shape)
    for row, question in enumerate(trial.questions):
        last = [deal.order[-1] for deal in dealt[row * trial.repeats : (row + 1) * trial.repeats]]
        forecasts[row, :, BEFORE] = policy.difficulty(question.context)
        forecasts[row, :, DIFFERS] = ~np.array(question.agrees)[last]
        forecasts[row, :, WRONG] = ~np.array(question.correct)[last] if question.labelled else np.nan
    table = np.stack(tables, axis=1)
    return Scores(table.mean(axis=2), table[..., TOKENS].astype(np.float32), forecasts), b"".join(lines)


def _forecast(episode: Episode, deal: Permutation) -> float:
    """The receipt's difficulty, unless the episode saw the very sample that it is to be tested on."""
    difficulty = episode.outcome.difficulty if episode.outcome else None
    return math.nan if difficulty is None or len(episode.ledger.calls) == len(deal.order) else difficulty


def _lines(setting: str, trial: Trial, episodes: Sequence[Episode], dealt: Sequence[Permutation]) -> bytes:
    lines = []
    for number, (episode, deal) in enumerate(zip(episodes, dealt, strict=True)):
        question, chosen = trial.questions[number // trial.repeats], result_of(episode)[-1]
        calls = [(c.spec.arm or deal.order[c.index], c.start, c.tokens) for c in episode.ledger.calls]
        lines.append(
            {
                "setting": setting,
                "model": question.model,
                "dataset": question.dataset,
                "id": question.record.id,
                "repeat": number % trial.repeats,
                "calls": calls,
                "chosen": None if chosen < 0 else calls[chosen][0],
            }
        )
    return msgspec.json.Encoder().encode_lines(lines)
