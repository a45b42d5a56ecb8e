"""Whether a student could write a query's whole reply; and writing it, and reading the reference's."""

import secrets
import time
from collections.abc import Sequence

from thinkrate.estimators.student.labels import BareLabels, Label, SchemaLabels, Unwritable
from thinkrate.router.engines.client import Json
from thinkrate.router.query import HASHED_CHARS, Query

MAX_MESSAGE_CHARS, MAX_PARTS = 2 * HASHED_CHARS, 16
"""Within these, a question's hash covers all of its last message."""
BEYOND_A_STUDENT = (
    *("logprobs", "top_logprobs", "prompt_logprobs", "return_token_ids", "return_hidden_states", "echo"),
    *("audio", "web_search_options", "functions"),
)
"""Fields that ask for what only a model can give, or for a reply in another form."""


class LabelWriter:
    def __init__(self, labels: SchemaLabels | BareLabels, tool: str | None = None) -> None:
        self.labels, self.tool = labels, tool

    def read(self, text: str, tool_calls: Sequence[Json] = ()) -> Label | None:
        """The label of a finished reply. None if the student could not have written that reply."""
        if self.tool is None:
            return None if tool_calls else self.labels.read(text)
        function = tool_calls[0].get("function") if len(tool_calls) == 1 else None
        if text.strip() or not isinstance(function, dict) or function.get("name") != self.tool:
            return None
        arguments = function.get("arguments")
        return self.labels.read(arguments) if isinstance(arguments, str) else None

    def response(self, text: str, model: str) -> Json:
        """A chat completion that holds a label's text, as its content or as the tool's arguments."""
        message: Json = {"role": "assistant", "content": text}
        if self.tool is not None:
            function = {"name": self.tool, "arguments": text}
            call = {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}
            message |= {"content": None, "tool_calls": [call]}
        finish_reason = "stop" if self.tool is None else "tool_calls"
        return {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": model,
            "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": finish_reason}],
            "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
        }


def applies(query: Query) -> LabelWriter | str:
    """A writer, or else why there is none, in a sentence for the report.

    A query with no schema gets a writer of bare labels. Its replies will show whether it has any.
    """
    try:
        _check_fields(query)
        _check_messages(query)
        return _writer(query)
    except Unwritable as reason:
        return str(reason)


def _check_fields(query: Query) -> None:
    if (query.request.n or 1) > 1:
        raise Unwritable("The request asks for several replies.")
    for field in BEYOND_A_STUDENT:
        value = query.body.get(field)
        # vLLM's `prompt_logprobs: 0` asks for the prompt's own, and `web_search_options: {}` for a search.
        if value or (value is not None and field in ("prompt_logprobs", "web_search_options")):
            raise Unwritable(f"The request sets `{field}`, which only a model can serve.")


def _check_messages(query: Query) -> None:
    messages, (role, text) = query.request.messages, query.turns[-1]
    if role != "user":
        raise Unwritable("The last message is not a user's.")
    for message in messages:
        if isinstance(message.content, list) and any(part.type != "text" for part in message.content):
            raise Unwritable("The request holds an image, audio or a file, and a student reads only text.")
    parts = messages[-1].content
    if len(text) > MAX_MESSAGE_CHARS or (isinstance(parts, list) and len(parts) > MAX_PARTS):
        raise Unwritable(f"The last message has over {MAX_MESSAGE_CHARS:,} characters or {MAX_PARTS} parts.")


def _writer(query: Query) -> LabelWriter:
    shape = query.shape
    if shape.kind == "agent":
        raise Unwritable("The model may choose whether to call a tool, and which.")
    if shape.kind == "tool":
        choice = query.request.tool_choice
        named = choice.get("function") if isinstance(choice, dict) else None
        tool = named.get("name") if isinstance(named, dict) else None
        if tool is None and len(shape.tools) > 1:
            raise Unwritable("The request does not name its tool as chat completions do.")
        return LabelWriter(SchemaLabels(shape.schema), tool or next(iter(shape.tools)))
    if shape.schema:
        return LabelWriter(SchemaLabels(shape.schema, quoted=shape.kind == "json"))
    return LabelWriter(BareLabels())
