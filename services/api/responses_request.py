"""A Responses request, as the chat request that asks the same."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from thinkrate.estimators.errors import InputError
from thinkrate.router.engines.client import Json
from thinkrate.router.query import Count
from thinkrate.services.api.json_size import JsonSize
from thinkrate.services.api.turn_state import PREFIX, TurnState, unseal

STATEFUL = ("previous_response_id", "conversation", "background", "prompt", "context_management")
NOT_IN_CHAT = ("store", "include", "metadata", "truncation", "max_tool_calls", "stream_options", "n")
MEDIA = ("input_image", "input_file")
LOGPROBS = "message.output_text.logprobs"


class InputPart(Struct):
    type: Literal["input_text", "output_text", "reasoning_text", "refusal", "input_image", "input_file"]
    text: str = ""
    refusal: str = ""
    image_url: str | None = None
    detail: str | None = None
    filename: str | None = None
    file_data: str | None = None
    file_url: str | None = None


class InputItem(Struct):
    type: Literal["message", "function_call", "function_call_output", "reasoning"] = "message"
    role: Literal["user", "assistant", "system", "developer"] = "user"
    content: str | list[InputPart] | None = None
    output: str | list[InputPart] = ""
    call_id: str = ""
    name: str = ""
    arguments: str = ""
    encrypted_content: str | None = None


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
    attached: list[Json] = []
    state, signatures = TurnState(), JsonSize()
    for item in [InputItem(content=request.input)] if isinstance(request.input, str) else request.input:
        # A chat's tool message holds only text, so images follow the last result, as the user's.
        if item.type == "function_call_output":
            messages.append({"role": "tool", "tool_call_id": item.call_id, "content": _text(item.output)})
            attached += map(_part, _media(item.output))
            continue
        if attached:
            messages.append({"role": "user", "content": attached})
            attached = []
        if item.type == "message" and item.role != "assistant":
            role = "system" if item.role == "developer" else item.role
            messages.append({"role": role, "content": _content(item.content)})
            continue
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": ""})
        if item.encrypted_content and item.encrypted_content.startswith(PREFIX):
            state = unseal(item.encrypted_content, signatures, "input")
            messages[-1] |= state.message
        _add_to_turn(messages[-1], item, state)
    return [*messages, {"role": "user", "content": attached}] if attached else messages


def _add_to_turn(turn: Json, item: InputItem, state: TurnState) -> None:
    """An assistant's reasoning, text and calls are several items here, and one message in chat."""
    if item.type == "function_call":
        function = {"name": item.name, "arguments": item.arguments}
        call = {"id": item.call_id, "type": "function", "function": function}
        turn.setdefault("tool_calls", []).append(state.calls.get(item.call_id, {}) | call)
    elif text := _text(item.content):
        field = "reasoning" if item.type == "reasoning" else "content"
        turn[field] = turn.get(field, "") + text


def _text(content: str | list[InputPart] | None) -> str:
    return (
        "\n".join(part.text or part.refusal for part in content if part.type not in MEDIA)
        if isinstance(content, list)
        else content or ""
    )


def _media(content: str | list[InputPart] | None) -> list[InputPart]:
    return [part for part in content if part.type in MEDIA] if isinstance(content, list) else []


def _content(content: str | list[InputPart] | None) -> Any:
    return list(map(_part, content)) if isinstance(content, list) and _media(content) else _text(content)


def _part(part: InputPart) -> Json:
    if part.type not in MEDIA:
        return {"type": "text", "text": part.text}
    if part.type == "input_image" and part.image_url:
        return {"type": "image_url", "image_url": {"url": part.image_url, "detail": part.detail or "auto"}}
    if part.type == "input_file" and (data := part.file_data or part.file_url):
        return {"type": "file", "file": {"filename": part.filename or "document.pdf", "file_data": data}}
    raise InputError("An image or a file needs its URL or its data: this router keeps no files.", "input")
