"""What the router has found out about an engine by asking it. No client's request is ever the evidence.

A client's failure may start a probe, but the probe's text and fields are the router's own.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from msgspec.structs import replace

from thinkrate.router.engines.errors import EngineError
from thinkrate.router.engines.providers import Provider

LIFETIME = 600.0
"""Seconds for which a finding holds. An engine may be upgraded, or another put at its address."""
RETRY = 10.0
"""Seconds before a probe that was inconclusive is made again."""
MOST = 1024
"""Findings kept, of which the oldest goes first."""
GREETING = [{"role": "user", "content": "Hello"}]
LIMIT = 16
"""Tokens. Some models refuse to be given fewer."""
OTHER_LIMIT = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
OPTIONAL: dict[str, Mapping[str, Any]] = {
    "running_count": {"stream_options": {"include_usage": True, "continuous_usage_stats": True}},
    "coarse_chunks": {"stream_interval": LIMIT},
    "cache_salt": {"cache_salt": "probe"},
    "logprobs": {"logprobs": True},
    "logprobs_by_model": {"logprobs": True},
    "low_priority": {"priority": 100},
}
"""The fields that the router can do without, by the capability that adds them."""

T = TypeVar("T")
Send = Callable[[dict[str, Any]], Awaitable[None]]


class ProbeResults:
    def __init__(self) -> None:
        self._found: dict[tuple[str, str], tuple[float, Any]] = {}
        self._running: dict[tuple[str, str], asyncio.Task[Any]] = {}

    def __bool__(self) -> bool:
        return bool(self._found)

    def get(self, topic: str, model: str) -> Any:
        until, value = self._found.get((topic, model), (0.0, None))
        return value if value is not None and time.monotonic() < until else None

    async def find(self, topic: str, model: str, probe: Callable[[], Awaitable[T]]) -> T | None:
        """The probe's result, made once for all who ask. None if the engine's answer told nothing."""
        key = topic, model
        if time.monotonic() >= self._found.get(key, (0.0,))[0]:
            if key not in self._running:
                self._running[key] = asyncio.create_task(self._run(key, probe))
            await asyncio.shield(self._running[key])
        found: T | None = self.get(topic, model)
        return found

    def put(self, topic: str, model: str, value: Any, seconds: float = LIFETIME) -> None:
        self._found.pop((topic, model), None)
        self._found[topic, model] = time.monotonic() + seconds, value
        if len(self._found) > MOST:
            del self._found[next(iter(self._found))]

    def close(self) -> None:
        for task in self._running.values():
            task.cancel()

    async def _run(self, key: tuple[str, str], probe: Callable[[], Awaitable[Any]]) -> None:
        try:
            value, seconds = await probe(), LIFETIME
        except EngineError:
            value, seconds = None, RETRY
        finally:
            del self._running[key]
        self.put(*key, value, seconds)


async def accepted(provider: Provider, model: str, send: Send) -> Provider:
    """The provider's row, less what this engine refuses for this model."""

    async def takes(row: Provider, *capabilities: str) -> bool:
        body = {"model": model, "messages": GREETING, "stream": True, row.limit_field or "max_tokens": LIMIT}
        body |= {"stream_options": {"include_usage": True}} if row.final_count else {}
        for name in capabilities:
            body |= OPTIONAL[name]
        if "logprobs" in body:
            body |= row.logprob_request
        try:
            await send(body)
        except EngineError as error:
            if error.status != 400:
                raise
            return False
        return True

    optional = [name for name in OPTIONAL if getattr(provider, name)]
    if optional and await takes(provider, *optional):
        return provider
    other = replace(provider, limit_field=OTHER_LIMIT[provider.limit_field or "max_tokens"])
    for row in (provider, other, *(replace(each, final_count=False) for each in (provider, other))):
        if await takes(row):
            refused = [name for name in optional if not await takes(row, name)]
            return replace(row, **{name: None if name == "low_priority" else False for name in refused})
    raise EngineError("The engine refuses even a plain request.")
