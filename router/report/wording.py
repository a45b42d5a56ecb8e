"""A row's words: its incidents, what its figures rest on, and what to do next."""

from collections.abc import Sequence

from thinkrate.estimators.stats.interval import Interval
from thinkrate.policies.cascade.events import Event
from thinkrate.policies.cascade.summary import Summary
from thinkrate.policies.guard.losses import MARGINS
from thinkrate.router.outcomes.task_sums import TaskPlace, TaskSums
from thinkrate.router.report.figures import Figures, forecast_runs

ENOUGH = 100
"""Requests below which no advice is given."""
WORTHWHILE = 0.05
VAGUE = 0.4
"""The width of a share's interval past which its middle says nothing, and is not shown."""
UNCHECKED = "few answers were compared with the reference's to say how many changed."


def effort_of(sums: TaskSums) -> str:
    """The commonest in the period."""
    return max(("medium", "low", "high"), key=lambda effort: sums.efforts.get(effort, 0))


def is_vague(share: Interval | None) -> bool:
    return share is None or share.high - share.low > VAGUE


def failing_tiers(summary: Summary) -> list[str]:
    """A sentence for each tier that is left out now, with the cause that its last event gave."""
    causes = {event.tiers[0]: event.cause for event in summary.events if event.change == "failing"}
    return [
        f"Mend or remove the tier {tier}. {causes.get(tier, 'It is left out.')}" for tier in summary.failing
    ]


def evidence(place: TaskPlace, sums: TaskSums) -> str:
    if place.kind == "unknown":
        return "These had left the log before thinkrate kept totals by task, so only their spend is known."
    lines = [_forecast(sums)] if place.mode == "shadow" else [_cost(sums), _changes(sums)]
    if sums.old and place.unit == "money":
        lines.append(
            f"{sums.old:,} requests are from an earlier version, which priced cached prompts in full."
        )
    rated = sums.accuracy.count
    lines.append(
        f"Accuracy is from {rated:,} ratings." if rated else "With no feedback, accuracy is unknown."
    )
    return " ".join(filter(None, lines))


def _forecast(sums: TaskSums) -> str:
    runs = forecast_runs(sums).cost.count
    if not (early := sums.shadows.cost.count + sums.early_shadows.cost.count - runs):
        return f"Measured on {runs:,} audits."
    return f"Measured on {runs:,} audits, leaving out {early:,} from before a cheaper tier was first used."


def _cost(sums: TaskSums) -> str:
    own = sums.reference
    if not own.seen:
        return "The reference did not run in this period, so its cost is unknown."
    basis = "first samples" if own.scaled.count else "its own calls"
    if (unseen := own.prompts.unseen) <= 0:
        return f"The reference's cost is from {basis}."
    return f"The reference's cost is from {basis} on {own.seen:,} requests, and estimated on {unseen:,}."


def _changes(sums: TaskSums) -> str:
    known, sampled, found = sums.changed.known, sums.changed.sampled, sums.changed.found
    if not sampled:
        return "Every answer was the reference's, or was compared with it." if known else ""
    start = f"Changes are known for {known:,} answers"
    if not found:
        return f"{start}. No audit compared the other {sampled:,}, so any of those may have changed."
    return f"{start}, and estimated for {sampled:,} from {found:,} audits."


def advice(
    place: TaskPlace,
    sums: TaskSums,
    figures: Figures,
    summary: Summary | None,
    events: Sequence[Event],
    pin: str | None,
    *,
    switched: bool,
) -> str:
    """`summary` is the task's state now. `switched` says that it has been served since these shadow runs."""
    if place.kind == "unknown":
        return "Nothing: later requests have a row of their own."
    if switched:
        return "Nothing: this task has been routed since."
    failing = failing_tiers(summary) if summary else []
    # An incident of a tier that is still left out needs no looking into.
    unexplained = [event for event in events if event.change != "failing" or not failing]
    steps = _warnings(place, sums, figures, unexplained)
    if summary is not None and summary.full_votes:
        steps.append("Each request gets the whole vote, until those votes show that it may stop early again.")
    if pin is not None:
        steps.append(f"It is pinned to {pin}: lift the pin when audits may choose its route again.")
    return " ".join([*failing, *(steps or [_next_step(place, sums, figures, summary)])])


def _next_step(place: TaskPlace, sums: TaskSums, figures: Figures, summary: Summary | None) -> str:
    shadow = place.mode == "shadow"
    seen = forecast_runs(sums).cost.count if shadow else sums.requests
    if seen < ENOUGH:
        return f"Wait for more traffic: advice needs {ENOUGH} {'audits' if shadow else 'requests'}."
    if figures.saving is None:
        return "Look at a longer period: this one does not show what the reference costs."
    untrusted = place.kind == "cascade" and summary is not None and not summary.trusted
    idle = f" The route does without {', '.join(summary.idle)}." if summary and summary.idle else ""
    # A vote on the last tier can save with no cheaper tier trusted.
    if figures.saving.low > WORTHWHILE:
        if is_vague(figures.changed) and place.kind == "cascade" and not shadow:
            return f"It costs less, but too {UNCHECKED} Look at a longer period."
        step = "Switch: restart without --shadow." if shadow else "Keep routing."
        if is_vague(figures.changed):
            return f"{step} Too {UNCHECKED}"
        return step if untrusted else step + idle
    if summary is not None and untrusted:
        if summary.student_aside is not None:
            return f"No cheaper tier has earned trust, and the student stands aside. {summary.student_aside}"
        if summary.possible_cost is not None and summary.possible_cost > 1 - WORTHWHILE:
            return "No cheaper tier matches the reference on this task. Try other tiers, or the effort low."
        return "No cheaper tier has earned trust yet. Wait, or record and train with labels."
    if figures.saving.high >= 0:
        return "Routing has not been shown to save anything on this task." + idle
    if place.kind != "sample":
        return "Routing costs more than the reference on this task. Check the prices, and which tiers cache."
    return _worth_of_samples(figures, shadow=shadow)


def _warnings(place: TaskPlace, sums: TaskSums, figures: Figures, events: Sequence[Event]) -> list[str]:
    found = []
    if incidents := sum(event.incident for event in events):
        found.append(
            f"Look into the {'incident' if incidents == 1 else f'{incidents:,} incidents'} in this period."
        )
    margin = MARGINS[effort_of(sums)]
    # Against one sample, changing answers is what the extra samples are for.
    if place.kind != "sample" and figures.changed is not None and figures.changed.low > margin:
        verb = "would change" if place.mode == "shadow" else "changed"
        found.append(
            f"More answers {verb} than the margin of {margin:.0%}. "
            "Send feedback to see whether they are worse, or give this task a higher effort."
        )
    ours, theirs = figures.accuracy, figures.reference_accuracy
    if ours and theirs and ours.high < theirs.low:
        found.append("Feedback shows routing to be less accurate than the reference. Use the effort high.")
    return found


def _worth_of_samples(figures: Figures, *, shadow: bool) -> str:
    ours, theirs = figures.accuracy, figures.reference_accuracy
    if not (ours and theirs):
        return (
            "The extra samples cost more than one. Send the right answers as feedback, to see what they buy."
        )
    if ours.low > theirs.high:
        switch = " Switch if that is worth their cost." if shadow else ""
        return f"The extra samples buy accuracy, by your feedback.{switch}"
    return "The extra samples cost more than one, and your feedback does not yet show what they buy."
