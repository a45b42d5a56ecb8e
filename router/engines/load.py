"""How busy one engine is, and how many calls it can run at once."""

import re
import time
from collections import defaultdict

from msgspec import Struct

GAUGES = {
    b"vllm:num_requests_running": "running",
    b"vllm:num_requests_waiting": "waiting",
    b"vllm:kv_cache_usage_perc": "cache",
    b"sglang:num_running_reqs": "running",
    b"sglang:num_queue_reqs": "waiting",
    b"sglang:token_usage": "cache",
    b"llamacpp:requests_processing": "running",
    b"llamacpp:requests_deferred": "waiting",
}
GAUGE_LINE = re.compile(rb"\n(%b)(\{.*\})? +(\d{1,9}(?:\.\d*)?(?:e-\d+)?)(?!\S)" % b"|".join(GAUGES))
ONE_PRIORITY = re.compile(rb'[{,]priority="[^"]')
"""SGLang repeats its totals in a row for each priority."""

MARGIN = 1.25
DOUBLING = 150
"""Readings that find a busy engine with no queue, after which a learned capacity has doubled."""
FORGET = 120
"""Ticks after which a guessed capacity is dropped, unless its cause recurs."""
SLOWDOWN = 4
"""An engine that reports no load is behind when its calls take this many times their best time a token."""
LEAST_GUESS = 16
"""One user's few samples may slow a small engine, but are not load."""
PACE_CALLS = 16


class LoadReading(Struct, frozen=True):
    running: float
    waiting: float
    cache: float = 0.0
    """The share of the KV cache that is in use."""


class BatchTiming(Struct):
    """Sums over the last few answers."""

    began: float
    count: int = 0
    seconds: float = 0.0
    tokens: float = 0.0
    spent: float = 0.0


def read_load(metrics: bytes) -> LoadReading | None:
    """The load in an engine's /metrics, if it has any that we know."""
    found: dict[str, list[float]] = defaultdict(list)
    for name, labels, value in GAUGE_LINE.findall(b"\n" + metrics):
        if not ONE_PRIORITY.search(labels):
            found[GAUGES[name]].append(float(value))
    if not (found["running"] and found["waiting"]):
        return None
    return LoadReading(sum(found["running"]), sum(found["waiting"]), max(found["cache"], default=0.0))


class Load:
    """Capacity is unknown, and so unlimited, until the operator states it or the engine falls behind."""

    def __init__(self) -> None:
        self.stated: float | None = None
        self.reading: LoadReading | None = None
        self.others = 0.0
        """Calls at the engine that are not this process's."""
        self._measured: float | None = None
        self._quiet = 0
        self._guess: float | None = None
        self._guess_age = 0
        self._best_pace: float | None = None
        self._batch = BatchTiming(time.monotonic())

    @property
    def slots(self) -> float | None:
        """The calls that the engine was stated, or seen, to run at once."""
        if self.stated is not None or self._measured is None:
            return self.stated
        return self._measured * (1 + (self._quiet / DOUBLING) ** 2)

    @property
    def capacity(self) -> float | None:
        """The least of its slots, what its cache would hold, and what its refusals or its pace suggest."""
        now = self.reading
        by_cache = now.running / now.cache if now is not None and now.cache > 0.2 else None
        return min(filter(None, (self.slots, by_cache, self._guess)), default=None)

    @property
    def full(self) -> float | None:
        """Calls at which every query takes one sample."""
        return self._with_margin(self.capacity)

    @property
    def limit(self) -> float | None:
        """Calls at which requests wait in the router. No guess is a reason for that."""
        return self._with_margin(self.slots)

    def _with_margin(self, calls: float | None) -> float | None:
        """A short queue at the engine keeps it full, and keeps what we have learned under test."""
        return calls if calls is None or calls == self.stated else MARGIN * calls

    def hear(self, now: LoadReading | None, own: int) -> None:
        """Take in a reading, made while `own` of the engine's calls were this process's."""
        before, self.reading = self.reading, now
        if now is None:
            self.others = self.others if before is None else 0
            return
        self.others = max(0, now.running + now.waiting - own)
        # A burst waits briefly for its prompts to be read, so only a queue that lasts shows the limit.
        if before is not None and _queued(before) and _queued(now) and now.running <= 1.1 * before.running:
            self._measured, self._quiet = max(now.running, 1), 0
        elif (slots := self.slots) is not None:
            if now.running > 1.1 * slots:
                self._measured, self._quiet = 2 * now.running, 0
            elif now.running > slots / 2 and not now.waiting:
                self._quiet += 1

    def refused(self, calls: float) -> None:
        """The engine answered 429 or 503 with this many calls in flight."""
        self._guess, self._guess_age = max(calls, 1), 0

    def paced(self, seconds: float, tokens: float, spent: float, calls: float) -> None:
        """A call has ended, and `calls` run on. `spent` is its tokens and a share of those cancelled."""
        batch, now = self._batch, time.monotonic()
        batch.count += 1
        batch.seconds += seconds
        batch.tokens += tokens
        batch.spent += spent
        if batch.count < PACE_CALLS or not batch.tokens or now - batch.began < 1:
            return
        self._batch, pace = BatchTiming(now), batch.seconds / batch.tokens
        best = self._best_pace or pace
        # With few calls in flight no queue is to blame, so the best pace follows a change of traffic.
        self._best_pace = min(pace, best * (1.5 if calls < LEAST_GUESS else 1.001))
        late = (batch.seconds - best * batch.tokens) / batch.count
        if self.stated is None and pace > SLOWDOWN * best and late > 2:
            enough = (
                best * batch.spent / (now - batch.began)
            )  # The calls that would make as much, unhindered.
            self._guess, self._guess_age = max(LEAST_GUESS, 2 * enough), 0

    def tick(self) -> None:
        if self._guess is not None:
            self._guess_age += 1
            self._guess = None if self._guess_age > FORGET else self._guess * 1.02 + 0.25


def _queued(reading: LoadReading) -> bool:
    return reading.waiting >= max(1, reading.running / 50)
