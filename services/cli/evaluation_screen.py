"""An evaluation on one screen: what each setting gives, and which to serve."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.table import Table

from thinkrate.router.files.policies import load_policy
from thinkrate.router.offline.evaluation.scorecard import (
    AUTO,
    SINGLE,
    TIER,
    Evaluation,
    Point,
    Slice,
    TierUse,
)
from thinkrate.services.cli.terminal import (
    listed,
    plain_console,
    printable,
    serve_command,
    table,
    with_margin,
)

MOST_OTHERS = 4
"""Recorded arms and custom strategies that are shown."""
REFEREES = {
    "held-out vote": "a vote of the half of its samples that no setting saw, right or wrong",
    "reference": "the last tier's answer. An answer that differs from it may be better or worse",
}


def print_screen(evaluation: Evaluation) -> None:
    console, whole = plain_console(), evaluation.slices[0]
    scored = (
        f"Policy {evaluation.policy}"
        if evaluation.policy
        else f"Policies trained in {evaluation.folds} folds"
    )
    datasets = sorted({dataset.name for dataset in evaluation.datasets})
    times = "once" if evaluation.repeats == 1 else f"{evaluation.repeats} times"
    console.print(
        f"{scored}, as a new router on {evaluation.engine} would serve {whole.questions:,} questions "
        f"{times} ({listed(datasets)}; model {listed(evaluation.models)}).\n",
        soft_wrap=True,
    )
    console.print(_settings(whole, evaluation.currency))
    console.print("", *_notes(evaluation), sep="\n", soft_wrap=True)


def print_advice(evaluation: Evaluation, traces: Sequence[Path], policy: Path | None) -> None:
    if (advice := evaluation.advice) is None:
        print(f"\n{printable(evaluation.summary)}")
        return
    print(f"\n{printable(advice.reason)}")
    *training, serving = serving_commands(evaluation, list(map(str, traces)), policy)
    if training and evaluation.policy is not None:
        print("An untrained cascade must first learn from its traffic. To see it trained, add --folds 5.")
    for command in (*training, f"{serving} {advice.options or ''}"):
        print(f"  {command.strip()}")


def serving_commands(evaluation: Evaluation, traces: Sequence[str], policy: Path | None) -> list[str]:
    """What serves the policy that was evaluated. A setting's options go at the end of the last."""
    if policy is None and evaluation.policy not in (None, load_policy(None).version):
        policy = Path("DIR")
    cascade = bool(evaluation.slices[0].tiers)
    nothing_pays = evaluation.advice is not None and evaluation.advice.setting is None
    if evaluation.policy is None or (cascade and policy is None and nothing_pays):
        train = f"thinkrate train {shlex.join(traces)} --out policy"
        return [train, serve_command("", Path("policy"), cascade=cascade)]
    return [serve_command("", policy, cascade=cascade)]


def _settings(part: Slice, currency: str | None) -> Table:
    [single] = part.points(SINGLE)
    heads = ["Setting", part.noun.capitalize(), "Gain,\npoints", "Tokens\na query", "Cost", "Wait"]
    heads += [f"{printable(currency)} for\n1,000"] if currency else []
    rows = [
        (
            printable(name),
            f"{point.accuracy.value:.1%}",
            with_margin(point.gain, "{:+.1f}", 100)
            if point.gain and point.gain.low < point.gain.high
            else "",
            f"{point.tokens.value:,.0f}",
            f"{point.spend / single.spend:.2f}x",
            f"{point.wait.value / max(single.wait.value, 1):.1f}x",
            f"{1000 * point.spend:,.3f}",
        )[: len(heads)]
        for name, point in _shown(part)
    ]
    return table("", heads, rows, 1)


def _shown(part: Slice) -> Iterator[tuple[str, Point]]:
    """What could be run today, and then the settings that `serve` takes, or else all that were asked for."""
    alone = {point.setting: point for point in part.points(TIER)}
    yield from ((f"{tier.name} alone", alone[tier.name]) for tier in part.tiers)
    if not part.tiers:
        yield "one sample", part.points(SINGLE)[0]
    ours, votes = part.points(AUTO), {point.parameters["samples"]: point for point in part.points("vote")}
    matched = {int(str(p.parameters["match"]).removeprefix("vote:")) for p in ours if "match" in p.parameters}
    deepest = max(map(int, votes), default=0)
    for size in sorted({min(size, deepest) for size in matched or {8}} & votes.keys()):
        yield f"vote of {size}", votes[size]
    others = [p for curve in part.curves for p in curve.points if p.parameters.keys() & {"arm", "custom"}]
    yield from ((point.setting, point) for point in others[:MOST_OTHERS])
    servable = [point for point in ours if point.options is not None]
    swept = len(servable) > 2 and len(ours) > 2 * len(servable)
    yield from ((point.setting, point) for point in (servable if swept else ours))


def _notes(evaluation: Evaluation) -> Iterator[str]:
    whole = evaluation.slices[0]
    base = f"{printable(whole.tiers[-1].name)} alone" if whole.tiers else "one sample"
    yield f"Gain, cost and wait are against {base}; ± is a 95% interval. --details shows more."
    if whole.referee is not None:
        yield (
            f"{whole.questions - whole.labelled:,} questions have no right answer. "
            f"Each is scored by agreement with {REFEREES[whole.referee]}."
        )
    if len(evaluation.routers) > 1:
        costs = sorted(own.cost / whole.points(SINGLE)[0].spend for own in evaluation.routers)
        scores = sorted(own.accuracy for own in evaluation.routers)
        yield (
            f"These are means of {len(costs)} routers, which differ by luck. At {evaluation.setting}: "
            f"{costs[0]:.2f}x to {costs[-1]:.2f}x the cost, and {scores[0]:.1%} to {scores[-1]:.1%}."
        )
    yield from map(_tier, whole.tiers[:-1])
    if (judged := whole.underthinking) is not None:
        yield f"Underthinking: {with_margin(judged.score, '{:.2f}')} over {judged.responses} wrong responses."


def _tier(use: TierUse) -> str:
    name = printable(use.name)
    if not use.earns:
        return f"{name} earns nothing here: the cascade calls it only to check it, if at all."
    return f"{name} is called on {use.called:.0%} of queries, and writes {use.answered:.0%} of the replies."
