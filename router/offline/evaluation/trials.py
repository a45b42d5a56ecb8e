"""One worker's task: replay some of a policy's settings, and the fixed strategies, on one fold."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from thinkrate.estimators.stats.frontier import Floats
from thinkrate.policies.episode import Episode, Strategy
from thinkrate.policies.ledger import Limits
from thinkrate.policies.policy import Policy
from thinkrate.router.files.policies import decode_policy
from thinkrate.router.offline.evaluation.protocol import Protocol, Setting
from thinkrate.router.offline.evaluation.scorecard import AUTO, BEST, SINGLE, TIER, ParameterValues
from thinkrate.router.offline.evaluation.traffic import Traffic, gate_reason
from thinkrate.router.offline.queries import queries_for
from thinkrate.router.plan import Plan
from thinkrate.router.replay.baselines import baselines, result_of
from thinkrate.router.replay.bench import COLUMNS, TOKENS, Bench, rare_collections
from thinkrate.router.replay.datasets import Question, permutations
from thinkrate.router.replay.driver import Permutation
from thinkrate.router.replay.grading import agreement_with_others
from thinkrate.router.settings import RoutingSettings

BLOCK = 16_384
"""Permutations that are held in memory at a time."""
BEFORE, AFTER, DIFFERS, WRONG = range(4)


class Column(Struct, frozen=True):
    """One setting of one strategy."""

    strategy: str
    setting: str
    parameters: ParameterValues


class Trial(Struct, frozen=True, kw_only=True):
    policy: bytes
    protocol: Protocol
    questions: Sequence[Question]
    settings: Sequence[Setting]
    leading: bool
    """Whether it begins with the featured setting, and so also replays the fixed strategies."""
    passes: int
    """Over the questions, by each router."""
    routers: int
    depth: int
    """The most samples of the reference that a request can be given."""
    arms: Sequence[str]
    strategies: Mapping[str, Strategy]
    episodes: bool

    @property
    def repeats(self) -> int:
        return self.routers * self.passes


class Scores(Struct, frozen=True):
    """By question, and then by setting."""

    means: Floats
    """The bench's `COLUMNS`."""
    tokens: NDArray[np.float32]
    """By repeat."""


class Conduct(Struct, frozen=True):
    """How the featured setting treated one question, over its repeats."""

    forecasts: list[tuple[float, float, float, float]] = []
    """Difficulty BEFORE and AFTER sampling, and whether an unseen sample DIFFERS or is WRONG."""
    gated: Counter[str] = msgspec.field(default_factory=Counter)
    """Why the router did not compare samples."""
    called: Counter[int] = msgspec.field(default_factory=Counter)
    answered: Counter[int] = msgspec.field(default_factory=Counter)
    """Both are by tier. An audit calls every tier, so it does not count in `called`."""


class TrialResult(Struct, frozen=True):
    served: Scores
    fixed: Scores | None
    conduct: list[Conduct]
    by_repeat: Floats
    """The featured setting's `COLUMNS`, summed over the questions."""
    lines: bytes
    """The policy's episodes as JSON, if they were asked for."""


@rare_collections()
def run_trial(trial: Trial, tick: Callable[[int], None] = lambda _: None) -> TrialResult:
    """`tick` is told of each further count of episodes."""
    policy, questions = decode_policy(trial.policy, "the policy"), trial.questions
    queries = queries_for(questions, policy, trial.protocol.routing(trial.settings[0], 1))
    most = (
        (trial.protocol.max_samples or RoutingSettings.max_samples)
        if questions[0].is_cascade
        else trial.depth
    )
    routers = [Traffic(policy, trial.protocol, setting, most, trial.passes) for setting in trial.settings]
    rivals = list(fixed_strategies(trial)) if trial.leading else []
    served, fixed = (_empty(trial, len(own)) for own in (routers, rivals))
    watcher, lines, step = _Watcher(policy, questions), [], max(1, BLOCK // len(questions))
    by_repeat = np.zeros((trial.repeats, len(COLUMNS)))
    for first in range(0, trial.repeats, step):
        count = min(step, trial.repeats - first)
        bench = Bench(questions, count, orders=permutations(questions, count, first=first, hold_out=True))
        for place, (setting, router) in enumerate(zip(trial.settings, routers, strict=True)):
            table, written = np.empty((len(bench.permutations), len(COLUMNS))), {}
            for row, plan, episode in router.serve(bench, queries):
                table[row] = bench.row(row, episode)
                if trial.leading and place == 0:
                    watcher.watch(row // count, bench.permutations[row], plan, episode)
                if trial.episodes:
                    written[row] = _line(setting, questions[row // count], bench.permutations[row], episode)
            _add(served, place, first, block := table.reshape(len(questions), count, -1))
            if trial.leading and place == 0:
                by_repeat[first : first + count] = block.sum(axis=0)
            lines += [written[row] for row in sorted(written)]
            tick(len(table))
        for place, (_, score) in enumerate(rivals):
            _add(fixed, place, first, score(bench))
    return TrialResult(served, fixed if trial.leading else None, watcher.conduct, by_repeat, b"".join(lines))


def fixed_strategies(trial: Trial) -> Iterator[tuple[Column, Callable[[Bench], Floats]]]:
    """The rivals, each with the way to score it. The first is one sample of the reference."""
    budget, tiers = trial.protocol.budget, trial.questions[0].context.tiers
    limits, own = Limits(budget=budget), baselines(trial.depth)[: None if trial.depth > 1 else 1]
    for name, given in own:
        label = ", ".join(f"{key} {value}" for key, value in given.items() if key != "wait")
        yield (
            Column(name, label or "samples 1", {**given}),
            partial(Bench.baseline, baseline=(name, given), budget=budget),
        )
    for place, tier in enumerate(tiers if len(tiers) > 1 else ()):
        yield Column(TIER, tier.name, {"tier": tier.name}), partial(Bench.tier, place=place, limits=limits)
    taken = {AUTO, BEST, SINGLE, TIER, *(name for name, _ in own)}
    for arm in trial.arms:
        name = arm.partition(":")[0]
        column = Column(f"recorded {name}" if name in taken else name, arm, {"arm": arm})
        yield column, partial(Bench.recorded, arm=arm, budget=budget)
    taken |= {arm.partition(":")[0] for arm in trial.arms}
    for name, strategy in trial.strategies.items():
        column = Column(f"custom {name}" if name in taken else name, name, {"custom": name})
        yield column, partial(Bench.play, strategy=strategy, limits=limits)


class _Watcher:
    def __init__(self, policy: Policy, questions: Sequence[Question]) -> None:
        self.conduct = [Conduct() for _ in questions]
        self._policy, self._questions = policy, questions
        self._known: dict[int, tuple[float, list[float]]] = {}

    def watch(self, number: int, permutation: Permutation, plan: Plan, episode: Episode) -> None:
        question, own, calls = self._questions[number], self.conduct[number], episode.ledger.calls
        tiers, chosen = len(question.by_tier), result_of(episode)[-1]
        trail = episode.outcome.trail if episode.outcome else None  # The ledger has its audit's calls too.
        made = calls if trail is None else trail.calls.values()
        own.called.update({call.spec.tier % tiers for call in made if call.spec.arm is None})
        if chosen >= 0:
            own.answered[calls[chosen].spec.tier % tiers] += 1
        if reason := gate_reason(plan, episode):
            own.gated[reason] += 1
        if question.is_cascade:
            return
        if number not in self._known:
            self._known[number] = self._policy.difficulty(question.context), agreement_with_others(question)
        (before, agreement), last = self._known[number], (permutation.held_out or permutation.order)[-1]
        after = episode.outcome.difficulty if episode.outcome else None
        if after is None or (not permutation.held_out and len(calls) == len(permutation.order)):
            after = math.nan  # It saw the very sample that it would be tested on.
        wrong = float(not question.correct[last]) if question.labelled else math.nan
        own.forecasts.append((before, after, float(agreement[last] < 1), wrong))


def _empty(trial: Trial, settings: int) -> Scores:
    shape = len(trial.questions), settings
    return Scores(np.zeros((*shape, len(COLUMNS))), np.zeros((*shape, trial.repeats), np.float32))


def _add(scores: Scores, place: int, first: int, block: Floats) -> None:
    scores.means[:, place] += block.sum(axis=1) / scores.tokens.shape[-1]
    scores.tokens[:, place, first : first + block.shape[1]] = block[..., TOKENS]


def _line(setting: Setting, question: Question, permutation: Permutation, episode: Episode) -> bytes:
    made, chosen = episode.ledger.calls, result_of(episode)[-1]
    calls = [
        (call.spec.arm or permutation.received(made, call.index), call.start, call.tokens) for call in made
    ]
    line = {
        "setting": setting.name,
        "model": question.model,
        "dataset": question.dataset,
        "id": question.record.id,
        "repeat": permutation.repeat,
        "calls": calls,
        "chosen": None if chosen < 0 else calls[chosen][0],
    }
    return msgspec.json.encode(line) + b"\n"
