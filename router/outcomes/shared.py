"""Counters and values that all replicas share, read from memory and exchanged in the background."""

import asyncio
import secrets
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from thinkrate.router.outcomes.store import Store, StoreError

THREADS = 8
TRIES = 20

P = ParamSpec("P")
T = TypeVar("T")


class Shared:
    """A store, as an event loop uses it.

    Its threads are its own: a store that hangs must not fill the default pool, where names are resolved.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.observers: list[Callable[[], None]] = []
        """Each is called after every exchange."""
        self._threads = ThreadPoolExecutor(THREADS, thread_name_prefix="store")
        self._values: dict[str, str] = {}
        self._counters: dict[str, float] = {}
        self._unsent: dict[str, tuple[float, float]] = {}
        self._unconfirmed: dict[str, tuple[float, float]] = {}
        """Sent under `_number` with no reply, so the store may or may not have added them."""
        self._writer, self._number = secrets.token_hex(), 0
        self._turn = asyncio.Lock()

    async def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run something that blocks on the store."""
        return await asyncio.wrap_future(self._threads.submit(function, *args, **kwargs))

    def value(self, name: str) -> str | None:
        return self._values.get(name)

    async def set_value(self, name: str, value: str) -> None:
        """It holds here at once, and on other replicas after their next `exchange`."""
        async with self._turn:
            await self.call(self.store.set_value, name, value)
            self._values[name] = value

    async def edit_value(self, name: str, edit: Callable[[str | None], str]) -> str | None:
        """Like `set_value`, but it loses no other replica's edit. Returns the value that it replaced."""
        async with self._turn:
            for _ in range(TRIES):
                old = (await self.call(self.store.values)).get(name)
                if await self.call(self.store.swap_value, name, old, new := edit(old)):
                    self._values[name] = new
                    return old
        raise StoreError(f"Other replicas keep changing {name}.")

    def counter(self, name: str) -> float:
        """All that this replica has added, and what others had added by the last exchange."""
        return self._counters.get(name, 0)

    def add(self, name: str, amount: float, expires: float) -> None:
        """Name a counter after its window of time, and let it expire when that ends."""
        self._counters[name] = self.counter(name) + amount
        self._unsent[name] = (self._unsent.get(name, (0, 0))[0] + amount, expires)

    async def exchange(self) -> None:
        async with self._turn:
            now = time.time()
            self._unsent = {name: held for name, held in self._unsent.items() if held[1] > now}
            self._values = await self.call(self.store.values)
            if self._unconfirmed:
                await self._send()
            self._unconfirmed, self._unsent, self._number = self._unsent, {}, self._number + 1
            counters = await self._send()
            for name, (amount, _) in self._unsent.items():
                counters[name] = counters.get(name, 0) + amount
            self._counters = counters
        for observe in self.observers:
            observe()

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self.store.close()

    async def _send(self) -> dict[str, float]:
        counters = await self.call(self.store.count, self._unconfirmed, self._writer, self._number)
        self._unconfirmed = {}
        return counters
