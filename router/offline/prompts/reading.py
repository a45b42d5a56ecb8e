"""Read prompts to record: plain, as chat messages, as OpenAI batch lines, or as benchmarks publish them."""

import ast
import hashlib
import json
import logging
import random
import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.errors import InputError
from thinkrate.router.files.text import as_text
from thinkrate.router.offline.prompts.tables import column_key, is_spreadsheet, read_rows

PROMPTS = ("messages", "body", "prompt", "question", "problem", "input", "query", "sent1", "text")
ANSWERS = ("answer_idx", "answer", "correct_answer", "final_answer", "target", "label")
IDS = ("id", "custom_id", "unique_id", "record_id", "task_id", "question_id")
CHOOSE = "End your reply with the letter of the right option, as in \\boxed{X}."

_SPOILT = {
    r"\d{1,2}-(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)": "a fraction turned into a date",
    r"#(?:N/A|NAME\?|VALUE!|REF!|DIV/0!|NUM!)|#{3,}": "a spreadsheet's error",
}
_ACCOUNTING = re.compile(r"\(\d+(?:\.\d+)?\)|\d[\d,.]*-")
_COMMA_NUMBER = re.compile(r"[-−]?(?:\d+|\d{1,3}(?:[.\s]\d{3})+)(?:,\d+)?")
_THOUSANDS = re.compile(r"[-−]?[1-9]\d{0,2},\d{3}")

Row = dict[str, Any]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Columns:
    """Names that overrule the usual ones, and how a spreadsheet writes its numbers."""

    prompt: str | None = None
    answer: str | None = None
    id: str | None = None
    decimal_comma: bool | None = None
    """None refuses an answer that could be read either way."""


class Prompt(Struct, frozen=True):
    id: str
    body: dict[str, Any]
    """A chat request: `messages`, and whatever else a batch line gave."""
    answer: str | None
    row: Row
    """As the file has it, for a grader."""
    place: str


def read_prompts(path: Path, columns: Columns = Columns(), seed: int = 0) -> list[Prompt]:
    """`seed` orders the options of a question that lists its right answer first, as GPQA does."""
    prompts: dict[str, Prompt] = {}
    repeated = 0
    for place, row in read_rows(path, [column_key(columns.prompt)] if columns.prompt else PROMPTS):
        try:
            prompt = _prompt(row, place, columns, seed)
            if prompt.answer is not None and is_spreadsheet(path):
                prompt = replace(prompt, answer=_unformatted(prompt.answer, columns.decimal_comma))
        except InputError as error:
            raise InputError(f"{place}: {error}", error.field) from None
        first = prompts.setdefault(prompt.id, prompt)
        if (first.body, first.answer) != (prompt.body, prompt.answer):
            same = "id, with another prompt" if first.body != prompt.body else "prompt, with another answer"
            raise InputError(f"{place}: {first.place} has the same {same}. Change or remove one.")
        repeated += first is not prompt
    if not prompts:
        raise InputError(f"{path} holds no prompts.")
    if repeated:
        logger.warning("Left out %d rows of %s that repeat an earlier one", repeated, path)
    for column in (columns.answer, columns.id):
        if column and not any(column_key(column) in map(column_key, p.row) for p in prompts.values()):
            raise InputError(f"{path} has no column {column!r}.")
    return list(prompts.values())


def _prompt(given: Any, place: str, columns: Columns, seed: int) -> Prompt:
    if isinstance(given, str | list):
        given = {"prompt": given}
    if not isinstance(given, dict):
        raise InputError("must be an object with a `prompt` or `messages`.")
    row = {column_key(name): value for name, value in given.items() if not _blank(value)}
    asked = _first(row, columns.prompt, PROMPTS, (str, list, dict))
    if asked is None:
        named = (
            f"the column {columns.prompt!r}"
            if columns.prompt
            else "a column such as prompt, question or messages"
        )
        raise InputError(
            f"no prompt in {named}. The columns are: {', '.join(map(repr, list(given)[:20]))[:500]}. "
            "Fill it in, or name another with --prompt-column.",
            "prompt_column",
        )
    answer = _label(_first(row, columns.answer, ANSWERS, object))
    if asked is row.get("messages") or asked is row.get("body"):
        asked = _structure(asked)
    if isinstance(asked, str):
        text, answer = _with_options(asked.strip(), row, answer, seed)
        system = [{"role": "system", "content": row["system"]}] if "system" in row else []
        asked = [*system, {"role": "user", "content": text}]
    body = asked if isinstance(asked, dict) else {"messages": asked}
    if not isinstance(body.get("messages"), list):
        raise InputError("a request needs `messages`: only /v1/chat/completions lines can be recorded.")
    name = as_text(_first(row, columns.id, IDS, object))
    return Prompt(digest(body["messages"]) if name is None else str(name).strip(), body, answer, given, place)


def digest(value: object) -> str:
    return hashlib.blake2b(json.dumps(value, sort_keys=True, default=str).encode(), digest_size=8).hexdigest()


def _blank(value: Any) -> bool:
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def _first(row: Row, named: str | None, usual: Sequence[str], kinds: type | tuple[type, ...]) -> Any:
    found = (row[key] for key in ([column_key(named)] if named else usual) if key in row)
    return next((value for value in found if isinstance(value, kinds)), None)


def _label(value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, list | dict):
        raise InputError(
            "the answer is a list or an object. Name a column of plain ones with --answer-column."
        )
    label = str(as_text(value)).strip()
    for pattern, cause in _SPOILT.items():
        if re.fullmatch(pattern, label):
            raise InputError(
                f"the answer {label!r} looks like {cause}. Format the column as text, and retype it."
            )
    # GSM8K gives a worked solution, and then the answer.
    return label.rpartition("####")[2].strip()


def _unformatted(label: str, decimal_comma: bool | None) -> str:
    """A spreadsheet saves a number as it shows it, which no sample would match."""
    if _ACCOUNTING.fullmatch(label):
        raise InputError(f"the answer {label!r} looks like an accountant's negative. Put a minus sign first.")
    if not _COMMA_NUMBER.fullmatch(label):
        return label
    if decimal_comma is None and "," in label and not _THOUSANDS.fullmatch(label):
        raise InputError(
            f"the answer {label!r} may be a decimal or a list. "
            "Say which, with --decimal-comma or --no-decimal-comma.",
            "decimal_comma",
        )
    return re.sub(r"[.\s]", "", label).replace(",", ".") if decimal_comma else label


def _structure(value: Any) -> Any:
    """A list or an object, which a spreadsheet's cell holds as JSON or as Python writes it."""
    if not isinstance(value, str):
        return value
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(value.strip())
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
    raise InputError(f"expected a JSON list or object, and found {value[:40]!r}.")


def _with_options(question: str, row: Row, answer: str | None, seed: int) -> tuple[str, str | None]:
    """Write a multiple choice out, and give its answer as a letter."""
    wrong = [str(as_text(row[key])).strip() for key in row if re.fullmatch(r"incorrect_answer_\d+", key)]
    if wrong and (right := _label(row.get("correct_answer"))) is not None:
        texts = random.Random(f"{seed} {question}").sample([right, *wrong], len(wrong) + 1)
        options = dict(zip(string.ascii_uppercase, texts, strict=False))
        answer = string.ascii_uppercase[texts.index(right)]
    elif options := _options(row):
        answer = answer and _letter(answer, options, isinstance(row.get("answer"), int) or "label" in row)
    else:
        return question, answer
    listed = "\n".join(f"{letter}) {text}" for letter, text in options.items())
    return f"{question}\n\n{listed}\n\n{CHOOSE}", answer


def _options(row: Row) -> dict[str, str]:
    given = _structure(row.get("options") or row.get("choices") or [])
    given = given or [row[key] for key in row if re.fullmatch(r"ending\d", key)]
    if isinstance(given, list) and all(
        isinstance(item, dict) and {"key", "value"} <= item.keys() for item in given
    ):
        given = {item["key"]: item["value"] for item in given}
    if isinstance(given, list) and len(given) <= len(string.ascii_uppercase):
        given = dict(zip(string.ascii_uppercase, given, strict=False))
    if not isinstance(given, dict) or any(isinstance(text, list | dict) for text in given.values()):
        raise InputError("options must be a list of at most 26 texts, or an object from letter to text.")
    return {str(letter): str(as_text(text)).strip() for letter, text in given.items() if not _blank(text)}


def _letter(answer: str, options: dict[str, str], numbered: bool) -> str:
    """An answer names an option by its letter, by its text, or by its place from 0."""
    if answer in options:
        return answer
    by_text = [letter for letter, text in options.items() if text == answer]
    by_place = list(options)[int(answer) :][:1] if answer.isdecimal() and len(answer) < 3 else []
    if by_place and (numbered or by_place == by_text):
        return by_place[0]
    if by_place and by_text:
        raise InputError(f"the answer {answer!r} is one option's text and another's place. Give its letter.")
    if found := by_text or by_place or [letter for letter in options if letter == answer.upper()]:
        return found[0]
    raise InputError(f"the answer {answer[:40]!r} is none of the options {', '.join(options)}.")
