"""Tests of a task's judge, on pairs in which one reply was written for another request."""

from msgspec import Struct

FIRST, KEPT = 4, 20
"""The tests that a judge takes before any verdict counts, and the latest that are remembered."""
LEAST_CAUGHT = 0.8
"""Not all, since a task's requests are sometimes so alike that one reply does for both."""
RETEST = 0.04
"""The share of later audits that test it again."""
AGAIN = 0.25
"""The same where a cheap tier serves and audits are few, or where it has failed and gives no verdicts."""


class Controls(Struct):
    judge: str = ""
    """The model that took them."""
    caught: list[bool] = []

    @property
    def passed(self) -> bool:
        return len(self.caught) >= FIRST and sum(self.caught) >= LEAST_CAUGHT * len(self.caught)

    @property
    def failed(self) -> bool:
        return len(self.caught) >= FIRST and not self.passed

    def share(self, *, serving: bool) -> float:
        """Of the audits that have free text, those that should test the judge. A miss is followed up."""
        if self.failed:
            return AGAIN
        if not (self.passed and self.caught[-1]):
            return 1.0
        return AGAIN if serving else RETEST

    def add(self, *, caught: bool) -> None:
        self.caught = [*self.caught, caught][-KEPT:]
