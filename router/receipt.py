"""What a caller is told of a run beside its reply: the receipt, the usage and the trace."""

import msgspec

from thinkrate.estimators.records import Sample
from thinkrate.policies.calls import Call
from thinkrate.router.engines.client import Json
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.run import Run

MAX_ALTERNATIVES = 8


def receipt_of(run: Run) -> Json:
    """The response's `thinkrate` object."""
    call, calls, charge = run.outcome.call, run.ledger.calls, run.charge
    receipt = {
        "strategy": run.strategy,
        "requested": run.query.options.strategy,
        "effort": run.plan.effort,
        "difficulty": round(float(run.difficulty), 4),
        "answer": call and call.answer,
        "confidence": run.confidence and round(run.confidence.value, 4),
        "confidence_basis": run.confidence and run.confidence.basis,
        "alternatives": _alternatives(run),
        "task": run.query.fingerprint,
        "policy": run.plan.policy.version,
        "reason": run.reason,
        "samples": run.ledger.samples,
        "votes": sum(call is not None and call.group is not None and c.group == call.group for c in calls),
        "total_tokens": charge.completion,
        "sequential_tokens": max((call.start + call.tokens for call in calls), default=0),
        "cancelled_tokens": run.cancelled_tokens,
        "returned_tokens": call.length if call else 0,
        "all_prompt_tokens": charge.prompt,
        "estimated": charge.estimated,
    }
    receipt |= run.outcome.details or {}
    cost = float(f"{run.bill.cost:.10g}") if run.bill.unit == "money" else None
    optional = {"fields": run.field_confidence, "tier": run.tier, "cost": cost}
    receipt |= {name: value for name, value in optional.items() if value is not None}
    if (wanted := run.query.options.min_confidence) is not None:
        receipt["confidence_met"] = run.confidence is not None and run.confidence.value >= wanted
    if run.chosen and run.chosen[0].forced:
        receipt["forced"] = True
    if run.warnings:
        receipt["warnings"] = run.warnings
    if run.query.options.trace:
        receipt["trace"] = trace_of(run)
    return receipt


def usage_of(run: Run) -> Json:
    """OpenAI's `usage`: the caller's prompt once, and the completion tokens of every call."""
    prompt, completion = run.prompt_tokens, run.charge.completion
    usage: Json = {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
    }
    if run.chosen and (cached := run.chosen[0].usage.get("prompt_tokens_details")):
        usage["prompt_tokens_details"] = cached | {
            "cached_tokens": min(prompt, cached.get("cached_tokens") or 0)
        }
    details = [found for r in run.replies.values() if (found := r.usage.get("completion_tokens_details"))]
    if details:
        usage["completion_tokens_details"] = {
            key: sum(count for d in details if isinstance(count := d.get(key), int)) for key in details[0]
        }
    return usage


def trace_of(run: Run) -> Json:
    """Every call and decision so far."""
    calls = [
        msgspec.to_builtins(sample_of(run, call, text=False)) | {"end": call.state}
        for call in run.ledger.calls
    ]
    chosen = run.outcome.call
    return {
        "calls": calls,
        "chosen": chosen and chosen.index,
        "notes": msgspec.to_builtins(run.driver.episode.notes),
    }


def sample_of(run: Run, call: Call, *, text: bool) -> Sample:
    sample = (run.replies.get(call) or Reply()).sample(text=text)
    sample.tokens, sample.start, sample.role = call.tokens, call.start, call.spec.role
    sample.score, sample.parent = call.score, None if call.spec.parent is None else call.spec.parent.index
    sample.prompt_tokens, sample.cached_tokens = call.prompt_tokens or None, call.cached_tokens
    sample.invalid, sample.free_text = call.invalid, call.free_text
    sample.tier = run.query.tiers[call.spec.tier].name if run.query.tiers else None
    if call.state not in ("finished", "cut", "failed"):
        sample.end, sample.answer, sample.signals = "cancelled", None, None
    return sample


def _alternatives(run: Run) -> list[Json]:
    """The other answers, the commonest first."""
    chosen = run.outcome.call
    found: dict[int, Json] = {}
    for call in run.finished:
        if call.group is not None and (chosen is None or call.group != chosen.group):
            found.setdefault(call.group, {"answer": call.answer, "votes": 0})["votes"] += 1
    return sorted(found.values(), key=lambda other: -other["votes"])[:MAX_ALTERNATIVES]
