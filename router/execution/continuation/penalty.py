"""A penalty on words, in the terms of an engine: for our plugin, or as `logit_bias`."""

import asyncio
from weakref import WeakKeyDictionary

from thinkrate.policies.calls import Penalty
from thinkrate.router.engines import PENALTY_ARGUMENT
from thinkrate.router.engines.client import Engine, EngineError, Json
from thinkrate.router.engines.endpoint import COMPLETIONS
from thinkrate.router.execution.continuation.rendering import tokenize

CACHED_WORDS = 4096
NO_SUCH_TOKEN = 2**31 - 1

_words: WeakKeyDictionary[Engine, dict[tuple[str, str], list[int]]] = WeakKeyDictionary()


async def has_plugin(engine: Engine, model: str) -> bool:
    """vLLM ignores arguments that no plugin reads, so send a bad one, in a request that can make no token."""
    if not engine.provider.plugins or model not in engine.models:
        return False

    async def probe() -> bool:
        body = {"model": model, "prompt": [NO_SUCH_TOKEN], "max_tokens": 1}
        try:
            await engine.fetch(COMPLETIONS, body | {"vllm_xargs": {PENALTY_ARGUMENT: "probe"}})
        except EngineError as error:
            if not error.refused:
                raise
            return PENALTY_ARGUMENT in str(error)
        return False

    return bool(await engine.probes.find("plugin", model, probe))


async def penalty_fields(engine: Engine, body: Json, penalty: Penalty) -> Json:
    """Each word is penalised at its first token, both at the start of a line and after a space."""
    texts = [" ", *(space + word.strip() for word in penalty.words for space in ("", " "))]
    spaces, *words = await asyncio.gather(*(_tokens(engine, body["model"], text) for text in texts))
    firsts = (next((token for token in tokens if token not in spaces), None) for tokens in words)
    tokens = sorted({token for token in firsts if token is not None})
    if penalty.duration is not None:
        if not await has_plugin(engine, body["model"]):  # The query has moved to another engine.
            raise EngineError("The engine does not have the thought penalty's plugin.")
        return {"vllm_xargs": {PENALTY_ARGUMENT: [penalty.strength, penalty.duration, *tokens]}}
    own = body.get("logit_bias")
    bias = dict(own) if isinstance(own, dict) else {}
    for token in map(str, tokens):
        before = bias.get(token)
        bias[token] = max(-100.0, (before if isinstance(before, int | float) else 0) - penalty.strength)
    return {"logit_bias": bias}


async def _tokens(engine: Engine, model: str, text: str) -> list[int]:
    known = _words.setdefault(engine, {})
    if (tokens := known.get((model, text))) is None:
        tokens = await tokenize(engine, {"model": model, "prompt": text, "add_special_tokens": False})
        if len(known) >= CACHED_WORDS:
            known.clear()
        known[model, text] = tokens
    return tokens
