"""Replies that cannot be compared: only feedback can show that a cheaper tier serves them as well."""

from collections.abc import Collection
from math import log
from random import Random

from msgspec import Struct

from thinkrate.policies.cascade.standards import RISK, Standard

TRIED = 0.1
"""The share of requests that go to the tier on trial, and to the reference once another is trusted."""
FEWEST, MEMORY, RECENT = 30, 4000, 100


class Rewards(Struct, array_like=True):
    """Of one tier. Old ones fade."""

    count: int = 0
    mean: float = 0.0
    square: float = 0.0
    recent: float = 0.0

    def add(self, reward: float) -> None:
        self.count = min(self.count + 1, MEMORY)
        self.mean += (reward - self.mean) / self.count
        self.square += (reward**2 - self.square) / self.count
        self.recent += (reward - self.recent) / min(self.count, RECENT)

    @property
    def spread(self) -> float:
        """The variance of one reward, which a short run of equal ones does not show to be 0."""
        return max(self.square - self.mean**2, 0.0) + 1 / self.count


class Ratings(Struct):
    rewards: dict[int, Rewards] = {}
    """By tier."""

    def add(self, tier: int, reward: float) -> None:
        """A tier whose rewards have fallen starts again with no evidence."""
        own = self.rewards.setdefault(tier, Rewards())
        own.add(reward)
        if own.mean - own.recent > 4.5 * (own.spread / (2 * RECENT)) ** 0.5:
            self.rewards[tier] = Rewards()

    def standing(self, standard: Standard, reference: int, barred: Collection[int]) -> tuple[int, int | None]:
        """The cheapest tier that is trusted, and the next below it that is still worth a trial."""
        trusted, open_ = reference, []
        for tier in reversed([tier for tier in range(reference) if tier not in barred]):
            own, base = self.rewards.get(tier, Rewards()), self.rewards.get(reference, Rewards())
            if min(own.count, base.count) < FEWEST:
                open_.append(tier)
                continue
            gap, variance = own.mean - base.mean, own.spread / own.count + base.spread / base.count
            if standard.earned(gap, variance, 1 / own.count):
                trusted, open_ = tier, []
            elif standard.evidence(gap, variance) > log(RISK) and own.count < MEMORY:
                open_.append(tier)
        return trusted, next(iter(open_), None)

    def draw(self, standard: Standard, reference: int, barred: Collection[int], random: Random | None) -> int:
        """The tier for one request. With no `random`, it is the trusted one."""
        trusted, tried = self.standing(standard, reference, barred)
        draw = 1.0 if random is None else random.random()
        if draw < TRIED:
            return reference
        return tried if tried is not None and draw < 2 * TRIED else trusted
