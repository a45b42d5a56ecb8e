"""Replay a policy and the fixed strategies on a batch of questions. One batch is one worker's task."""

import gc
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from thinkrate.estimators.stats.frontier import Floats
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.policies.episode import Episode
from thinkrate.policies.ledger import Limits
from thinkrate.router.files.policies import decode_policy
from thinkrate.router.replay.baselines import replay_baselines, result_of
from thinkrate.router.replay.datasets import ArmRun, Question, is_right, permutations
from thinkrate.router.replay.driver import Permutation, replay

TOKENS, WAIT, SAMPLES, RIGHT = range(4)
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
    budget: int | None
    episodes: bool


class Scores(Struct, frozen=True):
    """Arrays by question. Their settings are the policy's, the baselines, and then the recorded arms."""

    means: Floats
    """By setting: TOKENS, WAIT, SAMPLES and RIGHT."""
    tokens: NDArray[np.float32]
    """By setting and repeat."""
    forecasts: NDArray[np.float32]
    """By repeat: difficulty BEFORE and AFTER sampling, and whether the last sample DIFFERS or is WRONG."""


def run_trial(trial: Trial) -> tuple[Scores, bytes]:
    """The scores and, if they were asked for, the policy's episodes as lines of JSON."""
    policy, limits = decode_policy(trial.policy, "the policy"), Limits(budget=trial.budget)
    dealt = list(permutations(trial.questions, trial.repeats))
    shape = len(trial.questions), trial.repeats
    tables, after, lines = [], [], []
    with rare_collections():
        for setting, weights in trial.sweep.items():
            episodes = list(replay(policy.auto(weights, trial.depth), dealt, limits))
            tables.append(np.reshape(list(_graded(trial, episodes, dealt)), (*shape, 4)))
            if setting == trial.featured:
                after = list(map(_forecast, episodes, dealt))
            if trial.episodes:
                lines.append(_lines(setting, trial, episodes, dealt))
        fixed = np.reshape(replay_baselines(trial.depth, dealt, trial.budget), (-1, *shape, 4))
    forecasts = np.empty((*shape, 4), np.float32)
    forecasts[:, :, AFTER] = np.reshape(after, shape)
    means, tokens = [], []
    for row, question in enumerate(trial.questions):
        orders = np.array([deal.order for deal in dealt[row * trial.repeats : (row + 1) * trial.repeats]])
        correct, chosen = np.array(question.correct), fixed[:, row, :, RIGHT]
        fixed[:, row, :, RIGHT] = (chosen >= 0) & correct[orders[np.arange(trial.repeats), chosen]]
        arms = (_recorded(question.arms[name], trial.budget) for name in trial.arms)
        own = [*(table[row] for table in tables), *fixed[:, row], *arms]
        means.append([runs.mean(axis=0) for runs in own])
        tokens.append([np.resize(runs[:, TOKENS], trial.repeats) for runs in own])
        forecasts[row, :, BEFORE] = policy.difficulty(question.context)
        forecasts[row, :, DIFFERS] = ~np.array(question.agrees)[orders[:, -1]]
        forecasts[row, :, WRONG] = ~correct[orders[:, -1]] if question.labelled else np.nan
    return Scores(np.array(means), np.array(tokens, np.float32), forecasts), b"".join(lines)


def _graded(
    trial: Trial, episodes: Sequence[Episode], dealt: Sequence[Permutation]
) -> Iterator[tuple[int, ...]]:
    for number, (episode, deal) in enumerate(zip(episodes, dealt, strict=True)):
        row, repeat = divmod(number, trial.repeats)
        right = is_right(
            trial.questions[row], deal, repeat, episode.outcome.call if episode.outcome else None
        )
        yield *result_of(episode)[:RIGHT], right


def _recorded(runs: Sequence[ArmRun], budget: int | None) -> Floats:
    """A recorded run cannot be steered, so one that passes the budget is stopped there, with no answer."""
    most = budget or math.inf
    return np.array(
        [(min(run.tokens, most), min(run.wait, most), 1, run.correct and run.tokens <= most) for run in runs],
        float,
    )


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


@contextmanager
def rare_collections() -> Iterator[None]:
    """Replay keeps many small objects alive, and looking them over for cycles takes a third of its time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, 2, 2)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
