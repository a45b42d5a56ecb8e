"""Which of an engine's models are resting after failures. One model's trouble says nothing of another's."""

import time

from msgspec import Struct

from thinkrate.router.engines.errors import EngineError

STRIKES = 3
"""Failed calls in a row after which a model rests."""
LONGEST_REST = 60.0
WELL = 30.0
"""Seconds for which an answer shows that a model is well."""
MOST_MODELS = 1024
"""Clients choose the names, so past this many the oldest is forgotten."""


class ModelHealth(Struct):
    rests_until: float = 0.0
    throttled_until: float = 0.0
    """When the wait that a 429 asked for is over."""
    full_until: float = 0.0
    """When a rest ends that began because it said that it was full."""
    strikes: int = 0
    rests: int = 0
    served: dict[str, float] = {}
    """When each API key last had an answer."""

    def keys_served(self) -> set[str]:
        since = time.monotonic() - WELL
        return {key for key, at in self.served.items() if at > since}


UNTRIED = ModelHealth()


class Health:
    def __init__(self) -> None:
        self._models: dict[str, ModelHealth] = {}

    def resting(self, model: str) -> bool:
        return time.monotonic() < self._models.get(model, UNTRIED).rests_until

    def turns_calls_away(self, model: str) -> bool:
        return time.monotonic() < self._models.get(model, UNTRIED).full_until

    def throttled_for(self, model: str) -> float:
        return max(0.0, self._models.get(model, UNTRIED).throttled_until - time.monotonic())

    def serves_another(self, model: str) -> bool:
        return any(name != model and own.keys_served() for name, own in self._models.items())

    def answered(self, model: str, key: str) -> None:
        own = self._of(model)
        own.strikes = own.rests = 0
        own.served[key] = time.monotonic()

    def failed(self, model: str, error: EngineError, key: str) -> bool:
        """Rest after a 429 or a run of failures: as long as the engine asks, or else longer each time.

        Return whether this is news that the model is full.
        """
        own, now = self._of(model), time.monotonic()
        throttled = error.status == 429
        full = throttled or error.status == 503  # vLLM's answer when its queue is full.
        if _blames_key(own, error, key, full=full):
            return False
        own.strikes += 1
        if now < own.rests_until:
            return False
        if throttled or own.strikes >= STRIKES:
            asked = error.retry_after or ""
            seconds = int(asked[:9]) if asked.isdecimal() else 2 ** min(own.rests, 4) / 2
            own.rests_until = now + min(seconds, LONGEST_REST)
            own.rests += 1
            if full:
                own.full_until = own.rests_until
            if throttled:
                own.throttled_until = own.rests_until
        return full

    def _of(self, model: str) -> ModelHealth:
        if model not in self._models:
            if len(self._models) == MOST_MODELS:
                del self._models[next(iter(self._models))]
            self._models[model] = ModelHealth()
        return self._models[model]


def _blames_key(own: ModelHealth, error: EngineError, key: str, *, full: bool) -> bool:
    """Whether the failure may be of one key's making, which must not rest the model for others."""
    if full:
        return "too large" in str(error)  # OpenAI's 429 for a request that could never fit.
    return bool(own.keys_served() - {key})
