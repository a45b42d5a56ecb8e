"""Whether and how hard to think, in each provider's terms.

A request says it with Anthropic's `thinking`, OpenAI's `reasoning_effort` or a template's `enable_thinking`.
"""

from thinkrate.router.engines.client import Json
from thinkrate.router.engines.providers import Provider
from thinkrate.router.query import with_fields

BUDGETS = {"minimal": 1024, "low": 4096, "medium": 16_384, "high": 32_768}
"""The most tokens of thinking that each effort stands for."""
LEAST_BUDGET = 1024
"""Anthropic refuses less."""
THINKING_SHARE = 0.75
"""Of a limit that is below the thinking's budget. The rest is for the answer."""
OFF = ("disabled", "between_tools")


def with_thinking(given: Json, provider: Provider, *, effort_thinks: bool) -> Json:
    """`effort_thinks` is whether an effort asks for thinking, as it does for OpenAI and not for Anthropic."""
    body = dict(given)
    if not provider.template_kwargs and (provider.thinking_object or provider.thinking_off):
        _read_template_switch(body, provider)
    effort = body.get("reasoning_effort")
    if provider.messages_api and effort == "none":
        del body["reasoning_effort"]
        body["thinking"] = {"type": "disabled"}
    elif provider.messages_api and effort and effort_thinks:
        body.setdefault("thinking", {"type": "adaptive"})
    if not isinstance(thinking := body.get("thinking"), dict) or provider.messages_api:
        return body
    on = thinking.get("type") not in OFF
    if provider.thinking_object:
        kind = thinking.get("type") if provider.adaptive_thinking else _plain_kind(thinking.get("type"))
        kept = {field: value for field, value in thinking.items() if field != "display"}
        return body | {"thinking": kept | {"type": kind}}
    del body["thinking"]
    if provider.thinking_switch:
        return with_fields({"chat_template_kwargs": {"enable_thinking": on}}, body)
    if on:
        return _effort_for(thinking.get("budget_tokens")) | body
    if provider.thinking_off == "reasoning":
        return body | {"reasoning": {"enabled": False}}
    return body | {"reasoning_effort": "none"} if provider.thinking_off else body


def within_limit(thinking: Json, limit: int, provider: Provider) -> Json:
    """Thinking whose budget is below the call's limit, as Claude needs."""
    budget = thinking.get("budget_tokens")
    if not isinstance(budget, int) or budget < limit:
        return thinking
    if limit <= LEAST_BUDGET and provider.adaptive_thinking:
        return {"type": "disabled"}
    return thinking | {"budget_tokens": min(limit - 1, max(LEAST_BUDGET, int(limit * THINKING_SHARE)))}


def other_kind(thinking: Json, effort: object) -> Json | None:
    """Older Claude models take only a budget, and newer ones only `adaptive`."""
    kept = {field: value for field, value in thinking.items() if field == "display"}
    match thinking.get("type"):
        case "adaptive":
            return kept | {"type": "enabled", "budget_tokens": BUDGETS.get(str(effort), BUDGETS["high"])}
        case "enabled":
            return kept | {"type": "adaptive"}
        case "between_tools":
            return {"type": "disabled"}
    return None


def _read_template_switch(body: Json, provider: Provider) -> None:
    variables = body.get("chat_template_kwargs")
    if not (isinstance(variables, dict) and isinstance(on := variables.get("enable_thinking"), bool)):
        return
    del body["chat_template_kwargs"]
    if others := {name: value for name, value in variables.items() if name != "enable_thinking"}:
        body["chat_template_kwargs"] = others
    body["thinking"] = {"type": "adaptive" if on else "disabled"}
    if on and not provider.thinking_object:
        body.setdefault("reasoning_effort", "medium")


def _plain_kind(kind: object) -> object:
    return "enabled" if kind == "adaptive" else "disabled" if kind in OFF else kind


def _effort_for(budget: object) -> Json:
    if not isinstance(budget, int):
        return {}
    fitting = (effort for effort in ("low", "medium") if budget <= BUDGETS[effort])
    return {"reasoning_effort": next(fitting, "high")}
