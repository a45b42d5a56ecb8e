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
    from thinkrate.router.offline.recording.job import Status

REFUSALS_SHOWN = 5

Repeated = Annotated[list[str] | None, Parameter(negative=())]


def record(
    prompts: Path,
    /,
    *,
    samples: int,
    out: Path,
    model: str | None = None,
    cascade: str | None = None,
    tiers: Repeated = None,
    task: str | None = None,
    system: str | None = None,
    temperature: float | None = None,
    top_p: float | None = None,
    max_tokens: int | None = None,
    extra_body: str | None = None,
    seed: int | None = None,
    logprobs: bool = True,
    arm: Repeated = None,
    arm_runs: int = 2,
    arm_budget: int | None = None,
    scorer: Repeated = None,
    scorer_key: Repeated = None,
    token_cap: int | None = None,
    dry_run: Annotated[bool, Parameter(negative=())] = False,
    pilot_only: bool = False,
    limit: int | None = None,
    concurrency: int = 32,
    prompt_column: str | None = None,
    answer_column: str | None = None,
    id_column: str | None = None,
    context_column: Repeated = None,
    ignore_column: Repeated = None,
    template: str | None = None,
    sheet: str | None = None,
    decimal_comma: bool | None = None,
    date_answers: Annotated[bool, Parameter(negative=())] = False,
    grader: str | None = None,
    grader_timeout: float = 60,
    engines: Annotated[EngineSettings | None, section("Engines")] = None,
) -> None:
    """Sample prompts from an engine into traces. Run it again to resume, or to add samples or prompts.

    Parameters
    ----------
    prompts
        A .jsonl, .json, .csv, .tsv, .xlsx or .parquet file.
    samples
        Samples for each prompt, and in a cascade for each tier.
    out
        The trace file; gzipped if it ends in .gz.
    model
        The model or the cascade, where there are several.
    cascade
        Cascades, as for `thinkrate serve`: usually the [[cascade.NAME]] tables of --config.
    tiers
        A cascade of one model's own settings, as MODEL=effort or MODEL=thinking.
    task
        Rules for tasks, as for `thinkrate serve`.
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
    dry_run
        Show how the file is read, and stop. It needs no engine.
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
    context_column
        A column to put before the prompt. Repeat for several.
    ignore_column
        A column that is no part of the prompt or the answer. Repeat for several.
    template
        The prompt's text, with columns named in braces, such as "Does {premise} imply {hypothesis}?".
    sheet
        The sheet of a workbook, or the list in a JSON file, where there are several.
    decimal_comma
        Whether a spreadsheet's answers are written like 1.234,5.
    date_answers
        A spreadsheet's answers that look like dates are dates, and not spoilt fractions.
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
            columns=python.Columns(
                prompt=prompt_column,
                answer=answer_column,
                id=id_column,
                context=context_column or (),
                ignore=ignore_column or (),
                template=template,
                sheet=sheet,
                decimal_comma=decimal_comma,
                date_answers=date_answers,
            ),
            cascade=cascade,
            tiers=tiers or (),
            task=task,
            dry_run=dry_run,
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
    if dry_run:
        print(status.preview)
    else:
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
    begun = told = False

    def watch(status: "Status") -> None:
        nonlocal begun, told
        if not begun:
            begun = True
            print(status.preview, file=sys.stderr)
            if status.tiers:
                print(f"Tiers: {', '.join(status.tiers)}", file=sys.stderr)
        if status.estimate is not None and not told:
            told = True
            print(
                f"By the pilot, all {status.wanted:,} samples take about {status.estimate:,} tokens"
                f"{_costing(status.cost_estimate)}. "
                f"At its pace the rest takes {timedelta(seconds=round(status.seconds_left or 0))}.",
                file=sys.stderr,
            )
        show("Sampling", status.samples, status.wanted)

    return watch


def _costing(cost: float | None) -> str:
    return "" if cost is None else f", which cost {cost:,.{2 if cost >= 1 else 4}f} at the tiers' prices"


def _report(status: "Status", out: Path) -> None:
    print(
        f"{status.samples:,} of {status.wanted:,} samples are recorded, for {status.tokens:,} tokens"
        f"{_costing(status.cost)}. {out} holds {status.questions:,} questions."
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
