"""A contextual bandit over arms, as one immutable snapshot of what has been learned."""

import bisect
import itertools
import math
from collections.abc import Mapping, Sequence
from random import Random

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from thinkrate.policies.bandit import state as evidence
from thinkrate.policies.bandit.arms import AUTO, Arm
from thinkrate.policies.bandit.history import Floats, Memory
from thinkrate.policies.bandit.posterior import Posterior
from thinkrate.policies.bandit.state import ANY, CELLS, Update, cell_of, price_bucket
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.policies.policy import Policy

EXPLORE = 0.2
"""The most traffic that goes to arms other than the one that looks best."""
EXPLORE_COST = 0.002
"""The most utility that exploring may be expected to lose on the mean request."""
MIN_EVIDENCE = 10
"""Rewards, or their worth in audits, below which every request gets `auto`."""
CAUTION = 0.5
"""Standard errors by which an arm must beat `auto` to take its place."""
TRIAL = 1000
"""Requests within which exploring an arm should be able to change the choice."""
WORTH_TRYING = 0.001
"""The utility that such a trial must be expected to gain, for an arm to get all the exploring."""
LEAST_SHARE = 0.002
PREPARED_FOR = 20
"""Snapshots for which a choice is worked out in advance, after a request last needed it."""


class Draw(Struct, frozen=True, omit_defaults=True):
    """The bandit's decision on one request, as it is logged."""

    arm: str
    shares: dict[str, float]
    """Every arm's probability of being drawn. An arm that is absent had none."""
    weights: CostWeights = field(name="knob")
    difficulty: float
    samples: int | None = None
    """The request's own cap on samples."""


class Standing(Struct, frozen=True):
    """An arm against `auto` at the asked price. Tokens are in typical samples."""

    arm: str
    share: float
    accuracy: float
    tokens: float
    utility: float
    error: float
    """The standard error of `utility`."""


class Report(Struct, frozen=True):
    arms: list[Standing]
    drift: float
    """How many standard errors the latest traffic lies from what came before."""
    exchange: float
    """The accuracy gained for each unit of agreement with a deep vote."""
    requests: float
    audits: float
    rewards: float
    """The three counts are discounted by age."""


class _Choice(Struct, frozen=True):
    shares: dict[str, float]
    names: list[str]
    bounds: list[float]


class _Ask(Struct, frozen=True):
    """What a choice depends on, besides the request's difficulty. Prices within 9% count as one."""

    model: str
    price_buckets: tuple[int, int]
    ceiling: float | None
    allowed: tuple[bool, ...]


_ONLY_AUTO = [_Choice({AUTO: 1.0}, [AUTO], [])] * CELLS
_NOTHING = Memory({0: {}})


class Bandit:
    def __init__(
        self, policy: Policy, arms: Sequence[Arm], state: Mapping[str, float], explore: float = EXPLORE
    ) -> None:
        self.policy, self.explore = policy, explore
        self.arms = {arm.name: arm for arm in arms}
        self._memories = {model: Memory(history) for model, history in evidence.histories(state).items()}
        self._choices: dict[_Ask, list[_Choice]] = {}
        self._asked: dict[_Ask, tuple[CostWeights, int]] = {}
        self._needs = [(arm.name, arm.samples) for arm in arms[1:]]

    def updated(self, state: Mapping[str, float]) -> "Bandit":
        """The snapshot of a later state, with the choices that requests lately needed already worked out."""
        later = Bandit(self.policy, list(self.arms.values()), state, self.explore)
        for ask, (weights, age) in self._asked.copy().items():
            if age < PREPARED_FOR:
                later._asked[ask] = weights, age + 1
                later._solve(ask, weights)
        return later

    @property
    def models(self) -> list[str]:
        return sorted(self._memories)

    def choose(
        self,
        model: str,
        difficulty: float,
        weights: CostWeights,
        rng: Random,
        samples: int | None = None,
        barred: frozenset[str] = frozenset(),
    ) -> Draw:
        """`samples` is the request's cap, and `barred` names arms that it cannot run."""
        choice = self._choices_for(model, weights, samples, barred)[cell_of(difficulty)]
        arm = choice.names[bisect.bisect(choice.bounds, rng.random())]
        return Draw(arm, choice.shares, weights, difficulty, samples)

    def increments(self, model: str, update: Update) -> dict[str, float]:
        """What to add to the state so that it holds this lesson."""
        return evidence.increments(model, self._memories.get(model, _NOTHING).epoch, update)

    def report(self, model: str, weights: CostWeights) -> Report:
        memory = self._memories.get(model, _NOTHING)
        posterior = Posterior(memory, self.policy, list(self.arms.values()), weights)
        traffic, choices = posterior.traffic, self._choices_for(model, weights)
        utility, cost, tokens = (
            traffic @ each for each in (posterior.utility, posterior.cost, posterior.tokens)
        )
        errors = _errors(np.einsum("c,cadb,d->ab", traffic, posterior.covariance, traffic), 0)
        arms = [
            Standing(
                name,
                float(traffic @ [choice.shares.get(name, 0) for choice in choices]),
                float(utility[place] - utility[0] + cost[place] - cost[0]),
                float(tokens[place]),
                float(utility[place] - utility[0]),
                float(errors[place]),
            )
            for place, name in enumerate(self.arms)
        ]
        counts = (float(memory.total(name, [ANY]).sum()) for name in ("requests", "audited", "feedback"))
        return Report(arms, memory.drift, float(traffic @ posterior.exchange), *counts)

    def _choices_for(
        self,
        model: str,
        weights: CostWeights,
        samples: int | None = None,
        barred: frozenset[str] = frozenset(),
    ) -> list[_Choice]:
        if model not in self._memories:
            return _ONLY_AUTO
        allowed = (True, *[name not in barred and need <= (samples or need) for name, need in self._needs])
        ask = _Ask(
            model,
            (price_bucket(weights.price, 8), price_bucket(weights.wait_price, 8)),
            weights.ceiling,
            allowed,
        )
        self._asked[ask] = weights, 0
        return self._choices.get(ask) or self._solve(ask, weights)

    def _solve(self, ask: _Ask, weights: CostWeights) -> list[_Choice]:
        memory = self._memories.get(ask.model, _NOTHING)
        if memory.evidence < MIN_EVIDENCE:
            return _ONLY_AUTO
        posterior = Posterior(memory, self.policy, list(self.arms.values()), weights)
        shares = _shares(posterior, np.array(ask.allowed), self.explore, weights.ceiling or math.inf)
        self._choices[ask] = [self._choice(row) for row in shares.tolist()]
        return self._choices[ask]

    def _choice(self, row: list[float]) -> _Choice:
        shares = {name: share for name, share in zip(self.arms, row, strict=True) if share}
        return _Choice(shares, list(shares), list(itertools.accumulate(shares.values()))[:-1])


def _shares(posterior: Posterior, allowed: NDArray[np.bool_], explore: float, ceiling: float) -> Floats:
    """In each cell the best arm gets the traffic, less a little for arms whose trial could unseat it."""
    shares = np.zeros_like(posterior.utility)
    cells, best = np.arange(CELLS), _best(posterior, allowed, ceiling)
    for cell, utility in enumerate(posterior.utility):
        covariance = posterior.covariance[cell, :, cell]
        gaps = np.maximum(utility[best[cell]] - utility, 0)
        own = np.maximum(covariance.diagonal(), 0)
        revision = np.abs(own - covariance[best[cell]]) / np.sqrt(own + posterior.play_noise[cell] / TRIAL)
        worth = np.array(list(map(_expected_improvement, gaps, revision)))
        row = np.where(allowed, np.minimum(worth / WORTH_TRYING, 1), 0) * explore
        row[best[cell]] = 0
        shares[cell] = row / max(1, row.sum() / (explore or 1), row @ gaps / EXPLORE_COST)
    spend = posterior.tokens[cells, best]
    dearer = np.maximum(posterior.tokens - spend[:, None], 0)
    added, room = (
        posterior.traffic @ (shares * dearer).sum(axis=1),
        max(ceiling - posterior.traffic @ spend, 0),
    )
    if added > room:
        shares[dearer > 0] *= room / added
    shares[shares < LEAST_SHARE] = 0
    shares[cells, best] = 1 - shares.sum(axis=1)
    return shares


def _best(posterior: Posterior, allowed: NDArray[np.bool_], ceiling: float) -> NDArray[np.intp]:
    """Each cell's best arm. While they would overspend, the one that buys least gives way to a cheaper."""
    cells = np.arange(CELLS)
    errors = np.array([_errors(posterior.covariance[cell, :, cell], 0) for cell in cells])
    merit = np.where(allowed, posterior.utility - CAUTION * errors, -np.inf)
    best: NDArray[np.intp] = merit.argmax(axis=1)
    tokens, ceiling = posterior.tokens, max(ceiling, float(posterior.traffic @ posterior.tokens[:, 0]))
    while posterior.traffic @ tokens[cells, best] > ceiling + 1e-9:
        saved = tokens[cells, best, None] - tokens
        loss = np.where(saved > 0, (merit[cells, best, None] - merit) / np.maximum(saved, 1e-9), np.inf)
        cell, arm = np.unravel_index(loss.argmin(), loss.shape)
        best[cell] = arm
    return best


def _expected_improvement(gap: float, revision: float) -> float:
    """What choosing again would gain, once a Gaussian revision had moved an arm that trails by `gap`."""
    z = gap / max(revision, 1e-12)
    return revision * math.exp(-(z**2) / 2) / math.sqrt(math.tau) - gap * math.erfc(z / math.sqrt(2)) / 2


def _errors(covariance: Floats, against: int) -> Floats:
    """The standard error of each arm's difference from one of them."""
    variances = covariance.diagonal() + covariance[against, against] - 2 * covariance[against]
    errors: Floats = np.sqrt(np.maximum(variances, 0))
    return errors
