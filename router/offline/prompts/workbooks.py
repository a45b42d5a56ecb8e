"""The rows of an Excel workbook's sheet."""

import datetime
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from thinkrate.estimators.errors import InputError
from thinkrate.router.offline.prompts.cells import FileRow
from thinkrate.router.offline.prompts.spreadsheets import TITLE_ROWS, header_score, under_header

MAX_UNPACKED_BYTES = 512 * 2**20
MAX_CELLS = 5_000_000


def workbook_rows(path: Path, header: Collection[str], sheet: str | None) -> Iterator[tuple[str, FileRow]]:
    book = _load(path, values=False)
    if sheet is not None and sheet not in book.sheetnames:
        raise InputError(f"{path} has no sheet {sheet!r}, only {', '.join(book.sheetnames)}.", "sheet")
    sheets = [
        own for own in book.worksheets if own.title == sheet or (not sheet and own.sheet_state == "visible")
    ]
    headers = {own.title: row for own in sheets if (row := _header_row(own, header))}
    if len(headers) > 1:
        raise InputError(
            f"{path} has prompts on several sheets: {', '.join(headers)}. Name one with --sheet.", "sheet"
        )
    if not sheets:
        raise InputError(f"{path} has no visible sheet of cells. Name one with --sheet.", "sheet")
    title, top = next(iter(headers.items()), (sheets[0].title, sheets[0].min_row))
    return under_header(_grid(path, book[title], top))


def _load(path: Path, *, values: bool) -> Any:
    """A workbook has either its formulas or their last `values`."""
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(path) as packed:
            size = sum(entry.file_size for entry in packed.infolist())
        if size <= MAX_UNPACKED_BYTES:
            with warnings.catch_warnings(action="ignore"):  # Of styles and extensions that it skips.
                return load_workbook(path, data_only=values, keep_links=False)
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        LookupError,
        SyntaxError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(
            f"Cannot read {path} as a workbook ({error}). Save it again as .xlsx, with no password."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    raise InputError(f"{path} unpacks to more than {MAX_UNPACKED_BYTES // 2**20} MiB. Save it as CSV UTF-8.")


def _header_row(sheet: Any, header: Collection[str]) -> int | None:
    rows = sheet.iter_rows(max_row=min(sheet.max_row, TITLE_ROWS))
    scores = {
        n: score for n, row in enumerate(rows, 1) if (score := header_score([*map(_text, row)], header))
    }
    return max(scores, key=scores.__getitem__, default=None)


def _grid(path: Path, sheet: Any, top: int) -> Iterator[tuple[str, list[str]]]:
    if sheet.max_row * sheet.max_column > MAX_CELLS:
        raise InputError(f"{path}: {sheet.title} spans more than {MAX_CELLS:,} cells. Save it as CSV UTF-8.")
    # A cell that is merged downwards, such as one passage for several questions, is each row's.
    merged = {
        (row, span.min_col): sheet.cell(span.min_row, span.min_col)
        for span in sheet.merged_cells.ranges
        for row in range(span.min_row + 1, span.max_row + 1)
    }
    results = None
    for number, row in enumerate(sheet.iter_rows(min_row=top), top):
        place = f"{path}, sheet {sheet.title}, row {number}"
        cells = [merged.get((number, column), cell) for column, cell in enumerate(row, 1)]
        for column, cell in enumerate(cells):
            if cell.data_type == "f":
                results = results or _load(path, values=True)[sheet.title]
                cells[column] = result = results[cell.coordinate]
                if result.value is None and result.data_type == "n":
                    raise InputError(
                        f"{place}: the formula in {cell.coordinate} was never calculated. "
                        "Open the workbook in a spreadsheet program, and save it."
                    )
        yield place, list(map(_text, cells))


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool):
        return str(value)
    if isinstance(value, int | float):
        if "%" in cell.number_format:
            return f"{value * 100:.15g}%"
        if cell.number_format.strip("0") == "" and value == int(value):
            return f"{int(value):0{len(cell.number_format)}}"
        return f"{value:.15G}"
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, datetime.time) and not value.second:
        return f"{value.hour}:{value.minute:02}"
    return "" if value is None else str(value).replace("_x000D_", "\r").replace("\r\n", "\n")
