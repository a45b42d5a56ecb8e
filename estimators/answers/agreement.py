"""Count structured replies field by field, so that the one which agrees best can be returned whole."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from thinkrate.estimators.answers.json_values import are_calls, written

MAX_VALUES = 2000
"""Counted in each reply."""
MAX_FIELDS = 100
"""Reported for one reply."""
MAX_NEAR_MATCHES = 2500
"""Pairs of unequal list items that are compared for each reply."""

Path = tuple[str | int, ...]
ValuesByPath = dict[Path, str | None]


class Agreement:
    """Each reply is a row of cells, one for each value. Like items of a list share their columns."""

    def __init__(self, replies: Sequence[Any]) -> None:
        self._items: dict[Path, list[frozenset[Any]]] = defaultdict(list)
        self._comparisons = 0
        self._tools = [
            {str(call["name"]) for call in reply} if are_calls(reply) else set() for reply in replies
        ]
        self._rows = [self._cells(_by_tool(reply), ()) for reply in replies]
        self._counts: dict[Path, Counter[str | None]] = defaultdict(Counter)
        for row in self._rows:
            for path, value in row.items():
                self._counts[path][value] += 1
        for counts in self._counts.values():
            counts[None] += len(replies) - counts.total()

    def scores(self) -> list[int]:
        """Each reply's votes: for what it says, less those for leaving the same cells out."""
        counts = self._counts
        return [
            sum(counts[path][value] - counts[path][None] for path, value in row.items()) for row in self._rows
        ]

    def groups(self, index: int) -> dict[str, list[int]]:
        """For each field of one reply, a number for every reply that is equal where the field is.

        A list is one field, whatever the order of its items.
        """
        fields: list[dict[str, set[Any]]] = [defaultdict(set) for _ in self._rows]
        for row, found in zip(self._rows, fields, strict=True):
            for path, value in row.items():
                found[self._name(path, index)] |= {(path, value)} if value is not None else set()
        groups = {}
        for name in list(fields[index])[:MAX_FIELDS]:
            numbers: dict[frozenset[Any], int] = {}
            groups[name] = [numbers.setdefault(frozenset(found[name]), len(numbers)) for found in fields]
        return groups

    def _name(self, path: Path, index: int) -> str:
        if (tools := self._tools[index]) and path[:1] and path[0] in tools:
            # The tool's name is left out where there is only one, unless it takes no arguments.
            path = path[2:] if len(tools) == 1 and path[2:] else (path[0], *path[2:])
        end = next((at for at, step in enumerate(path) if isinstance(step, int)), len(path))
        return ".".join(map(str, path[:end])) or "value"

    def _cells(self, value: Any, path: Path) -> ValuesByPath:
        self._comparisons = MAX_NEAR_MATCHES
        return dict(cell for cell, _ in zip(self._walk(value, path), range(MAX_VALUES), strict=False))

    def _walk(self, value: Any, path: Path) -> Iterator[tuple[Path, str | None]]:
        if isinstance(value, dict) and value:
            for name, member in value.items():
                yield from self._walk(member, (*path, name))
        elif isinstance(value, list):
            if not value:
                yield (*path, -1), "[]"
            for column, item in self._aligned(value[:MAX_VALUES], self._items[path]):
                yield from self._walk(item, (*path, column))
        else:
            yield path, _loosely(value)

    def _aligned(self, items: list[Any], known: list[frozenset[Any]]) -> list[tuple[int, Any]]:
        """Give each item the column of an equal one, or else of one that shares half of its fields."""
        marks = [_marks(item) for item in items]
        free: dict[frozenset[Any], list[int]] = defaultdict(list)
        for index, mark in enumerate(known):
            free[mark].append(index)
        columns: list[int | None] = [free[mark].pop(0) if free.get(mark) else None for mark in marks]
        left = {column for unused in free.values() for column in unused}
        placed = []
        for item, mark, column in zip(items, marks, columns, strict=True):
            if column is None and len(mark) > 1 and 0 < len(left) <= self._comparisons:
                self._comparisons -= len(left)
                nearest = max(sorted(left), key=lambda other: len(known[other] & mark))
                column = nearest if 2 * len(known[nearest] & mark) >= len(mark) else None
            if column is None:
                column = len(known)
                known.append(mark)
            left.discard(column)
            placed.append((column, item))
        return placed


def _marks(item: Any) -> frozenset[Any]:
    members = item.items() if isinstance(item, dict) else [("", item)]
    return frozenset((name, _loosely(value)) for name, value in members)


def _loosely(value: Any) -> str | None:
    """A null is a field left out, and spacing or case alone is no disagreement."""
    return (
        None
        if value is None
        else written(" ".join(value.casefold().split()) if isinstance(value, str) else value)
    )


def _by_tool(reply: Any) -> Any:
    """Calls are filed under their tool's name, so that arguments are compared only within a tool."""
    if not are_calls(reply):
        return reply
    calls: dict[str, list[Any]] = defaultdict(list)
    for call in reply:
        calls[str(call["name"])].append(call["arguments"])
    return calls
