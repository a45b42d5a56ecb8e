"""Stock bandits on the streams that the simulator draws: the same arms, luck and update schedule.

Each is given one help that it would not have out of the box: rewards are centred on their running mean.
"""

from collections.abc import Sequence

import numpy as np
from mabwiser.mab import MAB, LearningPolicy
from vowpalwabbit import Workspace

from thinkrate.policies.bandit.arms import Arm
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.router.offline.simulation.run import REFRESH, Conditions, Phase


class Thompson:
    """Gaussian Thompson sampling, with a spread far below the rewards' own, which suits these streams."""

    def __init__(self, arms: int, seed: int, spread: float = 0.05) -> None:
        self.spread, self.rng = spread, np.random.default_rng(seed)
        self.counts, self.sums = np.ones(arms), np.zeros(arms)

    def shares(self, count):
        drawn = self.rng.normal(
            self.sums / self.counts, self.spread / np.sqrt(self.counts), (count, len(self.sums))
        )
        return np.eye(len(self.sums))[drawn.argmax(axis=1)]

    def learn(self, arms, chances, utilities):
        np.add.at(self.counts, arms, 1)
        np.add.at(self.sums, arms, utilities)


class Mabwiser:
    def __init__(self, arms: int, seed: int, alpha: float = 0.05) -> None:
        self.arms = list(range(arms))
        self.bandit = MAB(self.arms, LearningPolicy.UCB1(alpha), seed=seed)
        self.bandit.fit(self.arms, [0.0] * arms)

    def shares(self, count):
        return np.eye(len(self.arms))[[self.bandit.predict()] * count]

    def learn(self, arms, chances, utilities):
        if len(arms):
            self.bandit.partial_fit(arms, utilities)


class VowpalWabbit:
    def __init__(self, arms: int, seed: int) -> None:
        self.arms = arms
        self.model = Workspace(
            f"--cb_explore_adf --quiet --random_seed {seed} --squarecb --gamma_scale 100 -l 0.2"
        )

    def shares(self, count):
        shares = np.array(self.model.predict(self._example()))
        return np.tile(shares / shares.sum(), (count, 1))

    def learn(self, arms, chances, utilities):
        for arm, chance, utility in zip(arms, chances, utilities, strict=True):
            self.model.learn(self._example(arm, f"0:{-utility}:{chance}"))

    def _example(self, played=None, label=""):
        return [f"{label if arm == played else ''} |a a{arm}" for arm in range(self.arms)]


STOCK = {"Thompson sampling": Thompson, "MABWiser UCB1": Mabwiser, "Vowpal Wabbit SquareCB": VowpalWabbit}


def learner_for(make, arms: Sequence[Arm]):
    def play(phases: Sequence[Phase], weights: CostWeights, _: Conditions, seed: int):
        """Each arm's probability, by request."""
        rng, learner, played, seen = np.random.default_rng(seed), make(len(arms), seed), [], []
        for phase in phases:
            runs, typical = [phase.table.runs(arm, weights) for arm in arms], phase.table.typical
            worth = np.column_stack(
                [r.right - (weights.price * r.tokens + weights.wait_price * r.wait) / typical for r in runs]
            )[phase.permutations]
            for first in range(0, len(worth), REFRESH):
                batch = np.arange(first, min(first + REFRESH, len(worth)))
                shares = learner.shares(len(batch))
                drawn = (shares.cumsum(axis=1) > rng.random((len(batch), 1))).argmax(axis=1)
                (rated,) = phase.rewarded[batch].nonzero()
                utilities = worth[batch[rated], drawn[rated]]
                seen += utilities.tolist()
                learner.learn(drawn[rated], shares[rated, drawn[rated]], utilities - np.mean(seen or 0))
                played.append(shares)
        return np.vstack(played)

    return play
