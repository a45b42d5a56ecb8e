"""Every setting and metric of an evaluation, for a terminal."""

from collections.abc import Iterable

from rich.table import Table

from thinkrate.router.offline.evaluation.scorecard import Evaluation, Point, Slice
from thinkrate.services.cli.terminal import plain_console, printable, table, with_margin


def print_details(evaluation: Evaluation) -> None:
    console = plain_console()
    for part in evaluation.slices:
        console.print(f"{_name(part)}: {part.questions:,} questions", style="bold")
        console.print(_settings(part, evaluation.currency))
        console.print(_equal_budgets(part))
        console.print(
            "", *_metrics(part, evaluation.setting), printable(part.summary), "", sep="\n", soft_wrap=True
        )
    if len(evaluation.slices) > 1:
        console.print(_by_slice(evaluation))
        console.print()


def _settings(part: Slice, currency: str | None) -> Table:
    heads = ["Strategy", "Setting", f"{part.noun.capitalize()}, %", "Tokens", "Wait"]
    heads += ["Control", "Deviation", "RMSE", *([printable(f"{currency} for 1,000")] if currency else [])]
    rows = [
        (
            printable(curve.strategy),
            _setting(point),
            with_margin(point.accuracy, "{:.1f}", 100),
            with_margin(point.tokens, "{:,.0f}"),
            f"{point.wait.value:,.0f}",
            f"{point.control:.0%}",
            f"{point.mean_deviation:.2f}",
            f"{point.rmse:.2f}",
            f"{1000 * point.spend:,.3f}",
        )[: len(heads)]
        for curve in part.curves
        for point in curve.points
    ]
    return table("\nEvery setting, with 95% intervals over questions", heads, rows, 2)


def _equal_budgets(part: Slice) -> Table:
    rows = [
        (
            _setting(point),
            f"{point.tokens.value:,.0f}",
            f"{100 * point.accuracy.value:.1f}",
            *(f"{100 * rival.accuracy.value:.1f}" for rival in comparison.rivals[:-1]),
            with_margin(comparison.rivals[-1].gain, "{:+.1f}", 100),
        )
        for point, comparison in zip(part.curves[0].points, part.comparisons, strict=True)
    ]
    rivals = [rival.strategy.replace("_finish", "\nfinish") for rival in part.comparisons[0].rivals[:-1]]
    heads = ("Setting", "Tokens", "auto", *rivals, "auto less\nthe best")
    return table(f"\n{part.noun.capitalize()} at equal budgets, %", heads, rows, 1)


def _by_slice(evaluation: Evaluation) -> Table:
    rows = []
    for part in evaluation.slices[1:]:
        point = next(p for p in part.curves[0].points if p.setting == evaluation.setting)
        rivals = next(c.rivals for c in part.comparisons if c.setting == evaluation.setting)
        savings = {
            rival.strategy: ("" if rival.reaches else "> ") + with_margin(rival.saving, "{:.2f}")
            for rival in rivals
        }
        accuracy = f"{100 * point.accuracy.value:.1f}" + (
            "" if part.measure == "accuracy" else f" {part.noun}"
        )
        rows.append(
            (
                _name(part),
                f"{part.questions:,}",
                accuracy,
                f"{point.tokens.value:,.0f}",
                savings.get("vote", ""),
                savings["best"],
            )
        )
    heads = ("Model, data set", "Questions", "%", "Tokens", "A vote\nneeds, x", "The best\nneeds, x")
    return table(f"At {evaluation.setting}", heads, rows, 1)


def _metrics(part: Slice, setting: str) -> Iterable[str]:
    point = next(p for p in part.curves[0].points if p.setting == setting)
    yield (
        f"At {setting}, against {point.target:,.0f} tokens: control {point.control:.0%}, "
        f"mean deviation {point.mean_deviation:.2f}, RMSE {point.rmse:.2f}"
    )
    if part.pass_at_k:
        yield "pass@k, %: " + ", ".join(
            f"{k}: {100 * chance.value:.1f}" for k, chance in part.pass_at_k.items()
        )
    slopes = [
        f"{curve.strategy} {1e5 * curve.scaling:+.2f}" for curve in part.curves if curve.scaling is not None
    ]
    if slopes:
        yield "Scaling, points per 1,000 tokens: " + ", ".join(slopes)
    for found in part.calibration:
        auc = "undefined" if found.auc is None else f"{found.auc:.3f}"
        errors = f"Brier {found.brier:.3f}, calibration error {found.error:.3f}"
        yield f"Difficulty from the {found.stage}: AUC {auc}, {errors}"
    if (judged := part.underthinking) is not None:
        score = with_margin(judged.score, "{:.2f}")
        yield f"Underthinking: {score} over {judged.responses} wrong responses, judged by {judged.judge}"


def _setting(point: Point) -> str:
    return printable(point.setting.replace("wait price", "wait"))


def _name(part: Slice) -> str:
    return printable(", ".join(filter(None, (part.model, part.dataset))) or "All models")
