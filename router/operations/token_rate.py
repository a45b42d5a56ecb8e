"""Holds tokens a minute to a limit, by a level of restraint from 0, none, to 1, one sample for all."""

import math
import time
from collections import defaultdict

from thinkrate.router.engines.slots import Tenant, crowd
from thinkrate.router.operations.mean_spend import DecayedRatio, clamp
from thinkrate.router.outcomes.shared import Shared

FIRST_GUESS = 1000.0
"""Tokens in a query or a sample, before any has been seen."""
SLOPE = 1.7
"""Spend is taken to fall as exp(-SLOPE * level). An error here slows the control, and does not bias it."""
WINDOW = 5
WINDOWS = 60 // WINDOW
LIGHT = 0.8
"""A tenant is within its share while what counts against it is less than this part of the whole."""


def weight(level: float) -> float:
    return math.exp(-SLOPE * level)


class TokenRate:
    """A leaky bucket that every replica fills. Each keeps a copy of it, from the shared counters."""

    def __init__(self, per_minute: float, shared: Shared) -> None:
        self.per_minute, self._shared = per_minute, shared
        self._cost, self._seconds = DecayedRatio(), DecayedRatio()
        self._then = time.time()
        self._counted = self._counters(self._then)
        self._debt = 0.0
        self.replicas = 1
        self._recent: defaultdict[Tenant, float] = defaultdict(float)
        """Each tenant's tokens here, fading over a minute."""

    def spares(self, tenant: Tenant) -> bool:
        """Whether a tenant is so far within its share that the others must bear the limit."""
        more = self.expected(1)
        whole = min(sum(self._recent.values()) + more, self.per_minute / self.replicas)
        return crowd(self._recent, tenant, more) < LIGHT * whole

    @property
    def level(self) -> float:
        return min(1.0, self._debt / self._depth)

    @property
    def _depth(self) -> float:
        """Room for a few queries, which are charged well before their tokens are made."""
        most = self.per_minute * max(20, 3 * self._seconds.value(0)) / 60
        return max(self.per_minute / 40, min(8 * self.expected(0), most))

    def expected(self, level: float) -> float:
        """What a query is charged when it starts. That is put right when it ends."""
        return self._cost.value(min(FIRST_GUESS, self.per_minute / 100), 1) * weight(level)

    def charge(self, tenant: Tenant, tokens: float) -> None:
        self._recent[tenant] = max(0, self._recent[tenant] + tokens)
        window = int(time.time() // WINDOW)
        self._shared.add(f"tokens:{window}", tokens, (window + WINDOWS + 2) * WINDOW)

    def observe(self, tenant: Tenant, level: float, spent: float, seconds: float) -> None:
        self._cost.add(spent, weight(level))
        self._seconds.add(seconds, 1)
        self.charge(tenant, spent)

    def wait(self) -> int:
        """Bring the bucket up to date. Return the seconds until even one sample can be afforded, or 0."""
        now, rate, depth = time.time(), self.per_minute / 60, self._depth
        counters = self._counters(now)
        added = sum(tokens - self._counted.get(window, 0) for window, tokens in counters.items())
        self._debt = clamp(
            self._debt + added - rate * (now - self._then), 0, 10 * max(self.per_minute, depth)
        )
        kept = math.exp(min(0, self._then - now) / 60)
        self._recent = defaultdict(
            float, {one: kept * used for one, used in self._recent.items() if used >= 1}
        )
        self._counted, self._then = counters, now
        # Traffic comes in bursts, so nothing is refused while the last minute is within the limit.
        oldest, *others = counters.values()
        minute = oldest * (1 - now % WINDOW / WINDOW) + sum(others)
        over = self._debt - 2 * depth
        if over <= 0 or (minute < self.per_minute and self._debt < self.per_minute):
            return 0
        return math.ceil(over / rate)

    def _counters(self, now: float) -> dict[int, float]:
        last = int(now // WINDOW)
        return {w: self._shared.counter(f"tokens:{w}") for w in range(last - WINDOWS, last + 1)}
