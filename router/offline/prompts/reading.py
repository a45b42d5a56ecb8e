"""Read prompts to record, from a file or from a list."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from thinkrate.estimators.errors import InputError
from thinkrate.router.offline.prompts import formatting
from thinkrate.router.offline.prompts.cells import FileRow, is_blank
from thinkrate.router.offline.prompts.leftovers import check_leftovers
from thinkrate.router.offline.prompts.names import column_key
from thinkrate.router.offline.prompts.rows import Columns, Prompt, RowReader, digest
from thinkrate.router.offline.prompts.tables import FileTable, read_table

__all__ = ["Columns", "Prompt", "digest", "read_prompts"]

logger = logging.getLogger(__name__)


def read_prompts(
    source: Path | Iterable[Any], columns: Columns | None = None, seed: int = 0, *, graded: bool = False
) -> list[Prompt]:
    """`seed` orders options that list the right one first. A `graded` file has columns for its grader."""
    columns = columns or Columns()
    if isinstance(source, Path):
        table = read_table(source, columns.header, columns.sheet)
    else:
        table = FileTable("The list", ((f"Prompt {number}", row) for number, row in enumerate(source, 1)))
    rows = [(place, _row(given, place)) for place, given in table.rows]
    if not rows:
        raise InputError(f"{table.name} holds no prompts.")
    reader = _reader(table.name, [row for _, row in rows], columns, seed)
    prompts = []
    for place, row in rows:
        with _at(place):
            prompts.append(reader.read(row, place))
    check_leftovers(prompts, reader, graded=graded)
    if table.spreadsheet:
        prompts = list(_as_typed(prompts, columns, table.delimiter))
        if formatting.is_total(prompts[-1].text, [prompt.answer for prompt in prompts]):
            raise InputError(
                f"{prompts[-1].place}: this looks like a row of totals, and no prompt. Delete it."
            )
    return _distinct(prompts, table.name)


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}", error.field) from None
    except RecursionError:
        raise InputError(f"{place}: nested too deeply.") from None


def _row(given: Any, place: str) -> FileRow:
    if isinstance(given, str | list):
        return {"prompt": given}
    if not isinstance(given, Mapping):
        raise InputError(f"{place}: must be an object with a `prompt` or `messages`.")
    return given if isinstance(given, dict) else dict(given)


def _reader(source: str, rows: Sequence[FileRow], columns: Columns, seed: int) -> RowReader:
    present = dict.fromkeys(column_key(str(name)) for name in {name: None for row in rows for name in row})
    filled = {name for row in rows for name, value in row.items() if not is_blank(value)}
    for column in (columns.answer, columns.id, *columns.context, *columns.ignore):
        if column and column_key(column) not in present:
            raise InputError(f"{source} has no column {column!r}, only {', '.join(present)[:500]}.")
    return RowReader(columns, {column_key(str(name)) for name in filled}, present, seed)


def _as_typed(prompts: Sequence[Prompt], columns: Columns, delimiter: str) -> Iterator[Prompt]:
    doubtful = formatting.doubtful_marks((p.answer for p in prompts if p.answer), delimiter)
    for prompt in prompts:
        if (label := prompt.answer) is not None:
            with _at(prompt.place):
                formatting.check_unspoilt(label)
                if not columns.date_answers:
                    formatting.check_date(label, prompt.text)
                label = formatting.plain_number(label, columns.decimal_comma, doubtful)
        yield replace(prompt, answer=label)


def _distinct(prompts: Sequence[Prompt], source: str) -> list[Prompt]:
    kept: dict[str, Prompt] = {}
    for prompt in prompts:
        first = kept.setdefault(prompt.id, prompt)
        if first.body != prompt.body and "id" not in prompt.roles.values():
            # The same messages, with other tools or settings.
            prompt = replace(prompt, id=digest(prompt.body))
            first = kept.setdefault(prompt.id, prompt)
        if (first.body, first.answer) != (prompt.body, prompt.answer):
            same = "id, with another prompt" if first.body != prompt.body else "prompt, with another answer"
            raise InputError(f"{prompt.place}: {first.place} has the same {same}. Change or remove one.")
    if repeated := len(prompts) - len(kept):
        logger.warning("%s has %d rows that repeat an earlier one, which are left out", source, repeated)
    return list(kept.values())
