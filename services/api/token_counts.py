"""The tokens in a prompt, before any engine has run it."""

from thinkrate.router.core import Router
from thinkrate.router.engines.client import EngineError
from thinkrate.router.execution.continuation.rendering import render
from thinkrate.router.execution.requests.body import callers_body
from thinkrate.router.query import Query


async def count_prompt(router: Router, query: Query) -> int | None:
    """The engine's own count, or None where it cannot give one."""
    if tiers := router.settings.cascades.get(query.model):
        query = query.for_tier(tiers[-1])
    engine = router.fleet.pick(query.model)
    if engine is None or engine.provider.render != "tokenize":
        return None
    try:
        return (await render(engine, callers_body(query, engine.provider), query.caller.name)).tokens
    except EngineError as error:
        if error.status == 404:
            return None
        raise
