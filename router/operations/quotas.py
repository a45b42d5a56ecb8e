"""Each key's tokens in a period, counted over all replicas.

A call starts only if the most that it could use fits in what is left, beside the key's other open calls.
When nothing else is open, one request at a time may overdraw, and that one runs to its end. So a quota is
passed by no more than one request can spend.
"""

import asyncio
import logging
import secrets
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from contextlib import suppress

from thinkrate.router.operations.admission import Refusal
from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.outcomes.store import StoreError

log = logging.getLogger(__name__)

NEWS_SECONDS = 3
"""The time after which every other process has heard of a charge."""
ROLL_SECONDS = 5
"""A process counts itself in this span of time and the next, so one that dies soon drops out."""


class Quotas:
    def __init__(self, limits: Mapping[str, int], period: int, shared: Shared, workers: int = 1) -> None:
        self.period, self.shared, self.workers = period, shared, workers
        self.accounts = {name: QuotaAccount(self, name, limit) for name, limit in limits.items()}
        self._name, self._enrolled = secrets.token_hex(8), 0
        self._number = self.window()[0]
        self._charged: Counter[str] = Counter()
        """By this process in that period. The store has their sum too, and so can be seen to have lost it."""
        self._enrol()

    @property
    def processes(self) -> float:
        """They cannot see one another's open calls, so each reserves only from its part of what is left."""
        return max(self.workers, self.shared.counter(f"quota-processes:{int(time.time() // ROLL_SECONDS)}"))

    async def join(self) -> None:
        """Return once the running processes have left this one its part, and it knows their spend."""
        if not self.accounts:
            return
        with suppress(StoreError, TimeoutError):
            await asyncio.wait_for(self.shared.exchange(), 1)
        if self.processes > self.workers:
            await asyncio.sleep(NEWS_SECONDS)

    def window(self) -> tuple[int, float]:
        """The period's number, and when it ends."""
        number = int(time.time() // self.period)
        return number, (number + 1) * self.period

    def counter(self, name: str) -> str:
        return f"quota:{self.period}:{self.window()[0]}:{name}"

    def charge(self, name: str, tokens: int) -> None:
        number, ends = self.window()
        if number != self._number:
            self._number, self._charged = number, Counter()
        self._charged[name] += tokens
        self._send(name, tokens, ends)

    def open(self, name: str, expected: int) -> "Allowance":
        """Admit a request that is expected to use so many tokens. The allowance must be closed."""
        account = self.accounts[name]
        if (left := account.left) <= 0:
            raise account.refusal()
        if account.expected >= left:
            raise Refusal("quota", f"Running requests may use the rest of the quota of the key {name!r}.", 1)
        return Allowance(account, expected)

    def review(self) -> None:
        """Other replicas' charges have arrived, or a period has ended."""
        self._enrol()
        self._restore()
        for account in self.accounts.values():
            account.release()

    def _send(self, name: str, tokens: float, ends: float) -> None:
        self.shared.add(self.counter(name), tokens, ends)
        self.shared.add(self._own_counter(), tokens, ends)

    def _own_counter(self) -> str:
        return f"quota-of-process:{self._number}:{self._name}"

    def _enrol(self) -> None:
        now = int(time.time() // ROLL_SECONDS)
        for span in range(max(now, self._enrolled + 1), now + 2) if self.accounts else ():
            self.shared.add(f"quota-processes:{span}", 1, (span + 2) * ROLL_SECONDS)
        self._enrolled = now + 1

    def _restore(self) -> None:
        (number, ends), charged = self.window(), self._charged.total()
        # The store's clock may end the period a little before ours does.
        if number != self._number or ends - time.time() < ROLL_SECONDS or not charged:
            return
        if (lost := charged - self.shared.counter(self._own_counter())) < 1:
            return
        log.warning(
            "The store has lost the quotas' counts. This process gives it its own again (%d tokens). "
            "What processes that have since stopped had charged may be spent once more.",
            lost,
        )
        for name, tokens in self._charged.items():
            self._send(name, tokens * lost / charged, ends)
        self._enrolled = 0
        self._enrol()


class QuotaAccount:
    def __init__(self, quotas: Quotas, name: str, limit: int) -> None:
        self._quotas, self._name, self._limit = quotas, name, limit
        self.expected = self.held = 0
        """Tokens that open requests are likely to use, and that open calls could."""
        self._news: Counter[int] = Counter()
        """This process's latest charges, by the second."""
        self._counter, self._used = "", 0.0
        self.overdrawn: Allowance | None = None
        self.waiting: dict[Allowance, None] = {}

    @property
    def left(self) -> float:
        """A count that falls in the store, as when it loses its data, does not fall here."""
        if (counter := self._quotas.counter(self._name)) != self._counter:
            self._counter, self._used = counter, 0.0
        self._used = max(self._used, self._quotas.shared.counter(counter))
        return self._limit - self._used

    @property
    def share(self) -> float:
        """This process's part of what is left. The others may have spent as much as it has, unheard of."""
        since = time.monotonic() - NEWS_SECONDS
        for second in [second for second in self._news if second < since]:
            del self._news[second]
        news = self._news.total()
        return (self.left + news) / self._quotas.processes - news

    def charge(self, tokens: int) -> None:
        self._news[int(time.monotonic())] += tokens
        self._used = self._limit - self.left + tokens
        self._quotas.charge(self._name, tokens)

    def refusal(self) -> Refusal:
        message = f"The key {self._name!r} has used its quota of {self._limit:,} tokens."
        return Refusal("quota", message, self._quotas.window()[1] - time.time(), "insufficient_quota")

    def grant(self, allowance: "Allowance", tokens: int) -> bool:
        if self.overdrawn is not allowance and self.held + tokens > (share := self.share):
            if share <= 0 or self.overdrawn is not None or self.held > allowance.held:
                return False
            self.overdrawn = allowance
        self.held += tokens
        allowance.held += tokens
        return True

    def release(self) -> None:
        """Start waiting calls, in the order in which their requests began to wait."""
        while self.waiting:
            allowance = next(iter(self.waiting))
            if not allowance.start_waiting():
                break
            del self.waiting[allowance]
        if self.waiting and self.left <= 0:
            for allowance in [one for one in self.waiting if not one.held]:
                del self.waiting[allowance]
                allowance.run_out()


class Allowance:
    """One request's dealings with its key's quota."""

    def __init__(self, account: QuotaAccount, expected: int) -> None:
        self._account, self._expected = account, expected
        account.expected += expected
        self.held = self._charged = 0
        self.on_empty: Callable[[], None] | None = None
        """Ends the request when the quota is used and its calls can only wait. Without it, they raise."""
        self._holds: dict[object, int] = {}
        self._waiting: deque[tuple[object, int, asyncio.Future[None]]] = deque()
        self._closed = False

    def try_hold(self, caps: Mapping[object, int]) -> bool:
        """Reserve for all these calls now, or for none."""
        account = self._account
        if self._closed:  # An audit goes on at the operator's cost.
            return True
        if (account.waiting and account.overdrawn is not self) or not account.grant(self, sum(caps.values())):
            return False
        self._holds |= caps
        return True

    async def hold(self, call: object, cap: int) -> None:
        """Return once a call that could use `cap` tokens may start."""
        if not self.try_hold({call: cap}):
            turn = asyncio.get_running_loop().create_future()
            self._waiting.append((call, cap, turn))
            self._account.waiting[self] = None
            self._account.release()
            await turn

    def holds(self, call: object) -> bool:
        return call in self._holds

    def settle(self, call: object, tokens: int) -> None:
        """A call that `holds` has ended."""
        cap = self._holds.pop(call)
        self.held -= cap
        self._account.held -= cap
        self._charged += tokens
        self._account.charge(tokens)
        self._account.release()

    def close(self, tokens: int) -> None:
        """The request has ended, having used so many tokens in all."""
        account, self._closed = self._account, True
        account.charge(tokens - self._charged)
        account.held -= self.held
        account.expected -= self._expected
        account.waiting.pop(self, None)
        if account.overdrawn is self:
            account.overdrawn = None
        self._holds.clear()
        for *_, turn in self._waiting:
            if not turn.done():
                turn.set_result(None)
        account.release()

    def start_waiting(self) -> bool:
        """Say whether none is left waiting."""
        while self._waiting:
            call, cap, turn = self._waiting[0]
            if not turn.done():
                if not self._account.grant(self, cap):
                    return False
                self._holds[call] = cap
                turn.set_result(None)
            self._waiting.popleft()
        return True

    def run_out(self) -> None:
        if self.on_empty is not None:
            self.on_empty()
            return
        for *_, turn in self._waiting:
            if not turn.done():
                turn.set_exception(self._account.refusal())
