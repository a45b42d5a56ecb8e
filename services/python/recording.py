"""Make traces, by sampling prompts or from another tool's samples."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any

from thinkrate.estimators.errors import InputError
from thinkrate.router.core import open_router
from thinkrate.router.files.policies import load_policy
from thinkrate.router.files.traces import check_trace_name
from thinkrate.router.offline.importing import run as importing
from thinkrate.router.offline.prompts.preview import preview
from thinkrate.router.offline.prompts.reading import Columns, read_prompts
from thinkrate.router.offline.recording import run as recording
from thinkrate.router.offline.recording.grading import Grader
from thinkrate.router.offline.recording.job import RecordingJob, Status
from thinkrate.router.offline.recording.requests import completed
from thinkrate.router.planner import Planner
from thinkrate.services.python.arguments import (
    Cascades,
    File,
    Upstream,
    engines_of,
    keywords,
    path_of,
    refuse_overwriting,
    routing_of,
    settings_of,
    several,
)
from thinkrate.services.python.blocking import wait

Prompts = File | Iterable[str | Mapping[str, Any] | Sequence[Mapping[str, Any]]]
"""A file; or texts, conversations, or rows like a file's."""
Rules = Mapping[str, Mapping[str, Any]] | str


@keywords(RecordingJob)
def record(
    prompts: Prompts,
    upstream: Upstream,
    out: File,
    *,
    columns: Columns | None = None,
    limit: int | None = None,
    grader: Grader | None = None,
    cascade: Cascades | None = None,
    tiers: str | Sequence[str] = (),
    task: Rules | None = None,
    scorer: Sequence[str] = (),
    scorer_key: Sequence[str] = (),
    progress: Callable[[Status], None] = lambda _: None,
    **options: Any,
) -> Status:
    """Sample prompts into traces, or resume doing so. `options` are the fields of `RecordingJob`."""
    if "samples" not in options:
        raise InputError("Say how many samples each prompt gets, as in `samples=8`.", "samples")
    job, target = settings_of(RecordingJob, options), path_of(out, "out")
    routing = routing_of(cascade=cascade, tiers=tiers, task=task)
    source = path_of(prompts, "prompts") if isinstance(prompts, str | PathLike) else None
    refuse_overwriting([target], [source] if source else [])
    check_trace_name(target)
    if limit is not None and limit < 1:
        raise InputError(f"`limit` is {limit}, and must be at least 1.", "limit")
    given = read_prompts(source or several(prompts), columns, job.seed or 0, graded=grader is not None)
    chosen = [completed(prompt, job) for prompt in given[:limit]]
    if job.dry_run:
        return Status(0, 0, 0, preview(chosen))
    dataset = (source or target).name.partition(".")[0]

    async def run() -> Status:
        async with open_router(
            engines_of(upstream), routing_of(scorer=scorer, scorer_key=scorer_key)
        ) as router:
            return await recording.record(
                router,
                chosen,
                target,
                job,
                routing=routing,
                dataset=dataset,
                grader=grader,
                progress=progress,
            )

    return wait(run())


@keywords()
def import_samples(
    files: File | Sequence[File],
    out: File,
    *,
    prompts: File | Sequence[File] = (),
    model: str | None = None,
    cascade: Cascades | None = None,
    tiers: str | Sequence[str] = (),
    task: Rules | None = None,
) -> importing.ImportReport:
    """Make traces from lm-evaluation-harness, Inspect or a batch's output. `prompts` is the batch's input."""
    check_trace_name(target := path_of(out, "out"))
    if target.exists():
        raise InputError(f"{target} exists, and may hold samples that were paid for. Name a new file.", "out")
    return importing.import_samples(
        [path_of(file, "files") for file in several(files)],
        target,
        [path_of(file, "prompts") for file in several(prompts)],
        model,
        Planner(load_policy(None), routing_of(cascade=cascade, tiers=tiers, task=task)),
    )
