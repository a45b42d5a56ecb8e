"""Finds what looks like a value, and not an instruction, at either end of a prompt."""

import re
from functools import lru_cache

SLOT = "\x01"
MAX_VALUE_WORDS = 6
MAX_UNSPACED_CHARS = 24

_LABELLED = re.compile(r"([^:：]*[:：])(.*)")
_CAPITALISED = r"(?:[A-ZÀ-ÞА-ЯΑ-Ω][\w'’&.-]*+|&)"
_QUOTED = r"\"[^\"]++\"|“[^”]++”|「[^」]++」"
_NAME = re.compile(rf"(?<=[^\s.!?] ){_CAPITALISED}(?:,? {_CAPITALISED})*+|[\w.+-]++@[\w.-]++|{_QUOTED}")
_SENTENCE_CASE = re.compile(r"\W*+[A-ZÀ-ÞА-Я]\w*+ [a-zß-ÿа-я]")
_STOPS = ("?", "!", "。", "？", "！")


@lru_cache(maxsize=1024)
def with_slot(text: str, *, ends_line: bool = True) -> str | None:
    """The text up to its first line with a value, which is blanked. None if it has no such line.

    Unless it `ends_line`, its last words lead up to a colon, and so are a label or an instruction.
    """
    lines = text.split("\n")
    for place, line in enumerate(lines):
        masked = _masked(line.strip(), is_whole=ends_line or place < len(lines) - 1)
        if SLOT in masked:
            return "\n".join([*lines[:place], masked])
    return None


def _masked(line: str, *, is_whole: bool) -> str:
    labelled = _LABELLED.fullmatch(line)
    if labelled and is_whole and _is_value(labelled[2].strip()):
        return labelled[1] + SLOT
    if not labelled and is_whole and _is_value(line) and not _SENTENCE_CASE.match(line):
        return SLOT
    return _NAME.sub(SLOT, line)


def _is_value(text: str) -> bool:
    """A few words that are no sentence. A name may end in a full stop, as "Acme Inc." does."""
    words = text.split()
    if not any(map(str.isalnum, text)) or len(words) > MAX_VALUE_WORDS or text.startswith(("#", "<")):
        return False
    if text.endswith(_STOPS) or (text.endswith(".") and words[-1].islower()):
        return False
    return len(words) > 1 or text.isascii() or len(text) <= MAX_UNSPACED_CHARS
