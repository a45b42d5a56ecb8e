"""What the demonstration says. Each figure comes from this run's receipts, or from its report."""

from collections.abc import Sequence

from thinkrate.router.engines.client import Json
from thinkrate.router.report.build import ReportRow
from thinkrate.router.tiers import STUDENT
from thinkrate.services.demo.questions import DemoQuestion
from thinkrate.services.demo.setup import LARGE, NAMES, PRICES, SMALL


def introduction(example: DemoQuestion, cascade: int, vote: int) -> str:
    return (
        f'The task is to find the order number in a message such as "{example.text}" '
        "After each reply, the router is sent the right answer as feedback.\n\n"
        f"Cascade: {cascade} questions at temperature 0 and low effort. {NAMES[LARGE]} answers until "
        f"{NAMES[SMALL]} has earned trust. The prices are made up, like those of hosted models: "
        f"{PRICES[LARGE]} and {PRICES[SMALL]} for a million tokens.\n"
        f"Vote: {vote} other questions to the smaller model, at temperature 1. The router chooses how many "
        "samples each one gets.\n"
    )


def student_introduction(example: DemoQuestion, count: int) -> str:
    return (
        f'\nNext, {count} messages are to be labelled, such as "{example.text}" with "{example.answer}". '
        f"A student learns from {NAMES[LARGE]}'s labels, and once it has earned trust it answers with no "
        "tokens at all.\n"
    )


def cascade_progress(receipts: Sequence[Json], latest: int) -> str:
    small = sum(receipt["tier"] == NAMES[SMALL] for receipt in receipts[-latest:])
    return f"Cascade, {_span(receipts, latest)}: {small} by the smaller model"


def student_progress(receipts: Sequence[Json], latest: int) -> str:
    own = sum(receipt["tier"] == STUDENT for receipt in receipts[-latest:])
    return f"Student, {_span(receipts, latest)}: {own} by the student"


def vote_progress(receipts: Sequence[Json], latest: int) -> str:
    samples = sum(receipt["samples"] for receipt in receipts[-latest:]) / latest
    return f"Vote, {_span(receipts, latest)}: {samples:.1f} samples each"


def _span(receipts: Sequence[Json], latest: int) -> str:
    return f"replies {len(receipts) - latest + 1} to {len(receipts)}"


def cascade_verdict(row: ReportRow) -> str:
    if row.saving is None:
        return "The cascade's saving could not be measured in this run."
    if row.saving.low <= 0:
        return (
            f"The cascade showed no saving in this run: it cost {1 - row.saving.value:.2f} times the larger "
            "model alone. Comparing the two costs extra, and pays only after the smaller has earned trust."
        )
    verdict = f"The cascade cost {row.saving.value:.0%} less than the larger model, comparisons included."
    if row.accuracy and row.reference_accuracy:
        verdict += (
            f" {row.accuracy.value:.1%} of its answers were right, and {row.reference_accuracy.value:.1%} of "
            "the larger model's where both ran."
        )
    return verdict


def student_verdict(row: ReportRow) -> str:
    if row.saving is None or row.saving.low <= 0:
        return "The student showed no saving in this run. It must first learn the labels, and earn trust."
    verdict = f"With the student, labelling cost {row.saving.value:.0%} less, learning included."
    return f"{verdict} {row.accuracy.value:.1%} of the labels were right." if row.accuracy else verdict


def vote_verdict(row: ReportRow) -> str:
    ours, theirs = row.accuracy, row.reference_accuracy
    if ours is None or theirs is None or row.saving is None:
        return "The vote's gain could not be measured in this run."
    figures = (
        f"{ours.value:.1%} of its answers were right, against {theirs.value:.1%} for one sample, "
        f"for {1 - row.saving.value:.1f} times the completion tokens."
    )
    if ours.value <= theirs.value:
        return f"The vote showed no gain in this run: {figures}"
    if ours.low <= theirs.high:
        return f"The vote was ahead, though the two ranges overlap: {figures}"
    return f"The vote gained accuracy: {figures}"


NO_STUDENT = "To see a student take over too, install the extra `student`."
CAVEAT = (
    "These tasks were chosen to be quick and easy. On ones so simple, temperature 0 also cures the errors of "
    "sampling; a vote is for models that reason at length. To measure your own traffic, use `serve --shadow`."
)
