"""One row of a prompt file, made into a chat request and its right answer."""

import difflib
import hashlib
import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from msgspec import Struct

from thinkrate.estimators.errors import InputError
from thinkrate.router.offline.prompts import names
from thinkrate.router.offline.prompts.cells import FileRow, is_blank, spelled, structure
from thinkrate.router.offline.prompts.choices import MultipleChoice, choice_in
from thinkrate.router.offline.prompts.conversations import (
    chat_messages,
    chat_tools,
    check_messages,
    split_reply,
    text_of,
)
from thinkrate.router.offline.prompts.labels import first_of, label_in, label_of
from thinkrate.router.offline.prompts.names import column_key

ColumnRole = Literal[
    "id", "prompt", "system message", "options", "request field", "right answer", "right reply"
]

_PLACEHOLDER = re.compile(r"\{([^{}\n]{1,100})\}")


@dataclass(frozen=True)
class Columns:
    """How to read a prompt file, where its columns' names do not say."""

    prompt: str | None = None
    answer: str | None = None
    id: str | None = None
    decimal_comma: bool | None = None
    """None refuses an answer that could be read either way."""
    context: Sequence[str] = ()
    """Columns to put before the prompt."""
    ignore: Sequence[str] = ()
    template: str | None = None
    """The prompt's text, with columns named in braces."""
    sheet: str | None = None
    date_answers: bool = False

    def __post_init__(self) -> None:
        for name in ("context", "ignore"):
            if isinstance(given := getattr(self, name), str):
                object.__setattr__(self, name, (given,))
        if self.template is not None and (self.prompt or self.context):
            raise InputError("A template is the whole prompt: name no prompt or context column.", "template")

    @property
    def header(self) -> Sequence[str]:
        """The keys of the columns that may be the prompt."""
        if self.template is not None:
            return list(map(column_key, _PLACEHOLDER.findall(self.template)))
        return [column_key(self.prompt)] if self.prompt else names.PROMPTS


class Prompt(Struct, frozen=True, dict=True):
    id: str
    body: dict[str, Any]
    """A chat request: `messages`, and whatever else the row gave."""
    answer: str | None
    row: FileRow
    """As the file has it, for a grader."""
    place: str
    roles: dict[str, ColumnRole] = {}
    """What each column that was used is, by its key."""

    @cached_property
    def text(self) -> str:
        return "\n".join(text_of(message) for message in self.body["messages"] if isinstance(message, dict))


def digest(value: object) -> str:
    return hashlib.blake2b(json.dumps(value, sort_keys=True, default=str).encode(), digest_size=8).hexdigest()


class RowReader:
    def __init__(
        self, columns: Columns, filled: Collection[str], present: Collection[str], seed: int
    ) -> None:
        """`present` are the keys of the file's columns, and `filled` those with a value in some row."""
        self.columns, self.present, self.seed = columns, present, seed
        self.ignored = set(map(column_key, columns.ignore))
        self.context = list(map(column_key, columns.context))
        self.ids = [column_key(columns.id)] if columns.id else names.IDS
        taken = {
            *self.ignored,
            *self.context,
            *(columns.header if columns.prompt or columns.template else ()),
        }
        # Beside a model's name, a reply is what that model said, right or wrong.
        replies = ("solution", "expected_response") if "model" in filled else names.REPLIES
        kinds = [
            [key for key in kind if key in filled and key not in taken]
            for kind in (names.ANSWERS, names.LOOSE_ANSWERS, replies)
        ]
        self.answers = [column_key(columns.answer)] if columns.answer else next(filter(None, kinds), [])
        self.prompts = [key for key in columns.header if key not in (*self.context, *self.answers)]
        if columns.template is not None:
            self._check_template()

    def read(self, given: FileRow, place: str) -> Prompt:
        row = self._keyed(given)
        roles: dict[str, ColumnRole] = {}
        label = _first(row, self.answers)
        if (name := _first(row, self.ids)) is not None:
            roles[name] = "id"
        body, reply, choice = self._request(row, given, roles)
        check_messages(body["messages"])
        identity = digest(body["messages"]) if name is None else spelled(row[name])
        prompt = Prompt(identity, body, None, given, place, roles)
        if label is not None:
            roles[label] = "right reply" if label in names.REPLIES else "right answer"
            answer = self._answer(label, row[label], prompt)
        else:
            answer = None if reply is None else label_in(reply, prompt.text)
        if choice is not None:
            numbered = label is not None and (isinstance(row[label], int) or label == "label")
            answer = choice.right or (answer and choice.letter(answer, numbered))
        return Prompt(identity, body, answer or None, given, place, roles)

    def _keyed(self, given: FileRow) -> FileRow:
        row: FileRow = {}
        for name, value in given.items():
            if (key := column_key(str(name))) in self.ignored or is_blank(value):
                continue
            if key in row and row[key] != value:
                raise InputError(f"two columns are named {key!r}. Rename one.")
            row[key] = value
        return row

    def _request(
        self, row: FileRow, given: FileRow, roles: dict[str, ColumnRole]
    ) -> tuple[FileRow, FileRow | None, MultipleChoice | None]:
        """The request, the reply that the row's conversation ends with, and the options that it lists."""
        choice, reply = None, None
        if self.columns.template is not None:
            key, asked = "", self._filled_in(self.columns.template, row, roles)
        else:
            key, asked = self._asked(row, given)
            roles[key] = "prompt"
        if isinstance(asked, dict) and key != "input":
            return asked, None, None
        fields = {name: _field(name, row[name]) for name in names.TOOLS if name in row}
        if isinstance(asked, str):
            if self.columns.template is None:
                choice = choice_in(
                    {k: v for k, v in row.items() if k not in (*roles, *self.context)}, f"{self.seed} {asked}"
                )
                asked = self._composed(key, asked, row, roles)
            if choice is not None:
                asked = f"{asked}\n\n{choice.listed()}"
                roles |= dict.fromkeys(choice.columns, "options")
            body: FileRow = {"messages": [*self._history(row, roles), {"role": "user", "content": asked}]}
        else:
            body = dict(asked) if isinstance(asked, dict) else {"messages": asked}
            fields |= {name: _field(name, row[name]) for name in names.SAMPLING if name in row}
            body["messages"] = chat_messages(body["messages"])
            if not fields.get("continue_final_message"):
                body["messages"], reply = split_reply(body["messages"])
        if (system := _first(row, names.SYSTEMS)) and not any(
            m["role"] == "system" for m in body["messages"]
        ):
            content = row[system] if isinstance(row[system], str) else spelled(row[system])
            body["messages"].insert(0, {"role": "system", "content": content})
            roles[system] = "system message"
        roles |= dict.fromkeys(fields, "request field")
        if key != "request" and isinstance(row.get("request"), dict):  # As a trace has them.
            body, roles["request"] = row["request"] | body, "request field"
        return body | {name: value for name, value in fields.items() if value != []}, reply, choice

    def _asked(self, row: FileRow, given: FileRow) -> tuple[str, Any]:
        key = _first(row, self.prompts)
        if key is None:
            named = (
                f"the column {self.columns.prompt!r}"
                if self.columns.prompt
                else "a column such as prompt, question or messages"
            )
            raise InputError(
                f"no prompt in {named}. The columns are: {', '.join(map(repr, list(given)[:20]))[:500]}. "
                "Fill it in, name another with --prompt-column, or join several with --template.",
                "prompt_column",
            )
        asked = row[key]
        if key in names.CONVERSATIONS and isinstance(asked, str):
            asked = structure(asked) if key == "messages" or re.match(r"\s*+\[?\s*\{", asked) else asked
        elif isinstance(asked, str) and re.match(
            r"""\s*\[\s*\{\s*["'](?:role|content|from)["']\s*:""", asked
        ):
            asked = structure(asked)
        if isinstance(asked, dict) and not isinstance(asked.get("messages"), list):
            raise InputError("a request needs `messages`: only /v1/chat/completions lines can be recorded.")
        return key, asked if isinstance(asked, list | dict) else spelled(asked)

    def _composed(self, key: str, question: str, row: FileRow, roles: dict[str, ColumnRole]) -> str:
        """The question among the row's other parts. One that it already quotes is not said twice."""
        headings = names.HEADINGS if key in ("body", "text") else ()
        parts = {}
        for name in dict.fromkeys((*names.BEFORE, *headings, *self.context)):
            if name in row and name != key and name not in self.answers:
                parts[name] = spelled(row[name])
        parts[key] = question
        parts |= {n: spelled(row[n]) for n in names.AFTER if n in row and n not in (*parts, *self.answers)}
        roles |= dict.fromkeys(parts, "prompt")
        return "\n\n".join(text for name, text in parts.items() if name == key or not _quotes(question, text))

    def _history(self, row: FileRow, roles: dict[str, ColumnRole]) -> list[FileRow]:
        key = _first(row, names.HISTORIES)
        if (
            key is None
            or key in roles
            or (isinstance(row[key], str) and not row[key].lstrip().startswith("["))
        ):
            return []
        roles[key] = "prompt"
        return chat_messages(structure(row[key]))

    def _filled_in(self, template: str, row: FileRow, roles: dict[str, ColumnRole]) -> str:
        def cell(found: re.Match[str]) -> str:
            if (key := column_key(found[1])) not in self.present:
                return found[0]
            roles[key] = "prompt"
            return spelled(row.get(key, ""))

        text = _PLACEHOLDER.sub(cell, template)
        if not any(key in row for key in self.columns.header):
            raise InputError("no prompt: every column that the template names is blank.")
        return text

    def _check_template(self) -> None:
        """Other braces stay as they are, since prompts hold JSON and LaTeX."""
        for key in self.columns.header:
            if key not in self.present and (near := difflib.get_close_matches(key, self.present, 1, 0.8)):
                raise InputError(
                    f"The template names no column with {{{key}}}. Is it {{{near[0]}}}?", "template"
                )
            if key in (self.answers if self.columns.answer else names.ANSWERS):
                raise InputError(f"The template would send the right answer, {{{key}}}.", "template")
        if not any(key in self.present for key in self.columns.header):
            raise InputError(
                f"The template names none of the columns: {', '.join(self.present)}.", "template"
            )

    def _answer(self, key: str, value: Any, prompt: Prompt) -> str | None:
        if key in names.REPLIES and (not self.columns.answer or "\\boxed" in str(value)):
            return label_in(value, prompt.text)
        if key in names.ALTERNATIVES and (value := first_of(value)) is None:
            return None
        return label_of(value, wants_json="response_format" in prompt.body)


def _quotes(text: str, part: str) -> bool:
    """Whether a part is in the text, and too long to be there by chance."""
    return part == text or not part or (len(part) >= 20 and part in text)


def _first(row: FileRow, keys: Sequence[str]) -> str | None:
    return next((key for key in keys if key in row), None)


def _field(name: str, value: Any) -> Any:
    """A request's field, which a spreadsheet's cell holds as JSON."""
    if isinstance(value, str) and re.match(r"\s*[\[{]|(?i:true|false)$|-?[\d.]+$", value) and name != "stop":
        value = structure(value.lower() if value.isalpha() else value)
    return chat_tools(value) if name == "tools" else value
