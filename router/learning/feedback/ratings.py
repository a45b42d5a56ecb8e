"""Shows each request's first feedback to whatever learns in this process, once its episode is logged too."""

import time
from collections.abc import Callable, Sequence

from thinkrate.router.outcomes.entries import Entry
from thinkrate.router.outcomes.shared import Shared

WAITING = 10_000
PATIENCE_SECONDS = 3600
"""How long feedback waits for an episode that another replica, or a shadow run, has yet to log."""
READ = 500
"""The most entries that one turn reads."""


class FirstRatings:
    def __init__(self, shared: Shared) -> None:
        self.observers: list[Callable[[Entry], None]] = []
        self._shared = shared
        self._waiting: dict[str, float] = {}
        self._answers: dict[str, str] = {}

    async def is_first(self, id: str) -> bool:
        """Ask before the feedback is stored. Replicas that are told at the same time may both say yes."""
        if not self.observers:
            return False
        entry = await self._shared.call(self._shared.store.entry, id)
        return entry is None or entry.feedback is None

    def add(self, id: str, answer: str | None = None) -> None:
        """Observers are shown the right `answer` as text, even where the log keeps only its hash."""
        if answer is not None:
            self._answers.setdefault(id, answer)
        self._waiting.setdefault(id, time.monotonic() + PATIENCE_SECONDS)
        if len(self._waiting) > WAITING:
            del self._waiting[next(iter(self._waiting))]

    async def show(self) -> None:
        if not (ids := list(self._waiting)[:READ]):
            return
        found = await self._shared.call(self._claim, ids)
        for id in ids:
            until = self._waiting.pop(id, 0)
            if id not in found and until > time.monotonic():
                self._waiting[id] = until
        answers = self._answers
        self._answers = {id: answer for id, answer in answers.items() if id in self._waiting}
        for entry in filter(None, found.values()):
            if entry.feedback is not None and entry.feedback.answer is not None:
                entry.feedback.text = entry.feedback.text or answers.get(entry.id)
            for observe in self.observers:
                observe(entry)

    def _claim(self, ids: Sequence[str]) -> dict[str, Entry | None]:
        """The entries that are logged by now, with None for those that another replica has shown."""
        store = self._shared.store
        return {
            id: entry if store.swap(f"shown:{id}", None, b"1", PATIENCE_SECONDS) else None
            for id in ids
            if (entry := store.entry(id)) is not None
        }
