"""A request as it runs, and then how it ended."""

from functools import cached_property

from msgspec.structs import replace

from thinkrate.estimators.tiers.rows import Row
from thinkrate.policies.calls import Call
from thinkrate.policies.episode import Confidence, Outcome
from thinkrate.policies.ledger import Stop
from thinkrate.router.bill.bill import Bill
from thinkrate.router.engines.client import EngineError, Json
from thinkrate.router.execution.charges import Charge
from thinkrate.router.execution.live import LiveDriver
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.plan import Plan
from thinkrate.router.query import Query

VOTING = frozenset(("auto", "vote", "race"))
"""The strategies whose winner is the one that most samples agree with."""


class Run:
    def __init__(self, request_id: str, query: Query, plan: Plan, driver: LiveDriver, created: float) -> None:
        self.id, self.query, self.plan, self.driver, self.created = request_id, query, plan, driver, created
        self.ledger, self.replies = driver.episode.ledger, driver.sampler.replies
        self.seconds = 0.0
        self.audit_chance = plan.audit_chance
        self.audit_replies: dict[int, Reply] = {}
        """By slot, once a cascade's audit has made its calls."""
        self.audit_row: Row | None = None
        self._halted = False
        self._final_bill: Bill | None = None

    def halt(self) -> None:
        """Start no further sample, because the engines are overloaded."""
        self._halted = True
        self.ledger.start_no_more_samples()

    def end(self, seconds: float) -> None:
        self.seconds, outcome = seconds, self.outcome
        self._final_bill = self.bill
        if outcome.call is None:
            self.driver.close()
        elif (
            self.plan.name in VOTING
            and self.plan.route is None
            and len(self.finished) > 1
            and not outcome.others
        ):
            outcome.call = self.driver.sampler.reader.elect(self.finished, outcome.call)

    @property
    def finished(self) -> list[Call]:
        """The plain samples that ran to their own ends: those that may vote."""
        return [call for call in self.ledger.calls if call.state == "finished" and call.spec.plain]

    @property
    def cut_by_load(self) -> bool:
        return self._halted and self.ledger.refusal is Stop.SAMPLE_LIMIT

    @property
    def pressure(self) -> float:
        return 1.0 if self.cut_by_load else self.plan.pressure

    @property
    def audited(self) -> bool:
        return self.plan.audit and bool(self.chosen)

    @property
    def warnings(self) -> list[str]:
        return self.driver.sampler.warnings

    @property
    def tier(self) -> str | None:
        """In a cascade, the tier that wrote the reply."""
        call = self.outcome.call
        return self.query.tiers[call.spec.tier].name if call is not None and self.query.tiers else None

    @property
    def bill(self) -> Bill:
        """It is fixed when the run ends, so that its receipt, its log and its key's quota agree."""
        meters = self.driver.sampler.meters
        return self._final_bill or Bill(self.query, self.plan, self.ledger.calls, meters.charges())

    @property
    def cost(self) -> float:
        return self.bill.cost

    @property
    def charge(self) -> Charge:
        """The tokens of all its calls, with estimates for what the engines did not count."""
        return self.bill.charge

    @cached_property
    def confidence(self) -> Confidence | None:
        call = self.outcome.call
        if call is None or call.group is None:
            return None
        # Nothing has checked a cheap reply that comes with no confidence of its own.
        if self.outcome.confidence or (self.tier and self.tier != self.query.tiers[-1].name):
            return self.outcome.confidence
        votes = [each for each in self.finished if each.spec.tier == call.spec.tier]
        return self.plan.policy.confidence(self.plan.context, votes, call)

    @cached_property
    def field_confidence(self) -> dict[str, float] | None:
        """Each compared field's confidence: that of a vote on it alone, and at least the answer's."""
        finished, chosen = self.finished, self.outcome.call
        if chosen not in finished or self.confidence is None:
            return None
        known: dict[tuple[int | None, ...], float] = {}
        found = self.driver.sampler.reader.fields(finished, chosen) or {}
        for groups in set(map(tuple, found.values())):
            calls = [replace(call, group=group) for call, group in zip(finished, groups, strict=True)]
            own = self.plan.policy.confidence(self.plan.context, calls, calls[finished.index(chosen)])
            known[groups] = round(max(own.value, self.confidence.value), 4)
        return {name: known[tuple(groups)] for name, groups in found.items()} or None

    @property
    def outcome(self) -> Outcome:
        return self.driver.episode.outcome or Outcome(None, self.ledger.closed or "running")

    @property
    def abandoned(self) -> bool:
        """Whether the caller left before there was an answer."""
        return self.driver.episode.outcome is None

    @cached_property
    def chosen(self) -> list[Reply]:
        """The reply of each choice; none if the request failed. One that never started is empty."""
        first, others = self.outcome.call, self.outcome.others
        return [] if first is None else [self.replies.get(call) or Reply() for call in (first, *others)]

    @property
    def strategy(self) -> str:
        return self.outcome.strategy or self.plan.name

    @property
    def reason(self) -> str:
        call = self.outcome.call
        if self.ledger.closed in (Stop.DEADLINE, Stop.QUOTA):
            return str(self.ledger.closed)
        if call is not None and call.state == "cut":
            met = call.tokens == call.limit or self.chosen[0].forced
            own = call.before + (call.limit or 0) == self.query.max_tokens
            return "budget" if self.ledger.limits.budget and met and not own else "length"
        return "load" if self.cut_by_load else self.plan.reason or str(self.outcome.reason)

    @cached_property
    def difficulty(self) -> float:
        known = self.outcome.difficulty
        return self.plan.policy.difficulty(self.plan.context, self.finished) if known is None else known

    @property
    def prompt_tokens(self) -> int:
        """The caller's prompt, once: the fewest that any sample reports, since others add to it."""
        counts = (reply.usage.get("prompt_tokens") for call, reply in self.replies.items() if call.spec.opens)
        return min(filter(None, counts), default=0)

    @property
    def cancelled_tokens(self) -> int:
        charges = self.bill.charges.items()
        return sum(charge.completion for call, charge in charges if call.state == "cancelled")

    def failure(self) -> EngineError:
        failed = [(call, reply.error) for call, reply in self.replies.items() if reply.error is not None]
        tiers = self.plan.context.tiers
        # The reference's error is the one that the client would have had, and knows whether to retry.
        own = [error for call, error in failed if tiers[call.spec.tier] is tiers[-1] and not call.spec.aside]
        if errors := own or [error for _, error in failed]:
            return max(errors, key=lambda error: error.refused)
        if self.ledger.closed is Stop.QUOTA:
            return EngineError("The key's quota ran out before there was a reply.", 429)
        if self.ledger.closed is Stop.DEADLINE:
            return EngineError(
                "The deadline passed before the engine made a token.", 408, "thinkrate.deadline"
            )
        return EngineError(f"The strategy ended with no sample to return ({self.outcome.reason}).")

    def choices(self) -> list[Json]:
        logprobs = bool(self.query.request.logprobs)
        return [reply.choice(index, logprobs=logprobs) for index, reply in enumerate(self.chosen)]
