"""A bandit over each task's depth, as one immutable snapshot of what has been learned."""

from collections.abc import Mapping, Sequence
from random import Random

from msgspec import Struct, field

from thinkrate.policies.bandit import state as sums
from thinkrate.policies.bandit.arms import AUTO, Arm
from thinkrate.policies.bandit.history import DecayedSums
from thinkrate.policies.bandit.posterior import (
    NO_LEAD,
    Advantage,
    Normal,
    exchange,
    lead,
    mean_of,
    rewarded_lead,
)
from thinkrate.policies.bandit.recorded import Favoured
from thinkrate.policies.bandit.state import ANY, Update, context_parts, price_bucket, setting
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.policies.policy import Policy

EXPLORE = 0.2
"""The most traffic that goes to arms other than the one that looks best."""
EXPLORE_COST = 0.0001
"""The utility that trying one arm may be expected to lose on the mean request."""
MIN_EVIDENCE = 10
"""Rewards, or their worth in audits, below which every request gets `auto`."""
CAUTION = 0.75
"""Standard errors by which an arm must beat `auto` to take its place."""
FULL_EXPLORING = 4
"""One arm gets at most this part of the exploring."""
REMEMBERED = 4096
"""The most sets of estimates that a snapshot holds."""


class Draw(Struct, frozen=True, omit_defaults=True):
    """The bandit's decision on one request, as it is logged."""

    arm: str
    shares: dict[str, float]
    """Every arm's probability of being drawn. An arm that is absent had none."""
    weights: CostWeights = field(name="knob")
    difficulty: float
    samples: int | None = None
    """The request's own cap on samples."""


class ArmStanding(Struct, frozen=True):
    """An arm against `auto` at the asked price. Tokens are its own, in typical samples."""

    arm: str
    share: float
    accuracy: float
    tokens: float
    utility: float
    error: float
    """The standard error of `utility`."""


class BanditReport(Struct, frozen=True):
    arms: list[ArmStanding]
    learned: ArmStanding
    """All the arms at their shares, against the frozen policy, which is `auto`."""
    exchange: float
    """The accuracy gained for each unit of agreement with a deep vote."""
    requests: float
    audits: float
    rewards: float
    """The three counts are discounted by age."""


_ONLY_AUTO = {AUTO: 1.0}
_NOTHING = DecayedSums({})


class Bandit:
    """A `context` is what `state.context_of` names."""

    def __init__(
        self, policy: Policy, arms: Sequence[Arm], state: Mapping[str, float], explore: float = EXPLORE
    ) -> None:
        self.policy, self.explore = policy, explore
        self.arms = {arm.name: arm for arm in arms}
        histories = sums.histories(state)
        whole = {
            name: DecayedSums(history) for name, history in histories.items() if not context_parts(name)[2]
        }
        self._memories = {
            name: whole.get(name) or DecayedSums(history, whole.get(context_parts(name)[0]))
            for name, history in histories.items()
        }
        self._needs = {arm.name: arm.samples for arm in arms}
        self._known: dict[tuple[object, ...], dict[str, float]] = {}

    def updated(self, state: Mapping[str, float]) -> "Bandit":
        return Bandit(self.policy, list(self.arms.values()), state, self.explore)

    @property
    def contexts(self) -> list[str]:
        """The best known first."""
        return sorted(self._memories, key=lambda name: (-self._memories[name].evidence, name))

    def choose(
        self,
        context: str,
        difficulty: float,
        weights: CostWeights,
        rng: Random,
        samples: int | None = None,
        barred: frozenset[str] = frozenset(),
    ) -> Draw:
        """`samples` is the request's cap, and `barred` names arms that it cannot run."""
        shares = self._shares_in(context, weights, samples, barred)
        return Draw(_drawn(shares, rng), shares, weights, difficulty, samples)

    def choose_recorded(
        self, context: str, difficulty: float, weights: CostWeights, rng: Random, favoured: Favoured
    ) -> Draw:
        """Between a recorded arm and `auto`, on a prompt of the kind on which recordings favour that arm."""
        memory, shares = self._memory(context), {favoured.name: 1.0}
        if memory.evidence >= MIN_EVIDENCE:
            plain = rewarded_lead(memory, favoured.rival, favoured.name, weights, -favoured.advantage)
            shares = _shares({favoured.name: NO_LEAD.utility, favoured.rival: plain.utility}, self.explore)
        return Draw(_drawn(shares, rng), shares, weights, difficulty)

    def increments(self, context: str, update: Update) -> dict[str, float]:
        """What to add to the state so that it holds this update."""
        return sums.increments(context, self._memories.get(context, _NOTHING).epoch, update)

    def report(self, context: str, weights: CostWeights) -> BanditReport:
        memory, shares = self._memory(context), self._shares_in(context, weights)
        usual = mean_of(memory, setting(AUTO, weights), "tokens", 1)
        arms = [
            ArmStanding(
                name,
                shares.get(name, 0.0),
                utility.mean + own.cost,
                usual + own.tokens,
                utility.mean,
                utility.error,
            )
            for name, own in self._leads(memory, weights, list(self.arms)).items()
            for utility in [own.utility]
        ]
        means = (
            sum(arm.share * getattr(arm, name) for arm in arms)
            for name in ("accuracy", "tokens", "utility", "error")
        )
        counts = (memory.total(ANY, name) for name in ("requests", "audited", "feedback"))
        return BanditReport(arms, ArmStanding("learned", 1.0, *means), exchange(memory).mean, *counts)

    def _memory(self, context: str) -> DecayedSums:
        return self._memories.get(context) or self._memories.get(context_parts(context)[0], _NOTHING)

    def _leads(self, memory: DecayedSums, weights: CostWeights, names: Sequence[str]) -> dict[str, Advantage]:
        return {name: NO_LEAD if name == AUTO else lead(memory, self.arms[name], weights) for name in names}

    def _shares_in(
        self,
        context: str,
        weights: CostWeights,
        samples: int | None = None,
        barred: frozenset[str] = frozenset(),
    ) -> dict[str, float]:
        """Prices within 9% count as one."""
        memory = self._memory(context)
        if memory.evidence < MIN_EVIDENCE:
            return _ONLY_AUTO
        asked = (memory, price_bucket(weights.price, 8), price_bucket(weights.wait_price, 8), samples, barred)
        if asked not in self._known:
            if len(self._known) >= REMEMBERED:
                self._known.clear()
            allowed = [
                name
                for name, need in self._needs.items()
                if name == AUTO or (name not in barred and need <= (samples or need))
            ]
            utilities = {name: own.utility for name, own in self._leads(memory, weights, allowed).items()}
            self._known[asked] = _shares(utilities, self.explore)
        return self._known[asked]


def _shares(utilities: Mapping[str, Normal], explore: float) -> dict[str, float]:
    """The best arm gets the traffic, less a little for each other: the less, the more it is sure to lose."""
    best = max(utilities, key=lambda name: utilities[name].mean - CAUTION * utilities[name].error)
    most, shares = explore / max(FULL_EXPLORING, len(utilities) - 1), {}
    for name, own in utilities.items():
        if name != best and most:
            loss = utilities[best].mean - own.mean
            shares[name] = most if most * loss <= EXPLORE_COST else EXPLORE_COST / loss
    return {best: 1 - sum(shares.values())} | shares


def _drawn(shares: Mapping[str, float], rng: Random) -> str:
    return rng.choices(list(shares), list(shares.values()))[0] if len(shares) > 1 else next(iter(shares))
