"""The rows of a JSON file: one a line, indented, in a list, or in a list inside an object."""

import itertools
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from thinkrate.estimators.errors import InputError
from thinkrate.router.files.text import json_values
from thinkrate.router.offline.prompts.cells import FileRow
from thinkrate.router.offline.prompts.names import BEFORE, SYSTEMS, TOOLS, column_key, is_known
from thinkrate.router.offline.prompts.outputs import tool_that_wrote


def json_rows(path: Path, header: Collection[str], sheet: str | None) -> Iterable[tuple[str, Any]]:
    values = json_values(path)
    top = list(itertools.islice(values, 2))
    if top and (tool := tool_that_wrote(top[0][1])):
        raise InputError(f"{path} holds samples from {tool}. Make traces of them with `thinkrate import`.")
    rows = _unwrapped(top[0][1], path, header, sheet) if len(top) == 1 else None
    if rows is not None:
        return ((f"{path}, item {number}", row) for number, row in enumerate(rows, 1))
    if sheet is not None:
        raise InputError(f"{path} has no list named {sheet!r}.", "sheet")
    return ((f"{path}, line {number}", row) for number, row in itertools.chain(top, values))


def _unwrapped(whole: Any, path: Path, header: Collection[str], sheet: str | None) -> list[Any] | None:
    """The rows of a file that is one JSON value. None if that value is itself a row."""
    if isinstance(whole, list):
        return None if whole and all(map(_is_message, whole)) else whole
    if not isinstance(whole, dict):
        return None
    asked = [value for name, value in whole.items() if column_key(name) in header]
    if any(map(_is_column, asked)):
        return _transposed(whole, path)
    lists = {name: value for name, value in whole.items() if isinstance(value, list) and value}
    if isinstance(names := lists.get("columns"), list) and "data" in lists:
        return [
            dict(zip(map(str, names), r, strict=False)) if isinstance(r, list) else r for r in lists["data"]
        ]
    tables = [name for name, rows in lists.items() if _is_row(rows[0], header)]
    # An instruction may be shared by a list's rows. Any other prompt makes this a row with lists of its own.
    is_asking = any(column_key(name) in header and column_key(name) not in BEFORE for name in whole)
    if is_asking or (asked and all(is_known(column_key(name)) for name in tables)):
        return None
    if sheet is None and len(tables := tables or list(lists)) > 1:
        raise InputError(f"{path} has several lists: {', '.join(tables)}. Name one with --sheet.", "sheet")
    if (name := sheet or next(iter(tables), "")) in lists:
        shared = {k: v for k, v in whole.items() if column_key(k) in (*SYSTEMS, *BEFORE, *TOOLS)}
        shared.pop(name, None)
        return [_with_shared(row, shared) for row in lists[name]]
    if whole and all(_is_row(row, header) for row in whole.values()):
        return [{"id": name} | row for name, row in whole.items()]
    inner = [value for value in whole.values() if isinstance(value, dict)]
    return _unwrapped(inner[0], path, header, sheet) if len(inner) == len(whole) == 1 else None


def _with_shared(row: Any, shared: FileRow) -> Any:
    """What stands beside the list, such as a system prompt, belongs to each of its rows."""
    own = {"question": row} if isinstance(row, str) else row
    return shared | own if shared and isinstance(own, dict) else row


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and (
        {"role", "content"} <= value.keys() or {"from", "value"} <= value.keys()
    )


def _is_row(value: Any, header: Collection[str]) -> bool:
    return (
        isinstance(value, dict) and not _is_message(value) and any(column_key(key) in header for key in value)
    )


def _is_column(value: Any) -> bool:
    """As a data frame writes one: a list of texts, or texts by their row's number."""
    if isinstance(value, dict):
        return bool(value) and all(map(str.isdecimal, value))
    return isinstance(value, list) and bool(value) and all(isinstance(item, str) for item in value)


def _transposed(columns: FileRow, path: Path) -> list[FileRow]:
    index = {number: None for own in columns.values() if isinstance(own, dict) for number in own}
    cells = {name: [*map(own.get, index)] if isinstance(own, dict) else own for name, own in columns.items()}
    lengths = {len(own) if isinstance(own, list) else None for own in cells.values()}
    if len(lengths) > 1:
        raise InputError(f"{path} holds columns that are not all lists of one length.")
    return [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]
