"""The rows under a spreadsheet's header, and CSV and TSV files as spreadsheets."""

import csv
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from thinkrate.estimators.errors import InputError
from thinkrate.router.files.text import MAX_LINE_CHARS, text_lines
from thinkrate.router.offline.prompts.cells import FileRow
from thinkrate.router.offline.prompts.names import column_key, is_known

DELIMITERS = ",\t;|"
TITLE_ROWS = 20


def header_score(cells: Sequence[str], header: Collection[str]) -> tuple[int, int] | None:
    """How much a row looks like the header. A title that spans columns leaves gaps between its cells."""
    keys = [column_key(cell[:200]) for cell in cells]
    if not any(key in header for key in keys):
        return None
    filled = [place for place, key in enumerate(keys) if key]
    gaps = filled[-1] - filled[0] + 1 - len(filled)
    return sum(key in header or is_known(key) for key in keys) - 2 * min(gaps, 1), len(filled)


def under_header(grid: Iterable[tuple[str, list[str]]]) -> Iterator[tuple[str, FileRow]]:
    """Rows by the names in the first. Empty rows, repeats of the header and a code fence are skipped."""
    names: list[str] = []
    keys: list[str] = []
    for place, cells in grid:
        if not names:
            names, keys = _names(cells, place), list(map(column_key, cells))
        elif any(map(str.strip, cells[len(names) :])):
            raise InputError(
                f"{place}: {len(cells)} cells under {len(names)} columns. "
                "Put double quotes around a cell that holds the delimiter."
            )
        elif "".join(cells).strip() not in ("", "```") and not _repeats(cells, keys):
            yield place, dict(itertools.zip_longest(names, cells[: len(names)]))


def delimited_rows(
    path: Path, header: Collection[str], usual: str
) -> tuple[str, Iterator[tuple[str, FileRow]]]:
    """The file's delimiter, and its rows."""
    csv.field_size_limit(MAX_LINE_CHARS)
    top = list(itertools.islice(text_lines(path), TITLE_ROWS))
    scores = {
        (above, delimiter): score
        for above, line in enumerate(top)
        for delimiter in (usual, *DELIMITERS)
        if (
            score := header_score(
                next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)), header
            )
        )
    }
    first = next((number for number, line in enumerate(top) if line.strip()), 0)
    above, delimiter = max(scores, key=scores.__getitem__, default=(first, usual))
    return delimiter, under_header(_grid(path, above, delimiter))


def _grid(path: Path, above: int, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    lines = itertools.islice(text_lines(path), above, None)
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    line = above + 1
    try:
        for cells in reader:
            yield f"{path}, line {line}", cells
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: {error}. "
            'A cell that begins with " must end with one, and double any within.'
        ) from None


def _repeats(cells: list[str], keys: list[str]) -> bool:
    return all(len(cell) < 200 and column_key(cell) == key for cell, key in zip(cells, keys, strict=False))


def _names(cells: list[str], place: str) -> list[str]:
    names = [cell if cell.strip() else f"column {number}" for number, cell in enumerate(cells, 1)]
    for key, count in Counter(map(column_key, names)).most_common(1):
        if count > 1:
            raise InputError(f"{place}: two columns are named {key!r}. Rename one.")
    return names
