"""Stop where a column that was not used may be part of the prompt, or the real answer."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from thinkrate.estimators.errors import InputError
from thinkrate.router.offline.prompts import names
from thinkrate.router.offline.prompts.cells import is_blank, spelled
from thinkrate.router.offline.prompts.names import column_key
from thinkrate.router.offline.prompts.rows import Prompt, RowReader

_PARTS = (*names.PROMPTS, *names.SYSTEMS, *names.BEFORE, *names.HISTORIES, "options", "choices")
_PROSE = re.compile(r"(?:\S+\s+){3}\S|[\u0e00-\u0eff\u3040-\u9fff]{6}")
"""Four words, or a run of a script that has no spaces."""
_SERIES = re.compile(r"(.{2,}?)(?:_?\d\d?|_[a-z])")

Cells = list[tuple[Prompt, str]]


def check_leftovers(prompts: Sequence[Prompt], reader: RowReader, *, graded: bool) -> None:
    """In a `graded` file, columns of unknown names are taken to be the grader's."""
    left: dict[str, Cells] = defaultdict(list)
    for prompt in prompts:
        for name, value in prompt.row.items():
            key = column_key(str(name))
            if key not in prompt.roles and key not in reader.ignored and not _is_empty(value):
                left[key].append((prompt, spelled(value)))
    if reader.columns.answer is None:
        _check_answers(left, reader.answers)
    if reader.columns.template is not None or "pre_revision_question" in left:  # GPQA keeps its reviews.
        return
    stems = Counter(found[1] for key in left if (found := _SERIES.fullmatch(key)))
    whole = {prompt.place for prompt in prompts if _is_whole(prompt)}
    doubted = {}
    for key, cells in left.items():
        if key in _PARTS or names.MEDIA.fullmatch(key):
            example = next((cell for cell in cells if not _is_redundant(*cell)), None)
        elif key in names.TOPICS:
            example = _telling_apart(cells)
        elif graded or names.is_about(key):
            continue
        else:
            in_series = (found := _SERIES.fullmatch(key)) is not None and stems[found[1]] > 1
            example = _telling([cell for cell in cells if cell[0].place not in whole], in_series)
        if example is not None:
            doubted[key] = example
    if doubted:
        raise _doubt(doubted)


def _is_empty(value: Any) -> bool:
    return is_blank(value) or value == [] or value == {}


def _is_whole(prompt: Prompt) -> bool:
    """Whether the row gave a conversation, which lacks nothing that an unknown column could hold."""
    return any(
        prompt.roles.get(key := column_key(str(name))) == "prompt"
        and (key == "messages" or (key in names.PROMPTS and isinstance(value, list | dict)))
        for name, value in prompt.row.items()
    )


def _is_redundant(prompt: Prompt, text: str) -> bool:
    """The prompt has it already; or it is the prompt and the reply together, as Alpaca's `text` is."""
    if text in prompt.text:
        return True
    if "right reply" not in prompt.roles.values():
        return False
    used = {
        role: spelled(value)
        for name, value in prompt.row.items()
        if (role := prompt.roles.get(column_key(str(name))))
    }
    return all(used.get(role, "") in text for role in ("prompt", "right reply"))


def _telling(cells: Cells, in_series: bool) -> tuple[Prompt, str] | None:
    """A cell that suggests its column belongs in the prompt."""
    if in_series:
        return next((cell for cell in cells if not _is_redundant(*cell)), None)
    prose = [cell for cell in cells if _PROSE.search(cell[1][:400]) and not _is_redundant(*cell)]
    if prose and len(prose) >= len(cells) / 10:
        return prose[0]
    return _telling_apart(cells)


def _telling_apart(cells: Cells) -> tuple[Prompt, str] | None:
    """Rows whose prompts are mostly the same must differ in something else that the model should see."""
    asked = {prompt.text for prompt, _ in cells}
    if 2 * len(asked) <= len({(prompt.text, text) for prompt, text in cells}):
        return next(iter(cells), None)
    return None


def _check_answers(left: dict[str, Cells], answers: Sequence[str]) -> None:
    """A `label` beside a solution that never mentions it is more likely a difficulty or a topic."""
    if not answers or answers[0] not in names.LOOSE_ANSWERS:
        return
    for key in names.REPLIES[:2]:
        both = [(p, text) for p, text in left.get(key, ()) if p.answer and "options" not in p.roles.values()]
        differ = [(p, text) for p, text in both if (p.answer or "").casefold() not in text.casefold()]
        if 2 * len(differ) > len(both):
            prompt, text = differ[0]
            raise InputError(
                f"{prompt.place}: the right answer may be in {answers[0]!r} ({prompt.answer!r}) or in "
                f"{key!r} ({text[:40]!r}). Say which, with --answer-column.",
                "answer_column",
            )


def _doubt(doubted: dict[str, tuple[Prompt, str]]) -> InputError:
    key, (prompt, text) = next(iter(doubted.items()))
    others = f", and so may {', '.join(map(repr, list(doubted)[1:20]))}" if len(doubted) > 1 else ""
    send = f"Put it before the prompt with --context-column {key}, place it with --template"
    if _is_whole(prompt) or names.MEDIA.fullmatch(key):
        send = "Put it in the row's `messages`"
    return InputError(
        f"{prompt.place}: the column {key!r} ({text[:40]!r}) may be part of the prompt{others}. "
        f"{send}, or leave it out with --ignore-column {key}.",
        "ignore_column",
    )
