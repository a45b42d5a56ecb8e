"""The rows of a JSONL, JSON, CSV, TSV or Parquet file, each with its place for messages."""

import csv
import itertools
import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from thinkrate.estimators.errors import InputError
from thinkrate.router.files.text import MAX_LINE_CHARS, json_lines, text_lines

DELIMITERS = ",\t;|"
TITLE_ROWS = 20

Rows = Iterator[tuple[str, Any]]


def column_key(name: str) -> str:
    """A column's name, whatever its case and spacing."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def is_spreadsheet(path: Path) -> bool:
    return _kind(path) in (".csv", ".tsv")


def read_rows(path: Path, header: Collection[str]) -> Rows:
    """A spreadsheet's header is its first row to hold one of the `header` keys."""
    kind = _kind(path)
    if is_spreadsheet(path):
        return _spreadsheet(path, header, "\t" if kind == ".tsv" else ",")
    if kind == ".parquet":
        return _parquet(path)
    if kind not in (".jsonl", ".ndjson", ".json"):
        raise InputError(
            f"Cannot tell what {path} holds: its name must end in .jsonl, .csv, .tsv or .parquet. "
            "Save a workbook as CSV."
        )
    opening = next(filter(str.strip, text_lines(path)), "").strip()
    if opening == "[" or (opening.startswith("[") and kind == ".json"):
        return _array(path)
    return ((f"{path}, line {number}", row) for number, row in json_lines(path))


def _kind(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _array(path: Path) -> Rows:
    try:
        rows = json.loads("".join(text_lines(path)), parse_constant=lambda _: None)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply.") from None
    return ((f"{path}, item {number}", row) for number, row in enumerate(rows, 1))


def _parquet(path: Path) -> Rows:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise InputError("Reading Parquet needs pyarrow: pip install 'thinkrate[parquet]'.") from None
    try:
        batches = parquet.ParquetFile(path).iter_batches(1024)
        for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
            yield f"{path}, row {number}", row
    except (ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from None


def _spreadsheet(path: Path, header: Collection[str], usual: str) -> Rows:
    csv.field_size_limit(MAX_LINE_CHARS)
    above, delimiter = _find_header(path, header, usual)
    reader = csv.reader(
        itertools.islice(text_lines(path), above, None),
        delimiter=delimiter,
        strict=True,
        skipinitialspace=True,
    )
    names: list[str] = []
    line = above + 1
    try:
        for cells in reader:
            place, line = f"{path}, line {line}", above + reader.line_num + 1
            if not names:
                names = _names(cells, place)
            elif any(map(str.strip, cells[len(names) :])):
                raise InputError(
                    f"{place}: {len(cells)} cells under {len(names)} columns. "
                    f"Put double quotes around a cell that holds {delimiter!r}."
                )
            elif any(map(str.strip, cells)) and [c.strip("\ufeff") for c in cells] != names:
                yield place, dict(itertools.zip_longest(names, cells[: len(names)]))
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: {error}. "
            'A cell that begins with " must end with one, and double any within.'
        ) from None


def _find_header(path: Path, header: Collection[str], usual: str) -> tuple[int, str]:
    """How many lines stand above the header, and its delimiter."""
    top = list(itertools.islice(text_lines(path), TITLE_ROWS))
    for number, line in enumerate(top):
        for delimiter in (usual, *DELIMITERS):
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if any(column_key(cell) in header for cell in cells):
                return number, delimiter
    return next((number for number, line in enumerate(top) if line.strip()), 0), usual


def _names(cells: list[str], place: str) -> list[str]:
    keys = [column_key(cell) for cell in cells if cell.strip()]
    if len(set(keys)) < len(keys):
        twice = next(key for key in keys if keys.count(key) > 1)
        raise InputError(f"{place}: two columns are named {twice!r}. Rename one.")
    return cells
