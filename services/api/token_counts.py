"""The tokens in a prompt, before any engine has run it."""

from msgspec.structs import replace

from thinkrate.router.core import Router
from thinkrate.router.engines.client import Engine, EngineError, Json
from thinkrate.router.engines.endpoint import MESSAGES
from thinkrate.router.execution.continuation.rendering import render
from thinkrate.router.execution.requests import messages_api
from thinkrate.router.execution.requests.body import callers_body
from thinkrate.router.query import Query


async def count_prompt(router: Router, query: Query) -> int | None:
    """The engine's own count, or None where it cannot give one."""
    if tiers := router.settings.cascades.get(query.model):
        query = replace(query, tiers=tiers).for_tier(tiers[-1])
    engine = router.fleet.pick(query.model)
    if engine is None or not (engine.provider.messages_api or engine.provider.render == "tokenize"):
        return None
    chat = callers_body(query, engine.provider)
    try:
        if engine.provider.messages_api:
            return await _anthropics_count(engine, chat, query.caller.name)
        return (await render(engine, chat, query.caller.name)).tokens
    except EngineError as error:
        if error.status == 404:
            return None
        raise


async def _anthropics_count(engine: Engine, chat: Json, key: str) -> int | None:
    """Only the prompt is sent, in the form that every Claude model takes."""
    whole = messages_api.common_fields(chat, folds_system=True, loose_schemas=True)
    body = {field: whole[field] for field in ("model", "system", "messages", "tools") if whole.get(field)}
    tokens = (await engine.fetch(f"{MESSAGES}/count_tokens", body, key=key)).get("input_tokens")
    return tokens if isinstance(tokens, int) else None
