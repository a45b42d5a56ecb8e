"""A served request, as the log holds it."""

from thinkrate.estimators.records import Record
from thinkrate.router.learning.ids import issued_at
from thinkrate.router.learning.naming import Names
from thinkrate.router.outcomes.entries import Logged
from thinkrate.router.run import Run

UNKNOWN_MODEL = "unknown"
REASONING_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


def logged(run: Run, names: Names) -> Logged:
    plan, record, call = run.plan, run.record(text=names.text), run.outcome.call
    for sample, made in zip(record.samples, run.ledger.calls, strict=True):
        sample.answer = names.of(sample.answer, made.group)
    # The caller writes these fields, and could put any text in them.
    if not run.chosen and record.model not in run.driver.sampler.engine.models:
        record.model = UNKNOWN_MODEL
    if record.sampling:
        record.sampling = {
            field: value
            for field, value in record.sampling.items()
            if isinstance(value, int | float) or value in REASONING_EFFORTS
        }
    return Logged(
        record=record,
        time=issued_at(run.id),
        policy=plan.policy.version,
        strategy=run.strategy,
        key=run.query.caller.name,
        difficulty=round(float(run.difficulty), 4),
        reason=run.reason,
        seconds=round(run.seconds, 4),
        prompt_tokens=run.prompt_tokens,
        all_prompt_tokens=run.receipt()["all_prompt_tokens"],
        chosen=call.index if call is not None and call.index >= 0 else None,
        notes=run.driver.episode.notes or [],
        control=plan.control,
        names=dict(names.by_hash),
        draw=plan.draw,
        typical=plan.context.typical,
        disagreement=plan.context.disagreement,
    )


def strip_text(record: Record) -> None:
    record.prompt = record.messages = None
    for sample in record.samples:
        sample.text = None
