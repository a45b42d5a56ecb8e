from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from thinkrate.services.cli.record import Repeated


def import_samples(
    *files: Path,
    out: Path,
    prompts: Annotated[list[Path] | None, Parameter(negative=())] = None,
    model: str | None = None,
    cascade: str | None = None,
    tiers: Repeated = None,
    task: str | None = None,
) -> None:
    """Make traces from the samples of lm-evaluation-harness, Inspect or an OpenAI batch. It needs no engine.

    Parameters
    ----------
    files
        The harness's samples_*.jsonl, Inspect's .eval or .json logs, a batch's output, or folders of them.
    out
        The trace file, which must be new; gzipped if it ends in .gz.
    prompts
        The batch's input file. Repeat it to add a prompt file that has the right answers.
    model
        The name that the model is served by; or a cascade, among whose tiers the samples are sorted.
    cascade
        Cascades, as for `thinkrate serve`: usually the [[cascade.NAME]] tables of --config.
    tiers
        A cascade of one model's own settings, as MODEL=effort or MODEL=thinking.
    task
        Rules for tasks, as for `thinkrate serve`.
    """
    from thinkrate.services import python

    report = python.import_samples(
        files, out, prompts=prompts or (), model=model, cascade=cascade, tiers=tiers or (), task=task
    )
    print(
        f"{out} holds {report.samples:,} samples of {report.questions:,} questions, from "
        f"{', '.join(report.models)}. {report.labelled:,} questions have a right answer."
    )
    if report.estimated:
        print(f"The tokens of {report.estimated:,} samples are estimated, as the tool did not count each.")
    if report.unanswered:
        print(f"{report.unanswered:,} samples have no final answer, and do not vote.")
    for why, count in report.skipped.items():
        print(f"Left out {count:,} samples that {why}.")
    if report.samples == report.questions:
        print("Each question has one sample, and a vote needs several: use repeats, epochs or `n`.")
