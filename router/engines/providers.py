"""What each kind of engine can do, and how to tell the kind. Nothing else in the router names an engine."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

OwnKind = Literal["vllm", "sglang", "llamacpp", "ollama", "transformers", "generic"]
HostedKind = Literal[
    "openai", "azure", "anthropic", "gemini", "deepseek", "openrouter", "together", "zai", "ark", "litellm"
]
EngineKind = Literal[OwnKind, HostedKind, "hosted"]


class Provider(Struct, frozen=True, kw_only=True):
    kind: EngineKind
    hosted: bool = False
    """Bills by the token, and serves no load metrics."""
    guessed: bool = False
    """Was not recognised, so it may refuse any of the router's own fields without naming it."""

    # Reaching it.
    base_path: str = "/v1"
    """Where its API is, if its URL has no path."""
    key_header: str = "Authorization"
    messages_api: bool = False
    """Is called on Anthropic's Messages API, which like its model list takes the key in `x-api-key`."""
    listing_query: str = ""
    """Asks for its whole model list, where that comes in pages."""
    headers: tuple[tuple[str, str], ...] = ()
    """Other headers that every request needs."""
    listed_as: str = "{}"
    """How its list may spell a model's name."""
    lists_all: bool = True
    """Serves no name that it does not list."""
    own_names: str | None = None
    """A pattern for the names that are its provider's own, listed or not."""
    moderates: bool = False
    """Its 403 is about the prompt, and not about the router's key."""

    # A call's body.
    limit_field: str | None = None
    """The only token limit that it honours, where the caller's choice of field will not do."""
    final_count: bool = True
    """Takes `stream_options`, and then counts tokens at the end of a stream."""
    running_count: bool = False
    """Takes `continuous_usage_stats`, and then counts tokens in every chunk."""
    coarse_chunks: bool = False
    """Takes `stream_interval`."""
    stream_fields: tuple[tuple[str, bool], ...] = ()
    """Other fields that a streamed call needs."""
    needs_seed: bool = False
    """May repeat one sample when no seed is sent."""
    low_priority: int | None = None
    cache_salt: bool = False
    cache_marks: bool = False
    """Takes Anthropic's `cache_control`."""
    call_ids: str | None = None
    """A pattern for the ids of tool calls that it takes, each of them once."""
    logprobs: bool = False
    logprobs_by_model: bool = False
    """Gives them for only some models, so they serve as a signal, and no strategy counts on them."""
    logprob_fields: tuple[tuple[str, int], ...] = ()
    """Fields that keep the logprobs small, where only we asked for them."""
    logprobs_number: bool = False
    """Takes `logprobs` as the number of tokens to give at each step."""
    logit_bias: bool = False
    plugins: bool = False
    """May have our logits processor loaded."""
    batches: bool = False
    """Takes `n`, and a list of prompts, and runs them together."""
    responses_only: str | None = None
    """A pattern for the models that it serves only on the Responses API."""
    responses_for_tools: str | None = None
    """A pattern for the models that can reason and call tools at once only there."""

    # Thinking.
    thinking_switch: bool = False
    """Thinks or not by `enable_thinking` in `chat_template_kwargs`."""
    template_kwargs: bool = False
    """May hand `chat_template_kwargs` to a template, so they are left as they are."""
    thinking_off: Literal["effort", "reasoning"] | None = None
    """What else turns thinking off: `reasoning_effort` of none, or `enabled` in a `reasoning` object."""
    inline_thinking: bool = False
    """Leaves thinking in the content, unless it is set up not to."""
    effort_switches: bool = False
    """Sets the template's `enable_thinking` from `reasoning_effort`."""
    thinking_object: bool = False
    """Takes Anthropic's `thinking` object."""
    adaptive_thinking: bool = False
    """May serve Claude, and so takes every type of that object, and no budget under 1,024 tokens."""
    reasoning_field: str = "reasoning"
    reasoning_back: Literal["as given", "named", "required", "refused"] = "as given"
    """Earlier turns' reasoning: left alone, put in `reasoning_field`, needed there by tools, or left out."""
    signed_fields: tuple[str, ...] = ()
    """The fields of an earlier turn, or of its tool calls, in which it takes its signed reasoning back."""
    stand_in_signature: str | None = None
    """What it accepts in place of a signature, on a tool call that another model made."""

    # Cost.
    cancel_saves: bool = True
    prompt_price: float = 0.0
    """What a prompt token costs in each further sample, in completion tokens."""

    # Raw continuation.
    render: Literal["tokenize", "apply-template"] | None = None
    """How it renders a chat as raw text, to continue on /v1/completions."""
    adds_special_tokens: bool = False
    """Puts the tokenizer's opening tokens before a completion's prompt, whatever it is told."""
    stop_field: str | None = None
    """The field of a choice that names the stop string that matched."""

    @property
    def logprob_request(self) -> dict[str, int]:
        """The fields that ask for the sampled tokens' logprobs, and as little else as may be."""
        return {"logprobs": 1 if self.logprobs_number else True, **dict(self.logprob_fields)}


SIGNED_FIELDS = ("reasoning_details", "thinking_blocks", "extra_content", "provider_specific_fields")

_VLLM_LIKE = Provider(
    kind="generic",
    running_count=True,
    coarse_chunks=True,
    cache_salt=True,
    render="tokenize",
    stop_field="stop_reason",
    logprobs=True,
    logit_bias=True,
    thinking_switch=True,
    inline_thinking=True,
)
_HOSTED = Provider(
    kind="hosted",
    hosted=True,
    limit_field="max_tokens",
    cancel_saves=False,
    prompt_price=0.25,
    logprobs_by_model=True,
    reasoning_field="reasoning_content",
    reasoning_back="named",
)
_OPENAI = replace(
    _HOSTED,
    kind="openai",
    limit_field="max_completion_tokens",
    reasoning_back="refused",
    thinking_off="effort",
    call_ids=r"(?s).{1,40}",
    responses_only=r"(gpt-[\d.]+|o\d)-(pro|codex)\b",
    responses_for_tools=r"gpt-(5\.([4-9]|\d\d)|[6-9])\b",
)
_UNKNOWN: dict[str, Any] = {
    "guessed": True,
    "thinking_object": True,
    "adaptive_thinking": True,
    "template_kwargs": True,
    "reasoning_back": "as given",
    "signed_fields": SIGNED_FIELDS,
}
# An engine ignores a limit in silence, but a refusal is found out. So the older field is tried first.
GENERIC = replace(_VLLM_LIKE, limit_field="max_tokens", **_UNKNOWN)
UNKNOWN_API = replace(_HOSTED, **_UNKNOWN)

PROVIDERS: dict[EngineKind, Provider] = {
    entry.kind: entry
    for entry in (
        GENERIC,
        replace(_VLLM_LIKE, kind="vllm", low_priority=100, plugins=True, batches=True, effort_switches=True),
        replace(
            _VLLM_LIKE,
            kind="sglang",
            coarse_chunks=False,
            needs_seed=True,
            stop_field="matched_stop",
            adds_special_tokens=True,
            reasoning_field="reasoning_content",
            reasoning_back="named",
        ),
        Provider(
            kind="llamacpp",
            stream_fields=(("timings_per_token", True),),
            # It closes a connection after a stream, having promised to keep it, which fails the next call.
            headers=(("Connection", "close"),),
            render="apply-template",
            logprob_fields=(("top_logprobs", 1),),
            reasoning_field="reasoning_content",
            reasoning_back="named",
            logprobs=True,
            logit_bias=True,
            thinking_switch=True,
        ),
        Provider(
            kind="ollama",
            limit_field="max_tokens",
            listed_as="{}:latest",
            reasoning_back="named",
            thinking_off="effort",
            logprobs_by_model=True,
        ),
        Provider(kind="transformers", limit_field="max_tokens", inline_thinking=True),
        replace(UNKNOWN_API, limit_field="max_completion_tokens"),
        _OPENAI,
        replace(_OPENAI, kind="azure", base_path="/openai/v1", key_header="api-key", lists_all=False),
        replace(
            _HOSTED,
            kind="anthropic",
            messages_api=True,
            listing_query="?limit=1000",
            headers=(("anthropic-version", "2023-06-01"),),
            lists_all=False,
            own_names="claude-",
            cache_marks=True,
            call_ids=r"[A-Za-z0-9_-]{1,64}",
            logprobs_by_model=False,
            thinking_object=True,
            adaptive_thinking=True,
            signed_fields=("thinking_blocks",),
            reasoning_back="refused",
        ),
        replace(
            _HOSTED,
            kind="gemini",
            base_path="/v1beta/openai",
            listed_as="models/{}",
            thinking_off="effort",
            reasoning_back="refused",
            signed_fields=("extra_content",),
            stand_in_signature="skip_thought_signature_validator",
        ),
        replace(
            _HOSTED,
            kind="deepseek",
            lists_all=False,
            own_names="deepseek-(chat|reasoner|v)",
            thinking_object=True,
            reasoning_back="required",
        ),
        replace(
            _HOSTED,
            kind="openrouter",
            base_path="/api/v1",
            lists_all=False,
            moderates=True,
            cache_marks=True,
            thinking_off="effort",
            reasoning_field="reasoning",
            signed_fields=("reasoning_details",),
        ),
        replace(
            _HOSTED,
            kind="together",
            logprobs_number=True,
            template_kwargs=True,
            thinking_off="reasoning",
            reasoning_field="reasoning",
            reasoning_back="as given",
        ),
        replace(
            _HOSTED,
            kind="zai",
            base_path="/api/paas/v4",
            lists_all=False,
            own_names="glm-",
            thinking_object=True,
        ),
        replace(
            _HOSTED,
            kind="ark",
            base_path="/api/v3",
            lists_all=False,
            own_names="ep-|doubao-",
            thinking_object=True,
        ),
        replace(
            _HOSTED,
            kind="litellm",
            lists_all=False,
            cache_marks=True,
            template_kwargs=True,
            thinking_object=True,
            adaptive_thinking=True,
            signed_fields=SIGNED_FIELDS,
        ),
    )
}

DOMAINS: dict[str, EngineKind] = {
    "api.openai.com": "openai",
    "openai.azure.com": "azure",
    "cognitiveservices.azure.com": "azure",
    "services.ai.azure.com": "azure",
    "api.anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "gemini",
    "api.deepseek.com": "deepseek",
    "openrouter.ai": "openrouter",
    "api.together.xyz": "together",
    "api.together.ai": "together",
    "api.z.ai": "zai",
    "open.bigmodel.cn": "zai",
    "volces.com": "ark",
    "bytepluses.com": "ark",
}
PATHS: dict[str, EngineKind] = {
    "/openai/deployments/": "azure",
    "/v1beta/openai": "gemini",
    "/paas/v4": "zai",
}
MARKS: tuple[tuple[Mapping[str, object], EngineKind], ...] = (
    ({"owned_by": "vllm"}, "vllm"),
    ({"owned_by": "vllm-frontend-rs"}, "vllm"),
    ({"owned_by": "sglang"}, "sglang"),
    ({"owned_by": "llamacpp"}, "llamacpp"),
    ({"owned_by": "library"}, "ollama"),
    ({"owned_by": "transformers"}, "transformers"),
    ({"owned_by": "openai", "created": 1677610602}, "litellm"),
    ({"owned_by": "openai"}, "openai"),
    ({"owned_by": "openai-internal"}, "openai"),
    ({"owned_by": "system"}, "openai"),
    ({"owned_by": "deepseek"}, "deepseek"),
    ({"owned_by": "google", "display_name": ...}, "gemini"),
    ({"lifecycle_status": ...}, "azure"),
    ({"type": "model", "display_name": ...}, "anthropic"),
    ({"top_provider": ...}, "openrouter"),
    ({"organization": ..., "pricing": ...}, "together"),
)
"""A kind, by the fields of a model in its list. `...` is any value."""


def by_address(host: str, path: str) -> Provider | None:
    for domain, kind in DOMAINS.items():
        if f".{host}".endswith(f".{domain}"):
            return PROVIDERS[kind]
    return next((PROVIDERS[kind] for part, kind in PATHS.items() if part in path), None)


def by_models(models: Collection[Mapping[str, Any]], secure: bool) -> Provider | None:
    """Many paid APIs list their models as OpenAI's, so behind https that proves nothing."""
    for marks, kind in MARKS:
        if any(_marked(model, marks) for model in models) and not (secure and kind == "openai"):
            return PROVIDERS[kind]
    if models and all(map(_in_namespace, models)):
        return PROVIDERS["ollama"]
    return None


def _marked(model: Mapping[str, Any], marks: Mapping[str, object]) -> bool:
    return all(field in model and value in (..., model[field]) for field, value in marks.items())


def _in_namespace(model: Mapping[str, Any]) -> bool:
    """Ollama lists `namespace/name:tag` as owned by the namespace."""
    *spaces, name = model["id"].split("/")
    return ":" in name and spaces[-1:] == [model.get("owned_by")]
