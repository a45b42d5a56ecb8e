import json
import sys
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from thinkrate.estimators.errors import InputError
from thinkrate.router.engines.settings import EngineSettings
from thinkrate.services.server.settings import section

if TYPE_CHECKING:
    from thinkrate.router.offline.recording.run import Status

REFUSALS_SHOWN = 5


def record(
    prompts: Path,
    /,
    *,
    samples: int,
    out: Path,
    model: str | None = None,
    system: str | None = None,
    temperature: float | None = None,
    top_p: float | None = None,
    max_tokens: int | None = None,
    extra_body: str | None = None,
    seed: int | None = None,
    logprobs: bool = True,
    arm: Annotated[list[str] | None, Parameter(negative=())] = None,
    arm_runs: int = 2,
    arm_budget: int | None = None,
    scorer: Annotated[list[str] | None, Parameter(negative=())] = None,
    scorer_key: Annotated[list[str] | None, Parameter(negative=())] = None,
    token_cap: int | None = None,
    pilot_only: bool = False,
    limit: int | None = None,
    concurrency: int = 32,
    prompt_column: str | None = None,
    answer_column: str | None = None,
    id_column: str | None = None,
    decimal_comma: bool | None = None,
    grader: str | None = None,
    grader_timeout: float = 60,
    engines: Annotated[EngineSettings | None, section("Engines")] = None,
) -> None:
    """Sample prompts from an engine into traces. Run it again to resume, or to add samples or prompts.

    Parameters
    ----------
    prompts
        A .jsonl, .json, .csv, .tsv or .parquet file.
    samples
        Samples for each prompt.
    out
        The trace file; gzipped if it ends in .gz.
    model
        The model, where the engine has several.
    system
        A system message to put before every prompt.
    temperature
        By default, the engine's.
    top_p
        By default, the engine's.
    max_tokens
        The most tokens in one sample.
    extra_body
        A JSON object of further fields for every request.
    seed
        Derive each sample's seed from this. It also orders GPQA's options.
    logprobs
        Ask for log-probabilities, and keep their summaries.
    arm
        Also record whole runs of this strategy, such as best_of_n:samples=4. Repeat for several.
    arm_runs
        Runs of each arm on each prompt.
    arm_budget
        The most tokens in one run of an arm.
    scorer
        A scorer that arms may name, as for `thinkrate serve`.
    scorer_key
        A scorer's API key, as NAME=KEY.
    token_cap
        A hard cap on completion tokens, those already in the file included.
    pilot_only
        Stop after the pilot has estimated the spend. Its samples are kept for the real run.
    limit
        Record only this many prompts, from the top.
    concurrency
        Samples in flight at once.
    prompt_column
        The column of prompts, if it has none of the usual names.
    answer_column
        The column of right answers, likewise.
    id_column
        The column of ids, likewise.
    decimal_comma
        Whether the answers of a CSV or TSV file are written like 1.234,5.
    grader
        A command that reads a sample as JSON, and prints true or false.
    grader_timeout
        Seconds after which the grader is stopped, and the sample is wrong.
    """
    from thinkrate.router.offline.recording.grading import command_grader
    from thinkrate.services import python
    from thinkrate.services.cli.progress import engine_errors_plainly, stages

    given = {"temperature": temperature, "top_p": top_p, "max_tokens": max_tokens}
    with (
        engine_errors_plainly("Finished samples are kept: run the same command to resume."),
        stages() as show,
    ):
        status = python.record(
            prompts,
            engines or EngineSettings(),
            out,
            columns=python.Columns(prompt_column, answer_column, id_column, decimal_comma),
            limit=limit,
            grader=None if grader is None else command_grader(grader, grader_timeout),
            progress=_watcher(show),
            samples=samples,
            model=model,
            system=system,
            sampling=_object(extra_body)
            | {name: value for name, value in given.items() if value is not None},
            seed=seed,
            logprobs=logprobs,
            arms=arm or (),
            arm_runs=arm_runs,
            arm_budget=arm_budget,
            scorer=scorer or (),
            scorer_key=scorer_key or (),
            token_cap=token_cap,
            pilot_only=pilot_only,
            concurrency=concurrency,
        )
    _report(status, out)


def _object(text: str | None) -> dict[str, Any]:
    try:
        value = json.loads(text or "{}")
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise InputError("""--extra-body must be a JSON object, such as '{"top_k": 20}'.""", "extra_body")
    return value


def _watcher(show: Callable[[str, int, int], None]) -> Callable[["Status"], None]:
    told = False

    def watch(status: "Status") -> None:
        nonlocal told
        if status.estimate is not None and not told:
            told = True
            print(
                f"By the pilot, all {status.wanted:,} samples take about {status.estimate:,} tokens. "
                f"At its pace the rest takes {timedelta(seconds=round(status.seconds_left or 0))}.",
                file=sys.stderr,
            )
        show("Sampling", status.samples, status.wanted)

    return watch


def _report(status: "Status", out: Path) -> None:
    print(
        f"{status.samples:,} of {status.wanted:,} samples are recorded, for {status.tokens:,} tokens. "
        f"{out} holds {status.questions:,} questions."
    )
    if status.cut:
        print(f"{status.cut:,} samples were cut at their token limit, and do not vote.")
    if status.unanswered:
        print(f"{status.unanswered:,} samples have no final answer, and do not vote.")
    if status.capped:
        print("The token cap stopped it. To go on, run the same command with a higher --token-cap.")
    if status.refused:
        shown = [f"  {name!r}: {why}" for name, why in list(status.refused.items())[:REFUSALS_SHOWN]]
        raise InputError(
            "\n".join([f"The engine refused {len(status.refused):,} prompts, now left out:", *shown])
        )
