"""The values of a row, whichever format they came in."""

import ast
import json
from typing import Any

from thinkrate.estimators.errors import InputError
from thinkrate.router.files.text import as_text

FileRow = dict[str, Any]


def is_blank(value: Any) -> bool:
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def structure(value: Any) -> Any:
    """A list or an object, which a spreadsheet's cell holds as JSON or as Python writes it."""
    if not isinstance(value, str):
        return value
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(value.strip())
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
    raise InputError(f"expected a JSON list or object, and found {value[:40]!r}.")


def spelled(value: Any) -> str:
    """A value as a prompt would hold it. Several passages are set apart by blank lines."""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return "\n\n".join(item.strip() for item in value)
    return as_json(value) if isinstance(value, list | dict) else str(as_text(value)).strip()


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
