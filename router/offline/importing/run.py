"""Gather other tools' samples by question, and write them as traces."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import RECORD_FORMAT, Tier
from thinkrate.router.files.text import json_values, replacing
from thinkrate.router.files.traces import Trace
from thinkrate.router.offline.importing.batches import BatchInputs
from thinkrate.router.offline.importing.harness import harness_samples
from thinkrate.router.offline.importing.inspect_logs import archive_samples, inspect_samples
from thinkrate.router.offline.importing.samples import Imported, Skipped, reading
from thinkrate.router.offline.prompts.outputs import tool_that_wrote
from thinkrate.router.offline.prompts.reading import digest
from thinkrate.router.offline.recording.answers import read_answers
from thinkrate.router.offline.recording.requests import head_of, resolved
from thinkrate.router.planner import Planner

SUFFIXES = (".jsonl", ".jsonl.gz", ".json", ".json.gz", ".eval")


class ImportReport(Struct):
    questions: int = 0
    labelled: int = 0
    samples: int = 0
    estimated: int = 0
    """Samples whose tokens were estimated, as the tool did not count each."""
    unanswered: int = 0
    """Samples with no final answer, which do not vote."""
    models: list[str] = []
    skipped: dict[str, int] = {}
    """How many samples were left out, by the reason."""


def import_samples(
    sources: Sequence[Path], out: Path, prompts: Sequence[Path], model: str | None, planner: Planner
) -> ImportReport:
    """`model` renames the model; or it names a cascade of `planner`'s, and each sample goes to its tier."""
    tiers, skipped = planner.settings.cascades.get(model or "", ()), Counter[str]()
    found: dict[str, Imported] = {}
    for one in _read_all(sources, BatchInputs(prompts)):
        if isinstance(one, Skipped):
            skipped[one.why] += 1
        else:
            found.setdefault(one.origin, one)
    if copies := _copies(found):
        skipped["are a cache's copies of others"] = len(copies)
        found = {origin: one for origin, one in found.items() if origin not in copies}
    models = sorted({one.body["model"] for one in found.values()})
    if model is not None and not tiers and len(models) > 1:
        raise InputError(
            f"--model {model} is no cascade, and the samples are of {', '.join(models)}.", "model"
        )
    questions: dict[str, list[Imported]] = {}
    for one in found.values():
        named = one if model is None else _in_tier(one, model, tiers)
        asked = [named.body["messages"], named.body.get("tools")] if tiers else named.body
        questions.setdefault(digest([named.dataset, asked]), []).append(named)
    whole = []
    for own in questions.values():
        if lacking := [tier.name for tier in tiers if all(one.sample.tier != tier.name for one in own)]:
            skipped[f"are of questions with no sample from {lacking[0]}"] += len(own)
        else:
            whole.append(own)
    if not whole:
        reasons = "".join(f" {count:,} {why}." for why, count in skipped.items())
        raise InputError(f"There are no samples to import.{reasons}")
    report = ImportReport(models=models, skipped=dict(skipped))
    report.estimated = sum(not one.counted for own in whole for one in own)
    with replacing(out) as file:
        for trace in _traces(whole, planner):
            file.write(msgspec.json.encode(trace) + b"\n")
            report.questions += 1
            report.labelled += trace.answer is not None or any(s.correct is not None for s in trace.samples)
            report.samples += len(trace.samples)
            report.unanswered += sum(sample.answer is None for sample in trace.samples)
    return report


def _copies(found: dict[str, Imported]) -> set[str]:
    """Of the samples that came from a tool's cache, those whose reply is there already."""

    def reply(one: Imported) -> str:
        return digest([one.body, one.sample.text, one.sample.tokens, one.sample.seconds])

    if not (cached := [one for one in found.values() if one.cached]):
        return set()
    seen, copies = {reply(one) for one in found.values() if not one.cached}, set()
    for one in cached:
        if reply(one) in seen:
            copies.add(one.origin)
        seen.add(reply(one))
    return copies


def _read_all(sources: Iterable[Path], inputs: BatchInputs) -> Iterator[Imported | Skipped]:
    """A folder may hold other files, such as the harness's results."""
    for source in sources:
        in_folder = sorted(path for path in source.rglob("[!.]*") if path.name.lower().endswith(SUFFIXES))
        for path in in_folder if source.is_dir() else [source]:
            with reading(str(path)):
                yield from _read(path, inputs, required=path is source)


def _read(path: Path, inputs: BatchInputs, *, required: bool) -> Iterable[Imported | Skipped]:
    if path.suffix.lower() == ".eval":
        return archive_samples(path)
    values = json_values(path)
    line, first = next(values, (1, None))
    rows = itertools.chain([(line, first)], values)
    match tool_that_wrote(first):
        case "lm-evaluation-harness":
            return harness_samples(path, rows)
        case "Inspect" if first is not None:
            return inspect_samples(path, first, first.get("samples") or ())
        case "OpenAI's Batch API":
            return inputs.samples(path, rows)
    if required:
        raise InputError(
            f"{path} is not a file of samples from lm-evaluation-harness (--log_samples), an Inspect log, "
            "or a batch's output. If it holds prompts, run `thinkrate record` on it."
        )
    return ()


def _in_tier(one: Imported, name: str, tiers: Sequence[Tier]) -> Imported:
    """The sample as if it had been asked of `name`. A tool may put a provider or a date on a model's name."""
    if not tiers:
        return replace(one, body=one.body | {"model": name})
    fitting = [
        tier
        for tier in tiers
        if re.fullmatch(rf"(?:.+/)?{re.escape(tier.model)}(?:-\d{{4}}-?\d\d-?\d\d)?", one.body["model"])
        and all(one.body.get(field) == value for field, value in tier.fields.items())
    ]
    if not fitting:
        raise InputError(
            f"No tier of the cascade {name!r} has the model and the fields of the samples of "
            f"{one.body['model']!r}. Its tiers are {', '.join(tier.name for tier in tiers)}.",
            "model",
        )
    tier = max(fitting, key=lambda tier: len(tier.fields))
    body = {field: value for field, value in one.body.items() if field not in tier.fields}
    return replace(one, body=body | {"model": name}, sample=replace(one.sample, tier=tier.name))


def _traces(questions: Sequence[list[Imported]], planner: Planner) -> Iterator[Trace]:
    taken = set()
    for own, query in zip(questions, resolved([own[0].body for own in questions], planner), strict=True):
        first, order = own[0], [None, *(tier.name for tier in query.tiers)]
        # Two runs may give one id to different prompts, or to different settings.
        key = (first.body["model"], first.dataset, first.id)
        name = f"{first.id}-{digest(first.body)}" if key in taken else first.id
        taken.add(key)
        samples = sorted((one.sample for one in own), key=lambda sample: order.index(sample.tier))
        for sample in samples:
            sample.prompt_tokens, sample.seconds = (
                sample.prompt_tokens or query.prompt_tokens,
                sample.seconds or None,
            )
        read_answers(query.shape, samples, query.options.comparable)
        answer = next((one.answer for one in own if one.answer is not None), None)
        yield replace(
            head_of(name, first.body, answer, first.dataset, query), samples=samples, format=RECORD_FORMAT
        )
