"""A task's present state in words: its route, and what would let it save more."""

from collections.abc import Iterator

from thinkrate.policies.cascade.evidence import TierEvidence
from thinkrate.policies.cascade.review import FIRST_REVIEW
from thinkrate.policies.cascade.summary import IDLE, Summary
from thinkrate.policies.guard.losses import MARGINS
from thinkrate.router.report.audited import Findings
from thinkrate.router.report.wording import WORTHWHILE, failing_tiers

MOSTLY = 0.5
MOST_KINDS = 3
NO_CASCADE = "It uses one model. A cascade would let cheaper models answer wherever they match this one."


def route_sentence(summary: Summary, reference: str, pin: str | None) -> str:
    """Of a cascade's task."""
    if pin is not None:
        sentence = f"every request goes to {pin}, because the task is pinned there."
    elif not summary.trusted:
        sentence = f"every request goes to {reference}, the reference, as no cheaper tier is trusted."
    else:
        some = "on the kinds of input that audits vouch for, " if summary.waiting else ""
        out = ", ".join(tier for tier in summary.failing if summary.calls[tier] >= IDLE)
        but = f", except where {out} is left out for failing" if out else ""
        sentence = f"{some}{_steps(summary)}, for {summary.cost.value:.0%} of the reference's cost{but}."
    return sentence[0].upper() + sentence[1:]


def _steps(summary: Summary) -> str:
    *cheap, (reference, last) = summary.calls.items()
    steps: list[str] = []
    for tier, calls in cheap:
        if calls < IDLE:
            continue
        if calls < 1 - IDLE:
            steps.append(f"{calls:.0%} {'go on' if steps else 'of requests go'} to {tier}")
        else:
            again = f" ({calls:.1f} samples each)" if calls >= 1.05 else ""
            steps.append(f"{'they go on' if steps else 'requests go'} to {tier}{again}")
    share = f"{last:.0%}" if last >= IDLE else "hardly any"
    ending = f"{share} need {reference}"
    return f"{', '.join(steps)} and {ending}" if steps else ending


def ways_to_save(
    summary: Summary, looser: Summary, evidence: TierEvidence | None, found: Findings, pin: str | None
) -> list[str]:
    """`looser` is the task's state at the effort low."""
    ways = failing_tiers(summary)
    if summary.student_aside is not None:
        ways.append(f"The student stands aside. {summary.student_aside}")
    if pin is not None and summary.trusted:
        ways.append(f"Lift the pin. Its audits allow a route at {summary.cost.value:.0%} of the cost.")
    elif pin is not None:
        ways.append("Lift the pin, so that audits can find which cheaper tier to trust.")
    if evidence is not None:
        ways += _of_evidence(summary, evidence)
        if looser.cost.value < summary.cost.value - WORTHWHILE:
            ways.append(
                f"The effort low would cost {looser.cost.value:.0%} of the reference's. "
                f"It allows a loss of up to {100 * MARGINS['low']:.0f} points."
            )
    ways += _of_audits(summary, found)
    if summary.trusted and summary.idle:
        ways.append(f"The route does without {', '.join(summary.idle)}, on which audits still spend.")
    return ways


def _of_evidence(summary: Summary, evidence: TierEvidence) -> Iterator[str]:
    explained = summary.trusted or summary.failing or summary.student_aside
    free_text = any("free text" in kind for kind in evidence.ages)
    if evidence.controls.failed:
        yield "The judge missed planted replies, so free text stays with the reference. Try another --judge."
    elif free_text and not (evidence.controls.judge or evidence.lineup.check):
        yield "With no judge, free text stays with the reference. Give --judge a model, or the task a check."
    elif not summary.trusted and summary.questions < FIRST_REVIEW:
        yield (
            f"More traffic. Its evidence has {summary.questions:,} different audited questions, "
            f"and no tier is considered before {FIRST_REVIEW}."
        )
    elif summary.possible_cost is not None and summary.possible_cost < summary.cost.value - WORTHWHILE:
        why = f" So far, {summary.obstacle}." if summary.obstacle else ""
        yield f"More audits may bring the cost down to {summary.possible_cost:.0%} of the reference's.{why}"
    elif summary.possible_cost is not None and not explained:
        yield "No cheaper tier matches the reference on this task. Try other models as tiers."
    if waiting := summary.waiting:
        more = f"; and {len(waiting) - MOST_KINDS:,} more" if len(waiting) > MOST_KINDS else ""
        kinds = "; ".join(waiting[-MOST_KINDS:]) + more
        yield f"These kinds of input go to the reference until they earn trust of their own: {kinds}."


def _of_audits(summary: Summary, found: Findings) -> Iterator[str]:
    if summary.cost.value < 2 * WORTHWHILE:
        return
    for field in found.fields:
        if field.alone >= MOSTLY:
            yield (
                f"In {field.alone:.0%} of changed answers, only {field.name} differs. "
                "If it need not be the reference's, leave it out of the task's vote_on."
            )
    recalls = [recall for answer in found.answers for recall in answer.tiers.values() if recall]
    differs = found.fields or found.changes or any(recall.value < 1 for recall in recalls)
    if differs and summary.basis == "agreement with the reference":
        yield (
            "Every changed answer counts as a loss, though the cheaper tier may be the one that is right. "
            "Rate the changed answers, or train with labels."
        )
