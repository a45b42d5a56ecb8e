"""What a strategy may do with one query, given its engine's capabilities."""

from collections.abc import Mapping
from functools import cache

from thinkrate.policies.capabilities import Capabilities, Feature, ScorerInfo
from thinkrate.router.engines.providers import Provider
from thinkrate.router.query import Query

NO_CONTINUATION = "an engine that can render a prompt and continue it as raw text"
CONSTRAINTS = ("structured_outputs", "grammar", "json_schema", "regex", "ebnf")


def capabilities_for(
    provider: Provider, scorers: Mapping[str, ScorerInfo], query: Query | None = None
) -> Capabilities:
    return Capabilities(_lacks(provider, None if query is None else _not_raw(query)), scorers)


def _not_raw(query: Query) -> str | None:
    """What in a request only the chat endpoint can honour."""
    request = query.request
    if request.tools and request.tool_choice != "none":
        return "`tools`"
    if query.wants_json:
        return "`response_format`"
    for field in CONSTRAINTS:
        if query.body.get(field):
            return f"`{field}`"
    for message in request.messages:
        if isinstance(message.content, list) and any(part.type != "text" for part in message.content):
            return "images, audio or files"
    return None


@cache
def _lacks(provider: Provider, not_raw: str | None) -> Mapping[Feature, str]:
    features: dict[Feature, tuple[object, str]] = {
        "continuation": (provider.render, NO_CONTINUATION),
        "stop_reason": (provider.stop_field, "an engine that says which stop string ended a completion"),
        "logprobs": (provider.logprobs, "an engine that gives logprobs"),
        "logit_bias": (provider.logit_bias, "an engine that honours `logit_bias`"),
        "thinking_switch": (provider.thinking_switch, "an engine that takes `chat_template_kwargs`"),
    }
    lacks = {
        feature: f"{what}, which this one ({provider.kind}) does not offer"
        for feature, (offered, what) in features.items()
        if not offered
    }
    if not_raw is not None:
        lacks.setdefault("continuation", f"to continue raw text, which cannot be done with {not_raw}")
    return lacks
