"""Whether a task's cheap tiers reply, and how long they usually take."""

from msgspec import Struct

FAILURES, RETRY_EVERY = 5, 100
"""Failures in a row after which a tier is left out, and the requests between further tries of it."""
LEAST_PATIENCE, FIRST_PATIENCE = 2.0, 60.0
"""Seconds: what any tier is given, and what one is given whose usual time is not yet known."""
SLOWER = 2.0
"""How many times slower than its slowest recent reply a tier may be."""
FADING = 0.995
MAX_KINDS = 256


class TierAttempt(Struct, frozen=True, array_like=True, gc=False):
    tier: int
    seconds: float
    fault: str | None = None
    """Why it gave no reply, in words that quote no user's text."""


class Failing(Struct, array_like=True):
    count: int
    tried: int
    """The task's count of requests at the last failure."""


class TierHealth(Struct):
    slowest: dict[int, float] = {}
    failing: dict[str, dict[int, Failing]] = {}
    """By kind of input and by tier, so that a tier that refuses images goes on serving text."""

    def patience(self, tier: int) -> float:
        slowest = self.slowest.get(tier)
        return FIRST_PATIENCE if slowest is None else LEAST_PATIENCE + SLOWER * slowest

    def left_out(self, kind: str, requests: int) -> frozenset[int]:
        own = self.failing.get(kind, {}).items()
        return frozenset(t for t, f in own if f.count >= FAILURES and requests < f.tried + RETRY_EVERY)

    def retry(self, kind: str, tier: int, requests: int) -> None:
        """One request tries a failing tier again, and those that come meanwhile do not wait on it too."""
        if (failing := self.failing.get(kind, {}).get(tier)) is not None:
            failing.tried = requests

    def add(self, kind: str, attempt: TierAttempt, requests: int) -> bool:
        """Whether the tier has now been left out, or has come back."""
        tier, own = attempt.tier, self.failing.pop(kind, {})
        before = own.pop(tier).count if tier in own else 0
        if attempt.fault is None:
            self.slowest[tier] = round(max(attempt.seconds, FADING * self.slowest.get(tier, 0.0)), 4)
        else:
            own[tier] = Failing(before + 1, requests)
        if own:
            self.failing[kind] = own
        if len(self.failing) > MAX_KINDS:
            del self.failing[next(iter(self.failing))]
        return before >= FAILURES if attempt.fault is None else before + 1 == FAILURES
