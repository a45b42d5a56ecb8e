"""Read trace files: one question a line, with its recorded samples."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from thinkrate.estimators.answers import shape_of
from thinkrate.estimators.answers.samples import read_recorded
from thinkrate.estimators.comparable import expectation
from thinkrate.estimators.difficulty.features import HASHED
from thinkrate.estimators.difficulty.signals import signals
from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import RECORD_FORMAT, Record
from thinkrate.router.files.text import as_text, json_lines

MAX_SAMPLE_TOKENS = 10**9
SUFFIXES = (".gz", ".jsonl", ".ndjson", ".json")


class Trace(Record, omit_defaults=True):
    """A record as a trace file holds it."""

    dataset: str | None = None


def read_traces(
    sources: Iterable[Path | str | Record | Mapping[str, Any]], *, texts: bool = True
) -> list[Trace]:
    """Read files, the `.jsonl` and `.jsonl.gz` files of folders, and traces that are in memory.

    A record that does not name its data set or model takes them from a name like `gsm8k.qwen3.jsonl.gz`.
    Without `texts`, a sample keeps only its text's signals, which takes far less memory.
    """
    traces: list[Trace] = []
    places: dict[tuple[str | None, str | None, str], str] = {}
    for place, trace in _placed(sources):
        key = (trace.model, trace.dataset, trace.id)
        if key in places:
            raise InputError(f"{place}: the id {trace.id!r} is also at {places[key]}. Ids must differ.")
        places[key] = place
        if trace.tiers and trace.format == 2:
            _from_format_2(trace)
        for sample in trace.samples:
            if sample.text is not None and sample.signals is None:
                sample.signals = signals(sample.text, None)
            sample.text = sample.text if texts else None
        traces.append(trace)
    if not traces:
        raise InputError("No trace files were given. Make some with `thinkrate record`.")
    return traces


def _from_format_2(trace: Trace) -> None:
    """It does not say which replies are invalid or have free text, which a cascade must know.

    Its answers stay. One that today's reading differs from may have left something out, so is free text.
    """
    if any(sample.answer and sample.answer.startswith(HASHED) for sample in trace.samples):
        return
    body = trace.request or {}
    options = given if isinstance(given := body.get("thinkrate"), dict) else {}
    shape = shape_of(body, trace.turns, options.get("vote_on"))
    expected = expectation(shape, options.get("comparable"))
    for sample, reading in read_recorded(shape, trace.samples, expected):
        sample.invalid = reading.invalid
        sample.free_text = reading.free_text or reading.answer != sample.answer


def _placed(sources: Iterable[Path | str | Record | Mapping[str, Any]]) -> Iterator[tuple[str, Trace]]:
    for number, source in enumerate(sources, 1):
        if not isinstance(source, Path | str):
            fields = msgspec.to_builtins(source) if isinstance(source, Record) else source
            yield f"Trace {number}", _trace(fields, f"Trace {number}")
            continue
        for path in trace_files([Path(source)]):
            (dataset, model), place = _names(path), None
            for place, trace in traces_in(path):
                trace.dataset, trace.model = trace.dataset or dataset, trace.model or model
                yield place, trace
            if place is None:
                raise InputError(f"{path} holds no traces. Make some with `thinkrate record`.")


def traces_in(path: Path) -> Iterator[tuple[str, Trace]]:
    """One file's traces as they stand, each with its place for messages."""
    if is_table(path):
        raise InputError(
            f"{path} is not a trace file. If it holds prompts, run `thinkrate record` on it first."
        )
    for number, fields in json_lines(path):
        place = f"{path}, line {number}"
        yield place, _trace(fields, place)


def is_table(path: Path) -> bool:
    """Whether the name promises a spreadsheet, which traces are not."""
    return path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".parquet", ".xlsx"))


def check_trace_name(out: Path) -> None:
    if is_table(out):
        raise InputError(f"Traces are JSON lines, so name {out} with .jsonl or .jsonl.gz.", "out")


def trace_files(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir():
            yield path
        elif found := sorted([*path.glob("[!.]*.jsonl"), *path.glob("[!.]*.jsonl.gz")]):
            yield from found
        else:
            raise InputError(f"The folder {path} holds no .jsonl or .jsonl.gz files.")


def _names(path: Path) -> tuple[str, str | None]:
    name = path.name
    for suffix in SUFFIXES:
        name = name[: -len(suffix)] if name.lower().endswith(suffix) else name
    dataset, _, model = name.partition(".")
    return dataset, model or None


def _trace(fields: Any, place: str) -> Trace:
    if not isinstance(fields, Mapping):
        raise InputError(f"{place}: each line must be one JSON object, not a {type(fields).__name__}.")
    fields = _tidy(fields)
    if isinstance(version := fields.get("format"), int) and version > RECORD_FORMAT:
        raise InputError(
            f"{place}: trace format {version} is newer than this release reads ({RECORD_FORMAT}). "
            "Upgrade thinkrate."
        )
    if "samples" not in fields:
        raise InputError(
            f"{place}: no `samples`. If these are prompts, run `thinkrate record` on them first."
        )
    if isinstance(fields["samples"], list):
        fields["samples"] = [
            _tidy(sample) if isinstance(sample, dict) else sample for sample in fields["samples"]
        ]
    if "id" in fields:
        fields["id"] = as_text(fields["id"])
    try:
        trace = msgspec.convert(fields, Trace, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"{place}: {InputError.invalid(error, 'trace')}.") from None
    _check_samples(trace, place)
    return trace


def _check_samples(trace: Trace, place: str) -> None:
    if not trace.samples:
        raise InputError(f"{place}: `samples` is empty.")
    tiers = [tier.name for tier in trace.tiers] if trace.tiers else [None]
    for index, sample in enumerate(trace.samples):
        if sample.tier not in tiers:
            raise InputError(f"{place}: `samples[{index}].tier` is {sample.tier!r}, which is not in `tiers`.")
    for name, samples in [("samples", trace.samples), *(trace.arms or {}).items()]:
        for index, sample in enumerate(samples):
            if not 0 <= sample.tokens <= MAX_SAMPLE_TOKENS:
                raise InputError(
                    f"{place}: `{name}[{index}].tokens` must be from 0 to {MAX_SAMPLE_TOKENS:,}."
                )


def _tidy(given: Mapping[str, Any]) -> dict[str, Any]:
    """Keys in any case, and an answer that is a number, JSON or blank."""
    fields = {key.strip().lower(): value for key, value in given.items()}
    answer = as_text(fields.get("answer"))
    if isinstance(answer, list | dict):
        answer = json.dumps(answer, ensure_ascii=False)
    fields["answer"] = None if isinstance(answer, str) and not answer.strip() else answer
    return fields
