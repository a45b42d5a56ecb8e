"""How fast and how long an engine's models write: the basis for charging a call that is never counted."""

from collections import defaultdict
from collections.abc import Callable

UNKNOWN_SPEED = 1000.0
"""Tokens a second for one sample, before any has been timed. Few engines are faster."""
MEMORY = 0.9


class Pace:
    """Averages that favour the latest calls."""

    def __init__(self) -> None:
        self._tokens = self._seconds = self._lengths = self._count = 0.0

    @property
    def speed(self) -> float:
        return self._tokens / self._seconds if self._seconds else UNKNOWN_SPEED

    @property
    def length(self) -> float | None:
        return self._lengths / self._count if self._count else None

    def wrote(self, tokens: int, seconds: float) -> None:
        self._tokens, self._seconds = MEMORY * self._tokens + tokens, MEMORY * self._seconds + seconds

    def ended(self, tokens: int) -> None:
        self._lengths, self._count = MEMORY * self._lengths + tokens, MEMORY * self._count + 1


class Paces:
    def __init__(self, known: Callable[[str], str]) -> None:
        """`known` folds unlisted names into one, so that clients cannot fill the table."""
        self._known, self._paces = known, defaultdict[str, Pace](Pace)

    def of(self, model: str) -> Pace:
        return self._paces[self._known(model)]

    def tokens(self, model: str, seconds: float) -> int:
        """What one sample makes in this long."""
        return int(self.of(model).speed * seconds) + 1
