"""Bounds the memory that one key's open requests take, so that no key can end the process."""

import asyncio
import gc
from collections import Counter

from thinkrate.router.operations.admission import Refusal

GARBAGE = 48 * 2**20
"""Bytes of large requests that may end between two collections."""
LARGE = 2**20


class MemoryLimit:
    def __init__(self, mebibytes: int, refused: Counter[str]) -> None:
        self.limit, self.refused = mebibytes * 2**20, refused
        self.held: Counter[str] = Counter()
        self._garbage = 0

    def free(self, key: str, size: int) -> None:
        """A request's objects refer to one another, and Python collects such cycles by count, not by size."""
        self.held[key] -= size
        self._garbage += size if size > LARGE else 0
        if self._garbage > GARBAGE:
            self._garbage = 0
            asyncio.get_running_loop().call_later(0.01, gc.collect)


class MemoryClaim:
    """One request's part. A key's only request is never refused, however large."""

    def __init__(self, memory: MemoryLimit, key: str) -> None:
        self._memory, self._key, self._size = memory, key, 0

    def grow_to(self, size: int) -> None:
        memory, more = self._memory, size - self._size
        if more <= 0:
            return
        others = memory.held[self._key] - self._size
        if others and others + size > memory.limit:
            memory.refused["memory"] += 1
            message = f"This key's open requests would take more than {memory.limit >> 20} MiB of memory."
            raise Refusal("memory", message, 1)
        memory.held[self._key] += more
        self._size = size

    def release(self) -> None:
        self._memory.free(self._key, self._size)
