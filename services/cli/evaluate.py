from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from thinkrate.router.engines.settings import EngineSettings
from thinkrate.router.settings import Effort
from thinkrate.services.server.settings import section


def evaluate(
    traces: list[Path],
    /,
    *,
    policy: Path | None = None,
    folds: int | None = None,
    repeats: int = 64,
    episodes: Path | None = None,
    json: Path | None = None,
    report: Path | None = None,
    budget: int | None = None,
    effort: Annotated[list[Effort] | None, Parameter(negative=())] = None,
    price: Annotated[list[float] | None, Parameter(negative=())] = None,
    wait_price: float = 0.0,
    mean_tokens: Annotated[list[float] | None, Parameter(negative=())] = None,
    bounds: Annotated[tuple[int, int] | None, Parameter(negative=())] = None,
    judge: str | None = None,
    judged: int = 100,
    workers: int | None = None,
    details: bool = False,
    engines: Annotated[EngineSettings | None, section("The judge's engine")] = None,
) -> None:
    """Replay a policy beside every fixed strategy, and say what it saves.

    Parameters
    ----------
    traces
        Trace files, plain or gzipped, or folders of them.
    policy
        A folder written by `thinkrate train`, in place of the shipped policy.
    folds
        Cross-validate: train on all but one of this many folds, and score that one, in turn.
    repeats
        How many orders each question's samples are dealt in.
    episodes
        Write every episode of the policy to this file, one a line.
    json
        Write all results to this file.
    report
        Write them as one HTML page, which needs no server.
    budget
        A hard cap on each query's completion tokens, for every strategy.
    effort
        Score this effort. With no effort, price or mean tokens, every position of the knob is scored.
    price
        Score this price: the accuracy (0 to 1) that a typical sample's tokens must buy.
    wait_price
        With a price: the accuracy that waiting as long as a typical sample takes must buy.
    mean_tokens
        Score the position of the knob that aims to spend this many tokens a query.
    bounds
        The least and most tokens of a query that count as under control.
    judge
        A model on the upstream, to measure underthinking with.
    judged
        The most wrong responses that the judge reads.
    workers
        Processes to replay in. By default one a core, up to 8.
    details
        Print every table for each model and data set too.
    """
    from thinkrate.services import python
    from thinkrate.services.cli.evaluation_tables import print_evaluation
    from thinkrate.services.cli.progress import engine_errors_plainly, stages

    with engine_errors_plainly(), stages() as progress:
        evaluation = python.evaluate(
            traces,
            policy,
            episodes=episodes,
            json=json,
            report=report,
            judge=judge,
            upstream=engines,
            judged=judged,
            progress=progress,
            folds=folds,
            repeats=repeats,
            budget=budget,
            efforts=effort or (),
            prices=price or (),
            wait_price=wait_price,
            mean_tokens=mean_tokens or (),
            bounds=bounds,
            workers=workers,
        )
    print_evaluation(evaluation, details=details)
