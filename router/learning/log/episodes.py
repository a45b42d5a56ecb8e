"""A served request, as the log holds it."""

import secrets
import time
from typing import Any

from msgspec import Struct

from thinkrate.estimators.difficulty.prompts import FEATURE_VERSION
from thinkrate.estimators.records import RECORD_FORMAT, Note, Record, Sample, Tier
from thinkrate.policies.calls import Call
from thinkrate.router.audits.cascade import served_of
from thinkrate.router.bill.bill import Bill
from thinkrate.router.engines.client import EngineError
from thinkrate.router.learning.log.answer_names import AnswerNames
from thinkrate.router.learning.log.ids import issued_at
from thinkrate.router.learning.log.redaction import LONGEST, redacted, without_parameters
from thinkrate.router.outcomes.entries import (
    ABANDONED,
    ANSWERED,
    OUTCOME_FORMAT,
    CallCost,
    EndpointName,
    Logged,
)
from thinkrate.router.receipt import sample_of
from thinkrate.router.run import Run

UNKNOWN_MODEL = "unknown"
SAMPLING_FIELDS = ("temperature", "top_p", "top_k", "min_p", "reasoning_effort")
REASONING_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
FIELDS = 64
"""The most fields whose confidence is logged: the least sure."""


class PassthroughResult(Struct, frozen=True, kw_only=True):
    """A completion or an embedding, once it has ended."""

    endpoint: EndpointName
    key: str
    model: str
    body: dict[str, Any]
    """None of it is logged. It tells what an error's message may not quote."""
    seconds: float
    prompt_tokens: int
    completion_tokens: int
    error: EngineError | None = None
    abandoned: bool = False


def logged(run: Run, names: AnswerNames) -> Logged:
    plan, query, call, confidence = run.plan, run.query, run.outcome.call, run.confidence
    episode = Logged(
        record=_named_record(run, names),
        time=issued_at(run.id),
        policy=plan.policy.version,
        strategy=run.strategy,
        key=query.caller.name,
        difficulty=round(float(run.difficulty), 4),
        reason=run.reason,
        seconds=round(run.seconds, 4),
        prompt_tokens=run.prompt_tokens,
        all_prompt_tokens=run.charge.prompt,
        chosen=call.index if call is not None and call.index >= 0 else None,
        notes=run.driver.episode.notes or [],
        control=plan.control,
        names=dict(names.by_hash),
        draw=plan.draw,
        typical=plan.context.typical,
        disagreement=plan.context.disagreement,
        task=query.task,
        fingerprint="" if query.fingerprint == query.task else query.fingerprint,
        requested=query.options.strategy,
        effort=plan.effort,
        match=plan.match,
        comparable=plan.comparable,
        audit_chance=run.audit_chance,
        served=served_of(run),
        tier=run.tier,
        confidence=None if confidence is None else round(confidence.value, 4),
        confidence_basis=None if confidence is None else confidence.basis,
        fields=_fields(run, text=names.text),
        warnings=list(run.warnings),
        in_shadow=plan.in_shadow,
        format=OUTCOME_FORMAT,
    )
    _add_bill(episode, run)
    if run.abandoned:
        episode.status = ABANDONED
    elif episode.chosen is None:
        episode.status, episode.error = (failure := run.failure()).status, str(failure)[:LONGEST]
    if not names.text:
        _redact(episode, run)
    return episode


def logged_passthrough(result: PassthroughResult, tier: Tier, *, listed: bool, text: bool) -> Logged:
    """`listed` says whether the engines serve a model of that name."""
    error, tokens = result.error, result.completion_tokens
    status = ABANDONED if result.abandoned else ANSWERED if error is None else error.status
    sample = Sample(tokens, end="cancelled" if result.abandoned else "failed" if error else "finished")
    model = result.model if listed or status == ANSWERED else UNKNOWN_MODEL
    message = str(error or "")
    return Logged(
        record=Record(f"{result.endpoint}-{secrets.token_hex(16)}", [sample], model=model, complete=False),
        time=round(time.time() - result.seconds, 3),
        policy="",
        strategy="single",
        requested="single",
        key=result.key,
        seconds=round(result.seconds, 4),
        prompt_tokens=result.prompt_tokens,
        all_prompt_tokens=result.prompt_tokens,
        chosen=0 if status == ANSWERED else None,
        endpoint=result.endpoint,
        status=status,
        error=message[:LONGEST] if text or not message else redacted(message, list(result.body.values())),
        cost=tier.cost(result.prompt_tokens, tokens),
        unit="money" if tier.priced else "tokens",
        format=OUTCOME_FORMAT,
    )


def record_of(run: Run, *, text: bool) -> Record:
    """The episode as it was observed. Without `text` it still holds the answers."""
    query, messages = run.query, run.query.body["messages"]
    plain = (
        len(messages) == 1 and messages[0]["role"] == "user" and isinstance(messages[0].get("content"), str)
    )
    sampling = {field: query.body[field] for field in SAMPLING_FIELDS if query.body.get(field) is not None}
    return Record(
        id=run.id,
        samples=[_charged_sample(run, call, text=text) for call in run.ledger.calls],
        prompt=query.turns[-1][1] if text else None,
        messages=messages if text and not plain else None,
        features=list(run.plan.context.features),
        feature_version=FEATURE_VERSION,
        model=query.model,
        sampling=sampling or None,
        complete=False,
        tiers=list(query.tiers) or None,
        task=query.task,
        format=RECORD_FORMAT,
    )


def strip_text(record: Record) -> None:
    record.prompt = record.messages = record.request = None
    for sample in record.samples:
        sample.text = sample.tool_calls = None


def _add_bill(episode: Logged, run: Run) -> None:
    bill, calls = run.bill, run.ledger.calls
    episode.cost, episode.unit = bill.cost, bill.unit
    episode.costs = [_call_cost(bill, call) for call in calls]
    episode.reference_votes = 1 if bill.as_asked else run.plan.reference_votes
    if (reference := bill.reference()) is not None:
        episode.reference_cost = reference.prompt + reference.reply
        episode.reference_prompt_cost = reference.prompt
    if run.chosen and (run.query.tiers or reference is None):
        episode.prompt_guess, episode.reply_guess = bill.prompt_guess(), bill.reply_guess


def _call_cost(bill: Bill, call: Call) -> CallCost:
    if (charge := bill.charges.get(call)) is None:
        return CallCost()
    billed = charge.billed is not None and bill.unit == "money"
    return CallCost(bill.costs[call], charge.prompt, charge.cached, charge.written, billed)


def _charged_sample(run: Run, call: Call, *, text: bool) -> Sample:
    """With the tokens that were charged for it, so that the log's totals equal `usage`."""
    sample = sample_of(run, call, text=text)
    if (charge := run.bill.charges.get(call)) is not None:
        sample.tokens = charge.completion
    return sample


def _named_record(run: Run, names: AnswerNames) -> Record:
    record = record_of(run, text=names.text)
    for sample, made in zip(record.samples, run.ledger.calls, strict=True):
        sample.answer = names.of(sample.answer, made.group)
    # The caller writes these fields, and could put any text in them.
    if not (run.chosen or run.query.tiers) and record.model not in run.driver.sampler.engine.models:
        record.model = UNKNOWN_MODEL
    if record.sampling:
        record.sampling = {
            field: value
            for field, value in record.sampling.items()
            if isinstance(value, int | float) or value in REASONING_EFFORTS
        }
    return record


def _fields(run: Run, *, text: bool) -> dict[str, float]:
    """A reply's keys are its text, so only those that `vote_on` names go by their names."""
    named, found = run.query.options.vote_on or (), enumerate((run.field_confidence or {}).items(), 1)
    fields = [(name if text or name in named else f"#{place}", value) for place, (name, value) in found]
    return dict(fields if len(fields) <= FIELDS else sorted(fields, key=lambda field: field[1])[:FIELDS])


def _redact(episode: Logged, run: Run) -> None:
    query = run.query
    strip_text(episode.record)
    episode.reason = without_parameters(episode.reason, query.parameters)
    episode.notes = [
        Note(note.clock, without_parameters(note.text, query.parameters)) for note in episode.notes
    ]
    # A warning may quote a call's error too.
    if episode.error or any(reply.error for reply in run.replies.values()):
        known = episode.record.model
        asked = [value for value in query.body.values() if value != known]
        private = (asked, query.parameters, [reply.full_text for reply in run.replies.values()])
        episode.error = redacted(episode.error, private)
        episode.warnings = [redacted(warning, private) for warning in episode.warnings]
