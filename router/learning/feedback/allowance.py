"""The tokens that audits may spend in an hour, over all replicas."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from thinkrate.router.outcomes.shared import Shared

HOUR = 3600


class AuditAllowance:
    def __init__(self, tokens: int, shared: Shared) -> None:
        self.tokens, self._shared = tokens, shared
        self._reserved = 0

    @property
    def left(self) -> int:
        return int(self.tokens - self._shared.counter(_counter()[0]) - self._reserved)

    @contextmanager
    def reserving(self, tokens: int) -> Iterator[None]:
        self._reserved += tokens
        try:
            yield
        finally:
            self._reserved -= tokens

    def charge(self, tokens: int) -> None:
        name, expires = _counter()
        self._shared.add(name, tokens, expires)


def _counter() -> tuple[str, float]:
    hour = int(time.time() // HOUR)
    return f"audit-tokens:{hour}", (hour + 1) * HOUR
