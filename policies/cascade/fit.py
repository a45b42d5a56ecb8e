"""From a table of audited questions to the routes that each effort may take."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from msgspec import Struct

from thinkrate.estimators.stats.frontier import Floats
from thinkrate.estimators.stats.interval import Interval
from thinkrate.estimators.tiers.routes import Route
from thinkrate.estimators.tiers.search import Search
from thinkrate.estimators.tiers.table import Places, Table
from thinkrate.policies.cascade.standards import STANDARDS, Standard, Z

KEPT = 0.85
"""A route that costs at least this share of a trusted one is the same move down, and not a further one."""
CALIBRATING = 50
"""Rated questions from which a confidence rests on labels."""
LABELLED = 0.8
"""The share of the questions that must be rated before the gaps do."""
SHARES = (0.25, 0.5, 0.75)
"""In which traffic may be divided between two routes."""
LEAST_MERIT = 0.03
Z_95 = 1.96


class RouteEstimate(Struct, frozen=True):
    """With 95% intervals."""

    cost: Interval
    """As a share of the reference's."""
    gap: Interval
    """Its accuracy less the reference's, from -1 to 1."""
    differs: Interval
    """The share of its answers that are not the reference's."""


EVEN = RouteEstimate(Interval(1.0, 1.0, 1.0), Interval(0.0, 0.0, 0.0), Interval(0.0, 0.0, 0.0))


class Trusted(Struct, frozen=True):
    route: Route
    share: float
    """Of the requests."""
    estimate: RouteEstimate
    calls: list[float]
    """By slot, the share of its requests on which it is called."""


class RouteChoice(Struct, frozen=True):
    routes: Sequence[Trusted] = ()
    """The cheapest first. The requests that they leave go to the reference."""
    estimate: RouteEstimate = EVEN
    hope: float = 0.0
    """The cost of the cheapest route that more evidence may yet allow."""

    def draw(self, chance: float) -> Route | None:
        for each in self.routes:
            if (chance := chance - each.share) < 0:
                return each.route
        return None


class Fit(Struct, frozen=True):
    choices: dict[str, RouteChoice]
    """By effort."""
    alone: list[RouteEstimate]
    """Each slot with no other."""
    elections: Route
    """Which answer is likeliest, and how likely, once every slot has been called."""
    accuracy: float
    """The reference's."""
    labelled: bool
    modelled: bool


class _Results:
    """What some routes give, by question and route. The reference alone is added as the last."""

    def __init__(self, table: Table, chosen: Places, costs: Floats) -> None:
        chosen = np.column_stack([chosen, np.full(len(chosen), len(table.slots) - 1)])
        self.costs = np.column_stack([costs, table.costs[:, -1]])
        self.gaps = np.column_stack([table.gaps(each) for each in chosen.T])
        self.differs = np.take_along_axis(table.differs, chosen, axis=1)
        sizes = abs(self.gaps)
        self.steps: Floats = ((sizes**3).sum(axis=0) + 0.3) / ((sizes**2).sum(axis=0) + 0.3) / len(sizes)
        """How far a typical gain or loss moves the mean gap."""
        self.each: Floats = np.eye(chosen.shape[1])
        self._means, self._covariance = (self.costs.mean(axis=0), self.gaps.mean(axis=0)), np.cov(self.gaps.T)

    def of(self, mixes: Floats) -> tuple[Floats, Floats, Floats]:
        """The mean cost, the mean gap and its variance, where traffic is divided as each row says.

        One loss is added to the variance, since a few questions with none do not show that there are none.
        """
        count = len(self.gaps)
        spread = (mixes @ self._covariance * mixes).sum(axis=1) + (1 - mixes[:, -1]) ** 2 / count
        return mixes @ self._means[0], mixes @ self._means[1], spread / count

    def estimate(self, mix: Floats) -> RouteEstimate:
        (cost,), (gap,), (variance,) = self.of(mix[None])
        count, differs = len(self.gaps), float(self.differs.mean(axis=0) @ mix)
        return RouteEstimate(
            _interval(cost, (self.costs @ mix - cost * self.costs[:, -1]).var() / count, 0.0, np.inf),
            _interval(gap, variance, -1.0, 1.0),
            _interval(differs, (differs * (1 - differs) + 1 / count) / count, 0.0, 1.0),
        )


def fit(table: Table, before: Fit | None, *, sequential: bool) -> Fit:
    search, slots = Search(table), np.arange(len(table.slots))
    results, choices = _Results(table, search.chosen, search.costs), {}
    for effort, standard in STANDARDS.items():
        held = () if before is None else before.choices[effort].routes
        trusted = KEPT * held[0].estimate.cost.value if held else np.inf
        choices[effort] = _choose(table, search, results, standard, trusted if sequential else 0.0)
    alone = _Results(table, np.tile(slots[:-1], (len(table.kinds), 1)), table.costs[:, :-1])
    return Fit(
        choices,
        [*map(alone.estimate, alone.each[:-1]), EVEN],
        search.election(tuple(slots.tolist())),
        round(float(table.right[:, -1].mean()), 3),
        bool(table.rated.sum() >= CALIBRATING),
        table.modelled,
    )


def _choose(
    table: Table, search: Search, results: _Results, standard: Standard, trusted: float
) -> RouteChoice:
    """Routes that cost less than `trusted` must pass the sequential test."""
    preference = standard.labelled if table.rated.mean() >= LABELLED else standard.unlabelled
    costs, gaps, variances = results.of(results.each)
    hope = round(float(costs[gaps + Z * np.sqrt(variances) >= preference.floor].min()), 4)
    passed = [
        mix
        for mix, cost, gap, variance, step in zip(
            results.each[:-1], costs, gaps, variances, results.steps, strict=False
        )
        if (standard.holds(gap, variance) if cost >= trusted else standard.earned(gap, variance, step))
    ]
    if not passed:
        return RouteChoice(hope=hope)
    pairs = combinations([*passed, results.each[-1]], 2)
    mixes = np.array([*passed, *(share * a + (1 - share) * b for a, b in pairs for share in SHARES)])
    merits = preference.merits(*results.of(mixes)).round(6)
    if merits.max() < LEAST_MERIT:
        return RouteChoice(hope=hope)
    mix, routes = mixes[merits.argmax()], []
    for price in sorted(np.flatnonzero(mix[:-1]).tolist(), key=costs.__getitem__):
        route, calls = search.route(price)
        routes.append(Trusted(route, float(mix[price]), results.estimate(results.each[price]), calls))
    return RouteChoice(routes, results.estimate(mix), hope)


def _interval(value: float, variance: float, least: float, most: float) -> Interval:
    bounds = (value + side * Z_95 * variance**0.5 for side in (0, -1, 1))
    return Interval(*(round(float(min(max(each, least), most)), 4) for each in bounds))
