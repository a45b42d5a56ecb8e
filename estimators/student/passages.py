"""Tell the instructions in a message from the text that they are about, by what every message repeats."""

import re
from collections import Counter
from collections.abc import Iterable

from thinkrate.estimators.student.labels import short_hash

MAX_FIXED = 256
_AFTER_BREAK = re.compile(r"(?<=[\n：。？！])|(?<=[:.?!] )")


class Passages:
    """A message, cut after each line, sentence and colon."""

    def __init__(self, text: str) -> None:
        self._parts = [(short_hash(part.strip()), part) for part in _AFTER_BREAK.split(text)]
        self._counts = Counter(code for code, part in self._parts if part.strip())

    def hashes(self) -> Counter[int]:
        """Of those that might be instructions, which come first or last."""
        codes = [code for code, part in self._parts if part.strip()]
        del codes[MAX_FIXED * 3 // 4 : -MAX_FIXED // 4]
        return Counter(codes)

    def holds(self, fixed: Iterable[int]) -> bool:
        return all(self._counts[code] >= count for code, count in Counter(fixed).items())

    def without(self, fixed: Iterable[int]) -> str:
        """Each is taken out only as often as it is fixed, since the user's own text may repeat it."""
        left, kept = Counter(fixed), []
        for code, part in self._parts:
            if left[code]:
                left[code] -= 1
            else:
                kept.append(part)
        return "".join(kept).strip()
