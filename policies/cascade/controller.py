"""One request's way through the tiers: stop, sample a tier, or run the reference's strategy."""

from collections.abc import Generator, Hashable, Mapping, Sequence
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from thinkrate.estimators.tiers.predictor import Probe, probe_of
from thinkrate.estimators.tiers.rows import BAD, FAILED, RowCall, usable
from thinkrate.policies.calls import Spec, Trail
from thinkrate.policies.cascade.arms import ANY_RISK, Choice, TierArm
from thinkrate.policies.cascade.replies import CallReader, check_of
from thinkrate.policies.cascade.standing import Standing
from thinkrate.policies.episode import Confidence, Episode, Flow, Outcome, Strategy, Wait, finish
from thinkrate.policies.ledger import Stop

NAME = "cascade"
STOOD_IN = "a tier was passed over"
FAILURE = "no tier could answer"

Read = dict[int, tuple[Hashable, RowCall]]


class Controller(Struct, frozen=True, kw_only=True):
    slots: Sequence[int]
    trail: Trail = field(default_factory=Trail)
    """Each run has a copy of the controller, with a trail of its own."""
    known: Trail | None = None
    """Calls that were made already, to be read in place of new ones."""
    arm: TierArm | None = None
    """With none, the reference answers."""
    choice: Choice | None = None
    """The evidence for the arm. There is none where it is taken on the operator's word."""
    standing: Standing | None = None
    kind: str = ""
    reader: CallReader = CallReader()
    judge: bool = False
    """Whether free text may be returned."""
    left_out: frozenset[int] = frozenset()
    """Tiers."""
    stand_ins: Sequence[int] = ()
    """The slots that may answer when the reference fails, the dearest first."""
    any_stands_in: bool = False
    """Whether they do so on the operator's word, and so with any free text."""
    vote: Strategy | None = None
    """Runs in place of one sample of the reference."""
    check: str | None = None
    min_confidence: float = 0.0
    patience: Mapping[int, float] = {}
    """By tier, the seconds after which a call has failed."""
    streams: bool = False
    """Whether a reply may go to the client as it is written."""

    def run(self, episode: Episode) -> Flow:
        own = replace(self, trail=Trail())
        outcome = yield from own._route(episode)
        outcome.trail = own.trail
        return outcome

    def _route(self, episode: Episode) -> Flow:
        read: Read = {}
        if self.arm is not None and (outcome := (yield from self._cheap(episode, self.arm, read))):
            self.trail.trusted = self.choice is not None
            return outcome
        for call in list(episode.running):
            episode.cancel(call)
        return (yield from self._reference(episode, read))

    def _cheap(self, episode: Episode, arm: TierArm, read: Read) -> Generator[Wait, Any, Outcome | None]:
        if arm.entry < ANY_RISK and self._risk(episode, read, probe_of(read, self.kind)) > arm.entry:
            episode.note("Going straight to the reference: cheaper tiers seldom settle such a prompt.")
            return None
        for slot in arm.slots[: arm.together]:
            self._start(episode, slot)
        for slot, limit in zip(arm.slots, arm.limits, strict=True):
            if sent := (yield from self._ask(episode, slot, read)):
                return sent
            if (probe := probe_of(read, self.kind)).slot is None:
                continue
            risk = None if arm.is_lone else self._risk(episode, read, probe)
            confidence = self._confidence(risk)
            if risk is not None and risk > limit:
                episode.note(f"Moving up: the chance of another answer than the reference's is {risk:.0%}.")
            elif self.min_confidence > (confidence.value if confidence else 0):
                episode.note("Moving up: the answer is less sure than min_confidence.")
            else:
                agreed = probe.pattern.count(probe.pattern[list(read).index(probe.slot)]) > 1
                reason = "cheaper tiers agreed" if agreed else "a cheaper tier is enough"
                return self._outcome(probe.slot, reason, confidence)
        return None

    def _risk(self, episode: Episode, read: Read, probe: Probe) -> float:
        if self.standing is None or self.choice is None:
            return ANY_RISK
        return self.standing.predictor.risk(list(read), episode.context.features, probe)

    def _confidence(self, risk: float | None = None) -> Confidence | None:
        """The mean accuracy of the arm's cheap replies, moved by how this one's risk compares with theirs."""
        if self.standing is None or self.choice is None:
            return None
        usual = (self.choice.changed.value + 1 / self.standing.rows) / self.choice.cheap
        odds_against = (1 / self.choice.accuracy - 1) * (1 if risk is None else risk / usual)
        return Confidence(1 / (1 + odds_against), "labels" if self.standing.labelled else "agreement")

    def _start(self, episode: Episode, slot: int) -> None:
        if self.known is not None:
            self.trail.calls |= {slot: self.known.calls[slot]} if slot in self.known.calls else {}
        elif slot not in self.trail.calls and (tier := self.slots[slot]) not in self.left_out:
            episode.note(f"Asking {episode.context.tiers[tier].name}.")
            self.trail.calls[slot] = episode.start(Spec(tier=tier, patience=self.patience.get(tier)))

    def _ask(self, episode: Episode, slot: int, read: Read) -> Generator[Wait, Any, Outcome | None]:
        """Read a slot's reply. One that the client has been sent cannot be taken back, and is the outcome."""
        self._start(episode, slot)
        if (call := self.trail.calls.get(slot)) is not None:
            yield from finish(call)
            if call.relayed:
                sent = self._outcome(slot, "a cheaper tier is enough", self._confidence())
                return Outcome(None, FAILURE) if call.state == "failed" else sent
            if self.known is not None:
                self.trail.passed[slot] = self.known.passed[slot]
            else:
                self.trail.passed[slot] = yield from check_of(episode, self.check, call)
        mark, own = self.reader.read(self.trail, slot)
        if not usable(mark, own, judge=self.judge):
            name = episode.context.tiers[self.slots[slot]].name
            episode.note(f"Moving up from {name}: {self._fault(slot, mark)}.")
            mark = BAD
        read[slot] = mark, own
        return None

    def _fault(self, slot: int, mark: Hashable) -> str:
        if slot not in self.trail.calls:
            return "it cannot take this request"
        if mark == FAILED:
            return "it gave no reply"
        if not self.trail.passed[slot]:
            return "its reply failed the check"
        if mark == BAD:
            return "its reply is not valid" if self.trail.calls[slot].invalid else "its reply was cut short"
        return "no judge vouches for its free text"

    def _reference(self, episode: Episode, read: Read) -> Flow:
        last = len(self.slots) - 1
        # A reference that is down or resting is asked all the same, where nothing may stand in for it.
        if self.slots[last] in self.left_out and (outcome := (yield from self._stand_in(episode, read))):
            return outcome
        if self.known is not None:
            call = self.known.calls[last]
        else:
            call = (
                episode.start(Spec(tier=self.slots[last])) if self.vote is None else episode.spawn(self.vote)
            )
        self.trail.calls[last] = call
        yield from finish(call)
        if call.state == "finished" or (call.state == "cut" and episode.ledger.limits.budget is None):
            return self._answered(read)
        if call.state != "failed":
            return self._cut_short(episode, read)
        if episode.ledger.closed is Stop.REFUSED or call.relayed:
            return Outcome(None, episode.ledger.closed or FAILURE)
        return (yield from self._stand_in(episode, read)) or Outcome(None, FAILURE)

    def _answered(self, read: Read) -> Outcome:
        last, standing = len(self.slots) - 1, self.standing
        if self.vote is not None:
            return self._outcome(last, "a vote of the reference")
        known = Confidence(standing.accuracy, "labels") if standing and standing.labelled else None
        outcome = self._outcome(last, "the reference answered" if read else "one sample", known)
        outcome.strategy = NAME if read else "single"
        return outcome

    def _stand_in(self, episode: Episode, read: Read) -> Generator[Wait, Any, Outcome | None]:
        for slot in self.stand_ins:
            if slot not in read and (sent := (yield from self._ask(episode, slot, read))):
                return sent if sent.call is None else self._outcome(slot, STOOD_IN)
            if usable(*self.reader.read(self.trail, slot), judge=self.judge or self.any_stands_in):
                return self._outcome(slot, STOOD_IN)
        return None

    def _cut_short(self, episode: Episode, read: Read) -> Outcome:
        """A budget or a deadline asks for the best so far: the dearest whole reply, or else the longest."""
        reason, calls = episode.refused or episode.ledger.closed or "budget", self.trail.calls
        whole = [slot for slot, (mark, _) in read.items() if mark != BAD]
        last = len(self.slots) - 1
        begun = [slot for slot, call in calls.items() if call.tokens and call.state in ("cut", "cancelled")]
        if not (whole or begun) or (self.check and not whole and last not in begun):
            return Outcome(None, reason)
        return self._outcome(max(whole or begun), reason)

    def _outcome(self, slot: int, reason: str, confidence: Confidence | None = None) -> Outcome:
        self.trail.served = slot
        return Outcome(self.trail.calls[slot], reason, NAME, confidence=confidence)
