"""An evaluation, for a terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from thinkrate.estimators.stats.interval import Interval
from thinkrate.router.offline.evaluation.scorecard import Evaluation, Point, Slice

WIDTH = 160
MEASURES = {"accuracy": "Accuracy", "agreement": "Agreement", "mixed": "Accuracy or agreement"}


def print_evaluation(evaluation: Evaluation, *, details: bool) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = WIDTH
    aimed = any("mean_tokens" in point.parameters for point in evaluation.slices[0].curves[0].points)
    for part in evaluation.slices if details else evaluation.slices[:1]:
        console.print(
            f"{_name(part)}: {part.questions:,} questions, {evaluation.repeats} repeats", style="bold"
        )
        console.print(_settings(part, targets=details or aimed or evaluation.budget is not None))
        console.print(_equal_budgets(part))
        console.print("", *_metrics(part, evaluation.setting), "", sep="\n", soft_wrap=True)
    if len(evaluation.slices) > 1:
        console.print(_by_slice(evaluation))
        console.print()
    console.print(evaluation.summary, style="bold", soft_wrap=True)


def _settings(part: Slice, *, targets: bool) -> Table:
    heads = ["Strategy", "Setting", f"{MEASURES[part.measure]}, %", "Tokens", "Wait"]
    heads += ["Control", "Deviation", "RMSE"] if targets else []
    rows = [
        (
            _printable(curve.strategy),
            _setting(point),
            _margin(point.accuracy, "{:.1f}", 100),
            _margin(point.tokens, "{:,.0f}"),
            f"{point.wait.value:,.0f}",
            f"{point.control:.0%}",
            f"{point.mean_deviation:.2f}",
            f"{point.rmse:.2f}",
        )[: len(heads)]
        for curve in part.curves
        for point in curve.points
    ]
    return _table("\nEvery setting, with 95% intervals over questions", heads, rows, 2)


def _equal_budgets(part: Slice) -> Table:
    rows = [
        (
            _setting(point),
            f"{point.tokens.value:,.0f}",
            f"{100 * point.accuracy.value:.1f}",
            *(f"{100 * rival.accuracy.value:.1f}" for rival in comparison.rivals[:-1]),
            _margin(comparison.rivals[-1].gain, "{:+.1f}", 100),
        )
        for point, comparison in zip(part.curves[0].points, part.comparisons, strict=True)
    ]
    rivals = [rival.strategy.replace("_finish", "\nfinish") for rival in part.comparisons[0].rivals[:-1]]
    heads = ("Setting", "Tokens", "auto", *rivals, "auto less\nthe best")
    return _table(f"\n{MEASURES[part.measure]} at equal budgets, %", heads, rows, 1)


def _by_slice(evaluation: Evaluation) -> Table:
    rows = []
    for part in evaluation.slices[1:]:
        point = next(p for p in part.curves[0].points if p.setting == evaluation.setting)
        rivals = next(c.rivals for c in part.comparisons if c.setting == evaluation.setting)
        savings = [
            ("" if rival.reaches else "> ") + _margin(rival.saving, "{:.2f}")
            for rival in rivals
            if rival.strategy in ("vote", "best")
        ]
        accuracy = f"{100 * point.accuracy.value:.1f}" + (
            "" if part.measure == "accuracy" else f" {part.measure}"
        )
        rows.append((_name(part), f"{part.questions:,}", accuracy, f"{point.tokens.value:,.0f}", *savings))
    heads = ("Model, data set", "Questions", "%", "Tokens", "A vote\nneeds, x", "The best\nneeds, x")
    return _table(f"At {evaluation.setting}", heads, rows, 1)


def _metrics(part: Slice, setting: str) -> Iterable[str]:
    point = next(p for p in part.curves[0].points if p.setting == setting)
    yield (
        f"At {setting}, against {point.target:,.0f} tokens: control {point.control:.0%}, "
        f"mean deviation {point.mean_deviation:.2f}, RMSE {point.rmse:.2f}"
    )
    yield "pass@k, %: " + ", ".join(f"{k}: {100 * chance.value:.1f}" for k, chance in part.pass_at_k.items())
    slopes = [
        f"{curve.strategy} {1e5 * curve.scaling:+.2f}" for curve in part.curves if curve.scaling is not None
    ]
    yield "Scaling, points per 1,000 tokens: " + ", ".join(slopes)
    for found in part.calibration:
        auc = "undefined" if found.auc is None else f"{found.auc:.3f}"
        errors = f"Brier {found.brier:.3f}, calibration error {found.error:.3f}"
        yield f"Difficulty from the {found.stage}: AUC {auc}, {errors}"
    if (judged := part.underthinking) is not None:
        score = _margin(judged.score, "{:.2f}")
        yield f"Underthinking: {score} over {judged.responses} wrong responses, judged by {judged.judge}"


def _table(title: str, heads: Sequence[str], rows: Iterable[Sequence[str]], texts: int) -> Table:
    """The first `texts` columns are text, and the rest are figures."""
    table = Table(
        title=title,
        title_justify="left",
        box=box.SIMPLE_HEAD,
        padding=(0, 0, 0, 1),
        show_edge=False,
        pad_edge=False,
    )
    for place, head in enumerate(heads):
        table.add_column(head, justify="left" if place < texts else "right", overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table


def _margin(interval: Interval, form: str, scale: float = 1) -> str:
    half = form.format(scale * (interval.high - interval.low) / 2).lstrip("+")
    return f"{form.format(scale * interval.value)} ±{half}"


def _setting(point: Point) -> str:
    return _printable(point.setting.replace("wait price", "wait"))


def _name(part: Slice) -> str:
    return _printable(", ".join(filter(None, (part.model, part.dataset))) or "All models")


def _printable(text: str) -> str:
    return "".join(filter(str.isprintable, text))
