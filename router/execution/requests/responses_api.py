"""A chat call as a call to OpenAI's Responses API, for what its chat API will not serve."""

import re
from collections.abc import Iterator
from typing import Any

from thinkrate.router.engines.client import Engine, EngineError, Json
from thinkrate.router.engines.providers import Provider
from thinkrate.router.query import LIMIT_FIELDS

FORMAT = "openai-responses-v1"
"""Names its encrypted reasoning among a message's `reasoning_details`, as OpenRouter does."""
CHAT_ONLY = frozenset((*LIMIT_FIELDS, "stream_options", "stream_interval", "seed", "stop", "logprobs"))
DELTAS = {
    "response.output_text.delta": "content",
    "response.refusal.delta": "refusal",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
}
ENDS = ("response.completed", "response.incomplete", "response.failed")
FINISH = {"max_output_tokens": "length", "content_filter": "content_filter"}


def needs_responses(provider: Provider, body: Json) -> bool:
    if provider.responses_only is None:  # It has no such API.
        return False
    thinks_with_tools = body.get("tools") and body.get("reasoning_effort") != "none"
    patterns = (provider.responses_only, provider.responses_for_tools if thinks_with_tools else None)
    if any(pattern and re.match(pattern, body["model"]) for pattern in patterns):
        return True
    contents = (message.get("content") for message in body["messages"])
    return any(_file_url(part) for content in contents if isinstance(content, list) for part in content)


def _file_url(part: Json) -> str | None:
    """Chat takes a file only as its data."""
    file = part.get("file")
    given = file.get("file_data") if isinstance(file, dict) else None
    return given if isinstance(given, str) and given.startswith(("http://", "https://")) else None


def asks_for_responses(error: EngineError) -> bool:
    """An Azure deployment's name does not tell its model, but its refusal does."""
    return error.status in (400, 404) and "v1/responses" in str(error)


def common_fields(chat: Json) -> Json:
    """Translate the fields that may be large, which all of a request's calls share."""
    body: Json = {"store": False, "include": ["reasoning.encrypted_content"]} | chat
    try:
        body["input"] = [item for message in body.pop("messages") for item in _items(message)]
        if "tools" in body:
            body["tools"] = [_tool(tool) for tool in body["tools"] or ()]
        if isinstance(choice := body.get("tool_choice"), dict):
            body["tool_choice"] = _flat(choice)
        text = {
            "verbosity": body.pop("verbosity", None),
            "format": _flat(body.pop("response_format", None) or {}),
        }
    except (AttributeError, LookupError, TypeError) as error:
        raise EngineError("A tool, a tool call or a content part is malformed.", 400, "messages") from error
    if any(text.values()):
        body["text"] = {field: value for field, value in text.items() if value}
    return body


def call_fields(given: Json) -> Json:
    """Translate the rest. It has no `stop`, which the router then applies itself."""
    body = {field: value for field, value in given.items() if field not in CHAT_ONLY}
    if limit := next(filter(None, map(given.get, LIMIT_FIELDS)), None):
        body["max_output_tokens"] = limit
    if effort := body.pop("reasoning_effort", None):
        body["reasoning"] = {"effort": effort}
    if given.get("logprobs"):
        body["include"] = ["reasoning.encrypted_content", "message.output_text.logprobs"]
    return body


def _flat(nested: Json) -> Json:
    """Chat nests under an object's type the fields that Responses puts beside it."""
    kind = nested.get("type")
    return {"type": kind} | nested[kind] if kind in nested else nested


def _tool(tool: Json) -> Json:
    """Responses holds a function to its schema unless told not to, which chat does not."""
    flat = _flat(tool)
    return flat | {"strict": bool(flat.get("strict"))} if flat.get("type") == "function" else flat


def _items(message: Json) -> Iterator[Json]:
    role, content = message["role"], message.get("content")
    if isinstance(content, list):
        content = [_part(part, role) for part in content]
    if role == "tool":
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": content or ""}
        return
    for detail in message.get("reasoning_details") or ():
        if detail.get("format") == FORMAT and detail.get("data") and detail.get("id"):
            yield {
                "type": "reasoning",
                "id": detail["id"],
                "summary": [],
                "encrypted_content": detail["data"],
            }
    if content or role != "assistant":
        yield {"role": role, "content": content or ""}
    for call in message.get("tool_calls") or ():
        name, arguments = call["function"]["name"], call["function"].get("arguments") or "{}"
        yield {"type": "function_call", "call_id": call["id"], "name": name, "arguments": arguments}


def _part(part: Json, role: str) -> Json:
    match part["type"]:
        case "text":
            return {"type": "output_text" if role == "assistant" else "input_text", "text": part.get("text")}
        case "image_url":
            image = part["image_url"]
            return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail") or "auto"}
        case "file":
            return {"type": "input_file", **({"file_url": url} if (url := _file_url(part)) else part["file"])}
    return part


class AsChat:
    """Turns one response, whole or event by event, into chat chunks."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._called, self._blocks = engine, False, 0

    def chunk(self, event: Json) -> Json:
        try:
            return self._chunk(event)
        except (AttributeError, LookupError, TypeError) as error:
            raise EngineError("The engine's response is not in the form of the Responses API.") from error

    def _chunk(self, event: Json) -> Json:
        kind, delta = event.get("type"), dict[str, Any]()
        if kind is None:
            return self._end(event, self._message(event["output"]))
        if kind in ENDS:
            return self._end(event["response"], {})
        if kind == "error":
            raise self._engine.error_in(event)
        if kind in DELTAS:
            delta = {DELTAS[kind]: event["delta"]}
        elif kind == "response.function_call_arguments.delta":
            delta = {
                "tool_calls": [{"index": event["output_index"], "function": {"arguments": event["delta"]}}]
            }
        elif kind == "response.output_item.added" and event["item"]["type"] == "function_call":
            delta = {"tool_calls": [self._call(event["item"], event["output_index"])]}
        elif kind == "response.output_item.done" and event["item"].get("encrypted_content"):
            delta = {"reasoning_details": [self._detail(event["item"])]}
        logprobs = {"content": event["logprobs"]} if delta and event.get("logprobs") else None
        return {"choices": [{"delta": delta, "logprobs": logprobs}] if delta else []}

    def _message(self, output: list[Json]) -> Json:
        parts = [
            part for item in output for part in (*(item.get("summary") or ()), *(item.get("content") or ()))
        ]

        def joined(field: str, *kinds: str) -> str:
            return "".join(part[field] for part in parts if part["type"] in kinds)

        delta = {
            "reasoning": joined("text", "summary_text", "reasoning_text"),
            "reasoning_details": [self._detail(item) for item in output if item.get("encrypted_content")],
            "content": joined("text", "output_text"),
            "refusal": joined("refusal", "refusal"),
            "tool_calls": [
                self._call(item, at) for at, item in enumerate(output) if item["type"] == "function_call"
            ],
        }
        entries = [entry for part in parts for entry in part.get("logprobs") or ()]
        return {"delta": delta, "logprobs": {"content": entries} if entries else None}

    def _call(self, item: Json, index: int) -> Json:
        self._called = True
        function = {"name": item["name"], "arguments": item.get("arguments") or ""}
        return {"index": index, "id": item["call_id"], "type": "function", "function": function}

    def _detail(self, item: Json) -> Json:
        self._blocks += 1
        detail = {"type": "reasoning.encrypted", "format": FORMAT, "index": self._blocks - 1}
        return detail | {"id": item["id"], "data": item["encrypted_content"]}

    def _end(self, response: Json, choice: Json) -> Json:
        if response.get("error"):
            raise self._engine.error_in(response)
        finish: str | None = "tool_calls" if self._called else "stop"
        if response.get("status", "completed") != "completed":
            finish = FINISH.get((response.get("incomplete_details") or {}).get("reason", ""))
        counts = response.get("usage") or {}
        usage = counts | {
            "total_tokens": None,
            "prompt_tokens": counts.get("input_tokens"),
            "completion_tokens": counts.get("output_tokens"),
            "prompt_tokens_details": counts.get("input_tokens_details"),
            "completion_tokens_details": counts.get("output_tokens_details"),
        }
        return {"choices": [choice | {"finish_reason": finish}], "usage": usage}
