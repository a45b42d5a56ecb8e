"""Measures JSON before it is parsed, since `[],[],...` takes thirty times its length in memory."""

from itertools import accumulate

from thinkrate.estimators.errors import InputError

MAX_DEPTH = 64
MAX_CONTAINERS = 50_000
MAX_VALUES = 500_000
VALUE_BYTES = 120
"""About the most memory that a parsed value takes, beside its text."""

_BRACKETS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_OTHERS = bytes(set(range(256)) - set(b"[{]}"))


class JsonSize:
    """Takes JSON in blocks that are cut anywhere, and raises once it passes a limit."""

    def __init__(self) -> None:
        self.values = self._containers = self._depth = 0
        self._quoted = self._escaped = False

    def add(self, block: bytes) -> None:
        if not block:
            return
        text = block[self._escaped :].replace(b"\\\\", b"")
        self._escaped = text.endswith(b"\\")
        pieces = text.replace(b'\\"', b"").split(b'"')
        bare = b"".join(pieces[self._quoted :: 2])
        self._quoted ^= len(pieces) % 2 == 0
        steps = bare.translate(_BRACKETS, _OTHERS)
        opened = steps.count(1)
        self._containers += opened
        self.values += opened + bare.count(b",")
        if self._depth + opened > MAX_DEPTH < self._depth + max(accumulate(memoryview(steps).cast("b"))):
            raise InputError(f"The body is nested more than {MAX_DEPTH} levels deep.")
        self._depth += 2 * opened - len(steps)
        if self._containers > MAX_CONTAINERS:
            raise InputError(f"The body has more than {MAX_CONTAINERS:,} objects and arrays.")
        if self.values > MAX_VALUES:
            raise InputError(f"The body has more than {MAX_VALUES:,} values.")
