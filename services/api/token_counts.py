"""The tokens in a prompt, before any engine has run it."""

import msgspec

from thinkrate.router.core import Router
from thinkrate.router.engines.client import EngineError
from thinkrate.router.execution.continuation.rendering import render
from thinkrate.router.execution.reply import CHARACTERS_A_TOKEN
from thinkrate.router.query import Query


async def count_prompt(router: Router, query: Query) -> int | None:
    """The engine's own count, or None where it cannot give one."""
    engine = router.fleet.pick(query.model)
    if engine is None or engine.provider.render != "tokenize":
        return None
    try:
        return (await render(engine, query.body)).tokens
    except EngineError as error:
        if error.status == 404:
            return None
        raise


def estimate_prompt(query: Query) -> int:
    tools = len(msgspec.json.encode(query.request.tools or ""))
    return (tools + sum(len(text) for _, text in query.turns)) // CHARACTERS_A_TOKEN + 1
