"""The prompt cache that a cascade's reference would have had, had it been sent every request.

Each prefix has two times: when a request last had it, and when the reference was last sent it. Its real
calls show how much of a repeat by the second time it caches, and that rate is applied to the first.
"""

from bisect import bisect_right
from collections import defaultdict
from math import inf

from msgspec import Struct, field
from msgspec.structs import replace

from thinkrate.estimators.records import Tier
from thinkrate.router.bill.prefixes import Prefixes, prefixes_of
from thinkrate.router.execution.charges import Charge
from thinkrate.router.query import Query

FRESH, STALE = 300, 3600
"""Seconds. Most providers keep a prefix for five minutes, and some for an hour or more."""
SHORTEST = 1024
"""Tokens. Until a reference shows otherwise, it is taken to cache no shorter prefix, as most providers do."""
LENGTHS = (256, SHORTEST, 2048, 4096)
"""The other least lengths that providers have. A rate is learned for each range between them."""
GENERATION = 25_000
"""A key has two generations of this many prefixes, about 8 MB in all."""
TASKS = 1024
MEMORY = 50
"""About how many calls a rate is the mean of."""
NEVER = (-inf, -inf)


class Repeat(Struct, frozen=True):
    """Estimated tokens at the start of a prompt that were seen lately, and those after them seen earlier."""

    fresh: float = 0.0
    stale: float = 0.0


class _Rate(Struct):
    value: float
    calls: int = 0

    def add(self, seen: float) -> None:
        self.calls += 1
        self.value += (seen - self.value) / min(self.calls, MEMORY)


class _Habits(Struct):
    """How a reference caches one task's prompts. That differs by task where the client has to ask for it."""

    fresh: list[_Rate] = field(
        default_factory=lambda: [_Rate(float(least >= SHORTEST)) for least in (0, *LENGTHS)]
    )
    stale: _Rate = field(default_factory=lambda: _Rate(0.0))
    written: _Rate = field(default_factory=lambda: _Rate(0.0))
    """The share of what is not read from the cache that is written to it."""

    def of_length(self, tokens: float) -> _Rate:
        return self.fresh[bisect_right(LENGTHS, tokens)]

    def cached(self, repeat: Repeat) -> float:
        return self.of_length(repeat.fresh).value * repeat.fresh + self.stale.value * repeat.stale

    def learn(self, repeat: Repeat, cached: float) -> None:
        # A sliver of either kind would give a rate that is all error of estimation.
        if repeat.stale > repeat.fresh / 4:
            self.stale.add(min(1.0, max(0.0, cached - repeat.fresh) / repeat.stale))
            cached = min(cached, repeat.fresh)
        if repeat.fresh >= LENGTHS[0] / 4:
            rate = cached / repeat.fresh
            # A little over 1 corrects our estimates. Much more was sent to it by another process.
            self.of_length(repeat.fresh).add(rate if rate < 1.1 else 1.0)


class _Times:
    """When each prefix was last asked and last sent. The older generation goes when the newer is full."""

    def __init__(self) -> None:
        self._new: dict[int, tuple[float, float]] = {}
        self._old: dict[int, tuple[float, float]] = {}

    def mark(self, prefixes: Prefixes, now: float, *, sent: bool) -> list[tuple[float, float]]:
        """Return the times that they had before."""
        if len(self._new) >= GENERATION:
            self._old, self._new = self._new, {}
        new, old = self._new, self._old
        before = [new.get(each) or old.get(each, NEVER) for each in prefixes.hashes]
        for each, (asked_at, sent_at) in zip(prefixes.hashes[:GENERATION], before, strict=False):
            new[each] = max(asked_at, now), max(sent_at, now) if sent else sent_at
        return before


class CachedPrompt:
    """One request's prompt, and how much of it the reference would have had in its cache."""

    def __init__(
        self, prefixes: Prefixes, repeat: Repeat, times: _Times, habits: _Habits, now: float
    ) -> None:
        self._prefixes, self._repeat, self._times, self._habits = prefixes, repeat, times, habits
        self._now, self._tokens = now, prefixes.tokens[-1]
        self._missed = True
        """Whether the reference lacked a prefix that it would have had with no router."""

    def guess(self, tier: Tier) -> float:
        """What the prompt would cost there, going by its size."""
        cached = min(self._tokens, self._habits.cached(self._repeat))
        return tier.cost(self._tokens, 0, cached, self._habits.written.value * (self._tokens - cached))

    def sent(self, tier: Tier, charge: Charge) -> None:
        """Learn from the reference's first call with this prompt."""
        before = self._times.mark(self._prefixes, self._now, sent=True)
        repeat = _repeat(self._prefixes, [sent for _, sent in before], self._now)
        self._missed = repeat.fresh < self._repeat.fresh or _whole(repeat) < _whole(self._repeat)
        if charge.estimated or not charge.prompt:
            return
        if tier.cache_write_price is not None and not (charge.cached or charge.written):
            repeat = Repeat(self._repeat.fresh)  # It wrote nothing, so no repeat would have been cached.
        self._habits.learn(repeat, self._tokens * charge.cached / charge.prompt)
        if charge.cached < charge.prompt:
            self._habits.written.add(charge.written / (charge.prompt - charge.cached))

    def unrouted(self, charge: Charge) -> Charge:
        """A call of the reference, as it would have been with no router."""
        share = min(1.0, self._habits.cached(self._repeat) / self._tokens)
        if not self._missed or (cached := round(share * charge.prompt)) <= charge.cached:
            return charge
        left = (charge.prompt - cached) / (charge.prompt - charge.cached)
        written, hourly = round(left * charge.written), round(left * charge.hourly)
        return replace(charge, cached=cached, written=written, hourly=hourly)


class ReferenceCaches:
    """Each API key has its own, as it has at an engine."""

    def __init__(self) -> None:
        self.alone = True
        """Whether this process sees all the traffic."""
        self._times: defaultdict[str, _Times] = defaultdict(_Times)
        self._habits: defaultdict[str, dict[tuple[str, str], _Habits]] = defaultdict(dict)

    def asked(self, query: Query, now: float) -> CachedPrompt:
        """Hear of a request that began at this time and was answered."""
        prefixes, times = prefixes_of(query), self._times[query.caller.name]
        seen = [asked for asked, _ in times.mark(prefixes, now, sent=False)]
        if not self.alone and (count := prefixes.asked_before) and seen[count - 1] == -inf:
            seen[:count] = [now] * count  # Another process had the conversation's last turn.
        return CachedPrompt(prefixes, _repeat(prefixes, seen, now), times, self._habits_of(query), now)

    def _habits_of(self, query: Query) -> _Habits:
        own, task = self._habits[query.caller.name], (query.reference, query.task)
        own[task] = habits = own.pop(task, None) or _Habits()
        if len(own) > TASKS:
            del own[next(iter(own))]
        return habits


def _repeat(prefixes: Prefixes, times: list[float], now: float) -> Repeat:
    fresh = known = 0.0
    for tokens, time in zip(prefixes.tokens, times, strict=True):
        if now - time > STALE:
            break
        known = tokens
        if now - time <= FRESH:
            fresh = tokens
    return Repeat(fresh, known - fresh)


def _whole(repeat: Repeat) -> float:
    return repeat.fresh + repeat.stale
