"""A request to Anthropic's Messages API, as the chat request that asks the same."""

from collections.abc import Sequence
from itertools import groupby
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from thinkrate.estimators.errors import InputError
from thinkrate.router.engines.client import Json
from thinkrate.router.execution.requests.messages_api import TOOL_FIELDS
from thinkrate.router.execution.requests.translated import Translated
from thinkrate.router.query import Count
from thinkrate.services.api.json_size import JsonSize
from thinkrate.services.api.turn_state import PREFIX, TurnState, unseal

HOSTED_FEATURES = ("container", "mcp_servers")
NOT_IN_CHAT = ("context_management", "diagnostics", "service_tier", "speed", "stream_options", "n")
TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
BILLING_LINE = "x-anthropic-billing-header:"
"""Claude Code opens its system prompt with this. The line changes, which defeats a prefix cache."""


class Cacheable(Struct, kw_only=True, omit_defaults=True):
    cache_control: Json | None = None


class Base64Source(Struct, tag="base64"):
    media_type: str
    data: str

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"


class UrlSource(Struct, tag="url"):
    url: str


class TextSource(Struct, tag="text"):
    data: str
    media_type: str = "text/plain"


class TextBlock(Cacheable, tag="text"):
    text: str


class Image(Cacheable, tag="image"):
    source: Base64Source | UrlSource


class ContentSource(Struct, tag="content"):
    content: str | list[TextBlock]


class Document(Cacheable, tag="document"):
    source: Base64Source | UrlSource | TextSource | ContentSource
    title: str | None = None
    context: str | None = None


class SearchResult(Cacheable, tag="search_result"):
    title: str
    source: str
    content: list[TextBlock]


Part = TextBlock | Image | Document | SearchResult


class ToolUse(Cacheable, tag="tool_use"):
    id: str
    name: str
    input: Json


class ToolReference(Cacheable, tag="tool_reference"):
    tool_name: str


class ToolResult(Cacheable, tag="tool_result"):
    tool_use_id: str
    content: str | list[Part | ToolReference] | None = None
    is_error: bool | None = None


class ThinkingBlock(Struct, tag="thinking"):
    thinking: str
    signature: str | None = None


class RedactedThinkingBlock(Struct, tag="redacted_thinking"):
    data: str


Block = Part | ToolUse | ToolResult | ThinkingBlock | RedactedThinkingBlock


class Turn(Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[Block]


class Tool(Cacheable):
    name: str
    type: str | None = None
    description: str | None = None
    input_schema: Json | None = None
    strict: bool | None = None
    defer_loading: bool | None = None
    input_examples: list[Json] | None = None


class ToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class ThinkingOptions(Struct, omit_defaults=True):
    type: Literal["enabled", "disabled", "adaptive", "between_tools"]
    budget_tokens: Count | None = None
    display: str | None = None


class OutputFormat(Struct):
    type: Literal["json_schema"]
    schema: Json


class OutputConfig(Struct):
    effort: str | None = None
    format: OutputFormat | None = None


class Metadata(Struct):
    user_id: str | None = None


class CountRequest(Struct, kw_only=True):
    model: str
    messages: Annotated[list[Turn], Meta(min_length=1)]
    system: str | list[TextBlock] | None = None
    tools: list[Tool] | None = None
    tool_choice: ToolChoice | None = None
    thinking: ThinkingOptions | None = None
    output_config: OutputConfig | None = None
    stop_sequences: list[str] | None = None
    metadata: Metadata | None = None


class MessagesRequest(CountRequest, kw_only=True):
    max_tokens: Count


def as_chat(body: Json, kind: type[CountRequest]) -> Json:
    for field in HOSTED_FEATURES:
        if body.get(field):
            raise InputError(f"`{field}` needs Anthropic's own servers.", field)
    try:
        request = msgspec.convert(body, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError.invalid(error, "request") from None
    output = request.output_config or OutputConfig()
    schema = output.format and {"name": "output", "schema": output.format.schema, "strict": True}
    prefilled = request.messages[-1].role == "assistant"
    translated = {
        "model": request.model,
        "messages": _messages(request),
        **({"continue_final_message": True, "add_generation_prompt": False} if prefilled else {}),
        "stop": request.stop_sequences or None,
        "user": request.metadata and request.metadata.user_id,
        "thinking": msgspec.to_builtins(request.thinking),
        "reasoning_effort": output.effort,
        "response_format": schema and {"type": "json_schema", "json_schema": schema},
    } | _tools(request)
    own = (*HOSTED_FEATURES, *NOT_IN_CHAT, *CountRequest.__struct_fields__)
    return {field: value for field, value in body.items() if field not in own} | _given(translated)


def _given(fields: Json) -> Json:
    return {field: value for field, value in fields.items() if value is not None}


def _tools(request: CountRequest) -> Json:
    if not request.tools:
        return {}
    loaded = _referred_to(request.messages) | {request.tool_choice.name if request.tool_choice else None}
    fields: Json = {"tools": [_function(tool, f"tools[{i}]", loaded) for i, tool in enumerate(request.tools)]}
    if (choice := request.tool_choice) is not None:
        if choice.type == "tool" and all(tool.name != choice.name for tool in request.tools):
            raise InputError("`tool_choice.name` must name one of the `tools`.", "tool_choice.name")
        named = {"type": "function", "function": {"name": choice.name}}
        fields["tool_choice"] = TOOL_CHOICES.get(choice.type, named)
        fields["parallel_tool_calls"] = False if choice.disable_parallel_tool_use else None
    return fields


def _referred_to(turns: list[Turn]) -> set[str | None]:
    results = (block for turn in turns for block in _blocks(turn.content) if isinstance(block, ToolResult))
    parts = (part for result in results for part in _blocks(result.content or []))
    return {part.tool_name for part in parts if isinstance(part, ToolReference)}


def _function(tool: Tool, field: str, loaded: set[str | None]) -> Json:
    if tool.input_schema is None:
        raise InputError(
            f"`{field}` needs an `input_schema`. Anthropic's built-in tools are not served.", field
        )
    described = {"description": tool.description, "parameters": tool.input_schema, "strict": tool.strict}
    return Translated(
        {"type": "function", "function": {"name": tool.name} | _given(described)},
        {name: getattr(tool, name) for name in TOOL_FIELDS},
        offered=not tool.defer_loading or tool.name in loaded,
    )


def _messages(request: CountRequest) -> list[Json]:
    messages: list[Json] = []
    if system := _without_billing(_blocks(request.system or [])):
        messages.append(Translated({"role": "system", "content": _content(system)}, {"content": system}))
    unanswered: list[str] = []
    signatures = JsonSize()
    for role, turns in groupby(request.messages, key=lambda turn: turn.role):
        blocks = [block for turn in turns for block in _blocks(turn.content)]
        results = [block for block in blocks if isinstance(block, ToolResult)]
        _check_results(unanswered, [result.tool_use_id for result in results])
        unanswered = [block.id for block in blocks if isinstance(block, ToolUse)]
        if role == "assistant":
            messages.append(_assistant(blocks, signatures))
            continue
        rest = [block for block in blocks if not isinstance(block, ToolResult)]
        if role == "system" and not (rest := _without_billing(rest)) and not results:
            continue
        # A chat's tool message holds only text, so a result's images follow in the user's message.
        attached: list[Block] = []
        for result in results:
            parts = _blocks(result.content or [])
            attached += (part for part in parts if _text(part) is None)
            text = "Error: " * bool(result.is_error) + "\n\n".join(filter(None, map(_text, parts)))
            native = {"content": parts, "is_error": result.is_error, "cache_control": result.cache_control}
            messages.append(
                Translated({"role": "tool", "tool_call_id": result.tool_use_id, "content": text}, native)
            )
        if attached or rest or not results:
            messages.append(
                Translated({"role": role, "content": _content(attached + rest)}, {"content": rest})
            )
    _check_results(unanswered, [])
    return messages


def _without_billing(blocks: list[Block]) -> list[Block]:
    kept = []
    for block in blocks:
        if isinstance(block, TextBlock) and block.text.startswith(BILLING_LINE):
            block = replace(block, text=block.text.partition("\n")[2].lstrip())
        if not isinstance(block, TextBlock) or block.text:
            kept.append(block)
    return kept


def _check_results(calls: list[str], results: list[str]) -> None:
    if missing := set(calls).difference(results):
        fault = f"The `tool_use` {min(missing)[:80]!r} has no `tool_result` in the next message."
        raise InputError(fault, "messages")
    if stray := set(results).difference(calls):
        fault = f"The `tool_result` {min(stray)[:80]!r} has no `tool_use` in the message before it."
        raise InputError(fault, "messages")


def _assistant(blocks: list[Block], signatures: JsonSize) -> Json:
    state, thoughts, claudes = TurnState(), [], []
    for block in blocks:
        if isinstance(block, ThinkingBlock):
            thoughts.append(block.thinking)
        elif not isinstance(block, RedactedThinkingBlock):
            continue
        signature = (block.signature if isinstance(block, ThinkingBlock) else block.data) or ""
        if signature.startswith(PREFIX):
            state = unseal(signature, signatures)
        elif signature:
            claudes.append(msgspec.to_builtins(block))
    said = [
        block for block in blocks if not isinstance(block, ThinkingBlock | RedactedThinkingBlock | ToolUse)
    ]
    calls = [
        state.calls.get(block.id, {})
        | {"id": block.id, "type": "function"}
        | {"function": {"name": block.name, "arguments": msgspec.json.encode(block.input).decode()}}
        for block in blocks
        if isinstance(block, ToolUse)
    ]
    extra = {state.field: "".join(thoughts) or None, "tool_calls": calls or None}
    if claudes:
        later = state.message.get("thinking_blocks")
        extra["thinking_blocks"] = claudes + (later if isinstance(later, list) else [])
    marks = [block.cache_control for block in blocks if isinstance(block, Cacheable) and block.cache_control]
    chat = state.message | {"role": "assistant", "content": _content(said)} | _given(extra)
    return Translated(chat, {"cache_control": marks[-1] if marks else None})


def _blocks(content: str | list[Any]) -> list[Any]:
    return [TextBlock(content)] if isinstance(content, str) else content


def _content(blocks: Sequence[Block]) -> str | list[Json]:
    """Plain text where it can be, since every chat template takes that."""
    parts = list(map(_part, blocks))
    return "\n\n".join(part["text"] for part in parts) if all("text" in part for part in parts) else parts


def _part(block: Block) -> Json:
    match block:
        case Image(source):
            return {"type": "image_url", "image_url": {"url": source.url}}
        case Document(Base64Source() | UrlSource() as source, title):
            return {"type": "file", "file": {"filename": title or "document.pdf", "file_data": source.url}}
    if (text := _text(block)) is None:
        kind = block.__struct_config__.tag
        raise InputError(f"A `{kind}` block belongs in a message from the assistant.", "messages")
    return {"type": "text", "text": text}


def _text(block: Block | ToolReference) -> str | None:
    match block:
        case TextBlock(text):
            return text
        case Document(TextSource(data), title, context):
            return "\n".join(filter(None, (title, context, data)))
        case Document(ContentSource(content), title, context):
            return "\n".join(filter(None, (title, context, *map(_text, _blocks(content)))))
        case ToolReference(name):
            return f"The tool {name} can now be called."
        case SearchResult(title, source, content):
            return "\n".join([title, source, *(part.text for part in content)])
    return None
