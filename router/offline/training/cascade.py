"""From recordings of every tier to the trust that each task starts with."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from thinkrate.estimators.answers.vocabulary import ABSTAINED
from thinkrate.estimators.errors import InputError
from thinkrate.estimators.tiers.table import TierRow
from thinkrate.policies.cascade.evidence import FIRST_FIT, TierEvidence
from thinkrate.policies.cascade.standards import STANDARDS
from thinkrate.policies.cascade.strategies import WRITTEN
from thinkrate.policies.cascade.trust import MAX_EVIDENCE, Trust, row_of, slots_of
from thinkrate.policies.observation import ObservedCall
from thinkrate.router.replay.datasets import Question
from thinkrate.router.tasks.registry import OTHER

logger = logging.getLogger(__name__)


def fit_cascades(questions: Sequence[Question]) -> dict[str, Trust]:
    """By task. The questions of single models are left out."""
    tasks: defaultdict[tuple[str, str], list[Question]] = defaultdict(list)
    for question in questions:
        if question.is_cascade:
            tasks[question.record.task or OTHER, repr(question.context.tiers)].append(question)
    trusts: dict[str, Trust] = {}
    for (task, _), own in sorted(tasks.items(), key=lambda each: -len(each[1])):
        if task in trusts:
            logger.warning(
                "Left out %d records of the task %r, whose tiers are not its usual", len(own), task
            )
        elif evidence := _evidence(own):
            trusts[task] = Trust(tiers=list(own[0].context.tiers), evidence=evidence)
    if tasks and not trusts:
        raise InputError("No question has a reply from the reference and from a cheaper tier.")
    return trusts


def verdict(cascades: Mapping[str, Trust]) -> str:
    trusted = sum(trust.explain().trusted for trust in cascades.values())
    tasks = "task" if len(cascades) == 1 else "tasks"
    return f"Cheaper tiers earned trust at the default effort on {trusted} of {len(cascades)} {tasks}."


def describe(cascades: Mapping[str, Trust]) -> Iterator[str]:
    """Lines for a person to read."""
    for task, trust in cascades.items():
        usual = trust.explain()
        yield f"\nTask {task}: {usual.questions:,} questions, judged by {usual.basis}."
        if usual.questions < FIRST_FIT:
            yield "  Too few to fit a route. It will serve the reference, and learn from its traffic."
            continue
        yield f"  {'effort':<8}{'cost':>6}  {'points (95% interval)':<24}route"
        for effort in STANDARDS:
            own = trust.explain(effort)
            gap = own.estimate.gap
            points = f"{100 * gap.value:+.1f} ({100 * gap.low:+.1f} to {100 * gap.high:+.1f})"
            yield f"  {effort:<8}{own.estimate.cost.value:>6.0%}  {points:<24}{own.route}"
        if usual.idle:
            yield f"  Unused at the default effort: {', '.join(usual.idle)}."


def _evidence(questions: Sequence[Question]) -> list[TierEvidence]:
    """One for each set of slots. A question counts once, with the first samples of each tier."""
    rows: defaultdict[tuple[int, ...], dict[int, TierRow]] = defaultdict(dict)
    for question in questions:
        if found := _row(question):
            rows[found[0]].setdefault(question.key, found[1])
    commonest = sorted(rows, key=lambda slots: -len(rows[slots]))[:MAX_EVIDENCE]
    tiers = questions[0].context.tiers
    return [TierEvidence.recorded(list(slots), list(rows[slots].values()), tiers) for slots in commonest]


def _row(question: Question) -> tuple[tuple[int, ...], TierRow] | None:
    context, samples = question.context, question.record.samples
    written = [[place for place in own if samples[place].end in WRITTEN] for own in question.by_tier]
    missing = [tier for tier, own in enumerate(written) if not own]
    slots = slots_of(len(written), missing, greedy=context.greedy)
    if any(slots.count(tier) > len(written[tier]) for tier in slots):
        slots = slots_of(len(written), missing, greedy=True)
    if len(slots) < 2 or not written[-1]:
        return None
    places = [written[tier][slots[:slot].count(tier)] for slot, tier in enumerate(slots)]
    calls = [
        ObservedCall(
            tier,
            question.groups[place],
            sample.tokens,
            sample.prompt_tokens or context.prompt_tokens,
            sample.end,
            0,
            sample.answer == ABSTAINED,
        )
        for tier, place in zip(slots, places, strict=True)
        for sample in [samples[place]]
    ]
    row = row_of(calls, context.features, question.key)
    if question.labelled:
        row.verdicts = [float(question.correct[place]) for place in places]
    return tuple(slots), row
