"""Makes a version of the predictors that cascades' tasks have fitted online.

A snapshot holds weights and no trust. Whichever version serves, the guard rules on the task's own evidence.
"""

import heapq
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from thinkrate.policies.cascade.evidence import FROZEN, LIVE
from thinkrate.policies.cascade.news import Concluded
from thinkrate.policies.cascade.standing import Standing
from thinkrate.policies.cascade.trust import Trust
from thinkrate.policies.policy import Policy, fitted_name, versioned
from thinkrate.router.learning.learner.jobs import REFITTED, SNAPSHOT
from thinkrate.router.learning.versions import releases
from thinkrate.router.learning.versions.releases import RELEASES, Version, decode_releases
from thinkrate.router.outcomes.store import Store
from thinkrate.router.tasks import stored
from thinkrate.router.tasks.task import TaskUpdate

FIRST_WAIT, LONGEST_WAIT = 300.0, 6 * 3600.0
"""Seconds between snapshots. The wait doubles with each, since predictors change less as their rows grow."""
MOST_TASKS = 500
"""Those with the most rows are kept. Every replica loads the version, and a predictor may take 30 kB."""


def is_refit(event: TaskUpdate, trust: Trust) -> bool:
    """Whether it gave its task a new predictor that a snapshot would hold."""
    if not isinstance(event, Concluded) or event.origin.endswith(FROZEN) or event.key not in trust.evidence:
        return False
    return _is_proven(event.reviewed.standing, trust.evidence[event.key].effort)


def snapshot_due(value: Callable[[str], str | None], now: float) -> bool:
    """`value` reads the store's values."""
    taken = float(value(SNAPSHOT) or 0)
    if float(value(REFITTED) or 0) <= taken:
        return False
    versions = decode_releases(value(RELEASES)).versions
    wait = FIRST_WAIT * 2 ** sum(version.source == "online" for version in versions)
    return bool(versions) and now >= (taken or versions[0].time) + min(wait, LONGEST_WAIT)


def snapshot(store: Store) -> str:
    """Add the serving version again, with the tasks' predictors. Say so, unless there is nothing new."""
    began, report = time.time(), _publish(store)
    store.set_value(SNAPSHOT, str(began))
    return report


def _publish(store: Store) -> str:
    listed = releases.read(store)
    if listed.serving is None:
        return ""
    serving = releases.load(store, listed.serving)
    kept = serving.fitted if listed.frozen else {}
    refitted = (each for each in _standings(store, serving) if each[0] not in kept)
    standings = dict(heapq.nlargest(MOST_TASKS, refitted, key=lambda each: each[1].rows))
    if not standings:
        return ""
    fitted = kept | {name: standing.predictor for name, standing in standings.items()}
    policy = versioned(replace(serving, fitted=fitted))
    if listed.find(policy.version):
        return ""
    tasks = "1 task" if len(standings) == 1 else f"{len(standings):,} tasks"
    rows = sum(standing.rows for standing in standings.values())
    note = f"Version {serving.version}, with predictors for {tasks} fitted on {rows:,} audited questions."
    releases.add(store, policy, Version(policy.version, "online", note=note))
    return f"Published policy {policy.version}. {note}"


def _standings(store: Store, serving: Policy) -> Iterator[tuple[str, Standing]]:
    """Those that serve where no version's own predictor does, by `fitted_name`."""
    for key in stored.listed(store):
        if (data := stored.read(store, key)) is None:
            continue
        trained = serving.cascades.get(key.name)
        for lineup, evidence in stored.decode(data).trust.evidence.items():
            origin = serving.version if trained and lineup in trained.evidence else LIVE
            reviewed = evidence.reviews.get(origin)
            if reviewed is not None and _is_proven(reviewed.standing, evidence.effort):
                yield fitted_name(key.caller, key.model, key.name, lineup), reviewed.standing


def _is_proven(standing: Standing, effort: str) -> bool:
    """A task that was held to a predictor from before any route had earned trust might never earn it."""
    return bool(standing.predictor.models) and standing.options[effort].choice is not None
