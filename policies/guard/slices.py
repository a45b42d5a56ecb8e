"""The kinds of input that a route may serve. An average hides what matters, so its slices are tested too."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from math import sqrt

import numpy as np
from msgspec import Struct

from thinkrate.estimators.stats.frontier import Floats
from thinkrate.estimators.tiers.rows import Row
from thinkrate.estimators.tiers.table import Flags
from thinkrate.policies.guard.losses import Losses

RARE = 0.05
"""An answer is rare unless it is shown to be that of this share of requests."""
RARE_MARGIN = 0.1
"""The recall on the rare answers, taken together, whose loss must be ruled out. Efforts may allow more."""
ABSENT = 1000
"""The requests after which an answer that has not come up is taken to be absent."""
SEEN, SEEN_IN_ALL = 8, 70
"""The rows that a kind of input needs to be served on the task's evidence, and that all kinds together do."""
EARLY, LATE = 0.25, 0.6
"""These shares cut the rows in three. A kind that is missing from any part must earn trust on its own.

Such are a new kind, and the first requests of each new template, which come before it is recognised.
"""
LEAST_SLICE = 3

Test = Callable[[Losses, float], bool]


class RouteOutcomes(Struct, frozen=True):
    """What a route did on each row."""

    losses: Floats
    variances: Floats
    """What each adds to the variance, where the losses are only estimates."""
    rare: Flags
    """Whether its own answer was a rare one."""


class Ruling(Struct, frozen=True):
    kinds: frozenset[str]
    """Those that the route may serve."""
    pass_chance: float
    """Roughly, the chance that more evidence will let it serve those that are not shown to lose."""
    candidates: frozenset[str]
    obstacle: str | None = None
    """Why it may serve none."""


class Slices:
    """A task's rows, oldest first, by the kind of their input and by the reference's answer."""

    def __init__(self, rows: Sequence[Row], listed: Collection[int], answered: int, steps: float) -> None:
        """`listed` are the labels in the task's schema, and `answered` counts the reference's replies.

        `steps` is the length of the task's mean conversation.
        """
        self._weights = np.array([row.weight for row in rows])
        self._counts = np.array([row.steps for row in rows], float)
        self.steps = steps
        kinds = np.array([row.kind for row in rows])
        self._kinds: dict[str, Flags] = {kind: kinds == kind for kind in dict.fromkeys(kinds.tolist())}
        self._unsorted = self._kinds.pop("", np.zeros(len(rows), bool))
        self.kinds, self._usual = frozenset(self._kinds), self._usual_kinds()
        self._main = self._main_kinds(np.array([bool(row.calls[-1].labels) for row in rows]))
        places: dict[int, list[int]] = {}
        for place, row in enumerate(rows):
            for label in row.calls[-1].labels:
                places.setdefault(label, []).append(place)
        repeated = [own for own in places.values() if len(own) >= LEAST_SLICE]
        self._answers: Flags = np.zeros((len(repeated), len(rows)), bool)
        for answer, own in enumerate(repeated):
            self._answers[answer, own] = True
        self.common = self._common(places)
        self.rare: Flags = np.array([self.is_rare(row.calls[-1].labels) for row in rows])
        self.rare_share = float(np.average(self.rare, weights=self._weights * self._counts))
        answers = Counter(row.calls[-1].labels for row in rows if row.calls[-1].labels)
        lone = len(answers) == 1 and answers.total() > len(rows) / 2
        self._waiting = answered < ABSENT and (lone or not places.keys() >= set(listed))

    def is_rare(self, labels: Collection[int]) -> bool:
        return not self.common.issuperset(labels)

    def losses(self, outcomes: RouteOutcomes, where: Flags) -> Losses:
        variance = max(float(outcomes.variances[where].sum()), 0.0)
        return Losses(outcomes.losses[where], self._weights[where], self._counts[where], variance)

    def of_kinds(self, kinds: Collection[str]) -> Flags:
        where = self._unsorted.copy() if kinds else np.zeros(len(self._unsorted), bool)
        for kind in kinds:
            where |= self._kinds[kind]
        return where

    def rule(self, outcomes: RouteOutcomes, margin: float, test: Test, trusted: Collection[str]) -> Ruling:
        """On a route, which serves the `trusted` kinds now."""

        def obstacle(kinds: Collection[str], where: Flags) -> str | None:
            kept = trusted and set(kinds) <= set(trusted)
            return self._obstacle(outcomes, where, margin, Losses.keeps if kept else test)

        step_margin = margin / self.steps
        candidates = [
            k for k, rows in self._kinds.items() if not self.losses(outcomes, rows).exceeds(step_margin)
        ]
        main = [kind for kind in candidates if kind in self._main]
        pooled = [kind for kind in main if kind in self._usual or kind in trusted]
        why = obstacle(pooled, self.of_kinds(pooled))
        kinds = set(pooled)
        if why is not None:  # The kinds that it serves already are not unseated by the others.
            kinds.intersection_update(trusted)
            if len(kinds) == len(pooled) or obstacle(kinds, self.of_kinds(kinds)):
                kinds.clear()
        for kind in candidates:
            if kind not in kinds and [kind] != pooled and not obstacle([kind], self._kinds[kind]):
                kinds.add(kind)
        where = self.of_kinds(main or candidates)
        pass_chance = self.losses(outcomes, where).pass_chance(step_margin)
        if (missed := self._missed(outcomes, where)).size:
            pass_chance = min(pass_chance, missed.pass_chance(_rare_margin(margin)))
        return Ruling(frozenset(kinds), pass_chance, frozenset(candidates), None if kinds else why)

    def _obstacle(self, outcomes: RouteOutcomes, where: Flags, margin: float, test: Test) -> str | None:
        """What keeps a route from serving these rows' inputs."""
        # One wrong step spoils a conversation, so its steps share the margin.
        step_margin, rare_margin = margin / self.steps, _rare_margin(margin)
        # The rows of an earlier format may have hidden a loss, so they cannot outweigh the others.
        hidden = self._unsorted.any() and not self.losses(outcomes, where & ~self._unsorted).keeps(
            step_margin
        )
        if hidden or not test(self.losses(outcomes, where), step_margin):
            return "a loss of accuracy is not ruled out"
        if self._waiting:
            return f"some answers have not come up yet, and {ABSENT:,} requests must show them to be absent"
        if (missed := self._missed(outcomes, where)).size and not test(missed, rare_margin):
            return "a loss of recall on the rare answers is not ruled out"
        for answer in self._answers[self._answers @ ((outcomes.losses - rare_margin) * where) > 1]:
            if Losses(outcomes.losses[answer & where]).exceeds(rare_margin):
                return "one of the answers is shown to lose more"
        return None

    def _missed(self, outcomes: RouteOutcomes, where: Flags) -> Losses:
        """Of recall on the rare answers. To be right with a common answer gains none."""
        recall = np.where(outcomes.rare, outcomes.losses, outcomes.losses.clip(0))
        return Losses(recall[where & self.rare])

    def _main_kinds(self, answered: Flags) -> frozenset[str]:
        """Those that have answers, or those of free text alone, whichever have more rows.

        Only they are tested together. Otherwise a stray answer amid prose, being rare, would bar all of it.
        """
        with_answers = frozenset(kind for kind, own in self._kinds.items() if answered[own].any())
        return max(with_answers, self.kinds - with_answers, key=lambda kinds: self.of_kinds(kinds).sum())

    def _usual_kinds(self) -> set[str]:
        """Those that the rows as a whole speak for: they came early on, and went on coming."""
        sorted_rows = np.flatnonzero(~self._unsorted)
        if self._counts[sorted_rows].sum() < SEEN_IN_ALL:
            return set()
        cuts = [sorted_rows[int(share * len(sorted_rows))] for share in (EARLY, LATE)]
        seen = ((kind, own) for kind, own in self._kinds.items() if own.sum() >= SEEN)
        return {kind for kind, own in seen if all(part.any() for part in np.split(own, cuts))}

    def _common(self, places: dict[int, list[int]]) -> frozenset[int]:
        shares = self._weights * self._counts * ~self._unsorted
        least = RARE * shares.sum() + sqrt(RARE * shares.sum())
        return frozenset(label for label, own in places.items() if shares[own].sum() >= least)


def _rare_margin(margin: float) -> float:
    return max(RARE_MARGIN, 2 * margin)
