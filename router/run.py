"""A request as it runs, and then how it went: its choices, its usage, its receipt and its record."""

from functools import cached_property

import msgspec
from msgspec.structs import replace

from thinkrate.estimators.difficulty.prompts import FEATURE_VERSION
from thinkrate.estimators.records import RECORD_FORMAT, Record, Sample
from thinkrate.policies.calls import Call
from thinkrate.policies.episode import Confidence, Outcome
from thinkrate.router.engines.client import EngineError, Json
from thinkrate.router.execution.charges import Charge, total
from thinkrate.router.execution.live import DEADLINE, QUOTA, LiveDriver
from thinkrate.router.execution.reply import Reply
from thinkrate.router.plan import Plan
from thinkrate.router.query import Query

SAMPLING_FIELDS = ("temperature", "top_p", "top_k", "min_p", "reasoning_effort")
VOTING = frozenset(("auto", "vote", "race"))
"""The strategies whose winner is the one that most samples agree with."""
MAX_ALTERNATIVES = 8


class Run:
    def __init__(self, request_id: str, query: Query, plan: Plan, driver: LiveDriver, created: float) -> None:
        self.id, self.query, self.plan, self.driver, self.created = request_id, query, plan, driver, created
        self.ledger, self.replies = driver.episode.ledger, driver.sampler.replies
        self.seconds = 0.0
        self._halted = False
        self._charged: dict[Call, Charge] | None = None

    def halt(self) -> None:
        """Start no further sample, because the engines are overloaded."""
        self._halted = True
        self.ledger.start_no_more_samples()

    def end(self, seconds: float) -> None:
        self.seconds, outcome, self._charged = seconds, self.outcome, self.charges
        if outcome.call is None:
            self.driver.close()
        elif self.plan.name in VOTING and len(self._finished) > 1 and not outcome.others:
            outcome.call = self.driver.sampler.reader.elect(self._finished, outcome.call)

    @property
    def _finished(self) -> list[Call]:
        return [call for call in self.ledger.calls if call.state == "finished" and call.spec.plain]

    @property
    def cut_by_load(self) -> bool:
        return self._halted and self.ledger.refusal == "sample limit"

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
    def cost(self) -> float:
        """In money if `priced`, and otherwise in completion tokens."""
        tiers, charges = self.plan.context.tiers, self.charges.items()
        return sum(tiers[call.spec.tier].cost(charge.prompt, charge.completion) for call, charge in charges)

    @property
    def charge(self) -> Charge:
        """The tokens of all its calls, with estimates for what the engines did not count."""
        return total(*self.charges.values())

    @property
    def charges(self) -> dict[Call, Charge]:
        """They are fixed when it ends, so that its receipt, its log and its key's quota agree."""
        return self.driver.sampler.meters.charges() if self._charged is None else self._charged

    @property
    def reference_cost(self) -> float | None:
        """The cost with no router, judged by the reference's samples. None if it made none."""
        context, plan = self.plan.context, self.plan
        if self.query.options.strategy != "auto" or (self.query.request.n or 1) > 1:
            return self.cost
        tier = context.tiers[-1]
        own = [
            call for call in self.ledger.calls if context.tiers[call.spec.tier] is tier and call.spec.plain
        ]
        if not (whole := [call.tokens for call in own if call.state in ("finished", "cut")]):
            return None
        # The first to start is a fair sample. Those that end are the short ones, if others are cancelled.
        first = own[0]
        tokens = first.tokens if first.state in ("finished", "cut") else max(first.tokens, *whole)
        votes = min(plan.match, plan.samples) if plan.match and plan.comparable and not context.greedy else 1
        if plan.shadow or len(whole) == votes == len(own):
            return self.cost
        return votes * tier.cost(first.prompt_tokens or context.prompt_tokens, tokens)

    @property
    def priced(self) -> bool:
        return self.plan.context.tiers[-1].priced

    @cached_property
    def confidence(self) -> Confidence | None:
        call = self.outcome.call
        if call is None or call.group is None:
            return None
        return self.outcome.confidence or self.plan.policy.confidence(self.plan.context, self._finished, call)

    @cached_property
    def fields(self) -> dict[str, float] | None:
        """Each compared field's confidence: that of a vote on it alone, and at least the answer's."""
        finished, chosen = self._finished, self.outcome.call
        if chosen not in finished or self.confidence is None:
            return None
        known: dict[tuple[int | None, ...], float] = {}
        found = self.driver.sampler.reader.fields(finished, chosen) or {}
        for groups in set(map(tuple, found.values())):
            calls = [replace(call, group=group) for call, group in zip(finished, groups, strict=True)]
            own = self.plan.policy.confidence(self.plan.context, calls, calls[finished.index(chosen)])
            known[groups] = round(max(own.value, self.confidence.value), 4)
        return {name: known[tuple(groups)] for name, groups in found.items()} or None

    def alternatives(self) -> list[Json]:
        """The other answers, the commonest first."""
        chosen = self.outcome.call
        found: dict[int, Json] = {}
        for call in self._finished:
            if call.group is not None and (chosen is None or call.group != chosen.group):
                found.setdefault(call.group, {"answer": call.answer, "votes": 0})["votes"] += 1
        return sorted(found.values(), key=lambda other: -other["votes"])[:MAX_ALTERNATIVES]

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
        if self.ledger.closed in (DEADLINE, QUOTA):
            return self.ledger.closed
        if call is not None and call.state == "cut":
            met = call.tokens == call.limit or self.chosen[0].forced
            own = call.before + (call.limit or 0) == self.query.max_tokens
            return "budget" if self.ledger.limits.budget and met and not own else "length"
        return "load" if self.cut_by_load else self.plan.reason or self.outcome.reason

    @cached_property
    def difficulty(self) -> float:
        known = self.outcome.difficulty
        return self.plan.policy.difficulty(self.plan.context, self._finished) if known is None else known

    @property
    def prompt_tokens(self) -> int:
        """The caller's prompt, once: the fewest that any sample reports, since others add to it."""
        counts = (reply.usage.get("prompt_tokens") for call, reply in self.replies.items() if call.spec.opens)
        return min(filter(None, counts), default=0)

    @property
    def cancelled_tokens(self) -> int:
        return sum(charge.completion for call, charge in self.charges.items() if call.state == "cancelled")

    def failure(self) -> EngineError:
        errors = [reply.error for reply in self.replies.values() if reply.error is not None]
        if errors:
            return max(errors, key=lambda error: error.refused)
        if self.ledger.closed == QUOTA:
            return EngineError("The key's quota ran out before there was a reply.", 429)
        if self.ledger.closed == DEADLINE:
            return EngineError(
                "The deadline passed before the engine made a token.", 408, "thinkrate.deadline"
            )
        return EngineError(f"The strategy ended with no sample to return ({self.outcome.reason}).")

    def choices(self) -> list[Json]:
        logprobs = bool(self.query.request.logprobs)
        return [reply.choice(index, logprobs=logprobs) for index, reply in enumerate(self.chosen)]

    def usage(self) -> Json:
        prompt, completion = self.prompt_tokens, self.charge.completion
        usage: Json = {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
        }
        if self.chosen and (cached := self.chosen[0].usage.get("prompt_tokens_details")):
            usage["prompt_tokens_details"] = cached | {
                "cached_tokens": min(prompt, cached.get("cached_tokens") or 0)
            }
        details = [
            found for r in self.replies.values() if (found := r.usage.get("completion_tokens_details"))
        ]
        if details:
            usage["completion_tokens_details"] = {
                key: sum(count for d in details if isinstance(count := d.get(key), int)) for key in details[0]
            }
        return usage

    def receipt(self) -> Json:
        call, calls, charge = self.outcome.call, self.ledger.calls, self.charge
        receipt = {
            "strategy": self.strategy,
            "requested": self.query.options.strategy,
            "effort": self.plan.effort,
            "difficulty": round(float(self.difficulty), 4),
            "answer": call and call.answer,
            "confidence": self.confidence and round(self.confidence.value, 4),
            "confidence_basis": self.confidence and self.confidence.basis,
            "alternatives": self.alternatives(),
            "task": self.query.fingerprint,
            "policy": self.plan.policy.version,
            "reason": self.reason,
            "samples": self.ledger.samples,
            "votes": sum(
                call is not None and call.group is not None and c.group == call.group for c in calls
            ),
            "total_tokens": charge.completion,
            "sequential_tokens": max((call.start + call.tokens for call in calls), default=0),
            "cancelled_tokens": self.cancelled_tokens,
            "returned_tokens": call.length if call else 0,
            "all_prompt_tokens": charge.prompt,
            "estimated": charge.estimated,
        }
        receipt |= self.outcome.details or {}
        optional = {"fields": self.fields, "tier": self.tier, "cost": self.cost if self.priced else None}
        receipt |= {name: value for name, value in optional.items() if value is not None}
        if (wanted := self.query.options.min_confidence) is not None:
            receipt["confidence_met"] = self.confidence is not None and self.confidence.value >= wanted
        if self.chosen and self.chosen[0].forced:
            receipt["forced"] = True
        if self.warnings:
            receipt["warnings"] = self.warnings
        if self.query.options.trace:
            receipt["trace"] = self.trace()
        return receipt

    def trace(self) -> Json:
        """Every call and decision so far."""
        calls = [
            msgspec.to_builtins(self._sample(call, text=False)) | {"end": call.state}
            for call in self.ledger.calls
        ]
        chosen = self.outcome.call
        return {
            "calls": calls,
            "chosen": chosen and chosen.index,
            "notes": msgspec.to_builtins(self.driver.episode.notes),
        }

    def record(self, *, text: bool) -> Record:
        """The episode as it was observed. Without `text` it still holds the answers."""
        query, messages = self.query, self.query.body["messages"]
        plain = (
            len(messages) == 1
            and messages[0]["role"] == "user"
            and isinstance(messages[0].get("content"), str)
        )
        sampling = {
            field: query.body[field] for field in SAMPLING_FIELDS if query.body.get(field) is not None
        }
        return Record(
            id=self.id,
            samples=[self._sample(call, text=text) for call in self.ledger.calls],
            prompt=query.turns[-1][1] if text else None,
            messages=messages if text and not plain else None,
            features=list(self.plan.context.features),
            feature_version=FEATURE_VERSION,
            model=query.model,
            sampling=sampling or None,
            complete=False,
            tiers=list(query.tiers) or None,
            task=query.task,
            format=RECORD_FORMAT,
        )

    def _sample(self, call: Call, *, text: bool) -> Sample:
        sample = (self.replies.get(call) or Reply()).sample(text=text)
        sample.tokens, sample.start, sample.role = call.tokens, call.start, call.spec.role
        sample.score, sample.parent = call.score, None if call.spec.parent is None else call.spec.parent.index
        sample.prompt_tokens = call.prompt_tokens or None
        sample.tier = self.query.tiers[call.spec.tier].name if self.query.tiers else None
        if call.state not in ("finished", "cut", "failed"):
            sample.end, sample.answer, sample.signals = "cancelled", None, None
        return sample
