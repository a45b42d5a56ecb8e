"""The tables that `thinkrate policy` prints."""

import time
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table

from thinkrate.router.learning.bandit.estimates import ModelEstimates, Quantity
from thinkrate.router.learning.bandit.standings import TaskStanding
from thinkrate.router.learning.versions.releases import Releases
from thinkrate.router.learning.versions.trials import TrialComparison

WIDE = 200
VERDICTS = {True: "no worse", False: "worse", None: "too little feedback to tell"}


def show_versions(listed: Releases) -> None:
    table = _table("Version", "MLflow", "State", "From", "Added", wrapped="Evidence")
    for version in reversed(listed.versions):
        added = time.strftime("%Y-%m-%d %H:%M", time.localtime(version.time))
        number, state = str(version.number or ""), listed.state(version)
        table.add_row(version.name, number, state, version.source, added, version.verdict)
    _console().print(table)


def show_trial(results: Sequence[TrialComparison]) -> None:
    if not results:
        return
    table = _table("Model", "Requests", "Cost of 1,000", "Feedback", "Mean reward", wrapped="Accuracy")
    for each in results:
        sides = each.candidate, each.serving
        form = ",.0f" if each.unit == "tokens" else ",.3f"
        table.add_row(
            each.model,
            " / ".join(f"{side.requests:,}" for side in sides),
            " / ".join(f"{1000 * side.cost:{form}}" for side in sides)
            + (" tokens" if each.unit == "tokens" else ""),
            " / ".join(f"{side.feedback:,}" for side in sides),
            " / ".join("none" if side.reward is None else f"{side.reward:.3f}" for side in sides),
            VERDICTS[each.no_worse],
        )
    _console().print("\nThe trial so far, as candidate / serving. Costs include audits.", table)


def show_estimates(models: Sequence[ModelEstimates]) -> None:
    console = _console()
    for model in models:
        console.print(
            f"{model.model}: {model.requests:,} requests, {model.rated:,} with feedback. Intervals are 95%."
        )
        headers = ("Arm", "Traffic", "Measure", "As served", "Doubly robust", "Self-normalised")
        table = _table(*headers, wrapped="Support")
        for arm in model.arms:
            table.add_row(arm.arm, f"{arm.coverage:.0%}", "reward", *_cells(arm.reward, ".3f"))
            table.add_row("", "", "tokens", *_cells(arm.tokens, ",.0f"))
        console.print(table)
    console.print("Each arm is judged on the traffic for which it could have been drawn.")


def show_learned(reports: Sequence[TaskStanding]) -> None:
    console = _console()
    if not reports:
        console.print("The bandit has seen no traffic on this version, so it serves as it was trained.")
        return
    headers = ("Model", "Key", "Task", "Feedback", "Audits", "Tokens", "Accuracy", "Net of cost")
    table = _table(*headers, wrapped="Main arm")
    for each in reports:
        report, learned = each.report, each.report.learned
        table.add_row(
            *(
                each.model,
                each.key,
                each.task or "(every task)",
                f"{report.rewards:,.0f}",
                f"{report.audits:,.0f}",
            ),
            f"{learned.tokens / report.arms[0].tokens - 1:+.0%}",
            f"{100 * learned.accuracy:+.1f}",
            f"{100 * learned.utility:+.1f} ± {196 * learned.error:.1f}",
            max(report.arms, key=lambda arm: arm.share).arm,
        )
    console.print(table)
    console.print(
        "These are the bandit's own estimates, against the frozen policy: in points, with 95% margins."
    )


def _cells(measure: Quantity, form: str) -> list[str]:
    served = "" if measure.served is None else format(measure.served, form)
    if (found := measure.estimate) is None:
        return [served, "refused", "refused", measure.refusal or ""]
    intervals = (found.doubly_robust, found.self_normalised)
    cells = [f"{each.value:{form}} ({each.low:{form}} to {each.high:{form}})" for each in intervals]
    return [served, *cells, f"worth {found.effective:,.0f} requests"]


def _table(*headers: str, wrapped: str) -> Table:
    return Table(
        *(Column(header, no_wrap=True) for header in headers), wrapped, box=box.SIMPLE_HEAD, show_edge=False
    )


def _console() -> Console:
    return Console(markup=False, emoji=False, highlight=False, width=None if Console().is_terminal else WIDE)
