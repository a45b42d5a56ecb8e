"""What one field of a structured reply is for. Its type and its value count for more than its name.

An `answer` is compared by value. `prose` is text that the caller uses but that no two replies word alike,
so it takes a judge to compare. `working` is the model's own reasoning or confidence, and is not compared.
"""

import re
from decimal import Decimal
from typing import Any, Literal

from thinkrate.estimators.answers import vocabulary as words
from thinkrate.estimators.answers.fields import holds_closed, listed_values, role_of, words_of
from thinkrate.estimators.answers.shape import Shape
from thinkrate.estimators.answers.vocabulary import LETTER, is_unspaced

FieldUse = Literal["answer", "prose", "working"]

READ_CHARS = 400
MAX_ITEMS = 20
SENTENCE_WORDS, PHRASE_WORDS, RUN_ON_WORDS, LONG_WORDS = 3, 5, 8, 20
"""Plain words that make prose: before a full stop; under a name for text; under any name; as a result."""

_WORD = re.compile(rf"(?<!\S){LETTER}+")
_TAG = re.compile(r"[A-Za-z][A-Za-z0-9_-]{1,39}")
_SYMBOL = re.compile(r"[(){}\[\]<>=;|\\/_*&^$`]|(?<!\S)--?[a-z]")
_PROGRAM = re.compile(
    r"\s*(?:(?i:select\b.{1,300}?\bfrom|insert into|update \w+ set|delete from|create table)\b|#!|"
    r"(?:def|class|function) \w+[(:]|(?:git|sudo|ls|cd|grep|echo|pip|npm|docker|kubectl|curl|rm) )",
    re.DOTALL,
)


def field_use(name: str, value: Any, schema: dict[str, Any], result: str | None, shape: Shape) -> FieldUse:
    """In JSON or a forced call. `result` names the field beside it that is called the answer, if one is."""
    role = role_of(name)
    if isinstance(value, bool):
        return "answer"
    if role == "confidence":
        return "working"
    if role == "chance" and not listed_values(schema):
        return "prose"  # Neither a hidden 0.1 against 0.9, nor a split over 0.90 against 0.92.
    if isinstance(value, Decimal) or holds_closed(schema, shape.schema):
        return "answer"
    if role == "result":
        return "prose" if is_long(value) and not shape.question.wants_number else "answer"
    if role == "explanation":
        return _explanation_use(name, value, result, shape)
    if role == "support":
        is_way = words_of(name)[-1].removesuffix("s") in words.WORKING_FIELDS
        if is_way and result is not None and words_of(result)[-1] in (*words.ANSWER, "result"):
            return "working"
        is_phrase = isinstance(value, str) and _plain_words(value) >= 2
        return "prose" if result is not None or is_phrase or isinstance(value, list) else "answer"
    return "prose" if _is_prose(name, value, shape) else "answer"


def argument_use(
    name: str, arguments: dict[str, Any], schema: dict[str, Any], root: Any, shape: Shape
) -> FieldUse:
    """In a call that the model was free to make, where even a `reason` or a `confidence` may act."""
    value = arguments[name]
    if name == "confidence" and not words.THOUGHT_FIELDS.isdisjoint(arguments):
        return "working"
    if isinstance(value, bool | Decimal) or holds_closed(schema, root):
        return "answer"
    if name in words.THOUGHT_FIELDS:
        return "working"
    return "prose" if _is_prose(name, value, shape) else "answer"


def is_long(value: Any) -> bool:
    return isinstance(value, str) and _plain_words(value) >= LONG_WORDS and not _is_code(value)


def _explanation_use(name: str, value: Any, result: str | None, shape: Shape) -> FieldUse:
    if isinstance(value, dict):
        return "answer" if result is None else "working"
    parts, texts = words_of(name), _texts(value)
    if parts[-1] in words.THOUGHT_FIELDS:
        return "working"
    if texts and all(_is_label(text, shape) for text in texts):
        return "answer"
    is_anothers = len(parts) > 1 and parts[-1].startswith(words.REASON_FIELDS) and result is None
    return "prose" if is_anothers else "working"


def _is_label(text: str, shape: Shape) -> bool:
    """One word, or a few that the prompt sets in a list."""
    if _TAG.fullmatch(text):
        return True
    if not 0 < len(text) <= 40 or len(text.split()) > 4:
        return False
    before, found, after = shape.question.lowered.partition(text.lower())
    if not found:
        return False
    is_listed = before.rstrip(" \"'`").endswith((",", "、", "，", "|", "/", "-", "*"))
    return is_listed or after.lstrip(" \"'`")[:1] in tuple(",、，|/") or shape.question.has_option(text)


def _is_prose(name: str, value: Any, shape: Shape) -> bool:
    """Code is not, nor is text that was copied from the prompt: both are right or wrong as they stand."""
    text, parts = max(_texts(value), key=len, default=""), words_of(name)
    if (" " not in text and text.isascii()) or parts[-1].removesuffix("s") in words.EXACT_FIELDS:
        return False
    count, role = _plain_words(text), role_of(name)
    if parts[-1].removesuffix("s") in words.COMPOSED_FIELDS or role in ("explanation", "support"):
        enough = 1 if text[:1].isupper() else 2
    elif text.rstrip().endswith((".", "。", "!", "！", "?", "？")):
        enough = SENTENCE_WORDS
    else:
        enough = PHRASE_WORDS if role == "prose" else RUN_ON_WORDS
    return count >= enough and not _is_code(text) and text.lower() not in shape.question.lowered


def _texts(value: Any) -> list[str]:
    """A string, or the first items of a list of strings."""
    items = value[:MAX_ITEMS] if isinstance(value, list) else [value]
    return items if all(isinstance(item, str) for item in items) else []


def _is_code(text: str) -> bool:
    text = text[:READ_CHARS]
    return _PROGRAM.match(text) is not None or 3 * len(_SYMBOL.findall(text)) > _plain_words(text) + 3


def _plain_words(text: str) -> int:
    """Words with no capital, of which a name or an address has few and a sentence many."""
    text = text[:READ_CHARS]
    unspaced = 0 if text.isascii() else sum(map(is_unspaced, text)) // 3
    return unspaced + sum(word == word.lower() for word in _WORD.findall(text))
