"""Equality by algebra. This imports SymPy and can run without end, so only worker processes load it."""

from functools import lru_cache
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify


def same_value(first: str, second: str) -> bool:
    """Whether Math-Verify finds two keys equal both ways round; one way alone is more lenient."""
    ours, theirs = _parsed(first), _parsed(second)
    return _verified(ours, theirs) and _verified(theirs, ours)


def _verified(gold: list[Any], target: list[Any]) -> bool:
    # The default precisions take any two numbers under a millionth for equal.
    return bool(verify(gold, target, float_rounding=14, numeric_precision=60, timeout_seconds=None))


@lru_cache(maxsize=1024)
def _parsed(key: str) -> list[Any]:
    latex = LatexExtractionConfig(boxed_match_priority=0)
    found = parse(
        rf"\boxed{{{key}}}", [latex], "no_fallback", extraction_mode="first_match", parsing_timeout=0
    )
    return list(found)
