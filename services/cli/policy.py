"""`thinkrate policy`: the versions of the policy, and which of them serves."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import App, Parameter, validators
from msgspec.structs import asdict

from thinkrate.estimators.errors import InputError
from thinkrate.router.learning.settings import StoreLocation
from thinkrate.services.cli.stores import DEFAULT, Where, existing_store

if TYPE_CHECKING:
    from thinkrate.router.learning.versions.releases import Releases
    from thinkrate.router.outcomes.store import Store

app = App(name="policy", help="List, promote and roll back policy versions.")

Flag = Annotated[bool, Parameter(negative=())]


@app.command(name="list", sort_key=0)
def list_versions(*, json: Flag = False, where: Where = DEFAULT) -> None:
    """Show the versions, their evidence, and which of them serves.

    Parameters
    ----------
    json
        Print JSON in place of a table.
    """
    from thinkrate.router.learning.versions import releases
    from thinkrate.router.learning.versions.trials import trial_results
    from thinkrate.router.outcomes.store import encode
    from thinkrate.services.cli.policy_tables import show_trial, show_versions

    with existing_store(where) as store:
        _mirror(store, where, fetch=True)
        listed = releases.read(store)
        trial = trial_results(store, listed)
    if json:
        print(encode(asdict(listed) | {"trial": trial}))
    else:
        show_versions(listed)
        print(_standing(listed))
        show_trial(trial)


@app.command(sort_key=1)
def promote(
    version: str, /, *, share: float = 1.0, expect: str | None = None, where: Where = DEFAULT
) -> None:
    """Serve a version on every replica. This lifts a rollback.

    Parameters
    ----------
    version
        Its name, or its number in MLflow.
    share
        Try it on this share of traffic, beside the serving version.
    expect
        Do nothing, and fail, unless this is the version that serves now.
    """
    from thinkrate.router.learning.versions import releases

    with existing_store(where) as store:
        if releases.read(store).find(version) is None:
            _mirror(store, where, fetch=True, wanted=version)
        _report(store, where, releases.promote(store, version, share, expect))


@app.command(sort_key=2)
def rollback(*, expect: str | None = None, where: Where = DEFAULT) -> None:
    """End a candidate's trial, or else return to the previous version and its bandit state.

    Parameters
    ----------
    expect
        Do nothing, and fail, unless this is the version that would be rolled back.
    """
    from thinkrate.router.learning.versions import releases

    with existing_store(where) as store:
        _report(store, where, releases.rollback(store, expect))


@app.command(sort_key=3)
def resume(*, where: Where = DEFAULT) -> None:
    """Lift a rollback, so that the learner may promote again, and let cascades refit their predictors."""
    from thinkrate.router.learning.versions import releases

    with existing_store(where) as store:
        print(_standing(releases.resume(store)))


@app.command(sort_key=4)
def retrain(*, where: Where = DEFAULT) -> None:
    """Make versions now: of what cascades have fitted online, and from the log's audits of votes."""
    import asyncio

    from thinkrate.router.learning.learner.jobs import job_for, run_job

    with existing_store(where) as store:
        print(asyncio.run(run_job(job_for("retrain", where, where.state))), flush=True)
        _mirror(store, where)


@app.command(sort_key=5)
def estimate(
    version: str | None = None,
    /,
    *,
    last: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 50_000,
    json: Flag = False,
    where: Where = DEFAULT,
) -> None:
    """Estimate from the log what each arm would score, if it were given every request.

    Parameters
    ----------
    version
        The version whose traffic to use; the serving one by default.
    last
        How many of the newest requests to read.
    json
        Print JSON in place of a table.
    """
    from thinkrate.router.learning.bandit.estimates import estimates
    from thinkrate.router.learning.versions import releases
    from thinkrate.router.outcomes.store import encode
    from thinkrate.services.cli.policy_tables import show_estimates

    with existing_store(where) as store:
        listed = releases.read(store)
        found = listed.find(version or listed.serving or "")
        models = estimates(store, found.name, last) if found else []
    if not models:
        raise InputError(f"The log holds no request for which {version or 'the bandit'} drew an arm.")
    if json:
        print(encode(models))
    else:
        show_estimates(models)


@app.command(sort_key=6)
def learned(
    version: str | None = None,
    /,
    *,
    effort: Literal["low", "medium", "high"] = "medium",
    arms: Annotated[list[str] | None, Parameter(negative=())] = None,
    json: Flag = False,
    where: Where = DEFAULT,
) -> None:
    """Show for each task what the bandit has learned, against the frozen policy.

    Parameters
    ----------
    version
        The version to show; the serving one by default.
    effort
        The effort of the requests to show.
    arms
        The router's arms, if it was given any.
    json
        Print JSON in place of a table.
    """
    from thinkrate.router.learning.bandit.bandits import Bandits
    from thinkrate.router.learning.bandit.standings import task_reports
    from thinkrate.router.learning.versions import releases
    from thinkrate.router.outcomes.store import encode
    from thinkrate.services.cli.policy_tables import show_learned

    with existing_store(where) as store:
        listed = releases.read(store)
        if (found := listed.find(version or listed.serving or "")) is None:
            raise InputError(
                f"There is no policy version {version or 'that serves'}. See `thinkrate policy list`."
            )
        bandit = Bandits(store, arms or []).current(found.name, {})
    reports = task_reports(bandit, bandit.policy.efforts[effort])
    if json:
        print(encode(reports))
    else:
        show_learned(reports)


def _report(store: "Store", where: StoreLocation, listed: "Releases") -> None:
    print(_standing(listed), flush=True)
    _mirror(store, where)


def _mirror(store: "Store", where: StoreLocation, *, fetch: bool = False, wanted: str | None = None) -> None:
    """Only an MLflow that the operator names can hold versions that the store has never heard of."""
    from thinkrate.router.learning.registry.mirroring import behind
    from thinkrate.router.learning.versions.publishing import mirror

    due = behind(where.mlflow, store.values().get) or wanted or (fetch and where.mlflow)
    if due and (trouble := mirror(store, where, wanted)):
        print(trouble, file=sys.stderr)


def _standing(listed: "Releases") -> str:
    if listed.serving is None:
        return "No version has been served yet."
    trial = f" {listed.candidate} has {100 * listed.share:g}% of the traffic." if listed.candidate else ""
    held = " The rollback stands until `thinkrate policy resume` or `promote`." if listed.held else ""
    frozen = " Cascades keep to its predictors until `thinkrate policy resume`." if listed.frozen else ""
    return f"Serving {listed.serving}.{trial}{held}{frozen}"
