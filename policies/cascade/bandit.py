"""A task's bandit, whose arms are routes.

An audit shows what every arm would have done, and feedback corrects it. The bandit plays the best arm that
the guard allows, and explores by auditing while another may yet be better.
"""

from collections.abc import Collection, Iterable, Sequence
from math import inf, log

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.tiers.table import Flags, Table
from thinkrate.policies.cascade.arms import Choice, Play, choice_of
from thinkrate.policies.cascade.standing import Options
from thinkrate.policies.guard.losses import MARGINS, RISK, Losses
from thinkrate.policies.guard.slices import RouteOutcomes, Ruling, Slices, Test
from thinkrate.policies.guard.watch import audit_rate

LABELLED, WELL_LABELLED = 0.8, 300
"""The share of the rows, or the number, that must have labels for losses to count as measured."""
KEPT = 0.92
"""An arm that costs this share of what its chain earned trust at is the same route, and no further risk."""
WORTHWHILE = 0.05
"""The least saving that is sought, as a share of the reference's cost."""
LEAST_MERIT = 0.03


class Preference(Struct, frozen=True):
    """How an effort ranks the arms that the guard allows."""

    most: float
    """The largest estimate of the loss that is accepted."""
    worth: float
    """Of accuracy, in logs of cost: at 40, a point is worth paying half as much again."""
    caution: float = 0.0
    """The standard errors that are first added to the loss."""

    def merit(self, cost: float, losses: Losses, steps: float) -> float:
        """The reference's is 0."""
        if losses.mean * steps > self.most or cost >= 1:
            return -inf
        loss = max(losses.mean, losses.mean / 2)  # The best of many arms owes some of its gain to luck.
        return -self.worth * steps * (loss + self.caution * losses.error) - log(cost)


MEASURED = {"low": Preference(0.04, 10), "medium": Preference(0.018, 20, 1.0), "high": Preference(0.0, 150)}
MODELLED = {"low": Preference(0.03, 5), "medium": Preference(0.014, 20), "high": Preference(0.0, 100)}
"""Where accuracy is estimated from how the tiers agree. That may be biased, so it is allowed less loss."""
BOUNDED = {"low": Preference(0.08, 5), "medium": Preference(0.03, 10), "high": Preference(0.01, 50)}
"""Where each changed answer counts as a loss. The true loss is no larger, and is often far smaller."""


class ScoredPlay(Struct, frozen=True):
    play: Play
    outcomes: RouteOutcomes
    cheap: Flags
    """Whether a cheap tier answered."""
    changed: Flags


class RouteBandit:
    def __init__(self, table: Table, slices: Slices, test: Test, *, judged: bool, unjudged: bool) -> None:
        """A task is `judged` if most replies are compared so, and `unjudged` while it waits to be."""
        self._table, self._slices, self._test = table, slices, test
        self._judged, self._unjudged = judged, unjudged
        self._rare = np.array([[slices.is_rare(call.labels) for call in row.calls] for row in table.rows])
        labelled = sum(table.graded) - sum(row.rated for row in table.rows)
        if judged or labelled >= min(LABELLED * len(table.rows), WELL_LABELLED):
            self._preferences = MEASURED
        else:
            self._preferences = MODELLED if table.modelled else BOUNDED

    def score(self, plays: Iterable[Play]) -> list[ScoredPlay]:
        """Those in which a cheap tier answers at all."""
        table, scored = self._table, []
        for play in plays:
            places, cheap = (np.arange(len(play.chosen)), play.chosen), play.chosen != len(table.slots) - 1
            if cheap.any():
                outcomes = RouteOutcomes(*table.outcomes_of(play.chosen), self._rare[places])
                scored.append(ScoredPlay(play, outcomes, cheap, table.changed[places]))
        return scored

    def options(
        self, effort: str, scored: Sequence[ScoredPlay], streamed: Sequence[ScoredPlay], before: Options
    ) -> Options:
        rulings = [self._ruling(each, effort, before.choice, before) for each in scored]
        alone = [self._ruling(each, effort, before.streamed, Options()) for each in streamed]
        choice = self._best(effort, scored, rulings, before.choice)
        cost = 1.0 if choice is None else 1 - choice.coverage * (1 - choice.cost.value)
        ruled = list(zip(scored, rulings, strict=True))
        prospects = [
            (self._cost(each, own.candidates), own) for each, own in ruled if own.kinds != own.candidates
        ]
        promises = [own.pass_chance * (cost - possible) for possible, own in prospects]
        served = 1.0 if choice is None else choice.cost.value
        cheaper = any(self._table.mean(each.play.costs) < served - WORTHWHILE for each in scored)
        possible_costs = [possible for possible, own in prospects if own.pass_chance > RISK]
        return Options(
            choice=choice,
            streamed=self._best(effort, streamed, alone, before.streamed),
            stand_ins={
                e.play.arm.slots[0]: own.kinds for e, own in ruled if e.play.arm.is_lone and own.kinds
            },
            promise=round(max([0.0, *promises]), 4),
            possible_cost=round(min([cost, *possible_costs]), 4),
            improvable=cheaper or self._unjudged,
            obstacle=prospects[int(np.argmax(promises))][1].obstacle if prospects else None,
        )

    def _ruling(self, scored: ScoredPlay, effort: str, held: Choice | None, before: Options) -> Ruling:
        arm = scored.play.arm
        trusted = before.stand_ins.get(arm.slots[0], frozenset()) if arm.is_lone else frozenset()
        if held is not None and self._is_same(scored, held):
            trusted |= held.kinds
        return self._slices.rule(scored.outcomes, MARGINS[effort], self._test, trusted & self._slices.kinds)

    def _is_same(self, scored: ScoredPlay, held: Choice) -> bool:
        arm = scored.play.arm
        if arm.slots != held.arm.slots:
            return False
        weights = self._table.weights * self._slices.of_kinds(held.kinds & self._slices.kinds)
        least = KEPT * held.earned * (weights @ self._table.costs[:, -1])
        return arm == held.arm or bool(weights @ scored.play.costs >= least)

    def _cost(self, scored: ScoredPlay, kinds: Collection[str]) -> float:
        """Over all the task's requests, with the audits that watch over it."""
        table, where = self._table, self._slices.of_kinds(kinds)
        cheap = float(table.mean(scored.cheap & where))
        changed = float(table.mean(scored.changed & where)) / (cheap or 1)
        audits = min(cheap, audit_rate(changed, judged=self._judged))
        return float(table.mean(np.where(where, scored.play.costs, table.costs[:, -1]))) + audits + 1e-6

    def _best(
        self, effort: str, scored: Sequence[ScoredPlay], rulings: Sequence[Ruling], held: Choice | None
    ) -> Choice | None:
        best, found = LEAST_MERIT if held is None else 0.0, None
        for each, ruling in zip(scored, rulings, strict=True):
            where = self._slices.of_kinds(ruling.kinds)
            if not (each.cheap & where).any():
                continue
            losses = self._slices.losses(each.outcomes, where)
            merit = self._preferences[effort].merit(
                self._cost(each, ruling.kinds), losses, self._slices.steps
            )
            if merit > best:
                best, found = merit, (each, ruling.kinds, where, losses)
        if found is None:
            return None
        choice = choice_of(self._table, found[0].play, *found[1:])
        same = held is not None and self._is_same(found[0], held)
        return replace(choice, earned=held.earned if held and same else choice.cost.value)
