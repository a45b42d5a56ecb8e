"""Tell the files that hold another tool's samples from files of prompts."""

from typing import Any, Literal

OutputSource = Literal["lm-evaluation-harness", "Inspect", "OpenAI's Batch API"]

_KEYS: dict[OutputSource, set[str]] = {
    "lm-evaluation-harness": {"doc_id", "arguments", "resps"},
    "Inspect": {"eval", "plan", "status"},
    "OpenAI's Batch API": {"custom_id", "response", "error"},
}


def tool_that_wrote(first: Any) -> OutputSource | None:
    """Going by the file's first JSON value."""
    return next(
        (tool for tool, keys in _KEYS.items() if isinstance(first, dict) and keys <= first.keys()), None
    )
