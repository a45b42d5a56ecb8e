"""The kind of a request's input. A tier that was good on one kind has shown nothing about another."""

import re

from thinkrate.estimators.records import Turns

READ_CHARS = 300
"""At each of a text's start, middle and end."""
LENGTHS = ((2000, "short"), (16_000, "medium"))

_SCRIPTS = {
    "latin": "A-Za-zÀ-ÖØ-öø-\u024f\u1e00-\u1eff",
    "cyrillic": "\u0400-\u052f",
    "greek": "\u0370-\u03ff\u1f00-\u1fff",
    "arabic": "\u0600-\u06ff\u0750-\u077f\ufb50-\ufdff\ufe70-\ufefc",
    "hebrew": "\u0590-\u05ff",
    "indic": "\u0900-\u0dff",
    "thai": "\u0e00-\u0e7f",
    "other": "\u0530-\u058f\u0700-\u074f\u0780-\u07ff\u0e80-\u10ff\u1200-\u18af",
}
_CJK = "\u1100-\u11ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
CJK_WEIGHT = 3
"""The letters that one of its characters says as much as."""
# A variable has one or two letters, and LaTeX's commands follow a backslash, so neither is a word.
_WORD = re.compile(
    "|".join([r"\\[A-Za-z]+", f"(?P<cjk>[{_CJK}]+)", *(f"(?P<{k}>[{v}]{{3,}})" for k, v in _SCRIPTS.items())])
)


def input_kind(turns: Turns, media: bool, prompt_tokens: int) -> str:
    """Such as "text, latin, short" or "media, cjk, long"."""
    asked = next((text for role, text in reversed(turns) if role == "user" and text), "")
    length = next((name for most, name in LENGTHS if prompt_tokens < most), "long")
    return f"{'media' if media else 'text'}, {_script(asked)}, {length}"


def _script(text: str) -> str:
    """Text with no words, such as a sum, counts as Latin."""
    if len(text) > 3 * READ_CHARS:
        starts = (0, (len(text) - READ_CHARS) // 2, len(text) - READ_CHARS)
        text = " ".join(text[start : start + READ_CHARS] for start in starts)
    if text.isascii():
        return "latin"
    letters = {"latin": 0}
    for word in _WORD.finditer(text):
        if script := word.lastgroup:
            letters[script] = letters.get(script, 0) + len(word[0]) * (CJK_WEIGHT if script == "cjk" else 1)
    return max(letters, key=letters.__getitem__)
