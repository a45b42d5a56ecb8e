"""A change in what a task's cheap tiers, or its early stops, may serve."""

from typing import Literal

from msgspec import Struct

Change = Literal["trusted", "withdrawn", "failing", "recovered", "reset", "pinned", "unpinned"]
HEADLINES: dict[Change, str] = {
    "trusted": "Trust was given to {tiers}",
    "withdrawn": "Trust was withdrawn from {tiers}",
    "failing": "Calls to {tiers} were failing",
    "recovered": "Calls to {tiers} recovered",
    "reset": "The task was reset",
    "pinned": "The task was pinned to {tiers}",
    "unpinned": "The pin to {tiers} was lifted",
}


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
    def text(self) -> str:
        kind = f" for one kind of input ({self.kind})" if self.kind else ""
        return f"{HEADLINES[self.change].format(tiers=', '.join(self.tiers))}{kind}. {self.cause}"

    @property
    def incident(self) -> bool:
        return self.change in ("withdrawn", "failing")
