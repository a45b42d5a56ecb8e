"""Shadow mode: the client gets the reference's reply, and the router then finds out what it would have done.

That is an audit, which reuses the reference's own samples. A cascade's calls every other tier, and follows
its route over their replies. A vote is replayed, and given any further sample that it asks for.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from thinkrate.policies.calls import Call
from thinkrate.policies.episode import Episode
from thinkrate.policies.ledger import Limits
from thinkrate.policies.strategies.vote import Vote
from thinkrate.router.audits import plans
from thinkrate.router.audits.cascade import AuditTurn, reference_trail
from thinkrate.router.core import Router
from thinkrate.router.learning.more_samples import more_samples
from thinkrate.router.operations.demand import trained_samples
from thinkrate.router.outcomes.entries import Audit
from thinkrate.router.plan import Plan
from thinkrate.router.planner import observe
from thinkrate.router.query import Query
from thinkrate.router.replay.driver import Permutation, play, play_together
from thinkrate.router.route import Route
from thinkrate.router.run import Run
from thinkrate.router.tasks.task import Served

REASON = "shadow mode"


class Finding(Struct, frozen=True):
    """What routing would have done: the log's `Shadow`, with its answer as it was read."""

    cost: float | None
    """None where the shadow run was broken off."""
    changed: bool | None
    answer: str | None
    group: int | None
    spent: float = 0.0
    slot: int | None = None
    """In a cascade, the one whose reply would have been returned."""


class ShadowMode:
    def __init__(self, router: Router, share: float, report: Callable[[Run, Finding | None], None]) -> None:
        self._router, self._share, self._report = router, share, report
        self._findings: dict[Run, Finding | None] = {}
        self._random = Random()

    def choose_mode(self, query: Query, plan: Plan) -> Plan:
        """A strategy that the client names is what it would run with no router, so that is left alone."""
        if query.options.strategy != "auto":
            return plan
        if (votes := plan.reference_votes) == 1 or (query.request.n or 1) > 1:
            reference = plan.one_sample(REASON)
        else:
            vote = Vote(samples=votes, wait=True)
            reference = replace(plan, strategy=vote, name="vote", reason=REASON, adaptive=False)
        reference = replace(reference, unrouted=True, in_shadow=True)
        if plan.scorer is not None or not self._router.audits.has_room:
            return reference
        if self._random.random() >= self._share:
            return replace(reference, audit_chance=self._share)
        routed = self._router.planner.settle(query, plan)
        return replace(reference, routed=routed, audit_chance=self._share)

    def start(self, run: Run) -> None:
        if not run.plan.shadow:
            return
        if run.outcome.call is None or run.outcome.call.state != "finished":
            asyncio.get_running_loop().call_soon(self._report, run, None)
            return
        assert run.plan.routed is not None
        if (route := run.plan.routed.route) is None:
            work = partial(self._vote, run)
        else:
            work = partial(self._cascade, run, route, self._router.cascade_audits.order(run))
        self._router.audits.start(run, work)

    def ended(self, run: Run, audit: Audit) -> None:
        """Hear of every audit that ends, even one that never began."""
        if run.plan.shadow:
            finding = self._findings.pop(run, None) or Finding(None, None, None, None)
            self._report(run, replace(finding, spent=audit.cost or 0.0))

    async def _cascade(self, run: Run, route: Route, order: AuditTurn, audit: Audit) -> None:
        plan, own, served = run.plan.routed, run.outcome.call, reference_trail(run, route)
        assert plan is not None and own is not None
        self._router.planner.learn(run.query, plan, run.driver.episode)
        self._router.planner.cascades.visited(plan, route, served, straight=True)
        if not route.audited:
            order.own.set()
            self._findings[run] = Finding(run.cost, False, own.answer, own.group)
            return
        known, row = await self._router.cascade_audits.complete(run, route, served, 1.0, order, audit)
        episode = Episode.begin(replace(route.controller, known=known), plan.context, Limits())
        episode.advance()
        trail = episode.outcome.trail if episode.outcome else None
        if row is None or trail is None or trail.served is None:
            return
        costs, last = plans.slot_costs(route, row), len(route.lineup.slots) - 1
        costs[last] = run.cost
        if route.controller.vote is not route.vote:  # The effort or a confidence would have bought a vote.
            costs[last] *= trained_samples(plan.policy, plan.effort)
        cost = sum(costs[slot] for slot in trail.calls)
        cost += plans.watching(plan, route) * (sum(costs.values()) - cost)
        call = trail.calls[trail.served]
        changed = plans.changed_in(row, trail.served)
        self._findings[run] = Finding(cost, changed, call.answer, call.group, slot=trail.served)

    async def _vote(self, run: Run, audit: Audit) -> None:
        query, plan, served = run.query, run.plan.routed, run.outcome.call
        assert plan is not None and served is not None
        if plan.strategy is not None and len(run.ledger.calls) == (query.request.n or 1):  # Its reply too.
            self._router.planner.learn(query, plan, run.driver.episode)
            self._findings[run] = Finding(run.cost, False, served.answer, served.group)
            return
        strategy, extra = self._router.planner.strategy(query, plan), list[Episode]()
        pool = [call for call in run.ledger.calls if call.state in ("finished", "cut")]
        fixed = list(pool)
        while True:
            permutation = Permutation.of_calls(pool, plan.context)
            episode = permutation.begin(strategy, plan.context, run.ledger.limits)
            play_together([play(episode, permutation)])
            if not (wanted := _missing(episode, permutation, run)):
                break
            if len(made := await _draw(run, wanted, extra, audit)) < wanted:
                return
            pool += made
        self._router.planner.learn(query, plan, episode)
        if len(fixed) > 1:  # No answer had a say in the reference vote's samples.
            plan.task.learn(Served(observe(query, plan, fixed, served, run.id, audit=True), plan.adaptive))
        if episode.outcome is not None and (call := episode.outcome.call) is not None:
            own = pool[call.index]
            unknown = own is not served and own.group is None and served.group is None
            changed = None if unknown else own.group != served.group
            self._findings[run] = Finding(episode.cost, changed, own.answer, own.group)


async def _draw(run: Run, samples: int, extra: list[Episode], audit: Audit) -> list[Call]:
    limits, ledgers = run.ledger.limits, [episode.ledger for episode in (run.driver.episode, *extra)]
    if limits.budget is not None:
        limits = replace(limits, budget=max(0, limits.budget - sum(ledger.held for ledger in ledgers)))
    driver = await more_samples(run, audit, samples, limits, sum(len(ledger.calls) for ledger in ledgers))
    extra.append(driver.episode)
    return [call for call in driver.episode.ledger.calls if call.state in ("finished", "cut")]


def _missing(episode: Episode, permutation: Permutation, run: Run) -> int:
    """How many samples the replay asked for and did not get."""
    made, most = len(episode.ledger.calls), run.ledger.limits.samples
    return max(0, min(episode.started, most) - made) if made == len(permutation.order) else 0
