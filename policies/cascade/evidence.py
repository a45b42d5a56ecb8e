"""The audited questions of one task on one set of slots, and the watch on the routes fitted to them."""

from collections.abc import Sequence
from math import exp, log
from random import Random

from msgspec import Struct

from thinkrate.estimators.records import Tier
from thinkrate.estimators.tiers.table import Table, TierRow
from thinkrate.policies.cascade.fit import KEPT, Fit, RouteChoice, fit
from thinkrate.policies.cascade.standards import STANDARDS

MAX_ROWS = 1500
FIRST_FIT = 40
GROWTH, LEAST_GROWTH = 0.12, 20
"""The share and the number of rows that must be new or newly rated before the routes are fitted again."""

ALLOWANCE = 0.22
"""While tiers are tried, the mean request costs at most this share more than the reference alone."""
STAKE = 0.2
"""What is spent on trying them later, as a share of what a cheaper route may yet save."""
YOUTH, DECAY = 240, 3.0
"""The requests after which that spending falls, and the power with which it does."""
RECORDED_YOUTH = 30
"""Recorded questions count as requests, and this many count as one each."""
AUDITS, MOST_AUDITS = 0.005, 0.5
"""The shares of requests that are audited with no cause for doubt, and with much."""
FREE = 0.01
"""The share of the reference's cost below which no cheaper route is sought."""
ALARM = 8.0
"""The log likelihood ratio, of a route's having gone bad to its being as it was, that ends all trust."""


class TierEvidence(Struct):
    slots: list[int]
    """The tier of each."""
    began: int = 0
    """The task's count of requests when this was opened."""
    rows: list[TierRow] = []
    changes: int = 0
    fit: Fit | None = None
    doubts: dict[str, float] = {}
    """By effort, Page's cumulative sum of the evidence that its route has gone bad."""

    @classmethod
    def recorded(cls, slots: list[int], rows: list[TierRow], tiers: Sequence[Tier]) -> "TierEvidence":
        """The more questions there are, the older it starts, so that less is spent on trying tiers."""
        evidence = cls(slots, -(len(rows) ** 2) // RECORDED_YOUTH, rows, len(rows))
        if len(rows) >= FIRST_FIT:
            evidence.refit(tiers, sequential=False)
        evidence.rows = Random(0).sample(rows, min(len(rows), MAX_ROWS))
        return evidence

    def choice(self, effort: str) -> RouteChoice:
        return RouteChoice() if self.fit is None else self.fit.choices[effort]

    def add(self, row: TierRow) -> None:
        """A question counts once. Asked again, it is news only if the tiers now agree in another way."""
        earlier = next((each for each in self.rows if each.question == row.question), None)
        if earlier is not None and earlier.pattern == row.pattern:
            earlier.request = row.request
            return
        if earlier is not None:
            self.rows.remove(earlier)
        self.rows.append(row)
        del self.rows[:-MAX_ROWS]
        self.changes += 1
        self._watch(row)

    def rate(self, request: int, verdicts: Sequence[float | None]) -> None:
        for row in reversed(self.rows):
            if row.request == request and any(verdict is not None for verdict in verdicts):
                known = row.verdicts or verdicts
                row.verdicts = [old if new is None else new for old, new in zip(known, verdicts, strict=True)]
                self.changes += known is verdicts
                return

    @property
    def usual_tokens(self) -> float:
        """What all the slots together wrote for the mean recent question."""
        recent = self.rows[-FIRST_FIT:]
        return sum(sum(row.tokens) for row in recent) / max(len(recent), 1)

    @property
    def stale(self) -> bool:
        return len(self.rows) >= FIRST_FIT and self.changes >= max(LEAST_GROWTH, GROWTH * len(self.rows))

    @property
    def alarmed(self) -> bool:
        return any(doubt >= ALARM for doubt in self.doubts.values())

    def refit(self, tiers: Sequence[Tier], *, sequential: bool = True) -> None:
        self.fit, self.changes = fit(Table(self.rows, self.slots, tiers), self.fit, sequential=sequential), 0
        self.doubts = {effort: doubt for effort, doubt in self.doubts.items() if self.choice(effort).routes}

    def audit_share(self, effort: str, requests: int, tiers: Sequence[Tier]) -> float:
        """The share of requests on which to run every slot."""
        choice = self.choice(effort)
        cost = choice.estimate.cost.value
        whole = self.whole_cost(tiers)
        youth = YOUTH / max(requests - self.began, YOUTH)
        # With nothing cheaper in sight and the reference's own answers, there is no more to learn.
        cheapest = choice.hope > KEPT * cost or cost < FREE
        settled = cheapest and choice.estimate.differs.high < STANDARDS[effort].margin
        early = 0.0 if choice.routes and settled else (1 + ALLOWANCE - cost) * youth**DECAY
        allowance = max(early, min(ALLOWANCE, STAKE * (cost - choice.hope) * youth), 0.0)
        checks = min(AUDITS * exp(2 * self.doubts.get(effort, 0.0)), MOST_AUDITS)
        return max(allowance / max(whole - cost, 1e-3), checks)

    def whole_cost(self, tiers: Sequence[Tier]) -> float:
        """Of every slot, as a share of the reference's. Until replies are seen, they are of one length."""
        if self.fit is not None:
            return sum(each.cost.value for each in self.fit.alone)
        rows = self.rows or [TierRow(0, "", [1] * len(self.slots), [1] * len(self.slots), [])]
        costs = [
            sum(tiers[tier].cost(row.prompt_tokens[slot], row.tokens[slot]) for row in rows) + 1e-12
            for slot, tier in enumerate(self.slots)
        ]
        return sum(costs) / costs[-1]

    def _watch(self, row: TierRow) -> None:
        for effort, choice in self.fit.choices.items() if self.fit else ():
            if not choice.routes:
                continue
            cheapest = choice.routes[0]
            usual = min(cheapest.estimate.differs.high, 0.9)
            bad = usual + (1 - usual) * min(0.08 + usual, 0.3)
            differs = row.pattern[cheapest.route.walk(row.shape, row.pattern, row.tokens)] != row.pattern[-1]
            step = log(bad / usual) if differs else log((1 - bad) / (1 - usual))
            self.doubts[effort] = max(0.0, self.doubts.get(effort, 0.0) + step)
