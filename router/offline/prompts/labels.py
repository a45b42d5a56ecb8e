"""Right answers as text: a plain value, the JSON of the answer's fields, or the JSON of tool calls."""

import json
import re
from typing import Any

from thinkrate.estimators.answers import extract
from thinkrate.estimators.answers.thinking import split_thinking
from thinkrate.estimators.errors import InputError
from thinkrate.router.offline.prompts.cells import FileRow, as_json, spelled
from thinkrate.router.offline.prompts.conversations import chat_messages, text_of
from thinkrate.router.offline.prompts.formatting import check_no_error

_BARE = re.compile(r"\S{1,40}|(?:\S{1,20} ){1,3}\S{0,20}[^\s.!?:]")
"""A reply that is no sentence is its own answer."""


def label_of(value: Any, *, wants_json: bool = False) -> str:
    if (calls := _tool_calls(value)) is not None:
        return as_json(calls)
    if isinstance(value, list) and not wants_json:
        raise InputError(
            f"the answer {as_json(value)[:40]} may be one list or several right answers. "
            "Give it as one text, or name another column with --answer-column.",
            "answer_column",
        )
    if isinstance(value, list | dict):
        return as_json(value)
    check_no_error(label := spelled(value))
    # GSM8K gives a worked solution, and then the answer.
    return label if _is_json(label) else label.rpartition("####")[2].strip()


def first_of(answers: Any) -> Any:
    """The first of several right answers, as SQuAD and OpenAI's Evals list them."""
    if isinstance(answers, dict) and isinstance(answers.get("text"), list):
        answers = answers["text"]
    if isinstance(answers, list) and not any(isinstance(answer, list | dict) for answer in answers):
        return answers[0] if answers else None
    return answers


def label_in(reply: Any, prompt: str) -> str | None:
    """The answer of a reply that is known to be right. Prose and code have none."""
    if isinstance(reply, list) and reply and all(isinstance(turn, dict) and "role" in turn for turn in reply):
        reply = chat_messages(reply)[-1]
    if isinstance(reply, dict) and "role" in reply:
        reply = reply.get("tool_calls") or reply.get("function_call") or text_of(reply)
    if not isinstance(reply, str):
        return label_of(reply, wants_json=True)
    check_no_error(text := split_thinking(reply)[1].strip())
    if _is_json(text) or re.search(r"^#### .+\Z", text, re.MULTILINE):
        return label_of(text)
    if _BARE.fullmatch(text) and "\\boxed" not in text and ": " not in text:
        return text.removesuffix(".") or None
    return extract(text, prompt)


def _is_json(text: str) -> bool:
    try:
        return text.startswith(("{", "[")) and json.loads(text) is not None
    except (ValueError, RecursionError):
        return False


def _tool_calls(value: Any) -> list[FileRow] | None:
    """Calls as `name` and `arguments`, also where they are given as OpenAI's API returns them."""
    calls = []
    for given in value if isinstance(value, list) else [value]:
        call = given.get("function", given) if isinstance(given, dict) else None
        if not isinstance(call, dict) or call.keys() - {"id", "type"} != {"name", "arguments"}:
            return None
        arguments = call["arguments"]
        if isinstance(arguments, str) and _is_json(arguments.strip()):
            arguments = json.loads(arguments)
        calls.append({"name": call["name"], "arguments": arguments})
    return calls or None
