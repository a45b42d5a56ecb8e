"""One request's bill, and its audit's."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from thinkrate.estimators.records import Tier
from thinkrate.policies.calls import Call
from thinkrate.router.bill.cache import CachedPrompt, ReferenceCaches
from thinkrate.router.bill.prefixes import estimated_tokens
from thinkrate.router.bill.replies import ReplyCosts
from thinkrate.router.execution.charges import Charge, total
from thinkrate.router.outcomes.entries import Audit, Unit
from thinkrate.router.plan import Plan
from thinkrate.router.query import Query

WHOLE = ("finished", "cut")
HOURLY_PREMIUM = 0.6
"""Anthropic charges 2 times the prompt's price to cache for an hour, where the usual write is 1.25 times."""


def cost_of(tier: Tier, charge: Charge) -> float:
    """In money if the tier has prices, where a provider's own figure wins. Otherwise in completion tokens."""
    if tier.student:
        return 0.0
    if tier.priced and charge.billed is not None:
        return charge.billed
    return _prompt_cost(tier, charge) + tier.cost(0, charge.completion)


def _prompt_cost(tier: Tier, charge: Charge) -> float:
    premium = HOURLY_PREMIUM * (tier.cache_write_price or 0) * charge.hourly / 1e6 if tier.priced else 0
    return tier.cost(charge.prompt, 0, charge.cached, charge.written) + premium


class ReferenceCost(Struct, frozen=True):
    prompt: float
    reply: float


class ReferenceMemory(Struct, frozen=True):
    """What one process remembers of its cascades' references. It holds no text."""

    caches: ReferenceCaches = field(default_factory=ReferenceCaches)
    replies: ReplyCosts = field(default_factory=ReplyCosts)


class Bill:
    def __init__(self, query: Query, plan: Plan, calls: Sequence[Call], charges: dict[Call, Charge]) -> None:
        self._query, self._plan, self._calls, self._tiers = query, plan, calls, plan.context.tiers
        self.charges, self.charge = charges, total(*charges.values())
        self.costs = {call: cost_of(self._tiers[call.spec.tier], own) for call, own in charges.items()}
        self.cost = sum(self.costs.values())
        self.unit: Unit = "money" if self._tiers[-1].priced else "tokens"
        self.reply_guess: float | None = None
        """What the reference's reply cost, if it was asked this question before."""
        self._prompt: CachedPrompt | None = None
        self._replies: ReplyCosts | None = None

    @property
    def as_asked(self) -> bool:
        """Whether the client chose the calls, and so would have made them with no router."""
        return self._query.options.strategy != "auto" or (self._query.request.n or 1) > 1

    def recall(self, memory: ReferenceMemory, began: float) -> None:
        """Find what is known of a cascade's reference, and add to it. Call it once, on an answer."""
        reference = self._tiers[-1]
        if len(self._tiers) == 1:
            return
        if reference.cached_price is not None or reference.cache_write_price is not None:
            self._prompt = memory.caches.asked(self._query, began)
        if not self.as_asked:
            self._replies, self.reply_guess = memory.replies, memory.replies.last(self._query)
        self._learn(self._calls, self.charges)

    def reference(self) -> ReferenceCost | None:
        """The cost with no router, by the reference's own samples. None if none of them ran to its end."""
        if not self.as_asked:
            return self._reference(self._calls, self.charges)
        parts = [_split(self._tiers[call.spec.tier], own, own) for call, own in self.charges.items()]
        return _sum(parts)

    def prompt_guess(self) -> float:
        """What the reference's prompt would cost, going by its size. The report corrects it by real calls."""
        reference, votes = self._tiers[-1], self._plan.reference_votes
        if self._prompt is not None:
            return votes * self._prompt.guess(reference)
        return votes * reference.cost(estimated_tokens(self._query), 0) if reference.priced else 0.0

    def fill_audit(
        self,
        audit: Audit,
        charges: Mapping[Call, Charge],
        judge: Tier | None = None,
        judged: Iterable[Charge] = (),
    ) -> None:
        """Set a finished audit's tokens, its cost, and what it shows of the reference's cost.

        `charges` are of the calls that it made to the request's tiers, and `judged` of those to the `judge`.
        """
        reference = self._tiers[-1]
        # A judge that cannot be priced in the request's unit is taken to cost what the reference does.
        judge = judge if judge is not None and judge.priced == reference.priced else reference
        priced = [(self._tiers[call.spec.tier], charge) for call, charge in charges.items()]
        priced += [(judge, charge) for charge in judged]
        audit.tokens = sum(charge.completion for _, charge in priced)
        audit.cost = sum(cost_of(tier, charge) for tier, charge in priced)
        calls = sorted(charges, key=lambda call: call.index)
        if self.reference() is not None:
            audit.cheap_tokens = self._cheap_tokens(calls)
        elif (found := self._learn(calls, charges)) is not None:
            audit.reference_prompt_cost, audit.reference_reply_cost = found.prompt, found.reply

    def _cheap_tokens(self, calls: Sequence[Call]) -> int | None:
        """The length of a cheaper tier's reply that is not known to differ from the reference's.

        On such requests the reference writes about as much as on those that cheaper tiers answer.
        """
        answer = next((call.answer for call in self._samples(self._calls) if call.state == "finished"), None)
        for call in calls:
            cheaper = self._tiers[call.spec.tier] is not self._tiers[-1]
            if cheaper and call.state == "finished" and (answer is None or call.answer == answer):
                return call.tokens
        return None

    def _samples(self, calls: Sequence[Call]) -> list[Call]:
        """The reference's."""
        return [call for call in calls if self._tiers[call.spec.tier] is self._tiers[-1] and call.spec.plain]

    def _learn(self, calls: Sequence[Call], charges: Mapping[Call, Charge]) -> ReferenceCost | None:
        whole = [call for call in self._samples(calls) if call.state in WHOLE and call in charges]
        if self._prompt is not None and whole:
            self._prompt.sent(self._tiers[-1], charges[whole[0]])
        if (found := self._reference(calls, charges)) is not None and self._replies is not None:
            self._replies.add(self._query, found.reply)
        return found

    def _reference(self, calls: Sequence[Call], charges: Mapping[Call, Charge]) -> ReferenceCost | None:
        samples, votes = self._samples(calls), self._plan.reference_votes
        whole = [charges[call] for call in samples if call.state in WHOLE and call in charges]
        if not whole:
            return None
        if len(whole) == len(samples) == votes:
            return _sum([_split(self._tiers[-1], own, self._unrouted(own)) for own in whole])
        # The first to start is a fair sample. Those that end are the short ones, if others are cancelled.
        unrouted = self._unrouted(whole[0])
        if samples[0].state not in WHOLE:
            longest = max(samples[0].tokens, *(own.completion for own in whole))
            unrouted = replace(unrouted, completion=longest)
        one = _split(self._tiers[-1], whole[0], unrouted)
        return ReferenceCost(votes * one.prompt, votes * one.reply)

    def _unrouted(self, charge: Charge) -> Charge:
        return charge if self._prompt is None else self._prompt.unrouted(charge)


def _split(tier: Tier, real: Charge, unrouted: Charge) -> ReferenceCost:
    """The cost of `unrouted`, scaled as the provider's own figure for the `real` call is to our prices."""
    listed, paid = cost_of(tier, replace(real, billed=None)), cost_of(tier, real)
    if not listed:
        return ReferenceCost(0.0, paid)
    scale = paid / listed
    return ReferenceCost(scale * _prompt_cost(tier, unrouted), scale * tier.cost(0, unrouted.completion))


def _sum(parts: Sequence[ReferenceCost]) -> ReferenceCost:
    return ReferenceCost(sum(part.prompt for part in parts), sum(part.reply for part in parts))
