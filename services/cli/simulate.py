"""`thinkrate simulate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter
from cyclopts.validators import Number

from thinkrate.estimators.errors import InputError

if TYPE_CHECKING:
    from thinkrate.policies.bandit.selection import BanditReport
    from thinkrate.router.offline.simulation.run import RegretSummary

ShareOption = Annotated[float, Parameter(validator=Number(gte=0, lte=1))]
Paths = Annotated[list[Path] | None, Parameter(consume_multiple=True, negative="")]


def simulate(
    traces: list[Path],
    /,
    *,
    then: Paths = None,
    policy: Path | None = None,
    effort: Literal["low", "medium", "high"] = "medium",
    price: Annotated[float, Parameter(validator=Number(gt=0, lte=1))] | None = None,
    arms: Annotated[list[str] | None, Parameter(name="--arm", negative="")] = None,
    requests: Annotated[int, Parameter(validator=Number(gte=100, lte=1_000_000))] = 10_000,
    feedback: ShareOption = 0.2,
    delay: Annotated[int, Parameter(validator=Number(gte=0))] = 0,
    noise: ShareOption = 0.0,
    right_answers: bool = False,
    audit_share: ShareOption = 0.0,
    explore: ShareOption = 0.2,
    seeds: Annotated[int, Parameter(validator=Number(gte=1, lte=100))] = 5,
    repeats: Annotated[int, Parameter(validator=Number(gte=1, lte=256))] = 16,
) -> None:
    """Run online learning over traces, and plot its regret. For a cascade, show how its traffic moves.

    Parameters
    ----------
    traces
        Trace files or folders, whose questions are the traffic.
    then
        Drift: traces that replace them halfway, unannounced.
    policy
        The starting policy's folder. By default, the one that ships with the package.
    effort
        How much to spend, as for `thinkrate serve`.
    price
        The accuracy (0 to 1) that a typical sample's tokens must buy, in place of the effort's.
    arms
        An arm, such as auto:times=2 or race:lead=2,samples=8. Repeat it to replace the default list.
    requests
        Requests in a stream.
    feedback
        The share of requests that get feedback.
    delay
        How many requests later it arrives.
    noise
        The share of feedback that is wrong.
    right_answers
        Feedback names the right answer, in place of a reward.
    audit_share
        The share of requests that are audited.
    explore
        The most traffic that may go to arms other than the best.
    seeds
        Streams to average over.
    repeats
        Orders in which each question's samples are replayed.
    """
    from rich.console import Console

    from thinkrate.policies.bandit.arms import DEFAULT_ARMS, arms_from
    from thinkrate.policies.cost_weights import CostWeights
    from thinkrate.router.files.policies import load_policy
    from thinkrate.router.files.traces import read_traces
    from thinkrate.router.offline.simulation.arm_table import ArmTable
    from thinkrate.router.offline.simulation.cascade import simulate_cascade
    from thinkrate.router.offline.simulation.run import Conditions, summarise
    from thinkrate.router.replay.datasets import questions_from
    from thinkrate.services.cli.cascade_screen import print_cascade

    starting, played = load_policy(policy), arms_from(arms or DEFAULT_ARMS)
    weights = starting.efforts[effort] if price is None else CostWeights(price)
    conditions = Conditions(
        requests=requests,
        feedback=feedback,
        delay=delay,
        noise=noise,
        answers=right_answers,
        audits=audit_share,
        explore=explore,
    )
    workloads = [questions_from(read_traces(paths, texts=False)) for paths in (traces, then) if paths]
    if any(question.is_cascade for questions in workloads for question in questions):
        if price is not None or arms or audit_share:
            raise InputError(
                "A cascade is set by its effort alone. Leave out --price, --arm and --audit-share."
            )
        with Console(stderr=True).status("Serving the streams"):
            run = simulate_cascade(workloads, starting, effort, conditions, seeds, repeats)
        print(f"{seeds} x {requests:,} requests at effort {effort}, from policy {starting.version}.")
        print_cascade(run, labelled=all(q.labelled for questions in workloads for q in questions))
        return
    with Console(stderr=True).status("Replaying every arm, then serving the streams"):
        tables = [ArmTable(questions, starting, repeats) for questions in workloads]
        summary = summarise(tables, played, weights, conditions, seeds)
    print(f"{seeds} x {requests:,} requests at price {weights.price:g}, from policy {starting.version}.")
    if unlabelled := sum(not question.labelled for questions in workloads for question in questions):
        print(f"{unlabelled} questions have no right answer, so their majority answer stands in for it.")
    _plot(summary)
    _tabulate(summary.report)


def _plot(summary: "RegretSummary") -> None:
    import plotille

    figure = plotille.Figure()
    figure.width, figure.height, figure.origin, figure.with_colors = 50, 12, False, False
    figure.x_label, figure.y_label = "requests", "regret"
    figure.set_x_limits(0, summary.marks[-1])
    figure.x_ticks_fkt = lambda mark, _: f"{mark:,.0f}"
    figure.y_ticks_fkt = lambda regret, _: f"{regret:.1f}"
    figure.plot(summary.marks, summary.frozen_curve)
    figure.scatter(summary.marks, summary.learning_curve, marker="o")
    print("\nRegret so far, in right answers (o learning, dotted: the frozen policy)\n")
    print(figure.show(), end="\n\n")
    print(f"Mean regret against the best fixed arm ({', then '.join(summary.best)}), in points:")
    for name, (mean, margin) in (("learning", summary.learning), ("frozen", summary.frozen)):
        print(f"  {name:9}{100 * mean:6.2f}" + ("" if margin is None else f" ± {100 * margin:.2f}"))
    if summary.audits:
        print(f"  Audits account for {100 * summary.audits:.2f} of the first.")


def _tabulate(report: "BanditReport") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    numbers = (Column(name, justify="right") for name in ("Share", "Tokens", "Utility over auto"))
    table = Table("Arm", *numbers, title="The bandit, at the end of the last stream", box=box.SIMPLE)
    for arm in report.arms:
        utility = f"{100 * arm.utility:+.2f} ± {100 * arm.error:.2f}"
        table.add_row(arm.arm, f"{arm.share:.1%}", f"{arm.tokens:.2f}", utility)
    table.caption = f"It takes a unit of agreement to be worth {report.exchange:.2f} of accuracy."
    print()
    Console(markup=False, emoji=False).print(table)
