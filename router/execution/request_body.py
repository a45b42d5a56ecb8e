"""The body of one call, in the terms of the engine that gets it."""

import hashlib
import re
import secrets

from msgspec import Struct
from msgspec.structs import replace

from thinkrate.policies.calls import Ask, Call, Spec
from thinkrate.router.engines.client import Engine, EngineError, Json
from thinkrate.router.query import LIMIT_FIELDS, Query, with_fields

TOO_LONG = re.compile(r"context|max_model_len|too large|maximum[^.]* (length|tokens)", re.IGNORECASE)
EXTENSIONS = {
    "stream_interval": ("coarse_chunks", False),
    "continuous_usage_stats": ("running_count", False),
    "priority": ("low_priority", None),
}
"""Fields that we can do without, and how a capability reads once the engine has refused its field."""
ANSWER_FIELDS = frozenset(
    (
        *("tools", "tool_choice", "parallel_tool_calls", "response_format", "structured_outputs", "grammar"),
        *("stop", "logit_bias", "logprobs", "top_logprobs", "min_tokens", "prediction"),
    )
)
"""Fields that shape the caller's answer, and would spoil a critique or a thought."""


class CallOptions(Struct, frozen=True):
    """How a request's calls are made."""

    chunk: int | None
    """Tokens to a chunk, or None for a response in one piece."""
    signals: frozenset[str] = frozenset()
    first_seed: int = 0
    background: bool = False
    room: bool = False
    """Whether to keep back some of a sample's limit, to get an answer out of it if it is cut."""
    first_chunk: int | None = 0
    """The `chunk` of the request's first call, where that differs."""

    def of(self, call: Call) -> "CallOptions":
        return self if call.index or self.first_chunk == 0 else replace(self, chunk=self.first_chunk)


def chat_body(query: Query, spec: Spec) -> Json:
    """The caller's request, as a strategy has changed it."""
    body = query.body
    if spec.params:
        body = with_fields(body, spec.params)
    if isinstance(spec.task, Ask):
        body = {field: value for field, value in body.items() if not (spec.aside and field in ANSWER_FIELDS)}
        body["messages"] = _carried_on(body["messages"], spec.task)
    return body


def _carried_on(messages: list[Json], task: Ask) -> list[Json]:
    """Two turns of one role become one, since many templates insist that roles alternate."""
    messages = list(messages)
    for role, text in task.turns:
        last = messages[-1]
        if last["role"] != role or not last.get("content"):
            messages.append({"role": role, "content": text})
        elif isinstance(last["content"], list):
            messages[-1] = last | {"content": [*last["content"], {"type": "text", "text": text}]}
        else:
            messages[-1] = last | {"content": f"{last['content']}\n\n{text}"}
    return messages


def call_body(
    query: Query, chat: Json, call: Call, engine: Engine, call_options: CallOptions, room: int = 0
) -> Json:
    provider, request, body = engine.provider, query.request, dict(chat)
    # A limit as large as the window binds nothing, and vLLM refuses a larger one.
    if call.limit is not None and call.limit < (engine.window(body["model"]) or call.limit + 1):
        own = "max_completion_tokens" if request.max_completion_tokens else "max_tokens"
        body[provider.limit_field or own] = call.limit - room
    if request.seed is not None:
        body["seed"] = derive_seed(request.seed, call_options.first_seed + call.index)
    elif provider.needs_seed:
        body["seed"] = secrets.randbits(31)
    wanted = call.spec.logprobs or ("logprobs" in call_options.signals and not call.spec.aside)
    if wanted and provider.logprobs and not body.get("logprobs"):
        body.update(provider.logprob_fields, logprobs=True)
    if call_options.background and provider.low_priority is not None:
        body["priority"] = provider.low_priority
    if provider.cache_salt and query.caller.cache_salt:
        body["cache_salt"] = query.caller.cache_salt + (request.cache_salt or "")
    if call_options.chunk is not None:
        counts = {"continuous_usage_stats": True} if provider.running_count else {}
        body.update(provider.stream_fields, stream=True, stream_options={"include_usage": True} | counts)
        if provider.coarse_chunks and call_options.chunk > 1:
            body["stream_interval"] = call_options.chunk
    return body


def derive_seed(seed: int, index: int) -> int:
    """The first sample keeps the caller's seed. The rest get distinct ones, unlike a nearby seed's."""
    if index == 0:
        return seed
    start = int.from_bytes(hashlib.blake2b(str(seed).encode(), digest_size=4).digest())
    return (start + index) % 2**31


def relent(body: Json, engine: Engine, error: EngineError, query: Query) -> bool:
    """Take out of a refused body what we put in and the engine objects to. Say whether that was anything."""
    message = str(error)
    for field, (capability, value) in EXTENSIONS.items():
        if field in message and (body.pop(field, None) or body.get("stream_options", {}).pop(field, None)):
            engine.provider = replace(engine.provider, **{capability: value})
            return True
    if "logprob" in message and "logprobs" in body and not query.request.logprobs:
        del body["logprobs"]
        body.pop("top_logprobs", None)
        if "tools" not in body:  # llama.cpp refuses them only beside tools.
            engine.provider = replace(engine.provider, logprobs=False)
        return True
    # If the prompt and the limit do not fit the window, then the window is the tighter limit.
    limits = body.keys() & LIMIT_FIELDS if "messages" in body and TOO_LONG.search(message) else set()
    for field in limits:
        del body[field]
    return bool(limits)


def plainer(body: Json, engine: Engine) -> bool:
    """An unknown engine may refuse our streaming fields without naming them. Take them out, if any are in."""
    if engine.provider.kind != "generic":
        return False
    counts = body.get("stream_options", {}).pop("continuous_usage_stats", None)
    return bool(body.pop("stream_interval", None) or counts)
