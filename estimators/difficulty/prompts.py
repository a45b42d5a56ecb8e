"""What a prompt says of its difficulty. The features are counts and shares, and hold no text."""

import math
import re
import zlib
from collections import Counter
from collections.abc import Sequence

from thinkrate.estimators.records import Turns

FEATURE_VERSION = 1
SHAPE_FEATURES = (
    "prompt_length",
    "prompt_numbers",
    "prompt_longest_number",
    "prompt_formulas",
    "prompt_symbols",
    "prompt_sentences",
    "prompt_word_length",
    "prompt_options",
)
SKETCH = 32
"""Sums into which the words are hashed: enough to tell kinds of prompt apart."""
PROMPT_FEATURES = (*SHAPE_FEATURES, *(f"prompt_words_{place}" for place in range(SKETCH)))

_READ = 4000  # Characters read, from the end, so that a long prompt costs no more than a short one.
_SKETCHED = 1000
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\d_]{2,}")
_NUMBER = re.compile(r"\d+")
_COMMAND = re.compile(r"\\[a-zA-Z]+")
_SYMBOL = re.compile(r"[=+^_<>{}|*/]")
_SENTENCE_END = re.compile(r"[.?!](?:\s|$)|[。？！]")
_OPTION = re.compile(r"(?:^|[\s(])([A-J])[).:]\s")

_PLACEHOLDERS = 20
_PLACEHOLDER_NUMBERS = 1


def prompt_features(turns: Turns) -> tuple[float, ...]:
    """The `PROMPT_FEATURES` of all that the user said in these (role, text) turns."""
    whole = _asked(turns)
    text = whole[-_READ:]
    numbers, words = _NUMBER.findall(text), text.split()
    features = (
        math.log1p(len(whole)),
        math.log1p(len(numbers)),
        min(max(map(len, numbers), default=0), 10),
        math.log1p(text.count("$") // 2 + len(_COMMAND.findall(text))),
        len(_SYMBOL.findall(text)) / (len(text) or 1),
        math.log1p(len(_SENTENCE_END.findall(text))),
        min(sum(map(len, words)) / (len(words) or 1), 20),
        len(set(_OPTION.findall(text))),
    )
    return (*[round(float(value), 2) for value in features], *_sketch(text[-_SKETCHED:]))


def placeholders(conversations: Sequence[Turns]) -> list[bool]:
    """Which prompts only stand in for withheld text: many are the same but for a serial number."""
    forms = [_NUMBER.subn("0", _asked(turns)) for turns in conversations]
    distinct = {(_asked(turns), form) for turns, form in zip(conversations, forms, strict=True)}
    counts = Counter(form for _, form in distinct)
    return [form[1] <= _PLACEHOLDER_NUMBERS and counts[form] >= _PLACEHOLDERS for form in forms]


def _sketch(text: str) -> list[float]:
    words, sums = set(_WORD.findall(text.lower())), [0] * SKETCH
    for word in words:
        code = zlib.crc32(word.encode())
        sums[code % SKETCH] += 1 if code >> 16 & 1 else -1
    scale = math.sqrt(len(words) + 1)
    rounded = {total: round(total / scale, 2) for total in set(sums)}
    return [rounded[total] for total in sums]


def _asked(turns: Turns) -> str:
    return "\n".join(text for role, text in turns if role == "user")
