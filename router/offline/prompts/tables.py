"""The rows of a prompt file, in any of its formats."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from thinkrate.estimators.errors import InputError
from thinkrate.router.offline.prompts.json_rows import json_rows
from thinkrate.router.offline.prompts.spreadsheets import delimited_rows
from thinkrate.router.offline.prompts.workbooks import workbook_rows


class FileTable(NamedTuple):
    name: str
    rows: Iterable[tuple[str, Any]]
    """Each with its place, for messages."""
    spreadsheet: bool = False
    delimiter: str = ","


def read_table(path: Path, header: Collection[str], sheet: str | None = None) -> FileTable:
    """`header` holds the keys of the columns that may be the prompt."""
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    if kind in (".jsonl", ".ndjson", ".json"):
        return FileTable(str(path), json_rows(path, header, sheet))
    if kind in (".xlsx", ".xlsm"):
        return FileTable(str(path), workbook_rows(path, header, sheet), spreadsheet=True)
    if sheet is not None:
        raise InputError(f"{path} has no sheets: --sheet is for workbooks and JSON files.", "sheet")
    if kind in (".csv", ".tsv"):
        delimiter, rows = delimited_rows(path, header, "\t" if kind == ".tsv" else ",")
        return FileTable(str(path), rows, spreadsheet=True, delimiter=delimiter)
    if kind == ".parquet":
        return FileTable(str(path), _parquet(path))
    advice = (
        "Import an Inspect log with `thinkrate import`." if kind == ".eval" else "Save it as one of those."
    )
    raise InputError(
        f"Cannot tell what {path} holds: its name must end in .jsonl, .json, .csv, .tsv, .xlsx or .parquet. "
        + advice
    )


def _parquet(path: Path) -> Iterator[tuple[str, Any]]:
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
