"""A reply's `usage`, checked, and in OpenAI's spelling whichever provider wrote it.

`prompt_tokens` is the whole prompt. Its details `cached_tokens` and `cache_write_tokens` are the parts that
were read from a cache and written to one, and `cache_write_1h_tokens` is the part of the latter that is kept
for an hour, at a higher price. `cost` is what the provider says that it charged.
"""

from typing import Any

from thinkrate.router.engines.client import Json
from thinkrate.router.execution.replies.fragments import checked

LARGEST_COUNT = 2**31
LARGEST_COST = 1e12
TOTALS = ("prompt_tokens", "completion_tokens", "total_tokens")
DETAILS = ("prompt_tokens_details", "completion_tokens_details")
ANTHROPIC_READ, ANTHROPIC_WRITTEN = "cache_read_input_tokens", "cache_creation_input_tokens"
SPELLINGS = {
    "cached_tokens": ("cached_tokens", ANTHROPIC_READ, "prompt_cache_hit_tokens"),
    "cache_write_tokens": ("cache_write_tokens", ANTHROPIC_WRITTEN, "cache_creation_tokens"),
}
"""The names of each count, among the prompt's details or beside them."""


def count_of(value: Any) -> int:
    count = int(value) if type(value) is float else checked(value, int)
    if not 0 <= count < LARGEST_COUNT:
        raise TypeError("a count of tokens that is out of range")
    return count


def checked_usage(given: Any) -> Json:
    prompt, made = checked(given, dict).get("prompt_tokens"), given.get("completion_tokens")
    if type(prompt) is int is type(made) and 0 <= prompt < LARGEST_COUNT and 0 <= made < LARGEST_COUNT:
        plain = {"prompt_tokens": prompt, "completion_tokens": made, "total_tokens": prompt + made}
        if given == plain:  # As in nearly every chunk.
            return plain
    usage: Json = {field: count_of(given[field]) for field in TOTALS if given.get(field) is not None}
    for field in DETAILS:
        if given.get(field) is not None:
            details = checked(given[field], dict).items()
            usage[field] = {name: count_of(count) for name, count in details if type(count) is int}
    _add_cache(usage, given)
    _add_hidden_thinking(usage)
    if (cost := _cost(given)) is not None:
        usage["cost"] = cost
    return usage


def _add_cache(usage: Json, given: Json) -> None:
    details = usage.get("prompt_tokens_details", {})
    for ours, names in SPELLINGS.items():
        found = [held[name] for name in names for held in (details, given) if type(held.get(name)) is int]
        if found:
            details[ours] = count_of(max(found))
    if not details:
        return
    usage["prompt_tokens_details"] = details
    if hourly := _written_for_an_hour(given):
        details["cache_write_1h_tokens"] = min(hourly, details.get("cache_write_tokens", 0))
    if "prompt_tokens" not in usage:
        return
    if _leaves_cache_out(usage, given):
        usage["prompt_tokens"] += details.get("cached_tokens", 0) + details.get("cache_write_tokens", 0)
        usage["total_tokens"] = usage["prompt_tokens"] + usage.get("completion_tokens", 0)
    left = usage["prompt_tokens"]
    for name in SPELLINGS:
        if name in details:
            details[name] = min(details[name], left)
            left -= details[name]


def _written_for_an_hour(given: Json) -> int:
    """As Anthropic says it, or LiteLLM."""
    details = given.get("prompt_tokens_details") or {}
    by_lifetime = given.get("cache_creation") or details.get("cache_creation_token_details") or {}
    return count_of(checked(by_lifetime, dict).get("ephemeral_1h_input_tokens") or 0)


def _leaves_cache_out(usage: Json, given: Json) -> bool:
    """Some gateways give Anthropic's `input_tokens`, which is only the rest, as the whole prompt."""
    cache = sum(count_of(given.get(name) or 0) for name in (ANTHROPIC_READ, ANTHROPIC_WRITTEN))
    prompt: int = usage["prompt_tokens"]
    unexplained: int = usage.get("total_tokens", 0) - prompt - usage.get("completion_tokens", 0)
    return cache > prompt or 0 < cache == unexplained


def _add_hidden_thinking(usage: Json) -> None:
    """Gemini bills its thinking, and counts it only in the total."""
    prompt, made = usage.get("prompt_tokens", 0), usage.get("completion_tokens", 0)
    hidden = usage.get("total_tokens", 0) - prompt - made
    if prompt and hidden > 0:
        usage["completion_tokens"] = made + hidden
        usage.setdefault("completion_tokens_details", {})["reasoning_tokens"] = hidden


def _cost(given: Json) -> float | None:
    """With the operator's own key for a provider, OpenRouter's `cost` is only its fee."""
    parts: list[Any] = [given.get("cost")]
    if given.get("is_byok"):
        details = given.get("cost_details")
        parts.append(details.get("upstream_inference_cost") if type(details) is dict else None)
    sound = [part for part in parts if type(part) in (int, float) and 0 <= part < LARGEST_COST]
    return float(sum(sound)) if len(sound) == len(parts) else None
