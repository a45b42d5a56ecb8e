"""Bounds the memory that one key's open requests take, so that no key can end the process."""

from collections import Counter

from thinkrate.router.operations.admission import Refusal


class Memory:
    def __init__(self, mebibytes: int, refused: Counter[str]) -> None:
        self.limit, self.refused = mebibytes * 2**20, refused
        self.held: Counter[str] = Counter()


class Claim:
    """One request's part. A key's only request is never refused, however large."""

    def __init__(self, memory: Memory, key: str) -> None:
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
        self._memory.held[self._key] -= self._size
