"""The learning loop, run over traces in place of traffic."""

from collections import defaultdict, deque
from collections.abc import Sequence
from random import Random

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from thinkrate.estimators.stats.frontier import Floats
from thinkrate.policies.bandit.arms import Arm
from thinkrate.policies.bandit.selection import EXPLORE, Bandit, BanditReport
from thinkrate.policies.bandit.state import EPOCH_REQUESTS, Update, expired
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.router.learning.bandit.rewards import (
    ServedRequest,
    audit_update,
    feedback_update,
    request_update,
)
from thinkrate.router.offline.simulation.arm_table import RIGHT, ArmTable

MODEL = "simulated"
REFRESH = 100
"""Requests served on one snapshot."""
MARKS = 25


class Conditions(Struct, frozen=True, kw_only=True):
    requests: int = 10_000
    feedback: float = 0.2
    """The share of requests that get feedback."""
    delay: int = 0
    """How many requests later it arrives."""
    noise: float = 0.0
    """The share of it that is wrong."""
    answers: bool = False
    """Whether it names the right answer, in place of a reward."""
    audits: float = 0.0
    """The share of requests that are audited."""
    explore: float = EXPLORE


class Phase(Struct, frozen=True):
    """A run of requests from one workload. Every learner given the same phase meets the same luck."""

    table: ArmTable
    permutations: NDArray[np.int64]
    rewarded: NDArray[np.bool_]
    misjudged: NDArray[np.bool_]
    audited: NDArray[np.bool_]

    def utilities(self, arms: Sequence[Arm], weights: CostWeights) -> Floats:
        """Each arm's expected utility, by request."""
        by_question = np.column_stack([self.table.utility(arm, weights) for arm in arms])
        return by_question[self.permutations // self.table.repeats]


class SimulatedRun(Struct, frozen=True):
    shares: Floats
    """Each arm's probability, by request."""
    audit_cost: Floats
    """The price of the tokens that an audit added, by request."""
    state: dict[str, float]


class RegretSummary(Struct, frozen=True):
    """Regret against the best fixed arm, over several streams."""

    marks: list[int]
    learning_curve: list[float]
    frozen_curve: list[float]
    """Regret summed up to each mark."""
    learning: tuple[float, float | None]
    frozen: tuple[float, float | None]
    """Regret on the mean request, and its margin."""
    audits: float
    best: list[str]
    """The best arm in each phase."""
    report: BanditReport


def summarise(
    tables: Sequence[ArmTable], arms: Sequence[Arm], weights: CostWeights, conditions: Conditions, seeds: int
) -> RegretSummary:
    marks = np.linspace(0, conditions.requests, MARKS + 1)[1:].astype(int)
    curves, audits = np.zeros((2, seeds, MARKS)), 0.0
    for seed in range(seeds):
        phases = stream(tables, conditions, seed)
        regret, run = regrets(phases, arms, weights), simulate(phases, arms, weights, conditions, seed)
        learning = (run.shares * regret).sum(axis=1) + run.audit_cost
        curves[:, seed] = np.cumsum([learning, regret[:, 0]], axis=1)[:, marks - 1]
        audits += float(run.audit_cost.mean()) / seeds
    means = curves[:, :, -1] / conditions.requests
    return RegretSummary(
        marks.tolist(),
        curves[0].mean(axis=0).tolist(),
        curves[1].mean(axis=0).tolist(),
        mean_and_margin(means[0]),
        mean_and_margin(means[1]),
        audits,
        [arms[int(np.argmax([table.utility(arm, weights).mean() for arm in arms]))].name for table in tables],
        Bandit(tables[0].policy, arms, run.state, conditions.explore).report(MODEL, weights),
    )


def mean_and_margin(values: Floats) -> tuple[float, float | None]:
    """Half the width of Student's 95% interval, which one value does not have."""
    from scipy import stats

    margin = float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)) if len(values) > 1 else None
    return float(values.mean()), margin


def stream(tables: Sequence[ArmTable], conditions: Conditions, seed: int) -> list[Phase]:
    """Draw requests with replacement, from each table in turn for an equal part of the stream."""
    rng, phases = np.random.default_rng(seed), []
    for place, table in enumerate(tables):
        count = len(range(place, conditions.requests, len(tables)))
        permutations = rng.integers(len(table.typical), size=count)
        rewarded, misjudged, audited = (
            rng.random(count) < share for share in (conditions.feedback, conditions.noise, conditions.audits)
        )
        phases.append(Phase(table, permutations, rewarded, misjudged, audited))
    return phases


def regrets(phases: Sequence[Phase], arms: Sequence[Arm], weights: CostWeights) -> Floats:
    """By request, what each arm gives up against the arm that is best over the request's whole phase."""
    utilities = [phase.utilities(arms, weights) for phase in phases]
    return np.vstack([each[:, [each.sum(axis=0).argmax()]] - each for each in utilities])


def simulate(
    phases: Sequence[Phase], arms: Sequence[Arm], weights: CostWeights, conditions: Conditions, seed: int
) -> SimulatedRun:
    """Serve every request by the bandit. All phases are one model to it, so a change comes unannounced."""
    rng, policy = Random(seed), phases[0].table.policy
    state: defaultdict[str, float] = defaultdict(float)
    bandit = Bandit(policy, arms, state, conditions.explore)
    awaited: deque[tuple[int, Update]] = deque()
    shares: list[list[float]] = []
    audit_cost: list[float] = []

    pending: defaultdict[tuple[str, str], float] = defaultdict(float)

    def learn(update: Update) -> None:
        for place, value in update.items():
            pending[place] += value

    def refreshed() -> Bandit:
        for key, value in bandit.increments(MODEL, pending).items():
            state[key] += value
        pending.clear()
        for key in expired(state) if len(shares) % EPOCH_REQUESTS == 0 else ():
            del state[key]
        return bandit.updated(state)

    for phase in phases:
        table = phase.table
        runs = {arm.name: table.runs(arm, weights) for arm in arms}
        for row, rewarded, misjudged, audited in zip(
            phase.permutations.tolist(), phase.rewarded, phase.misjudged, phase.audited.tolist(), strict=True
        ):
            draw = bandit.choose(MODEL, float(table.difficulty[row // table.repeats]), weights, rng)
            shares.append([draw.shares.get(name, 0.0) for name in runs])
            played, added = table.played(row, runs[draw.arm], draw), 0
            learn(request_update(played))
            if audited:
                played, added = table.audited(row, played)
                learn(audit_update(played, policy, arms))
            audit_cost.append(weights.price * added / played.typical)
            if rewarded:
                feedback = _feedback(played, bool(runs[draw.arm].right[row]), misjudged, conditions.answers)
                awaited.append((len(shares) + conditions.delay, feedback_update(played, feedback)))
            while awaited and awaited[0][0] <= len(shares):
                learn(awaited.popleft()[1])
            if len(shares) % REFRESH == 0:
                bandit = refreshed()
    refreshed()
    return SimulatedRun(np.array(shares), np.array(audit_cost), dict(state))


def _feedback(played: ServedRequest, right: bool, misjudged: bool, answers: bool) -> float | str:
    if not answers:
        return float(right != misjudged)
    if not misjudged:
        return RIGHT
    return "another answer" if right else played.answer or "another answer"
