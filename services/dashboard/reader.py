"""Reads the store for the dashboard, without taking the router's time."""

import asyncio
import time
from collections.abc import Callable, Hashable

import msgspec

from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.outcomes.store import Store

REST = 20
"""An answer is given again for this many times as long as it took, so a costly one is seldom made."""
QUICK_SECONDS = 0.02
LONGEST_REST_SECONDS = 30


class Reader:
    """However many dashboards are open, they hold one of the store's threads at most."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._turn = asyncio.Lock()
        self._answers: dict[Hashable, tuple[float, bytes]] = {}

    async def read(self, name: Hashable | None, ask: Callable[[Store], object]) -> bytes:
        """`ask`'s answer as JSON. Its name must hold all that the answer depends on, the caller too.

        With no name, the answer is never given again.
        """
        async with self._turn:
            began = time.monotonic()
            self._answers = {key: kept for key, kept in self._answers.items() if kept[0] > began}
            if name in self._answers:
                return self._answers[name][1]
            answer = await self._shared.call(lambda: msgspec.json.encode(ask(self._shared.store)))
            if name is not None and (took := time.monotonic() - began) > QUICK_SECONDS:
                self._answers[name] = (began + took + min(REST * took, LONGEST_REST_SECONDS), answer)
            return answer
