"""Conversations as fine-tuning files hold them, made into chat messages and the right reply."""

import re
import unicodedata
from typing import Any

from thinkrate.estimators.errors import InputError
from thinkrate.router.offline.prompts.cells import FileRow, as_json, is_blank, structure

ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "assistant", "chatgpt", "model", "bot", "ai", "bard", "bing"), "assistant"),
    **dict.fromkeys(("observation", "tool", "function_response"), "tool"),
    **{role: role for role in ("system", "developer", "function", "function_call")},
}


def chat_messages(turns: Any) -> list[FileRow]:
    """OpenAI's messages, ShareGPT's `from` and `value`, or pairs of a question and its reply."""
    if not isinstance(turns, list):
        raise InputError("a conversation must be a list of messages.")
    messages: list[FileRow] = []
    unanswered: list[str] = []
    for turn in turns:
        if isinstance(turn, list) and len(turn) == 2 and all(isinstance(text, str) for text in turn):
            messages += [{"role": "user", "content": turn[0]}, {"role": "assistant", "content": turn[1]}]
            continue
        message = _message(turn)
        if message["role"] == "function_call":
            calls = structure(message["content"])
            calls = calls if isinstance(calls, list) else [calls]
            unanswered = [f"call{len(messages):03}{place:02}" for place in range(len(calls))]
            message = {"role": "assistant", "tool_calls": list(map(_tool_call, unanswered, calls))}
        elif message["role"] == "tool" and unanswered:
            message.setdefault("tool_call_id", unanswered.pop(0))
        messages.append(message)
    return messages


def split_reply(messages: list[FileRow]) -> tuple[list[FileRow], FileRow | None]:
    """Take off the assistant's closing turn, which is what the model is to write."""
    end = len(messages)
    while end and messages[end - 1]["role"] == "assistant" and not messages[end - 1].get("prefix"):
        end -= 1
    if end < len(messages) and all(message["role"] == "system" for message in messages[:end]):
        raise InputError("the conversation has no user's turn before the assistant's.")
    return messages[:end], messages[-1] if end < len(messages) else None


def check_messages(messages: list[Any]) -> None:
    """A chat template drops a turn whose role it does not know, and would leave no question to answer."""
    turns = [message for message in messages if isinstance(message, dict)]
    for role in (str(turn.get("role")) for turn in turns):
        meant = re.sub(r"[^a-z_]", "", unicodedata.normalize("NFKD", role).lower())
        if meant in ROLES and role != ROLES[meant]:
            raise InputError(f"a message has the role {role!r}. Write {ROLES[meant]!r}.")
    last = [turn for turn in turns if turn.get("role") == "user"][-1:] or turns[-1:]
    if not last or is_blank(last[0].get("content") or None):
        raise InputError("no prompt: the user's message is empty.")


def text_of(message: FileRow) -> str:
    content = message.get("content")
    if isinstance(content, list):
        return "\n".join(str(part["text"]) for part in content if isinstance(part, dict) and "text" in part)
    return content if isinstance(content, str) else ""


def chat_tools(tools: Any) -> Any:
    """ShareGPT lists bare functions."""
    if not isinstance(tools, list):
        return tools
    bare = [isinstance(tool, dict) and "name" in tool and "type" not in tool for tool in tools]
    return [{"type": "function", "function": t} if b else t for t, b in zip(tools, bare, strict=True)]


def _message(turn: Any) -> FileRow:
    fields = {key.strip().lower(): value for key, value in turn.items()} if isinstance(turn, dict) else {}
    if "from" in fields and "value" in fields:
        fields = {"role": fields["from"], "content": fields["value"]}
        if str(fields["role"]).strip().lower() not in ROLES:
            raise InputError(f"cannot tell who {fields['role']!r} is. Use human, gpt or system.")
    if not isinstance(role := fields.get("role"), str):
        raise InputError(
            f"each message needs `role` and `content`, or `from` and `value`, unlike {as_json(turn)[:60]}."
        )
    if not fields.keys() & {"content", "tool_calls", "function_call", "refusal"}:
        raise InputError(f"a message has no `content`, only {', '.join(fields)}.")
    fields.pop("weight", None)  # Whether fine-tuning learns from the turn.
    return fields | {"role": ROLES.get(role.strip().lower(), role)}


def _tool_call(name: str, call: Any) -> FileRow:
    if not isinstance(call, dict) or "name" not in call:
        raise InputError("a function call needs a `name` and `arguments`.")
    arguments = call.get("arguments", {})
    function = {
        "name": call["name"],
        "arguments": arguments if isinstance(arguments, str) else as_json(arguments),
    }
    return {"id": name, "type": "function", "function": function}
