"""Attaches learning to a router. A request reads only memory; the store is kept up with in the background."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary

from prometheus_client import CollectorRegistry

from thinkrate.policies.bandit.recorded import recorded_names
from thinkrate.policies.bandit.selection import Bandit
from thinkrate.policies.bandit.state import context_of, context_parts
from thinkrate.policies.card import Card
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.router.core import Router
from thinkrate.router.learning.bandit.bandits import Bandits
from thinkrate.router.learning.bandit.standings import TaskStanding, task_reports
from thinkrate.router.learning.bandit.updates import request_sums
from thinkrate.router.learning.feedback.allowance import AuditAllowance
from thinkrate.router.learning.feedback.audits import VoteAudits
from thinkrate.router.learning.feedback.handler import FeedbackHandler, Rating
from thinkrate.router.learning.feedback.ratings import FirstRatings
from thinkrate.router.learning.learner.loop import Learner
from thinkrate.router.learning.log.answer_names import AnswerNames
from thinkrate.router.learning.log.episodes import PassthroughResult, logged, logged_passthrough
from thinkrate.router.learning.log.ids import IdClaims, issue_id
from thinkrate.router.learning.log.keys import Keyring
from thinkrate.router.learning.log.tier_replies import TierReplies
from thinkrate.router.learning.log.writer import LogWriter
from thinkrate.router.learning.metrics import LearningMetrics
from thinkrate.router.learning.periodic import PeriodicJobs
from thinkrate.router.learning.settings import LOCAL_AUDITS, LearningSettings
from thinkrate.router.learning.shadow import Finding
from thinkrate.router.learning.versions import evaluations, releases
from thinkrate.router.learning.versions.releases import Releases
from thinkrate.router.learning.versions.serving import ServedVersions
from thinkrate.router.offline.evaluation.scorecard import Evaluation
from thinkrate.router.outcomes.entries import Audit, Logged, RequestSummary, Shadow
from thinkrate.router.outcomes.opening import open_store, private_folder
from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.outcomes.store import Store, StoreError
from thinkrate.router.plan import Plan
from thinkrate.router.query import Caller, Query
from thinkrate.router.run import Run

log = logging.getLogger(__name__)

FLUSH_SECONDS = 0.5
FOLLOW_SECONDS = 1.0
START_SECONDS = 1.5
"""How long start-up waits for the store, before it goes ahead on the last good policy."""


class Learning:
    def __init__(
        self,
        router: Router,
        shared: Shared,
        settings: LearningSettings,
        state: Path,
        local: bool,
        meters: LearningMetrics,
        callers: Mapping[bytes, Caller],
    ) -> None:
        self.shared, self.periodic = shared, PeriodicJobs()
        self.keeps_text = local if settings.keep_text is None else settings.keep_text
        self.tier_replies = TierReplies(text=self.keeps_text)
        self._router, self._settings, self._state, self._meters = router, settings, state, meters
        self._keys = Keyring(shared, settings, state, callers)
        self._bandits = Bandits(shared.store, settings.arms, settings.explore)
        self._serving = ServedVersions(router, shared, self._bandits, state, meters.refused)
        self._writer = LogWriter(shared, partial(request_sums, self._bandits.find), meters.dropped)
        share = LOCAL_AUDITS * local if settings.audits is None else settings.audits
        self.audit_share, self.chooses_arms = share, settings.bandit
        self._allowance = AuditAllowance(settings.audit_tokens, shared)
        self._auditor = VoteAudits(
            share, self._allowance, router.audits, meters.audits, guard=settings.audits != 0
        )
        self._episodes: WeakKeyDictionary[Run, Logged] = WeakKeyDictionary()
        """Of the requests that an audit may still be holding."""
        kept = settings.keep_days * 86400
        self._ratings = FirstRatings(shared)
        self.feedback_observers = self._ratings.observers
        """Each is shown a request's entry once, soon after its first feedback reaches this replica."""
        self._feedback = FeedbackHandler(
            shared, self._keys, self._writer, self._ratings, self._summarise, kept, self.keeps_text
        )
        self._following, self._checked = asyncio.Lock(), False

    @property
    def bandit(self) -> Bandit:
        """The serving version's. Its `policy` is the one that serves."""
        return self._serving.bandit

    @property
    def releases(self) -> Releases:
        """As the store had them a second ago."""
        return self._serving.releases

    def task_reports(self, weights: CostWeights, key: str | None = None) -> list[TaskStanding]:
        """What the serving version has learned, against its frozen self. With a `key`, only its tasks."""
        return task_reports(self.bandit, weights, key)

    async def card(self, version: str) -> Card:
        return (await self.shared.call(releases.load, self.shared.store, version)).card

    async def evaluation(self, version: str) -> Evaluation | None:
        """The evaluation of that very policy, if it has one."""
        return await self.shared.call(evaluations.of_version, self.shared.store, version)

    async def promote(self, version: str, share: float = 1.0, expect: str | None = None) -> None:
        """Raises `StaleError` unless `expect`, if it is given, is the serving version."""
        await self._release(lambda store: releases.promote(store, version, share, expect))

    async def rollback(self, expect: str | None = None) -> None:
        """Raises `StaleError` unless `expect`, if it is given, is `releases.undoable`."""
        await self._release(lambda store: releases.rollback(store, expect))

    async def resume(self) -> None:
        await self._release(releases.resume)

    async def rate(self, rating: Rating, caller: str) -> None:
        await self._feedback.rate(rating, caller)
        self._meters.feedback.inc()

    def log(self, run: Run, finding: Finding | None = None) -> None:
        """Every run is logged as it ends, but for one with `plan.shadow`, which waits for this call."""
        names = AnswerNames(self._keys.hashing(run.query.caller), run.id, text=self.keeps_text)
        episode = logged(run, names)
        if finding is not None and finding.cost is None:
            episode.cost += finding.spent
        elif finding is not None and finding.cost is not None:
            answer = names.of(finding.answer, finding.group)
            episode.shadow = Shadow(
                cost=finding.cost, spent=finding.spent, changed=finding.changed, answer=answer
            )
            episode.names = dict(names.by_hash)
        self._writer.add(episode)
        if finding is not None and finding.cost is not None:
            # What it spent is in the episode.
            audit = Audit(id=run.id, tokens=0, cost=0.0, changed=finding.changed)
            audit.agreement = None if finding.changed is None else float(not finding.changed)
            self.tier_replies.fill(audit, run, names.key, finding.slot)
            self._writer.add(audit, episode)
        if run.audit_chance is not None:
            self._episodes[run] = episode
        if run.audited:
            self._auditor.start(run, episode, names)

    def log_passthrough(self, result: PassthroughResult) -> None:
        """Log a completion or an embedding, which no policy had a say in."""
        listed = any(model["id"] == result.model for model in self._router.fleet.models())
        tier = self._router.planner.tier_of(self._router.fleet.known(result.model))
        self._writer.add(logged_passthrough(result, tier, listed=listed, text=self.keeps_text))

    async def flush(self) -> None:
        """Log every request that has ended."""
        await asyncio.sleep(0)
        await self._writer.flush()

    async def start(self) -> None:
        router, periodic = self._router, self.periodic
        router.choose_policy, router.choose_arm = self._serving.choose_policy, self._choose_arm
        router.issue_id = partial(issue_id, self._keys)
        router.planner.hash_key = lambda caller: self._keys.hashing(caller).sign(b"questions", b"", 16)
        router.observers.append(self._log_after_reply)
        router.audits.observers.append(self._log_audit)
        router.audits.affordable = lambda: self._allowance.left > 0
        if router.settings.cascades:
            warmed = router.cascade_audits.reviewer.warm()
            if router.policy.cascades:  # A recording's trust lapses if its first review comes late.
                await asyncio.wrap_future(warmed)
        self._meters.learned.set_function(lambda: self._serving.learned)
        self._meters.failing.set_function(lambda: len(periodic.failing))
        first = [
            periodic.every(FOLLOW_SECONDS, "share this replica's key", self._keys.publish),
            periodic.every(FOLLOW_SECONDS, "follow the store", self._follow),
        ]
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(tried.wait() for tried in first)), START_SECONDS)
        periodic.every(FLUSH_SECONDS, "log requests", self._writer.flush)
        periodic.every(FLUSH_SECONDS, "pass on feedback", self._ratings.show)
        if self._settings.learner:
            Learner(self.shared, self._bandits, self._settings, self._state).start(periodic)

    async def stop(self) -> None:
        await self.periodic.stop()
        await self._router.audits.stop()
        try:
            await self.flush()
            await self._ratings.show()
            await self.shared.exchange()
        except StoreError as error:
            log.warning("The last requests could not be logged: %s", error)

    def _choose_arm(self, query: Query, plan: Plan) -> Plan:
        if self._settings.bandit:
            plan = self._serving.choose_arm(query, plan)
        return self._auditor.draw(query, plan)

    def _log_after_reply(self, run: Run) -> None:
        if not run.plan.shadow:
            asyncio.get_running_loop().call_soon(self.log, run)

    def _log_audit(self, run: Run, audit: Audit) -> None:
        """What a shadow run spent is logged with its request."""
        if run.plan.shadow:
            return
        whole = audit.samples or (audit.changed if run.plan.route is None else audit.cost) is not None
        self._meters.audits.labels("finished" if whole else "broken off").inc()
        self._meters.audit_tokens.inc(audit.tokens)
        self._allowance.charge(audit.tokens)
        if (trail := run.outcome.trail) is not None:
            self.tier_replies.fill(audit, run, self._keys.hashing(run.query.caller), trail.served)
        # An audit that needed no call may end before its request has been logged.
        asyncio.get_running_loop().call_soon(lambda: self._writer.add(audit, self._episodes.get(run)))

    def _summarise(self, claims: IdClaims, caller: str) -> RequestSummary | None:
        policies = [self.bandit.policy.version, *(version.name for version in self.releases.versions[::-1])]
        contexts = [
            context_of(key.model, caller, key.name) for key, _ in self._router.tasks if key.caller == caller
        ]
        contexts += [each for each in self.bandit.contexts if context_parts(each)[1] in ("", caller)]
        recorded = [name for arm in self.bandit.policy.arms for name in recorded_names(arm)]
        return claims.summary(policies, contexts, [*self.bandit.arms, *recorded])

    async def _follow(self) -> None:
        async with self._following:
            await self.shared.exchange()
            await self._serving.refresh()
        if not self._checked:
            if caveat := await self.shared.call(self.shared.store.caveat):
                log.warning("%s", caveat)
            self._checked = True
        self._meters.unlearned.set((await self.shared.call(self.shared.store.counts)).unlearned)
        trial = self._serving.trial
        self._meters.share.clear()
        self._meters.share.labels(self.bandit.policy.version).set(1 - self.releases.share if trial else 1)
        if trial:
            self._meters.share.labels(trial.policy.version).set(self.releases.share)

    async def _release(self, act: Callable[[Store], Releases]) -> None:
        try:
            await self.shared.call(act, self.shared.store)
        finally:
            await self._follow()


@asynccontextmanager
async def open_learning(
    router: Router,
    settings: LearningSettings,
    state: Path,
    local: bool,
    metrics: CollectorRegistry,
    callers: Mapping[bytes, Caller] | None = None,
) -> AsyncIterator[Learning]:
    """`callers` are the API keys, by the digests of their secrets."""
    with closing(Shared(open_store(private_folder(state), settings.redis))) as shared:
        learning = Learning(router, shared, settings, state, local, LearningMetrics(metrics), callers or {})
        try:
            await learning.start()
            yield learning
        finally:
            await learning.stop()
