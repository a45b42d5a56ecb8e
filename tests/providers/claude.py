"""Anthropic's Messages API, held to its SDK's types and to the rules in its documentation."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from typing import ClassVar

from aiohttp import web
from anthropic import types
from anthropic.types.message_create_params import MessageCreateParamsStreaming

from tests.providers.fakes import Fake, need, text_of
from tests.support.hosted import error

SAMPLING = {"temperature", "top_p", "top_k"}
FIELDS = set(MessageCreateParamsStreaming.__annotations__) | SAMPLING
BLOCKS = {
    "text": types.TextBlockParam,
    "image": types.ImageBlockParam,
    "document": types.DocumentBlockParam,
    "tool_use": types.ToolUseBlockParam,
    "tool_result": types.ToolResultBlockParam,
    "tool_reference": types.ToolReferenceBlockParam,
    "thinking": types.ThinkingBlockParam,
    "redacted_thinking": types.RedactedThinkingBlockParam,
}


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def fields_of(part, kind):
    for name in part.keys() - kind.__annotations__.keys():
        need(False, f"{name}: Extra inputs are not permitted")


def prompt_of(body):
    """Its blocks in the order in which the cache and a signature cover them, and whether each is marked."""
    parts = [("tool", tool) for tool in body.get("tools", ())]
    parts += [("system", block) for block in blocks_of(body.get("system", []))]
    parts += [(turn["role"], block) for turn in body["messages"] for block in blocks_of(turn["content"])]
    return [
        (
            role,
            {name: value for name, value in part.items() if name != "cache_control"},
            "cache_control" in part,
        )
        for role, part in parts
    ]


def digest(prompt):
    kept = [(role, part) for role, part, _ in prompt if not part.get("defer_loading")]
    return hashlib.sha1(json.dumps(kept, sort_keys=True).encode()).hexdigest()


@dataclass
class Claude(Fake):
    """A new model: it thinks adaptively, takes no sampling, and binds each thought to all before it."""

    model: str = "claude-opus-5-5"
    thinks_between: bool = False
    cache: set = field(default_factory=set)
    marks: ClassVar = {"type": "model", "display_name": "Claude", "max_tokens": 128_000}

    def __post_init__(self):
        super().__post_init__()
        self.chat = lambda body: error(400, "This test allows only the Messages API.")
        self.routes = {"/v1/messages": self.guarded(self.answer)}
        self.refuse = lambda request: (
            None
            if request.method == "GET" or "anthropic-version" in request.headers
            else error(400, "No version")
        )

    def error(self, status, message, **fields):
        kind = {400: "invalid_request_error", 529: "overloaded_error"}.get(status, "api_error")
        return web.json_response(
            {"type": "error", "error": {"type": kind, "message": message}}, status=status
        )

    def check_model(self, body, thinking):
        for name in SAMPLING & body.keys():
            need(body[name] == 1, f"`{name}` is deprecated for this model.")
        need(thinking in (None, "adaptive"), f'"thinking.type.{thinking}" is not supported for this model.')
        roles = ["start", *(turn["role"] for turn in body["messages"]), "assistant"]
        for before, role, after in zip(roles, roles[1:], roles[2:], strict=False):
            need(
                role != "system" or (before, after) == ("user", "assistant"),
                "A system message is out of place.",
            )
        return True

    def check(self, body):
        for name in body.keys() - FIELDS:
            need(False, f"{name}: Extra inputs are not permitted")
        need(body.get("max_tokens"), "max_tokens: Field required")
        need(
            all(stop.strip() for stop in body.get("stop_sequences", ())), "stop_sequences: must not be blank"
        )
        for tool in body.get("tools", ()):
            fields_of(tool, types.ToolParam)
        schema = body.get("output_config", {}).get("format", {}).get("schema")
        closed = schema is None or schema.get("additionalProperties") is False
        need(closed, "output_config.format.schema: 'additionalProperties' must be explicitly set to false")
        prompt, calls = prompt_of(body), []
        need(
            sum(marked for *_, marked in prompt) + ("cache_control" in body) <= 4, "At most 4 cache_control."
        )
        for place, (role, block, _) in enumerate(prompt):
            if role == "tool":
                continue
            for part in (block, *(blocks_of(block.get("content", [])))):
                fields_of(part, BLOCKS[part["type"]])
                need(part["type"] != "text" or part["text"].strip(), "text content blocks must be non-empty")
            if block["type"] == "tool_use":
                need(re.fullmatch(r"[\w-]+", block["id"]), "tool_use.id: String should match pattern")
                need(block["id"] not in calls, "`tool_use` ids must be unique")
                calls.append(block["id"])
            if block["type"] == "thinking" and self.readable(block):
                need(
                    block["signature"] == self.signature(prompt[:place]),
                    "Invalid `signature` in `thinking` block",
                )
        results = [block for _, block, _ in prompt if block.get("type") == "tool_result"]
        need(calls == [block["tool_use_id"] for block in results], "A `tool_use` has no `tool_result`.")
        return [text_of(block.get("content")) for block in results]

    def readable(self, block):
        """It passes over the thoughts of other Claude models."""
        return not block["signature"].startswith("secret-of-claude") or block["signature"].startswith(
            self.secret
        )

    def signature(self, prompt):
        return f"{self.secret} {digest(prompt)}"

    def counts(self, body):
        """A block is ten tokens. A breakpoint writes all before it, and finds what was written before it."""
        prompt = prompt_of(body)
        ends = [place for place, (*_, marked) in enumerate(prompt, 1) if marked]
        ends += [len(prompt)] * ("cache_control" in body)
        last = max(ends, default=0)
        read = max((end for end in range(last + 1) if digest(prompt[:end]) in self.cache), default=0)
        self.cache.update(digest(prompt[:end]) for end in ends)
        return {
            "input_tokens": 10 * (len(prompt) - last),
            "cache_read_input_tokens": 10 * read,
            "cache_creation_input_tokens": 10 * (last - read),
            "output_tokens": 9,
        }

    def answer(self, body):
        thinks = self.check_model(body, body.get("thinking", {}).get("type"))
        said = self.act(self.check(body), [tool["name"] for tool in body.get("tools", ())])
        if isinstance(said, str):
            blocks = [{"type": "text", "text": said}]
        else:
            blocks = [
                {
                    "type": "tool_use",
                    "id": f"toolu_{next(self.numbers):024}",
                    "name": said[0],
                    "input": said[1],
                }
            ]
            blocks[:0] = [{"type": "text", "text": "Looking."}] * self.thinks_between
        content, shown = [], "" if body.get("thinking", {}).get("display") == "omitted" else "Let me think."
        for block in blocks:
            if thinks:
                before = prompt_of(body) + [("assistant", one, False) for one in content]
                content.append({"type": "thinking", "thinking": shown, "signature": self.signature(before)})
            content.append(block)
        message = {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": content,
        }
        message |= {
            "stop_reason": "end_turn" if isinstance(said, str) else "tool_use",
            "usage": self.counts(body),
        }
        types.Message.model_validate(message)
        return list(map(named, events_of(message))) if body.get("stream") else message


@dataclass
class OlderClaude(Claude):
    """It thinks only within a budget, and has no effort and no later system turns."""

    model: str = "claude-haiku-4-5"
    marks: ClassVar = {"type": "model", "display_name": "Claude", "max_tokens": 64_000}

    def check_model(self, body, thinking):
        need(thinking != "adaptive", "adaptive thinking is not supported on this model")
        need(
            "effort" not in body.get("output_config", {}), "This model does not support the effort parameter."
        )
        need(
            all(turn["role"] != "system" for turn in body["messages"]),
            "role 'system' is not supported on this model",
        )
        need(
            body["max_tokens"] <= 64_000,
            f"max_tokens: {body['max_tokens']} > 64000, which is the maximum allowed",
        )
        if thinking != "enabled":
            return False
        need(1024 <= body["thinking"]["budget_tokens"] < body["max_tokens"], "budget_tokens is out of range")
        need(body.get("temperature", 1) == 1, "`temperature` may only be set to 1 when thinking is enabled.")
        opening = next((turn["content"][0] for turn in body["messages"] if turn["role"] == "assistant"), None)
        need(
            opening is None or opening["type"] == "thinking", "A final turn must start with a thinking block"
        )
        return True


def named(event):
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), json.dumps(event).encode())


def events_of(message):
    opening = message | {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": opening}
    yield {"type": "ping"}
    for index, block in enumerate(message["content"]):
        kind = block["type"]
        if kind == "tool_use":
            start, whole = block | {"input": {}}, json.dumps(block["input"]) if block["input"] else ""
            deltas = [
                {"type": "input_json_delta", "partial_json": part} for part in ("", whole[:3], whole[3:])
            ]
        else:
            start = block | {kind: ""} | ({"signature": ""} if kind == "thinking" else {})
            deltas = [{"type": f"{kind}_delta", kind: part} for part in (block[kind][:3], block[kind][3:])]
        if kind == "thinking":
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 9, "input_tokens": None}}
    yield {"type": "message_stop"}
