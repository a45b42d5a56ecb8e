"""A Responses request, as the chat request that asks the same."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from thinkrate.estimators.errors import InputError
from thinkrate.router.engines.client import Json
from thinkrate.router.query import Count

STATEFUL = ("previous_response_id", "conversation", "background", "prompt", "context_management")
NOT_IN_CHAT = ("store", "include", "metadata", "truncation", "max_tool_calls", "stream_options", "n")
LOGPROBS = "message.output_text.logprobs"


class InputPart(Struct):
    type: Literal["input_text", "output_text", "reasoning_text", "refusal", "input_image"]
    text: str = ""
    refusal: str = ""
    image_url: str | None = None
    detail: str | None = None


class InputItem(Struct):
    type: Literal["message", "function_call", "function_call_output", "reasoning"] = "message"
    role: Literal["user", "assistant", "system", "developer"] = "user"
    content: str | list[InputPart] | None = None
    output: str | list[InputPart] = ""
    call_id: str = ""
    name: str = ""
    arguments: str = ""


class ReasoningOptions(Struct):
    effort: str | None = None


class TextOptions(Struct):
    format: Json | None = None
    verbosity: str | None = None


class ResponsesRequest(Struct):
    input: str | Annotated[list[InputItem], Meta(min_length=1)]
    instructions: str | None = None
    max_output_tokens: Count | None = None
    reasoning: ReasoningOptions | None = None
    text: TextOptions | None = None
    tools: list[Json] | None = None
    tool_choice: str | Json | None = None


def as_chat(body: Json) -> Json:
    for field in STATEFUL:
        if body.get(field):
            raise InputError(f"`{field}` needs stored state, which this router does not keep.", field)
    try:
        request = msgspec.convert(body, ResponsesRequest, strict=False)
    except msgspec.ValidationError as error:
        raise InputError.invalid(error, "request") from None
    text, choice, included = request.text or TextOptions(), request.tool_choice, body.get("include")
    translated = {
        "messages": _messages(request),
        "max_completion_tokens": request.max_output_tokens,
        "reasoning_effort": request.reasoning and request.reasoning.effort,
        "response_format": text.format and _nest(text.format, "json_schema"),
        "verbosity": text.verbosity,
        "tools": [_function(tool, f"tools[{i}]") for i, tool in enumerate(request.tools or ())] or None,
        "tool_choice": _function(choice, "tool_choice") if isinstance(choice, dict) else choice,
        "logprobs": bool(body.get("top_logprobs") or (isinstance(included, list) and LOGPROBS in included))
        or None,
    }
    own = (*STATEFUL, *NOT_IN_CHAT, *ResponsesRequest.__struct_fields__)
    shared = {field: value for field, value in body.items() if field not in own}
    return shared | {field: value for field, value in translated.items() if value is not None}


def _nest(flat: Json, kind: str) -> Json:
    """Chat nests under an object's type the fields that Responses puts beside it."""
    if flat.get("type") != kind:
        return flat
    return {"type": kind, kind: {field: value for field, value in flat.items() if field != "type"}}


def _function(tool: Json, field: str) -> Json:
    if tool.get("type") != "function":
        raise InputError(
            f"`{field}` has type {tool.get('type')!r}. Only functions are supported.", f"{field}.type"
        )
    return _nest(tool, "function")


def _messages(request: ResponsesRequest) -> list[Json]:
    messages: list[Json] = (
        [{"role": "system", "content": request.instructions}] if request.instructions else []
    )
    for item in [InputItem(content=request.input)] if isinstance(request.input, str) else request.input:
        if item.type == "function_call_output":
            messages.append({"role": "tool", "tool_call_id": item.call_id, "content": _content(item.output)})
        elif item.type == "message" and item.role != "assistant":
            role = "system" if item.role == "developer" else item.role
            messages.append({"role": role, "content": _content(item.content)})
        else:
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": ""})
            _add_to_turn(messages[-1], item)
    return messages


def _add_to_turn(turn: Json, item: InputItem) -> None:
    """An assistant's reasoning, text and calls are several items here, and one message in chat."""
    if item.type == "function_call":
        function = {"name": item.name, "arguments": item.arguments}
        turn.setdefault("tool_calls", []).append(
            {"id": item.call_id, "type": "function", "function": function}
        )
    elif text := _text(item.content):
        field = "reasoning" if item.type == "reasoning" else "content"
        turn[field] = turn.get(field, "") + text


def _text(content: str | list[InputPart] | None) -> str:
    return (
        "\n".join(part.text or part.refusal for part in content)
        if isinstance(content, list)
        else content or ""
    )


def _content(content: str | list[InputPart] | None) -> Any:
    if isinstance(content, list) and any(part.type == "input_image" for part in content):
        return [
            _image(part) if part.type == "input_image" else {"type": "text", "text": part.text}
            for part in content
        ]
    return _text(content)


def _image(part: InputPart) -> Json:
    if part.image_url is None:
        raise InputError("An image needs an `image_url`: this router keeps no files.", "input")
    return {"type": "image_url", "image_url": {"url": part.image_url, "detail": part.detail or "auto"}}
