"""The routes that a task may take: each chain of cheap tiers at each price, and each tier alone."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf

import numpy as np
from msgspec import Struct

from thinkrate.estimators.stats.frontier import Floats
from thinkrate.estimators.stats.interval import Interval
from thinkrate.estimators.stats.regression import Pairs
from thinkrate.estimators.tiers.fitting import Called, Stops
from thinkrate.estimators.tiers.rows import FAILED, UNREAD
from thinkrate.estimators.tiers.table import Flags, Places, Table
from thinkrate.policies.guard.losses import Losses

ENTERING = 0.02
"""What trying the cheap tiers is presumed to save, so that a few unlucky rows do not shut prompts out."""
PRICES = np.geomspace(0.004, 0.8, 18).tolist()
"""The risk of a changed answer that the cost of one call to the reference must remove."""
ANY_RISK = 1.0
SELDOM = 0.15
"""Where a slot's answer is returned less often than this, the next one starts without waiting for it."""


class TierArm(Struct, frozen=True, array_like=True):
    slots: tuple[int, ...]
    """The cheap slots to ask in turn. The reference comes after them."""
    limits: tuple[float, ...]
    """After each, the most risk at which to stop."""
    entry: float = ANY_RISK
    """A prompt whose own risk is above this goes straight to the reference."""
    together: int = 1
    """How many of the slots start at once."""

    @classmethod
    def ladder(cls, *slots: int) -> "TierArm":
        """The first usable reply is returned."""
        return cls(slots, (ANY_RISK,) * len(slots))

    @property
    def is_lone(self) -> bool:
        return self == TierArm.ladder(self.slots[0])


class Play(Struct, frozen=True):
    """What comes of each row under one arm."""

    arm: TierArm
    chosen: Places
    called: Flags
    costs: Floats


class Choice(Struct, frozen=True):
    """An arm that the guard allows. Its figures are of the kinds that it serves, with 95% intervals."""

    arm: TierArm
    kinds: frozenset[str]
    cost: Interval
    """As a share of the reference's."""
    gap: Interval
    """Its accuracy less the reference's, from -1 to 1."""
    changed: Interval
    """The share of its answers that are not the reference's."""
    cheap: float
    """The share that cheap tiers write."""
    accuracy: float
    """Of those."""
    calls: list[float]
    """By slot, the share of requests on which it is called."""
    tokens: int
    """What its slots and the reference together write for the mean request."""
    coverage: float
    """The share of the task's requests that are of its kinds."""
    earned: float = 0.0
    """The cost at which its chain last passed the guard's full test."""
    spared: Pairs | None = None
    """Where a cheap tier answers: the tokens of its reply, and of the reference's."""


def priced_plays(table: Table, stops: Mapping[Called, Stops], costs: Floats) -> Iterator[Play]:
    """Each chain of slots at each price, less those that do the same as the one before."""
    for chain in filter(None, stops):
        before = None
        for price in PRICES:
            play = _priced_play(table, stops, costs, chain, price)
            if before is None or (play.called != before.called).any():
                yield (before := play)


def _priced_play(
    table: Table, stops: Mapping[Called, Stops], costs: Floats, chain: Called, price: float
) -> Play:
    """By backward induction: stop where the risk is less than what going on would risk and cost."""
    last = len(table.slots) - 1
    chosen, called = np.full(len(costs), last), np.zeros(costs.shape, bool)
    called[:, last], risks, limits, stopping = True, np.zeros(len(costs)), list[float](), list[float]()
    for depth in range(len(chain), 0, -1):
        own = stops[chain[:depth]]
        answered = own.returned != last
        onward = risks + price * (called * costs).sum(axis=1)
        limits.insert(0, _limit(own.risks, table.weights * answered * (onward - own.risks)))
        stop = answered & (own.risks <= limits[0])
        stopping.insert(0, float(table.mean(stop)))
        chosen[stop], risks[stop], called[stop] = own.returned[stop], own.risks[stop], False
        called[:, chain[depth - 1]] = True
    together = next((depth for depth, share in enumerate(stopping, 1) if share >= SELDOM), len(chain))
    called[:, list(chain[:together])] = True
    prompts = stops[()].risks
    entry = _limit(prompts, table.weights * (costs[:, last] - (called * costs).sum(axis=1) + ENTERING))
    skipped = prompts > entry
    chosen[skipped], called[skipped] = last, np.arange(last + 1) == last
    return Play(TierArm(chain, tuple(limits), entry, together), chosen, called, (called * costs).sum(axis=1))


def _limit(risks: Floats, gains: Floats) -> float:
    """The limit for which the rows with no more risk gain the most in all."""
    order = np.argsort(risks)
    totals = np.append(0.0, gains[order].cumsum())
    taken = len(totals) - 1 - int(totals[::-1].argmax())
    if taken in (0, len(risks)):
        return ANY_RISK if taken else 0.0
    return float(risks[order[taken - 1 : taken + 1]].mean())


def lone_plays(table: Table, costs: Floats, *, streamed: bool) -> list[Play]:
    """A lone tier keeps its cache. A reply that is `streamed` cannot be taken back, however bad it is."""
    plays, last = [], len(table.slots) - 1
    for slot in map(table.slots.index, dict.fromkeys(table.slots[:-1])):
        kept = table.marks[:, slot] != FAILED if streamed else table.usable[:, slot]
        called = np.zeros(costs.shape, bool)
        called[:, slot], called[:, last] = True, ~kept
        spent = table.costs[:, slot] + ~kept * costs[:, last]
        plays.append(Play(TierArm.ladder(slot), np.where(kept, slot, last), called, spent))
    return plays


def choice_of(table: Table, play: Play, kinds: frozenset[str], where: Flags, losses: Losses) -> Choice:
    weights, rows = table.weights * where, np.arange(len(where))
    cheap, size = play.chosen != len(table.slots) - 1, weights.sum()
    usual = weights @ table.costs[:, -1] + 1e-12
    cost = weights @ play.costs / usual
    spread = (weights @ (play.costs - cost * table.costs[:, -1]) ** 2) ** 0.5 / usual
    changed = Losses(table.changed[rows, play.chosen].astype(float), None, weights)
    valued = weights * cheap * (table.marks[rows, play.chosen] != UNREAD)
    accuracy = (valued @ table.right[rows, play.chosen] + 0.5) / (valued.sum() + 1)
    return Choice(
        play.arm,
        kinds,
        _interval(float(cost), float(spread), (0.0, inf)),
        _interval(-losses.mean, losses.error, (-1.0, 1.0)),
        _interval(changed.mean, changed.error, (0.0, 1.0)),
        round(float(weights @ cheap / size), 4),
        round(float(accuracy), 3),
        (weights @ play.called / size).round(4).tolist(),
        round(float(weights @ table.tokens[:, [*play.arm.slots, -1]].sum(axis=1) / size)),
        round(float(table.mean(where)), 4),
        spared=Pairs.of(table.tokens[rows, play.chosen], table.tokens[:, -1], weights * cheap),
    )


def _interval(value: float, error: float, bounds: Sequence[float]) -> Interval:
    ends = (value + side * 1.96 * error for side in (0, -1, 1))
    return Interval(*(round(float(min(max(end, bounds[0]), bounds[1])), 4) for end in ends))
