"""A chat call as a call to Anthropic's Messages API.

The router adds no cache breakpoint of its own. Writing costs more than not caching, and only the client
knows whether a prompt will come again.
"""

from contextlib import suppress
from itertools import takewhile

import msgspec

from thinkrate.router.engines.client import EngineError, Json
from thinkrate.router.execution.requests.system_turns import SYSTEM_ROLES
from thinkrate.router.execution.requests.translated import MARK

LONGEST_REPLY = 64_000
"""Tokens, where neither the request nor the model list gives a limit, as the API insists on one."""
SHARED = (
    *("model", "system", "messages", "tools", "max_tokens", "stream", "thinking", "top_p", "top_k"),
    *(MARK, "inference_geo"),
)
"""The fields that go as they are. It refuses any that it does not know."""
TOOL_FIELDS = (MARK, "defer_loading", "input_examples")
TOOL_CHOICES = {"auto": "auto", "required": "any", "none": "none"}
THINKING = ("thinking", "redacted_thinking")
BLOCK_FIELDS = ("type", "thinking", "signature", "data")
MOST_MARKS = 4
ONLY_JSON = "Reply with one JSON object and nothing else, not even a code fence."
MALFORMED = "A tool, a tool call or a content part is malformed."


def common_fields(chat: Json, *, folds_system: bool, loose_schemas: bool) -> Json:
    """Translate the fields that may be large, which all of a request's calls share."""
    body = dict(chat)
    try:
        opening = list(takewhile(lambda message: message["role"] in SYSTEM_ROLES, chat["messages"]))
        system = [block for message in opening for block in _blocks(message)]
        body["messages"] = _turns(chat["messages"][len(opening) :], folds_system=folds_system)
        if tools := chat.get("tools"):
            body["tools"] = [_tool(tool, strict=not loose_schemas) for tool in tools]
        form = chat.get("response_format") or {}
        schema = (form.get("json_schema") or {}).get("schema")
        if form.get("type") in ("json_object", "json_schema") and (loose_schemas or not schema):
            del body["response_format"]
            told = f" It must fit this JSON Schema: {msgspec.json.encode(schema).decode()}" if schema else ""
            system.append({"type": "text", "text": ONLY_JSON + told})
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise EngineError(MALFORMED, 400, "messages") from error
    if not body["messages"]:  # Other APIs answer a system prompt alone.
        body["messages"], system = [{"role": "user", "content": system}], []
    if system:
        body["system"] = system
    parts = [*system, *(body.get("tools") or ()), *(b for turn in body["messages"] for b in turn["content"])]
    if sum(MARK in part for part in parts) >= MOST_MARKS:  # A tier's own would be one too many.
        body.pop(MARK, None)
    return body


def call_fields(chat: Json, turns: list[Json]) -> Json:
    """Translate the rest. `turns` are the caller's, as `common_fields` made them."""
    body = {field: chat[field] for field in SHARED if chat.get(field) is not None}
    if isinstance(temperature := chat.get("temperature"), int | float):
        body["temperature"] = min(temperature, 1)
    if stop := chat.get("stop"):
        body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    if user := chat.get("user") or chat.get("safety_identifier"):
        body["metadata"] = {"user_id": user}
    if "tools" in body and (choice := _tool_choice(chat)) != {"type": "auto"}:
        body["tool_choice"] = choice
    output = {}
    if effort := chat.get("reasoning_effort"):
        output["effort"] = "low" if effort == "minimal" else effort
    if schema := ((chat.get("response_format") or {}).get("json_schema") or {}).get("schema"):
        output["format"] = {"type": "json_schema", "schema": schema}
    if output:
        body["output_config"] = output
    thinking = body.get("thinking")
    if isinstance(thinking, dict) and thinking.get("type") == "enabled" and _loop_began_unthinking(turns):
        del body["thinking"]
    return body


def _loop_began_unthinking(turns: list[Json]) -> bool:
    """Thinking with a budget cannot start inside a tool loop, as when another model began it."""
    thought = True
    for turn in reversed(turns):
        kinds = [block["type"] for block in turn["content"]]
        if turn["role"] == "assistant":
            thought = kinds[0] in THINKING
        elif turn["role"] == "user" and "tool_result" not in kinds:
            break
    return not thought


def _turns(messages: list[Json], *, folds_system: bool) -> list[Json]:
    """It takes a system turn only after the user's, and before the assistant's or the end."""
    turns: list[Json] = []
    for message in messages:
        role, blocks = message["role"], _blocks(message)
        if not blocks:
            continue
        last = turns[-1]["role"] if turns else None
        if role in SYSTEM_ROLES and last in ("user", "system") and not folds_system:
            role = "system"
        elif role != "assistant":
            role = "user"
            if last == "system":
                misplaced = turns.pop()["content"]
                turns[-1]["content"] += misplaced
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        else:
            turns.append({"role": role, "content": blocks})
    return turns


def _blocks(message: Json) -> list[Json]:
    content = message.get("content") or []
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    blocks = [block for block in map(_block, parts) if block["type"] != "text" or block["text"].strip()]
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"]}
        result |= {"is_error": True} if message.get("is_error") else {}
        blocks = [result | {"content": blocks} if blocks else result]
    blocks += map(_tool_use, message.get("tool_calls") or ())
    if blocks and message.get(MARK):
        blocks[-1] = blocks[-1] | {MARK: message[MARK]}
    signed = [one for one in message.get("thinking_blocks") or () if one.get("signature") or one.get("data")]
    for before, thought in enumerate(signed if blocks else ()):
        own = {field: thought[field] for field in BLOCK_FIELDS if thought.get(field) is not None}
        blocks.insert(before + thought.get("after", 0), own)
    return blocks


def _block(part: Json) -> Json:
    mark = {MARK: part[MARK]} if part.get(MARK) else {}
    match part["type"]:
        case "text" | "refusal" as kind:
            return {"type": "text", "text": part[kind]} | mark
        case "image_url":
            return {"type": "image", "source": _source(part["image_url"]["url"])} | mark
        case "file":
            return {"type": "document", "source": _source(part["file"]["file_data"])} | mark
    return part


def _source(url: str) -> Json:
    if not url.startswith("data:"):
        return {"type": "url", "url": url}
    head, data = url.split(",", 1)
    return {"type": "base64", "media_type": head.removeprefix("data:").partition(";")[0], "data": data}


def _tool_use(call: Json) -> Json:
    function = call["function"]
    given = tool_input(function.get("arguments"))
    return {"type": "tool_use", "id": call["id"], "name": function["name"], "input": given}


def tool_input(arguments: str | None) -> Json:
    """`input` must be an object. What is not one goes under a name that fails a client's validation."""
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(arguments or "{}", type=Json)
    return {"INVALID_JSON": arguments}


def _tool(tool: Json, *, strict: bool) -> Json:
    function = tool["function"]
    own = {"name": function["name"], "input_schema": {"type": "object"} | (function.get("parameters") or {})}
    optional = {"description": function.get("description"), "strict": strict and function.get("strict")}
    optional |= {field: tool.get(field) for field in TOOL_FIELDS}
    return own | {field: value for field, value in optional.items() if value}


def _tool_choice(chat: Json) -> Json:
    given = chat.get("tool_choice") or "auto"
    try:
        choice: Json = (
            {"type": TOOL_CHOICES[given]}
            if isinstance(given, str)
            else {"type": "tool", "name": given["function"]["name"]}
        )
    except (LookupError, TypeError) as error:
        fault = "`tool_choice` must be auto, required, none or one function."
        raise EngineError(fault, 400, "tool_choice") from error
    if chat.get("parallel_tool_calls") is False and given != "none":
        choice["disable_parallel_tool_use"] = True
    return choice
