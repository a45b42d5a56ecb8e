"""Stock bandits on the streams that the simulator draws: the same arms, contexts, luck and update schedule.

Each is given one help that it would not have out of the box: rewards are centred on their context's
running mean. Each setting below was the best of a small grid, on other seeds than are reported.
"""

from collections.abc import Sequence

import numpy as np
from mabwiser.mab import MAB, LearningPolicy
from vowpalwabbit import Workspace

from thinkrate.policies.bandit.arms import Arm
from thinkrate.policies.bandit.history import Memory
from thinkrate.policies.bandit.posterior import REWARD_NOISE, Posterior
from thinkrate.policies.bandit.state import CELLS, cell_of
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.router.offline.simulation.run import REFRESH, Phase

CONTEXTS = np.column_stack([np.ones(CELLS), np.eye(CELLS) / 2])
"""A shared term, so that contexts learn from each other, and one for each."""


class Start:
    """Each arm's expected utility over `auto`'s, and how many rewards that belief is worth."""

    def __init__(self, phase: Phase, arms: Sequence[Arm], weights: CostWeights, informed: bool) -> None:
        posterior = Posterior(Memory({0: {}}), phase.table.policy, arms, weights)
        covariance = posterior.covariance[0, :, 0]
        variance = np.mean(covariance.diagonal() + covariance[0, 0] - 2 * covariance[0])
        self.informed = informed
        self.means = (posterior.utility[0] - posterior.utility[0, 0]) * informed
        self.weight = REWARD_NOISE / variance if informed else 1.0


class Thompson:
    """Gaussian Thompson sampling on accuracy. It learns each arm's cost from every request."""

    def __init__(self, start: Start, seed: int, spread: float = 0.05) -> None:
        self.start, self.spread, self.rng = start, spread, np.random.default_rng(seed)
        self.rewards, self.reward, self.plays, self.cost = np.zeros((4, len(start.means)))

    def shares(self, cells):
        cost = self.cost / np.maximum(self.plays, 1)
        weight = self.rewards + self.start.weight
        means = (self.reward - self.rewards * cost + self.start.weight * self.start.means) / weight
        drawn = self.rng.normal(means, self.spread / np.sqrt(weight), (len(cells), len(means)))
        return np.eye(len(means))[drawn.argmax(axis=1)]

    def learn(self, cells, arms, chances, utilities, costs, rewarded):
        np.add.at(self.plays, arms, 1)
        np.add.at(self.cost, arms, costs)
        np.add.at(self.rewards, arms[rewarded], 1)
        np.add.at(self.reward, arms[rewarded], (utilities + costs)[rewarded])


class Mabwiser:
    """LinUCB or LinTS, fitted to what the starting estimates miss."""

    def __init__(self, start: Start, seed: int, kind: str, alpha: float) -> None:
        self.means, names = start.means, list(range(len(start.means)))
        policy = getattr(LearningPolicy, kind)(alpha=alpha, l2_lambda=float(start.weight))
        self.bandit = MAB(names, policy, seed=seed)
        self.bandit.fit(names, [0.0] * len(names), np.zeros((len(names), CELLS + 1)))

    def shares(self, cells):
        scores = self.bandit.predict_expectations(CONTEXTS[cells])
        drawn = np.array([list(score.values()) for score in scores]) + self.means
        return np.eye(len(self.means))[drawn.argmax(axis=1)]

    def learn(self, cells, arms, chances, utilities, costs, rewarded):
        if rewarded.any():
            missed = utilities - self.means[arms]
            self.bandit.partial_fit(arms[rewarded], missed[rewarded], CONTEXTS[cells[rewarded]])


class VowpalWabbit:
    """Its contextual bandit with action features. A start is given as examples with no noise."""

    REHEARSALS = 30

    def __init__(self, start: Start, seed: int, options: str) -> None:
        self.arms = len(start.means)
        self.model = Workspace(f"--cb_explore_adf -q ca --quiet --random_seed {seed} {options}")
        for _ in range(self.REHEARSALS * start.informed):
            for cell, arm in np.ndindex(CELLS, self.arms):
                self.model.learn(self._example(cell, arm, f"0:{-start.means[arm]}:1"))

    def shares(self, cells):
        shares = np.array([self.model.predict(self._example(cell)) for cell in range(CELLS)])
        return (shares / shares.sum(axis=1, keepdims=True))[cells]

    def learn(self, cells, arms, chances, utilities, costs, rewarded):
        for place in rewarded.nonzero()[0]:
            label = f"0:{-utilities[place]}:{chances[place]}"
            self.model.learn(self._example(cells[place], arms[place], label))

    def _example(self, cell, played=None, label=""):
        return [f"shared |c c{cell}", *(f"{label if a == played else ''} |a a{a}" for a in range(self.arms))]


STOCK = {
    "Thompson sampling": Thompson,
    "MABWiser LinUCB": lambda start, seed: Mabwiser(start, seed, "LinUCB", 0.05),
    "MABWiser LinTS": lambda start, seed: Mabwiser(start, seed, "LinTS", 0.02),
    "Vowpal Wabbit SquareCB": lambda start, seed: VowpalWabbit(
        start, seed, "--squarecb --gamma_scale 100 -l 0.2"
    ),
}


def play(learner, phase: Phase, arms: Sequence[Arm], weights: CostWeights, seed: int):
    """Each arm's probability, by request."""
    rng, table = np.random.default_rng(seed), phase.table
    runs = [table.runs(arm, weights) for arm in arms]
    right = np.column_stack([each.right[phase.permutations] for each in runs])
    cost = np.column_stack(
        [weights.price * (each.tokens / table.typical)[phase.permutations] for each in runs]
    )
    contexts = np.array([cell_of(difficulty) for difficulty in table.difficulty])[
        phase.permutations // table.repeats
    ]
    (seen, total), played = np.zeros((2, CELLS)), []
    for first in range(0, len(contexts), REFRESH):
        batch = np.arange(first, min(first + REFRESH, len(contexts)))
        cells, rewarded = contexts[batch], phase.rewarded[batch]
        shares = learner.shares(cells)
        drawn = (shares.cumsum(axis=1) > rng.random((len(batch), 1))).argmax(axis=1)
        utilities = right[batch, drawn] - cost[batch, drawn]
        np.add.at(seen, cells[rewarded], 1)
        np.add.at(total, cells[rewarded], utilities[rewarded])
        centred = utilities - (total / np.maximum(seen, 1))[cells]
        learner.learn(
            cells, drawn, shares[np.arange(len(batch)), drawn], centred, cost[batch, drawn], rewarded
        )
        played.append(shares)
    return np.vstack(played)
