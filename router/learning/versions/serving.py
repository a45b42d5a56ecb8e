"""The versions that this replica serves, and each request's draw from their bandits."""

import logging
from pathlib import Path
from random import Random

from msgspec.structs import replace
from prometheus_client import Counter

from thinkrate.estimators.errors import InputError
from thinkrate.policies.bandit.arms import AUTO
from thinkrate.policies.bandit.recorded import RunRecorded, favoured
from thinkrate.policies.bandit.selection import Bandit
from thinkrate.policies.bandit.state import context_of
from thinkrate.policies.catalog import lacking
from thinkrate.router.core import Router
from thinkrate.router.learning.bandit.bandits import Bandits
from thinkrate.router.learning.bandit.updates import PROGRESS, learned_field
from thinkrate.router.learning.versions import evaluations, releases
from thinkrate.router.learning.versions.last_good import LastGood
from thinkrate.router.learning.versions.releases import RELEASES, Releases, decode_releases
from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.plan import Plan
from thinkrate.router.query import Query

log = logging.getLogger(__name__)


class ServedVersions:
    def __init__(
        self, router: Router, shared: Shared, bandits: Bandits, state: Path, refused: Counter
    ) -> None:
        self._router, self._shared, self._bandits, self._refusals = router, shared, bandits, refused
        self._start, self._begun = router.policy, False
        named = router.settings.policy
        self._folder = "" if named is None else str(named.absolute())
        self._last_good = LastGood(state, self._start.version, self._folder)
        router.policy, self._restarted = self._last_good.load() or (router.policy, True)
        self.bandit = bandits.hold(router.policy)
        self.trial: Bandit | None = None
        """The candidate's bandit, while it takes a share of traffic."""
        self.releases = Releases()
        self.learned = 0
        """How many distinct rewarded requests those two bandits hold."""
        self._text: str | None = None
        self._remembered: str | None = None
        self._refused: set[str] = set()
        self._demanding = [(arm.name, arm.fixed) for arm in bandits.arms if arm.fixed and not arm.replayable]
        self._random = Random()

    def choose_policy(self, query: Query, plan: Plan) -> Plan:
        if self.trial is not None and self._random.random() < self.releases.share:
            policy = self.trial.policy
            return replace(plan, policy=policy, weights=policy.efforts[plan.effort], frozen=True)
        return replace(plan, frozen=True) if plan.policy.fitted and not self.releases.refitting else plan

    def choose_arm(self, query: Query, plan: Plan) -> Plan:
        """A request held back by load or by its own limits would misjudge any arm, and is left as it is."""
        if not unconstrained(query, plan) or plan.match or query.options.min_confidence:
            return plan
        policy, weights = plan.policy, plan.weights
        bandit = self.trial if self.trial is not None and policy is self.trial.policy else self.bandit
        context = context_of(query.model, query.caller.name, query.task)
        difficulty, budget = float(policy.difficulty(plan.context)), self._router.settings.max_budget
        if recorded := favoured(policy.arms, plan.context, weights, plan.samples, budget):
            draw = bandit.choose_recorded(context, difficulty, weights, self._random, recorded)
            running = RunRecorded(recorded, policy.auto(weights, plan.samples))
            return replace(plan, draw=draw, strategy=running if draw.arm == recorded.name else None)
        barred = frozenset(
            name for name, strategy in self._demanding if lacking(strategy, plan.context.capabilities)
        )
        draw = bandit.choose(context, difficulty, weights, self._random, plan.samples, barred)
        if draw.arm == AUTO:
            return replace(plan, draw=draw)
        strategy = bandit.arms[draw.arm].served(policy, weights, plan.samples)
        return replace(plan, draw=draw, strategy=strategy, name=draw.arm.partition(":")[0])

    async def refresh(self) -> None:
        """Follow the store. Requests that are running keep the policy that they began with."""
        shared, store = self._shared, self._shared.store
        if not self._begun or shared.value(RELEASES) is None:
            await shared.call(self._begin)
            await shared.exchange()
        text = shared.value(RELEASES)
        wanted = self.releases if text == self._text else decode_releases(text)
        if text != self._text:
            self._refused.clear()
        progress = await shared.call(store.state, PROGRESS)
        before = self.bandit.policy
        bandit = await self._usable(wanted.serving, progress) or await self._usable(before.version, progress)
        trial = await self._usable(wanted.candidate, progress)
        self.releases, self._text, self.bandit, self.trial = wanted, text, bandit or self.bandit, trial
        self._router.policy = policy = self.bandit.policy
        live = {policy.version, *([trial.policy.version] if trial else [])}
        self.learned = round(sum(progress.get(learned_field(version), 0) for version in live))
        if policy.version != before.version:
            log.warning("Now serving policy %s, in place of %s.", policy.version, before.version)
        if policy.version != self._remembered:
            await shared.call(self._last_good.save, policy)
            self._remembered = policy.version

    def _begin(self) -> None:
        store = self._shared.store
        serving = self.bandit.policy if self._begun or self._restarted else self._start
        releases.begin(store, self._start, serving, folder=self._folder)
        if self._folder:
            evaluations.adopt(store, self._start, Path(self._folder))
        self._begun = True

    async def _usable(self, version: str | None, progress: dict[str, float]) -> Bandit | None:
        if version is None or version in self._refused:
            return None
        if bandit := self._bandits.unchanged(version, progress):
            return bandit
        try:
            return await self._shared.call(self._bandits.current, version, progress)
        except InputError as error:
            self._refused.add(version)
            self._refusals.inc()
            log.error(
                "Policy %s is refused, and %s serves on: %s", version, self.bandit.policy.version, error
            )
            return None


def unconstrained(query: Query, plan: Plan) -> bool:
    """Whether the router is free to experiment on a request."""
    options = query.options
    return plan.adaptive and not (plan.control or plan.pressure or options.budget or options.deadline)
