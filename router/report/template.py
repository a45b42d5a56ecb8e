"""A task's template as its latest prompts show it, where text is kept."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec import Struct

from thinkrate.estimators.records import Record
from thinkrate.router.outcomes.store import Filter, Store
from thinkrate.router.tasks.registry import TaskKey

PROMPTS, LEAST_PROMPTS = 24, 3
SHARED = 0.9
"""The share of the prompts that must have a phrase, for it to be the template's."""
END_CHARS = 3000
"""Read from each end of a long message."""
SLOT = "{…}"
_WORD = re.compile(r"\n|[^\S\n]*[^\s\u3000-\u9fff\uff00-\uffef]+|[^\S\n]*\S")
"""With the space before it. Chinese and Japanese go by the character."""


class TemplateTurn(Struct, frozen=True):
    role: str
    text: str
    """With `SLOT` for each part that varies."""


def template_of(store: Store, task: TaskKey) -> list[TemplateTurn]:
    """Its system prompt and first user message. Empty with too few different prompts to tell. It blocks."""
    page = store.recent(Filter(model=task.model, key=task.caller, task=task.name), limit=PROMPTS)
    openings = list(dict.fromkeys(_opening(entry.episode.record) for entry in page.entries if entry.episode))
    if len(openings) < LEAST_PROMPTS:
        return []
    turns = zip(("system", "user"), zip(*openings, strict=True), strict=True)
    return [TemplateTurn(role, shared_text(texts)) for role, texts in turns if texts[0]]


def shared_text(texts: Sequence[str]) -> str:
    """The first of them, with a slot wherever the others do not have its words."""
    split = [_WORD.findall(text) for text in texts]
    counts = Counter(phrase for words in split for phrase in {phrase for _, phrase in _phrases(words)})
    fixed = {
        start + step
        for start, phrase in _phrases(split[0])
        if counts[phrase] >= SHARED * len(texts)
        for step in range(len(phrase))
    }
    parts = []
    for is_fixed, run in groupby(enumerate(split[0]), lambda word: word[0] in fixed):
        text = "".join(word for _, word in run)
        slot = f" {SLOT}" if text.startswith(" ") else SLOT
        parts.append(text if is_fixed else slot)
    return "".join(parts)


def _phrases(words: Sequence[str]) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Three words in a row, or a line's first or last, each with where it starts."""
    padded = ["\n", *words, "\n"]
    for start in range(len(padded) - 1):
        size = 2 if "\n" in padded[start : start + 2] else 3
        yield start - 1, tuple(padded[start : start + size])


def _opening(record: Record) -> tuple[str, str]:
    turns = record.turns
    system = next((text for role, text in turns if role in ("system", "developer")), "")
    return _ends(system), _ends(next((text for role, text in turns if role == "user"), ""))


def _ends(text: str) -> str:
    return text if len(text) <= 2 * END_CHARS else f"{text[:END_CHARS]}\n[…]\n{text[-END_CHARS:]}"
