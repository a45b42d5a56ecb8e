"""Whether each cascade's reference is giving replies, as this replica sees it."""

import time

from thinkrate.policies.cascade.events import Event
from thinkrate.router.core import Router
from thinkrate.router.run import Run

FAILURES, REPLIES = 5, 10
"""So many in a row change the verdict. Recovery takes more, so that one that limps is told of once."""


class ReferenceWatch:
    def __init__(self, router: Router) -> None:
        self._fleet, self.cascades = router.fleet, router.settings.cascades
        self._failures, self._replies = dict.fromkeys(self.cascades, 0), dict.fromkeys(self.cascades, 0)
        self.verdicts: dict[str, Event] = {}
        """By cascade. The first `recovered` says only that it has been seen to reply."""
        router.observers.append(self._observe)

    def check_engines(self) -> None:
        """Call it each second. A reference that is down may get no calls, because others stand in."""
        for cascade, tiers in self.cascades.items():
            if not self._fleet.usable(tiers[-1].model):
                self._failed(cascade, "Its engines are down or resting.")

    def _observe(self, run: Run) -> None:
        cascade, tiers = run.query.model, run.query.tiers
        if cascade not in self.cascades:
            return
        own = [reply for call, reply in run.replies.items() if tiers[call.spec.tier] is tiers[-1]]
        if any(reply.end in ("finished", "cut") for reply in own):
            self._replied(cascade)
        elif errors := [reply.error for reply in own if reply.error and not reply.error.refused]:
            self._failed(cascade, f"Its calls end with status {errors[0].status}.")

    def _failed(self, cascade: str, cause: str) -> None:
        self._failures[cascade] += 1
        self._replies[cascade] = 0
        if self._failures[cascade] == FAILURES:
            self.verdicts[cascade] = Event(time.time(), "failing", self._reference(cascade), cause)

    def _replied(self, cascade: str) -> None:
        self._replies[cascade] += 1
        self._failures[cascade] = 0
        if self._replies[cascade] == REPLIES:
            cause = "It replies again."
            self.verdicts[cascade] = Event(time.time(), "recovered", self._reference(cascade), cause)

    def _reference(self, cascade: str) -> list[str]:
        return [self.cascades[cascade][-1].name]
