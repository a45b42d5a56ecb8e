"""The two ways to use several tiers in one request: follow a route, or run every slot as an audit."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

from msgspec import Struct

from thinkrate.estimators.tiers.patterns import mark
from thinkrate.estimators.tiers.routes import Route
from thinkrate.estimators.tiers.table import shape_of
from thinkrate.policies.calls import Call, Spec
from thinkrate.policies.cascade.reference import dearest_first, first_to_answer
from thinkrate.policies.episode import Confidence, Episode, Flow, Outcome, Strategy, finish
from thinkrate.policies.ledger import Stop

NAME = "cascade"
WRITTEN = ("finished", "cut")
"""The ends of a call that tell something of its tier's answer."""


class Follow(Struct, frozen=True):
    slots: Sequence[int]
    route: Route
    labelled: bool
    vote: Strategy | None = None
    """Runs in place of one sample of the reference."""
    min_confidence: float = 0.0

    def run(self, episode: Episode) -> Flow:
        last = len(self.slots) - 1
        started: dict[int, Call] = {}
        read: dict[int, Call] = {}
        while True:
            slot, chance = _move(self.route, episode, read) or (last, None)
            if slot in read:
                if last in read or (chance or 0.0) >= self.min_confidence:
                    confidence = confidence_of(chance, labelled=self.labelled)
                    return Outcome(read[slot], _reason(read, slot, last), NAME, confidence=confidence)
                slot = last
            wanted = self.route.together(list(read), slot)
            for spare in started.keys() - {*read, *wanted}:
                episode.cancel(started.pop(spare))
            if slot == last and self.vote is not None:
                return (yield from _vote(episode, self.vote))
            started |= _ask(episode, self.slots, [each for each in wanted if each not in started])
            yield from finish(call := started[slot])
            read[slot] = call
            if slot == last and call.state != "finished":
                return (yield from _salvage(episode, call))


class TierAudit(Struct, frozen=True):
    """Runs every slot at once, and returns the reference's reply."""

    slots: Sequence[int]
    elections: Route | None = None
    labelled: bool = False
    elect: bool = False
    """Return the likeliest answer instead. To rate only one side of each dispute would favour that side."""
    vote: Strategy | None = None
    """Runs afterwards if the tiers disagree."""

    def run(self, episode: Episode) -> Flow:
        last = len(self.slots) - 1
        # The first call gets the caller's seed, and all of the budget that it can use.
        calls = _ask(episode, self.slots, [last, *range(last)])
        yield from finish(calls[last])
        calls = dict(sorted(calls.items()))
        if calls[last].state in WRITTEN:
            episode.optional = [call for call in calls.values() if call.open]
        yield from finish(*calls.values())
        if calls[last].state == "cut":
            outcome = Outcome(calls[last], "audit", NAME)
        elif calls[last].state != "finished":
            outcome = yield from _salvage(episode, calls[last])
        elif self.vote is not None and len({c.group for c in calls.values() if c.state in WRITTEN}) > 1:
            outcome = yield from _vote(episode, self.vote)
        else:
            slot, chance = (self.elections and _move(self.elections, episode, calls)) or (last, None)
            if slot != last and not self.elect:
                slot, chance = last, chance if calls[slot].group == calls[last].group else 1 - (chance or 0)
            confidence = confidence_of(chance, labelled=self.labelled)
            outcome = Outcome(calls[slot], "audit", NAME, confidence=confidence)
        outcome.audit = True
        return outcome


def confidence_of(chance: float | None, *, labelled: bool) -> Confidence | None:
    return None if chance is None else Confidence(chance, "labels" if labelled else "agreement")


def _ask(episode: Episode, tiers: Sequence[int], slots: Iterable[int]) -> dict[int, Call]:
    calls = {slot: episode.start(Spec(tier=tiers[slot])) for slot in slots}
    if calls and episode.notes is not None:
        episode.note(f"Asking {', '.join(episode.context.tiers[tiers[slot]].name for slot in calls)}.")
    return calls


def _move(route: Route, episode: Episode, read: Mapping[int, Call]) -> tuple[int, float] | None:
    """A route has no evidence for what follows a failure, so it says nothing then."""
    replies: dict[int, tuple[Hashable, int]] = {}
    for slot, call in read.items():
        if call.state not in WRITTEN:
            return None
        replies[slot] = mark(call.group if call.state == "finished" else None, call.abstains), call.tokens
    return route.move(shape_of(episode.context.features), replies)


def _reason(read: Mapping[int, Call], slot: int, last: int) -> str:
    if last in read:
        return "the reference answered" if slot == last else "the reference was outvoted"
    agreeing = sum(call.group == read[slot].group for call in read.values())
    return "cheaper tiers agreed" if agreeing > 1 else "a cheaper tier is enough"


def _vote(episode: Episode, vote: Strategy) -> Flow:
    episode.note("Taking a vote of the reference.")
    yield from finish(handle := episode.spawn(vote))
    if handle.state != "finished":
        return (yield from _salvage(episode, handle))
    return Outcome(handle, "a vote of the reference", NAME)


def _salvage(episode: Episode, reference: Call) -> Flow:
    """The reference gave no whole reply. Take the dearest tier's that did, asking any that was skipped."""

    def dearest() -> Call | None:
        whole = [call for call in episode.settled if call.state == "finished"]
        return max(whole, key=lambda call: (call.group is not None, call.spec.tier), default=None)

    if episode.ledger.closed is Stop.REFUSED:
        return Outcome(None, Stop.REFUSED)
    if reference.state == "cut" and episode.ledger.limits.budget is None:  # By the caller's own limit.
        return Outcome(reference, "the reference answered", NAME)
    if reference.state == "failed":
        asked, have = {call.spec.tier for call in episode.settled if call.state != "cancelled"}, dearest()
        left = [
            t for t in dearest_first(episode)[1:] if t not in asked and (have is None or t > have.spec.tier)
        ]
        yield from first_to_answer(episode, left)
    return Outcome(dearest() or episode.best(), episode.refused or "a tier was passed over", NAME)
