"""One run of a strategy, with no I/O.

A strategy is a generator. It starts and cancels calls on its episode, and yields when it needs
something from the driver: `Wait` until a call ends or the token clock reaches a mark, or `Predict`.
On waking it reads what happened from the episode. A limit or a deadline needs no handling: calls
that may not start end as dropped, and the strategy runs out with the best answer that it has.
"""

from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from typing import Any, Literal, Protocol, runtime_checkable

from msgspec import Struct

from thinkrate.estimators.records import End, Note, Tier
from thinkrate.policies.calls import SAMPLE, Call, Spec, Trail
from thinkrate.policies.capabilities import Capabilities
from thinkrate.policies.cost_weights import Spend
from thinkrate.policies.ledger import Ledger, Limits
from thinkrate.policies.tally import Tally
from thinkrate.policies.task_stats import TaskStats

NEVER = 1 << 62
SPAWNED = Spec(role="strategy")


class Model(Protocol):
    def predict(self, rows: Sequence[Any]) -> Sequence[Any]: ...


class Wait(Struct, frozen=True, gc=False):
    until: int = NEVER
    """A mark on the token clock at which to wake, if no call has ended by then."""


class Predict(Struct, frozen=True, gc=False):
    """Ask for `model.predict([row])[0]`. Replay answers many of these in one batch."""

    model: Model
    row: Any


class Confidence(Struct, frozen=True):
    value: float
    basis: Literal["labels", "agreement"]
    """Whether it is the chance of being right, or only the chance of surviving a deep vote."""


class Outcome(Struct):
    call: Call | None
    reason: str
    strategy: str | None = None
    """What an adaptive strategy turned out to run."""
    difficulty: float | None = None
    others: Sequence[Call] = ()
    """The further choices, where the caller asked for several."""
    details: Mapping[str, Any] | None = None
    """More fields for the receipt."""
    confidence: Confidence | None = None
    """Where the strategy knows better than the policy's reading of the vote."""
    trail: Trail | None = None
    """In a cascade."""
    spend: Spend | None = None
    """Where the task's mean spend is held to a target."""


class QueryContext(Struct, frozen=True):
    """What is known of a query before any token."""

    features: Sequence[float] = ()
    typical: float | None = None
    """The task's mean sample length, once it has been seen."""
    start_cost: float = 0.0
    """What starting a sample costs, in completion tokens, where each is billed for the prompt."""
    cancel_saves: bool = True
    messages: Sequence[Mapping[str, Any]] = ()
    capabilities: Capabilities = Capabilities()
    disagreement: float | None = None
    """How often two samples of one of the task's queries give different answers."""
    stats: TaskStats | None = None
    """All else that the task's traffic has shown."""
    tiers: Sequence[Tier] = (Tier("", ""),)
    """Cheapest first."""
    barred: frozenset[int] = frozenset()
    """The tiers that cannot take this query now."""
    prompt_tokens: int = 0
    """An estimate."""
    greedy: bool = False
    """Whether a second sample of one tier would be a copy of the first."""


Flow = Generator[Wait | Predict, Any, Outcome]
WAIT = Wait()


@runtime_checkable
class Strategy(Protocol):
    def run(self, episode: "Episode") -> Flow: ...


class Episode:
    __slots__ = (
        *("context", "ledger", "notes", "outcome", "recounts", "running", "settled", "started", "tally"),
        *("_children", "_flow", "_handle", "_ready", "_until"),
    )

    def __init__(
        self, strategy: Strategy, context: QueryContext, ledger: Ledger, notes: list[Note] | None
    ) -> None:
        self.context, self.ledger, self.notes = context, ledger, notes
        self.running: list[Call] = []
        """This strategy's open calls, oldest first."""
        self.settled: list[Call] = []
        """Its other calls, in the order they ended."""
        self.started = 0
        self.tally = Tally()
        self.recounts = 0
        """How often the answers of settled calls have been read again."""
        self.outcome: Outcome | None = None
        self._flow = strategy.run(self)
        self._ready = [self]
        self._until = NEVER
        self._children: dict[Call, Episode] = {}
        self._handle: Call | None = None

    @classmethod
    def begin(
        cls, strategy: Strategy, context: QueryContext, limits: Limits, *, noted: bool = False
    ) -> "Episode":
        return cls(strategy, context, Ledger(limits), [] if noted else None)

    # What a strategy uses.

    def start(self, spec: Spec = SAMPLE) -> Call:
        call = Call(spec, self, self.ledger.clock)
        self.ledger.waiting.append(call)
        self.running.append(call)
        self.started += 1
        return call

    def spawn(self, strategy: Strategy) -> Call:
        """Run a child strategy on this ledger. It stands here as one call, with the child's answer."""
        handle = Call(SPAWNED, self, self.ledger.clock, "running")
        child = self._children[handle] = Episode(strategy, self.context, self.ledger, self.notes)
        child._handle, child._ready = handle, self._ready
        self._ready.append(child)
        self.running.append(handle)
        self.started += 1
        return handle

    def attempt(self, strategy: Strategy | None) -> Call:
        """Try the query once: by a strategy, or else with a plain sample."""
        return self.start() if strategy is None else self.spawn(strategy)

    def can_delegate(self, arm: str) -> bool:
        """False in a replay that has no run of the arm. Live, `catalog.lacking` has the last word."""
        capabilities = self.context.capabilities
        return capabilities.scorers is not None or arm in capabilities.runs

    def delegate(self, arm: str, strategy: Strategy) -> Call:
        """Run one of the operator's arms, or in replay take a recorded run of it."""
        if self.context.capabilities.scorers is None:
            return self.start(Spec(role="strategy", arm=arm))
        return self.spawn(strategy)

    def cancel(self, call: Call) -> None:
        if call in self._children:
            self._children[call]._close(Outcome(None, "cancelled"), "cancelled")
        elif call.open:
            if call.state == "waiting":
                self.note("A call that was waiting for budget never started.")
            self.ledger.settle(call, "cancelled")
            self._collect(call)

    def note(self, text: str) -> None:
        if self.notes is not None:
            self.notes.append(Note(self.ledger.clock, text))

    @property
    def refused(self) -> str | None:
        """The limit that dropped this strategy's last call, if one did."""
        return self.ledger.refusal if self.settled and self.settled[-1].state == "dropped" else None

    @property
    def room(self) -> int:
        """Tokens that a strategy which continues raw text should leave for the final answer."""
        limits = self.ledger.limits
        return limits.room_in(min(filter(None, (limits.budget, limits.sample)), default=None))

    @property
    def cost(self) -> float:
        """Of the request's calls so far, at their tiers' prices."""
        context = self.context
        return sum(
            context.tiers[call.spec.tier].cost(call.prompt_tokens or context.prompt_tokens, call.tokens)
            for call in self.ledger.calls
            if call.tokens or call.state != "failed"
        )

    def best(self) -> Call | None:
        """The vote's leader; else the first to finish; else the commonest forced answer; else the longest."""
        if self.tally.leader is not None:
            return self.tally.leader
        samples = [call for call in self.settled if call.spec.role in ("sample", "strategy")]
        for call in samples:
            if call.state == "finished":
                return call
        unfinished = ("cut", "cancelled") if self.ledger.closed else ("cut",)
        begun = [call for call in samples if call.state in unfinished and call.tokens]
        forced = Counter(call.group for call in begun if call.group is not None)
        return max(begun, key=lambda c: (0 if c.group is None else forced[c.group], c.tokens), default=None)

    # What a driver uses, on the episode that it began.

    @property
    def is_root(self) -> bool:
        return self._handle is None

    def advance(self, prediction: Any = None) -> Predict | None:
        """Run strategies until all wait. A `Predict` must be answered, by calling this again, at once."""
        ready, ledger = self._ready, self.ledger
        while True:
            while ready:
                if (ask := ready[0]._resume(prediction)) is not None:
                    return ask
                prediction = None
                del ready[0]
            if not ledger.waiting or not (dropped := ledger.admit()):
                return None
            self.note(f"{len(dropped)} of the calls asked for never started: {ledger.refusal}.")
            for call in dropped:
                call.owner._collect(call)

    def settle(self, call: Call, end: End, clock: int | None = None) -> None:
        """End a running call, whose tokens, answer and group the driver has filled in."""
        self.tick(call.start + call.tokens if clock is None else clock)
        self.ledger.settle(call, end)
        call.owner._collect(call)

    def recount(self) -> None:
        """Count the vote again, after the driver has changed the groups of calls that had settled."""
        self.tally, self.recounts = Tally(), self.recounts + 1
        for call in self.settled:
            if call.source is not None:
                call.answer, call.group = call.source.answer, call.source.group
                call.invalid, call.free_text = call.source.invalid, call.source.free_text
            self._count(call)
        for child in self._children.values():
            child.recount()

    def alarm(self) -> int:
        """The next mark that a strategy waits for."""
        if not self._children:
            return self._until
        return min(self._until, *(child.alarm() for child in self._children.values()))

    def tick(self, clock: int) -> None:
        if clock > self.ledger.clock:
            self.ledger.clock = clock
        if self._until <= clock:
            self._wake()
        for child in self._children.values():
            child.tick(clock)

    def stop(self, reason: str) -> None:
        """End every call and refuse more, so that the next `advance` brings the best answer so far."""
        self.ledger.close(reason)
        for call in [*self.ledger.waiting, *self.ledger.calls]:
            call.owner.cancel(call)

    def _resume(self, prediction: Any) -> Predict | None:
        if self.outcome is not None:
            return None
        try:
            command = self._flow.send(prediction)
        except StopIteration as end:
            self._close(end.value, None)
            return None
        if isinstance(command, Predict):
            return command
        if not self.running:
            raise RuntimeError("A strategy waited with no call open, so nothing could wake it.")
        self._until = command.until
        return None

    def _wake(self) -> None:
        self._until = NEVER
        if self not in self._ready:
            self._ready.append(self)

    def _collect(self, call: Call) -> None:
        self.running.remove(call)
        self.settled.append(call)
        self._count(call)
        self._wake()

    def _count(self, call: Call) -> None:
        if call.group is not None and call.state == "finished":
            self.tally.add(call, call.group)

    def _close(self, outcome: Outcome, end: End | None) -> None:
        self.outcome = outcome
        while self.running:
            self.cancel(self.running[-1])
        chosen = outcome.call
        if chosen is not None and chosen.source is not None:
            outcome.call = chosen.source
        if (handle := self._handle) is None:
            return
        handle.open, handle.source = False, outcome.call
        handle.tokens = sum(call.tokens for call in self.settled)
        handle.prompt_tokens = sum(call.prompt_tokens for call in self.settled)
        if chosen is None:
            handle.state = end or ("dropped" if self.refused else "failed")
        else:
            handle.state = chosen.state if chosen.stop is None else "cut"
            handle.answer, handle.group, handle.score = chosen.answer, chosen.group, chosen.score
            handle.signals, handle.text, handle.abstains = chosen.signals, chosen.text, chosen.abstains
            handle.invalid, handle.free_text, handle.copied = chosen.invalid, chosen.free_text, chosen.copied
        del handle.owner._children[handle]
        handle.owner._collect(handle)


def finish(*calls: Call) -> Generator[Wait, Any, None]:
    """Wait until all of these calls have ended."""
    for call in calls:
        while call.open:
            yield WAIT
