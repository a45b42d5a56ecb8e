"""Shadow mode: the client gets the reference's reply, and the router then finds out what it would have done.

The reference's own samples are reused. The router's strategy is replayed on them, and any further sample that
it asks for is made at low priority, until the replay asks for none.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.records import Sample
from thinkrate.policies.calls import REFERENCE, Call, Spec
from thinkrate.policies.cascade.strategies import TierAudit
from thinkrate.policies.episode import Episode, Flow, Outcome, finish
from thinkrate.policies.strategies.vote import Vote
from thinkrate.router.core import Router
from thinkrate.router.execution.live import LiveDriver
from thinkrate.router.execution.requests.chunk_sizes import MOST
from thinkrate.router.execution.tiers import Samplers
from thinkrate.router.learning.background import BackgroundTasks
from thinkrate.router.plan import Plan
from thinkrate.router.planner import observe
from thinkrate.router.query import Query
from thinkrate.router.replay.driver import Permutation, play, play_together
from thinkrate.router.run import Run
from thinkrate.router.tasks.task import Served

log = logging.getLogger(__name__)

RUNNING = 64
"""The most shadow runs that one process has at a time."""
BUSY = 0.8
"""How full the engines may be for a shadow run to start."""
SECONDS = 3600
"""After this long a shadow run is given up."""
REASON = "shadow mode"


class Finding(Struct, frozen=True):
    """What routing would have done: the log's `Shadow`, with its answer as it was read."""

    cost: float
    spent: float
    changed: bool | None
    answer: str | None
    group: int | None


class Draws(Struct, frozen=True):
    """One sample of each of these tiers, all at once."""

    tiers: Sequence[int]

    def run(self, episode: Episode) -> Flow:
        yield from finish(*[episode.start(Spec(tier=tier)) for tier in self.tiers])
        return Outcome(None, REASON)


class ShadowMode:
    def __init__(
        self,
        router: Router,
        share: float,
        report: Callable[[Run, Finding | None], None],
        observers: Sequence[Callable[[Run, int], None]],
    ) -> None:
        """`observers` are shown every shadow run as it ends, with the completion tokens that it added."""
        self._router, self._share, self._report, self._observers = router, share, report, observers
        self._running = BackgroundTasks()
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
        if self._random.random() >= self._share or plan.scorer is not None:
            return reference
        return replace(reference, shadow=True, routed=plan)

    def start(self, run: Run) -> None:
        if not run.plan.shadow:
            return
        whole = run.outcome.call is not None and run.outcome.call.state == "finished"
        if not whole or len(self._running) >= RUNNING or self._router.fleet.use(run.query.reference) > BUSY:
            asyncio.get_running_loop().call_soon(self._report, run, None)
            return
        self._running.start(self._run(run))

    async def stop(self) -> None:
        await self._running.stop()

    async def _run(self, run: Run) -> None:
        extra: list[Episode] = []
        finding: Finding | None = None
        try:
            async with asyncio.timeout(SECONDS):
                finding = await self._find(run, extra)
        except TimeoutError:
            log.warning("A shadow run was given up after %d seconds.", SECONDS)
        finally:
            self._report(run, finding)
            for observe_spend in self._observers:
                observe_spend(run, sum(episode.ledger.spent for episode in extra))

    async def _find(self, run: Run, extra: list[Episode]) -> Finding | None:
        query, plan, served = run.query, run.plan.routed, run.outcome.call
        assert plan is not None and served is not None
        if plan.strategy is not None and len(run.ledger.calls) == (query.request.n or 1):  # Its reply too.
            self._router.planner.learn(query, plan, run.driver.episode, run.id)
            return Finding(run.cost, 0.0, False, served.answer, served.group)
        strategy, count = self._router.planner.strategy(query, plan), len(plan.context.tiers)
        pool = [call for call in run.ledger.calls if call.state in ("finished", "cut")]
        audit = self._router.planner.trust(query, plan).audit(plan.context) if query.tiers else None
        wanted = list(audit.slots[:-1]) if isinstance(audit, TierAudit) and plan.comparable else []
        first = None
        while True:
            if wanted:
                made = await _draw(run, wanted, extra)
                if len(made) < len(wanted):
                    return None
                pool += made
            first = first or sorted(pool, key=lambda call: call.spec.tier % count)
            permutation = _permutation(pool, plan)
            episode = permutation.begin(strategy, plan.context, run.ledger.limits)
            play_together([play(episode, permutation)])
            if not (wanted := _missing(episode, permutation, run)):
                break
        self._learn(run, plan, episode, first)
        call = episode.outcome.call if episode.outcome else None
        if call is None or (place := permutation.received(episode.ledger.calls, call.index)) is None:
            return None
        own, spent = pool[place], sum(each.cost for each in extra)
        unknown = own is not served and own.group is None and served.group is None
        changed = None if unknown else own.group != served.group
        return Finding(episode.cost, spent, changed, own.answer, own.group)

    def _learn(self, run: Run, plan: Plan, episode: Episode, fixed: list[Call]) -> None:
        """`fixed` are the calls that no answer had a say in: every tier's, or the whole reference vote."""
        if not run.query.tiers:
            self._router.planner.learn(run.query, plan, episode, run.id)
        if len(fixed) > 1 or run.query.tiers:
            seen = observe(run.query, plan, fixed, run.outcome.call, run.id, audit=len(fixed) > 1)
            plan.task.learn(Served(seen, plan.adaptive))


async def _draw(run: Run, tiers: Sequence[int], extra: list[Episode]) -> list[Call]:
    own, limits = run.driver.sampler, run.ledger.limits
    sampler = own.sibling(own.query, own.engine)
    sampler.replies, sampler.warnings, sampler.relay = {}, [], None
    made = sum(len(episode.ledger.calls) for episode in (run.driver.episode, *extra))
    sampler.call_options = replace(
        own.call_options, chunk=MOST, first_chunk=0, first_seed=made, background=True
    )
    if limits.budget is not None:
        spent = sum(episode.ledger.held for episode in (run.driver.episode, *extra))
        limits = replace(limits, budget=max(0, limits.budget - spent))
    episode = Episode.begin(Draws(tiers), run.plan.context, limits)
    extra.append(episode)
    await LiveDriver(episode, sampler, sampler_for=Samplers(run.query, sampler, sampled=True)).run()
    return [call for call in episode.ledger.calls if call.state in ("finished", "cut")]


def _permutation(pool: Sequence[Call], plan: Plan) -> Permutation:
    count = len(plan.context.tiers)
    samples = [
        Sample(
            call.tokens,
            call.answer,
            "finished" if call.state == "finished" else "cut",
            signals=call.signals,
            prompt_tokens=call.prompt_tokens,
        )
        for call in pool
    ]
    *cheaper, order = (
        [place for place, call in enumerate(pool) if call.spec.tier % count == tier] for tier in range(count)
    )
    return Permutation(samples, [call.group for call in pool], order, plan.context, cheaper=cheaper)


def _missing(episode: Episode, permutation: Permutation, run: Run) -> list[int]:
    """The tier of each sample that the replay asked for and did not get."""
    calls, most = episode.ledger.calls, run.ledger.limits.samples
    if len(permutation.samples) >= most:
        return []
    if permutation.cheaper:
        return [call.spec.tier for call in calls if permutation.received(calls, call.index) is None]
    asked = episode.started if len(calls) == len(permutation.order) else 0
    return [REFERENCE] * (min(asked, most) - len(calls))
