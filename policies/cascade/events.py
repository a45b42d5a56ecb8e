"""A change in what a task's cheap tiers may serve."""

from typing import Literal

from msgspec import Struct

Change = Literal["trusted", "withdrawn", "failing", "recovered", "reset"]


class Event(Struct, frozen=True, omit_defaults=True):
    time: float
    """In seconds since the epoch."""
    change: Change
    tiers: list[str]
    """The names of those that it concerns."""
    cause: str
    """A sentence for the operator. It quotes no user's text."""
    kind: str = ""
    """The kind of input that it is confined to, if it is."""

    @property
    def incident(self) -> bool:
        return self.change in ("withdrawn", "failing")
