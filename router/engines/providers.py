"""What each kind of engine can do. Nothing else in the router names an engine."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from thinkrate.router.engines.settings import EngineKind


class Provider(Struct, frozen=True, kw_only=True):
    kind: EngineKind
    running_count: bool = False
    """Takes `continuous_usage_stats`, and then counts tokens in every chunk."""
    coarse_chunks: bool = False
    """Takes `stream_interval`."""
    stream_fields: tuple[tuple[str, bool], ...] = ()
    """Other fields that a streamed call needs."""
    limit_field: str | None = None
    """The only token limit that it honours, where the caller's choice of field will not do."""
    headers: tuple[tuple[str, str], ...] = ()
    """Other headers that every request needs."""
    needs_seed: bool = False
    """May repeat one sample when no seed is sent."""
    low_priority: int | None = None
    cache_salt: bool = False
    cancel_saves: bool = True
    prompt_price: float = 0.0
    """What a prompt token costs in each further sample, in completion tokens."""
    render: Literal["tokenize", "apply-template"] | None = None
    """How it renders a chat as raw text, to continue on /v1/completions."""
    stop_field: str | None = None
    """The field of a completion's choice that names the stop string that matched."""
    reasoning_field: str = "reasoning"
    logprobs: bool = False
    logprob_fields: tuple[tuple[str, int], ...] = ()
    """Fields that keep the logprobs small, where only we asked for them."""
    logit_bias: bool = False
    plugins: bool = False
    """May have our logits processor loaded."""
    batches: bool = False
    """Takes `n`, and a list of prompts, and runs them together."""
    thinking_switch: bool = False
    """Takes `chat_template_kwargs`."""


# An unknown engine is offered vLLM's extensions, until it refuses them.
GENERIC = Provider(
    kind="generic",
    running_count=True,
    coarse_chunks=True,
    cache_salt=True,
    render="tokenize",
    stop_field="stop_reason",
    logprobs=True,
    logit_bias=True,
    thinking_switch=True,
)
PROVIDERS: dict[EngineKind, Provider] = {
    entry.kind: entry
    for entry in (
        GENERIC,
        replace(GENERIC, kind="vllm", low_priority=100, plugins=True, batches=True),
        Provider(
            kind="sglang",
            running_count=True,
            needs_seed=True,
            cache_salt=True,
            render="tokenize",
            stop_field="matched_stop",
            reasoning_field="reasoning_content",
            logprobs=True,
            logit_bias=True,
            thinking_switch=True,
        ),
        Provider(
            kind="llamacpp",
            stream_fields=(("timings_per_token", True),),
            # It closes a connection after a stream, having promised to keep it, which fails the next call.
            headers=(("Connection", "close"),),
            render="apply-template",
            logprob_fields=(("top_logprobs", 1),),
            reasoning_field="reasoning_content",
            logprobs=True,
            logit_bias=True,
            thinking_switch=True,
        ),
        Provider(kind="ollama", limit_field="max_tokens"),
        Provider(kind="hosted", limit_field="max_completion_tokens", cancel_saves=False, prompt_price=0.25),
        Provider(kind="transformers", limit_field="max_tokens"),
    )
}

OWNERS: dict[str, EngineKind] = {
    "vllm": "vllm",
    "sglang": "sglang",
    "llamacpp": "llamacpp",
    "library": "ollama",
    "transformers": "transformers",
    "openai": "hosted",
    "openai-internal": "hosted",
    "system": "hosted",
}
"""An engine's kind, by the `owned_by` of its models."""


def identify(models: Iterable[Mapping[str, Any]], url: str) -> Provider:
    """An engine's capabilities, from the models that it lists and its address."""
    for model in models:
        if kind := OWNERS.get(str(model.get("owned_by"))):
            return PROVIDERS[kind]
    if url.lower().startswith("https:"):
        # Most likely somebody's paid API. Unlike OpenAI's own, it may know only `max_tokens`.
        return replace(PROVIDERS["hosted"], limit_field=None)
    return GENERIC
