"""The versions that this replica serves, and each request's draw from their bandits."""

import logging
import shutil
from contextlib import suppress
from pathlib import Path
from random import Random

from msgspec.structs import replace
from prometheus_client import Counter

from thinkrate.estimators.errors import InputError
from thinkrate.policies.bandit.arms import AUTO
from thinkrate.policies.bandit.selection import Bandit
from thinkrate.policies.catalog import lacking
from thinkrate.router.core import Router
from thinkrate.router.files.policies import load_policy, save_policy
from thinkrate.router.learning import releases
from thinkrate.router.learning.bandits import Bandits
from thinkrate.router.learning.releases import RELEASES, Releases, decode_releases
from thinkrate.router.learning.updates import PROGRESS, learned_field
from thinkrate.router.outcomes.shared import Shared
from thinkrate.router.plan import Plan
from thinkrate.router.query import Query

log = logging.getLogger(__name__)

LAST_GOOD = "last-good"


class Serving:
    def __init__(
        self, router: Router, shared: Shared, bandits: Bandits, state: Path, refused: Counter
    ) -> None:
        self._router, self._shared, self._bandits, self._refusals = router, shared, bandits, refused
        self._start, self._begun = router.policy, False
        # It is filed under the starting policy, since starting with another one overrules it.
        self._last_good = state / LAST_GOOD / router.policy.version.encode().hex()[:200]
        with suppress(InputError):
            router.policy = load_policy(self._last_good)
        self.bandit = bandits.hold(router.policy)
        self.trial: Bandit | None = None
        """The candidate's bandit, while it takes a share of traffic."""
        self.releases = Releases()
        self.learned = 0
        """How many distinct rewarded requests those two bandits hold."""
        self._text: str | None = None
        self._refused: set[str] = set()
        self._demanding = [(arm.name, arm.fixed) for arm in bandits.arms if arm.fixed and not arm.replayable]
        self._random = Random()

    def choose_policy(self, query: Query, plan: Plan) -> Plan:
        if self.trial is not None and self._random.random() < self.releases.share:
            return replace(plan, policy=self.trial.policy, weights=self.trial.policy.efforts[plan.effort])
        return plan

    def choose_arm(self, query: Query, plan: Plan) -> Plan:
        """A request held back by load or by its own limits would misjudge any arm, and gets `auto`."""
        if (
            not (unconstrained(query, plan) and plan.context.typical)
            or plan.match
            or query.options.min_confidence
        ):
            return plan
        bandit = self.trial if self.trial is not None and plan.policy is self.trial.policy else self.bandit
        difficulty = float(plan.policy.difficulty(plan.context))
        barred = frozenset(
            name for name, strategy in self._demanding if lacking(strategy, plan.context.capabilities)
        )
        draw = bandit.choose(query.model, difficulty, plan.weights, self._random, plan.samples, barred)
        if draw.arm == AUTO:
            return replace(plan, draw=draw)
        strategy = bandit.arms[draw.arm].strategy(plan.policy, plan.weights, plan.samples)
        return replace(plan, draw=draw, strategy=strategy, name=draw.arm.partition(":")[0])

    async def refresh(self) -> None:
        """Follow the store. Requests that are running keep the policy that they began with."""
        shared, store = self._shared, self._shared.store
        if not self._begun or shared.value(RELEASES) is None:
            named = self._router.settings.policy is not None
            await shared.call(releases.begin, store, self._start, self.bandit.policy, named=named)
            self._begun = True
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
            await shared.call(self._remember)

    async def _usable(self, version: str | None, progress: dict[str, float]) -> Bandit | None:
        if version is None or version in self._refused:
            return None
        try:
            return await self._shared.call(self._bandits.current, version, progress)
        except InputError as error:
            self._refused.add(version)
            self._refusals.inc()
            log.error(
                "Policy %s is refused, and %s serves on: %s", version, self.bandit.policy.version, error
            )
            return None

    def _remember(self) -> None:
        save_policy(self.bandit.policy, self._last_good)
        for other in self._last_good.parent.iterdir():
            if other != self._last_good:
                shutil.rmtree(other, ignore_errors=True)


def unconstrained(query: Query, plan: Plan) -> bool:
    """Whether the router is free to experiment on a request."""
    options = query.options
    return plan.adaptive and not (plan.control or plan.pressure or options.budget or options.deadline)
