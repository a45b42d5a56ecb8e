from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from thinkrate.router.engines.settings import EngineSettings
from thinkrate.router.learning.settings import StoreLocation
from thinkrate.router.settings import Effort
from thinkrate.services.server.settings import section


@dataclass(frozen=True, kw_only=True)
class RouterOptions:
    vote_on: list[Literal["tools", "json", "prose"]] = field(default_factory=list)
    """Kinds of query on which `auto` may buy more than one sample, beside those with a comparable answer."""
    max_samples: int | None = None
    """The most samples of one request."""
    max_budget: int | None = None
    """The same as --budget."""
    task: str | None = None
    """Rules for tasks by name: [task.NAME] tables in the TOML file, or else JSON."""
    cascade: str | None = None
    """Cascades by name, whose prices replace those in the traces."""
    prompt_price: float | None = None
    """What you pay for a million prompt tokens."""
    completion_price: float | None = None
    """What you pay for a million completion tokens."""
    currency: str = "USD"
    """The currency of the prices."""


def evaluate(
    traces: list[Path],
    /,
    *,
    policy: Path | None = None,
    folds: int | None = None,
    repeats: int | None = None,
    episodes: Path | None = None,
    json: Path | None = None,
    report: Path | None = None,
    budget: int | None = None,
    effort: Annotated[list[Effort] | None, Parameter(negative=())] = None,
    match: Annotated[list[str] | None, Parameter(negative=())] = None,
    price: Annotated[list[float] | None, Parameter(negative=())] = None,
    wait_price: float = 0.0,
    mean_tokens: Annotated[list[float] | None, Parameter(negative=())] = None,
    sweep: bool = False,
    bounds: Annotated[tuple[int, int] | None, Parameter(negative=())] = None,
    judge: str | None = None,
    judged: int = 100,
    workers: int | None = None,
    details: bool = False,
    replace: bool = False,
    router: Annotated[RouterOptions | None, section("The router, as `serve` would be told")] = None,
    engines: Annotated[EngineSettings | None, section("The kind of engine, and the judge's")] = None,
    where: Annotated[StoreLocation | None, section("Versions")] = None,
) -> None:
    """Replay a policy as it would be served, beside fixed strategies, and say which setting to use.

    Parameters
    ----------
    traces
        Trace files, plain or gzipped, or folders of them.
    policy
        A folder written by `thinkrate train`, in place of the shipped policy.
    folds
        Cross-validate: train on all but one of this many folds, and score that one, in turn.
    repeats
        How many times each question is served, with its samples reshuffled. By default from 4 to 64.
    episodes
        Write every episode of the policy to this file, one a line. It implies --sweep and 64 repeats.
    json
        Write all results to this file.
    report
        Write them as one HTML page, which needs no server.
    budget
        A hard cap on each query's completion tokens, for every strategy.
    effort
        Score this effort. With no effort, match, price or mean tokens, all efforts and two matches are.
    match
        Score the setting that matches a vote, such as vote:8.
    price
        Score this price: the accuracy (0 to 1) that a typical sample's tokens must buy.
    wait_price
        With a price: the accuracy that waiting as long as a typical sample takes must buy.
    mean_tokens
        Score a router that holds the mean query to this many tokens.
    sweep
        Also score the policy's whole curve of prices, for the report and the dashboard.
    bounds
        The least and most tokens of a query that count as under control.
    judge
        A model on the upstream, to measure underthinking with.
    judged
        The most wrong responses that the judge reads.
    workers
        Processes to replay in. By default as many as the work is worth, up to one a core.
    details
        Print every setting and metric, for each model and data set.
    replace
        Keep this evaluation with the policy's version, even in place of one on held-out questions.
    """
    from thinkrate.router.learning.versions.evaluations import would_hide_held_out
    from thinkrate.router.learning.versions.publishing import publish_evaluation
    from thinkrate.services.cli.evaluation_screen import print_advice, print_screen
    from thinkrate.services.cli.evaluation_tables import print_details
    from thinkrate.services.cli.progress import QUIET_SECONDS, engine_errors_plainly, stages
    from thinkrate.services.python.replaying import evaluate as replay

    served = asdict(router or RouterOptions())
    caps = [cap for cap in (budget, served.pop("max_budget")) if cap is not None]
    with engine_errors_plainly(), stages(QUIET_SECONDS) as progress:
        evaluation = replay(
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
            budget=min(caps, default=None),
            matches=match or (),
            engine=engines and engines.engine,
            efforts=effort or (),
            prices=price or (),
            wait_price=wait_price,
            mean_tokens=mean_tokens or (),
            sweep=sweep,
            bounds=bounds,
            workers=workers,
            **served,
        )
    if details:
        print_details(evaluation)
    print_screen(evaluation)
    where = where or StoreLocation()
    if not replace and would_hide_held_out(evaluation, where):
        print(
            f"Version {evaluation.policy} keeps its evaluation on held-out questions. "
            "To put this one in its place, add --replace."
        )
    elif kept := publish_evaluation(evaluation, where):
        print(kept)
    print_advice(evaluation, traces, policy)
