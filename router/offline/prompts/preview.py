"""What was read from a prompt file, to show before anything is spent."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from thinkrate.router.offline.prompts.cells import is_blank
from thinkrate.router.offline.prompts.names import column_key
from thinkrate.router.offline.prompts.rows import Prompt

SHOWN_CHARS = 1200
SHOWN_COLUMNS = 30


class Preview(Struct, frozen=True):
    prompts: int
    labelled: int
    used: dict[str, list[str]]
    """The columns in each role, such as `prompt` and `right answer`."""
    ignored: list[str]
    request: dict[str, Any]
    """The first prompt, as it will be sent."""
    answer: str | None

    def __str__(self) -> str:
        used = "; ".join(f"{', '.join(columns)} ({role})" for role, columns in self.used.items())
        hidden = len(self.ignored) - SHOWN_COLUMNS
        more = f", and {hidden} more" if hidden > 0 else ""
        lines = [
            f"Prompts: {self.prompts:,}, of which {self.labelled:,} have a right answer",
            f"Columns used: {used}",
            f"Columns ignored: {', '.join(self.ignored[:SHOWN_COLUMNS]) or 'none'}{more}",
            "The first prompt, as it will be sent:",
        ]
        for message in self.request["messages"]:
            content = message.get("content") if message.keys() == {"role", "content"} else message
            lines.append(_shown(message.get("role"), content))
        lines += [_shown(name, value) for name, value in self.request.items() if name != "messages"]
        if self.answer is not None:
            lines.append(_shown("Its right answer", self.answer).lstrip())
        # A file's text must not steer the terminal.
        return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in "\n".join(lines))


def preview(prompts: Sequence[Prompt]) -> Preview:
    used: dict[str, dict[str, None]] = defaultdict(dict)
    filled: dict[str, None] = {}
    for prompt in prompts:
        for name, value in prompt.row.items():
            if role := prompt.roles.get(column_key(str(name))):
                used[role][str(name).strip()] = None
            elif not is_blank(value):
                filled[str(name).strip()] = None
    return Preview(
        len(prompts),
        sum(prompt.answer is not None for prompt in prompts),
        {role: list(columns) for role, columns in used.items()},
        [name for name in filled if not any(name in columns for columns in used.values())],
        prompts[0].body,
        prompts[0].answer,
    )


def _shown(name: str, value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    if (left_out := len(text) - SHOWN_CHARS) > 0:
        text = f"{text[: SHOWN_CHARS // 2]} [{left_out:,} more characters] {text[-SHOWN_CHARS // 2 :]}"
    return f"  {name}: {text}".replace("\n", "\n    ")
