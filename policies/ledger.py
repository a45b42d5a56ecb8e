"""The account of one request: which calls may start, what they may spend, and what they did spend.

A budget is kept by reservation. Each call is granted a token limit that the engine enforces, and
the grants never add up to more than the budget, so the cap holds however late a cancellation
arrives. The first call is granted all that it could use; others wait until tokens come back.
"""

from enum import StrEnum
from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.records import End
from thinkrate.policies.calls import SAMPLE, Call, Continue, Score

HEADROOM = 2
"""When tokens are short, a call is granted at least this many times the longest that has finished."""
MAX_FAILURES = 3
"""Failed calls, beyond the number that ended well, after which nothing more starts."""
LAST_CALLS = 64
"""Of the limit on calls, those that a search leaves for its conclusions."""
ANSWER_ROOM = (8, 24, 512)
"""Tokens kept for an answer: too few to be of use, the usual least, and the most."""


class Stop(StrEnum):
    """The reasons to start no more calls that other code acts on. Each value is the receipt's reason."""

    SAMPLE_LIMIT = "sample limit"
    DEADLINE = "deadline"
    QUOTA = "quota"
    ABANDONED = "abandoned"
    REFUSED = "the engine refused the request"


class Limits(Struct, frozen=True):
    budget: int | None = None
    """Hard cap on completion tokens over all calls."""
    sample: int | None = None
    """Most tokens in one call."""
    samples: int = 1024
    """Most calls that are whole samples."""
    calls: int = 1024
    extra: int | None = None
    """Once this many tokens are spent, nothing more starts. It cuts nothing short."""
    room: int | None = None
    """Tokens to keep for an answer, in place of the usual share."""

    def room_in(self, cap: int | None) -> int:
        """How many of `cap` tokens to keep, so that thinking which meets the cap can still give an answer."""
        if cap is None:
            return 0
        if self.room is not None:
            return min(self.room, cap // 2)
        useless, least, most = ANSWER_ROOM
        room = min(max(cap // 32, least), most, cap // 4)
        return room if room >= useless else 0


class Ledger:
    __slots__ = (
        "calls",
        "clock",
        "closed",
        "failures",
        "held",
        "limits",
        "refusal",
        "samples",
        "spent",
        "waiting",
    )

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.calls: list[Call] = []
        """Every call that started, in order."""
        self.waiting: list[Call] = []
        self.clock = 0
        """Sequential tokens so far."""
        self.spent = 0
        """Tokens of the calls that have ended."""
        self.held = 0
        """Tokens of the budget that are spent or reserved."""
        self.samples = self.failures = 0
        self.closed: str | None = None
        """Why nothing more may start."""
        self.refusal: str | None = None
        """Why a call was last dropped."""

    def admit(self) -> list[Call]:
        """Start the waiting calls that can be paid for. Return those that never can be, now dropped."""
        while self.waiting:
            call = self.waiting[0]
            spec, budget = call.spec, self.limits.budget
            if spec is SAMPLE:
                limit, opens = self.limits.sample, True
                refusal = self.closed or self._spent_out(opens, 0)
            else:
                limit, opens = self._wanted(call), spec.opens
                refusal = self.closed or self._objection(call, limit)
            if refusal is None and budget is not None and limit != 0:
                kept_back = max(spec.leave, ceil(spec.keep * budget))
                limit = self._grant(call, limit, budget - self.held - kept_back)
                if limit is None and any(other.open for other in self.calls):
                    break
                refusal = "budget" if limit is None else None
            del self.waiting[0]
            if refusal is not None:
                call.state, call.open, self.refusal = "dropped", False, refusal
                return [call, *self._drop_like(call)]
            call.state, call.start, call.index, call.limit = "running", self.clock, len(self.calls), limit
            self.held += limit or 0
            if opens:
                self.samples += 1
            self.calls.append(call)
        return []

    def settle(self, call: Call, end: End) -> None:
        call.open = False
        if call.state == "waiting":
            call.state = "dropped"
            self.waiting.remove(call)
            return
        call.state = end
        if end == "cancelled":
            call.tokens = self._reached(call)
        self.spent += call.tokens
        # A cheap tier's failure must not keep the reference from being asked.
        if end == "failed" and not isinstance(call.spec.task, Score) and call.spec.patience is None:
            self.failures += 1
        # An engine may run on after a cancellation, so that call's grant never comes back.
        if call.limit is not None and end != "cancelled":
            unseen = 2 * (call.lag or 0) if end == "failed" else 0
            self.held -= max(0, call.limit - call.tokens - unseen)

    def restart(self, call: Call) -> bool:
        """Write off what a failed call has made, so that it can begin again. Say whether it may."""
        if self.limits.budget is not None and call.limit is not None:
            left = call.limit - call.tokens - 2 * (call.lag or 0)
            if left < 1:
                return False
            call.limit = left
        self.spent += call.tokens
        call.start, call.tokens, call.lag = max(self.clock, call.start + call.tokens), 0, 0
        return True

    def close(self, reason: str) -> None:
        self.closed = self.refusal = reason

    def start_no_more_samples(self) -> None:
        self.limits = replace(self.limits, samples=max(self.samples, 1))

    def _reached(self, call: Call) -> int:
        """Samples run at one speed, so the clock tells how far a call has run past its last count."""
        reached = self.clock - call.start
        if call.lag is not None:
            reached = max(call.tokens, min(reached, call.tokens + call.lag))
        return reached if call.limit is None else min(reached, call.limit)

    def _wanted(self, call: Call) -> int | None:
        spec, own, most = call.spec, call.spec.max_tokens, self.limits.sample
        if spec.parent is not None and isinstance(spec.task, Continue):
            call.before = spec.parent.length
        if most is None:
            return own
        most = max(0, most - call.before - spec.leave)
        return most if own is None else min(own, most)

    def _objection(self, call: Call, limit: int | None) -> str | None:
        spec = call.spec
        if limit == 0 and spec.max_tokens != 0:
            return "length"
        # What generates nothing, or concludes work that is paid for, is bounded only by the count of calls.
        if limit == 0 or (spec.role == "answer" and not spec.opens):
            return "call limit" if len(self.calls) >= self.limits.calls else None
        return self._spent_out(spec.opens, LAST_CALLS if spec.keep or spec.leave else 0)

    def _spent_out(self, opens: bool, calls_to_leave: int) -> str | None:
        if opens and self.samples >= self.limits.samples:
            return Stop.SAMPLE_LIMIT
        if len(self.calls) + calls_to_leave >= self.limits.calls:
            return "call limit"
        if self.limits.extra is not None and self.spent >= self.limits.extra and self.calls:
            return "token limit"
        if self.failures and self.failures >= MAX_FAILURES + sum(c.state == "finished" for c in self.calls):
            return "engine failures"
        return None

    def _grant(self, call: Call, wanted: int | None, free: int) -> int | None:
        """Fewer calls with room to finish beat an even split, which cuts off exactly the hard queries."""
        if wanted is not None and wanted * len(self.waiting) <= free:
            return wanted
        lengths = [c.tokens for c in self.calls if c.state == "finished" and c.spec.role == call.spec.role]
        enough = max(HEADROOM * max(lengths), free // len(self.waiting), 1) if lengths else None
        needs = [need for need in (wanted, enough) if need is not None]
        if needs and min(needs) <= free:
            return min(needs)
        if not lengths and call.spec.role == "sample":  # Fewer tokens than have failed to suffice are wasted.
            lengths = [c.tokens for c in self.calls if c.state == "cut" and c.spec.role == "sample"]
        alone = not any(other.open for other in self.calls)
        return free if alone and free >= max(1, min(lengths, default=1)) else None

    def _drop_like(self, refused: Call) -> list[Call]:
        dropped = [call for call in self.waiting if call.spec is refused.spec]
        for call in dropped:
            self.settle(call, "cancelled")
        return dropped
