"""Which policy versions exist, and which of them serve.

The outcome store holds this, and the policies themselves, so replicas need nothing else and a rollback
works while MLflow is down. MLflow's versions and aliases are kept in step with it, by `learning.registry`.
"""

import logging
import time
from collections.abc import Callable
from typing import Literal

import msgspec
from msgspec import Struct

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.stats.interval import Interval
from thinkrate.policies.cascade.evidence import FROZEN
from thinkrate.policies.policy import Policy
from thinkrate.router.files.policies import decode_policy, encode_policy
from thinkrate.router.learning.bandit.updates import PROGRESS, learned_field, stamp_field, state_name
from thinkrate.router.outcomes.store import Store, encode

log = logging.getLogger(__name__)

RELEASES = "releases"
RELEASES_FORMAT = 3
VERSIONS = 50
"""How many versions the store keeps. MLflow keeps them all."""
SNAPSHOTS = 20
"""How many of those may be unused snapshots of what is fitted online, lest they push out trained ones."""
HISTORY = 20
"""How many promotions can be rolled back."""

VersionSource = Literal["serve", "train", "learner", "online", "mlflow"]
VersionState = Literal["serving", "candidate", "previous", "rolled back", "available"]


class StaleError(InputError):
    """The versions have changed since whoever asked for a promotion or a rollback last saw them."""


class EffortComparison(Struct, frozen=True):
    """A candidate's means less the serving policy's, with 90% intervals."""

    accuracy: Interval
    spend: Interval
    """As a share of the serving policy's tokens."""


class Evidence(Struct, frozen=True):
    """How a candidate did beside the serving version, on audits that neither was trained on."""

    against: str
    questions: int
    efforts: dict[str, EffortComparison]
    no_worse: bool
    verdict: str


class Version(Struct, omit_defaults=True):
    name: str
    """The policy's own version, as receipts give it."""
    source: VersionSource
    time: float = msgspec.field(default_factory=time.time)
    number: int | None = None
    """Its version in MLflow, once it is registered."""
    evidence: Evidence | None = None
    trained_until: float = 0.0
    """When the last logged request that it was trained on began."""
    rolled_back: bool = False
    promoted: bool = False
    """Whether an operator or the learner has ever given it traffic."""
    evaluation: str | None = None
    """The checksum of its evaluation, if the store holds one."""
    fitted: int = 0
    """How many predictors of cascades' tasks it holds."""
    note: str = ""
    """For a snapshot, a sentence on those. It names no key and no task."""

    @property
    def verdict(self) -> str:
        return self.evidence.verdict if self.evidence else self.note


class Releases(Struct):
    format: int = RELEASES_FORMAT
    versions: list[Version] = []
    """Oldest first."""
    history: list[str] = []
    """The versions that have served and were not rolled back. The last of them serves now."""
    candidate: str | None = None
    share: float = 0.0
    """The candidate's share of traffic."""
    since: float = 0.0
    """When the candidate was given that share."""
    refitting: bool = False
    """Whether the operator has let tasks move on from the serving version's own predictors."""
    held: bool = False
    """Whether a rollback stands, so that only the operator may promote."""
    start: str | None = None
    """The policy that a replica was last started with."""
    folder: str | None = None
    """Where that policy was read: "" for the shipped one, and None if it is not known."""

    @property
    def serving(self) -> str | None:
        return self.history[-1] if self.history else None

    @property
    def frozen(self) -> bool:
        """Whether cascades keep to predictors that the serving version holds."""
        version = self.find(self.serving or "")
        return version is not None and version.fitted > 0 and not self.refitting

    @property
    def origin(self) -> str | None:
        """Names the standing by which a cascade's task is served now, for `summarise`."""
        return f"{self.serving}{FROZEN}" if self.frozen else self.serving

    @property
    def undoable(self) -> str | None:
        """The version that a rollback would take the traffic from."""
        return self.candidate or (self.serving if len(self.history) > 1 else None)

    def find(self, wanted: str) -> Version | None:
        """By name, or by number in MLflow."""
        by_number = {str(version.number): version for version in self.versions if version.number}
        return ({version.name: version for version in self.versions}).get(wanted) or by_number.get(wanted)

    def state(self, version: Version) -> VersionState:
        if version.name in (self.serving, self.candidate):
            return "serving" if version.name == self.serving else "candidate"
        if version.rolled_back:
            return "rolled back"
        return "previous" if version.name in self.history else "available"

    def serve(self, name: str) -> None:
        if name != self.serving:
            self.history = [*self.history, name][-HISTORY:]
        self.candidate, self.share, self.held, self.refitting = None, 0.0, False, False
        if version := self.find(name):
            version.rolled_back = False


def decode_releases(text: str | None) -> Releases:
    try:
        found = msgspec.json.decode(text or "{}", type=_Format).format
        if found > RELEASES_FORMAT:
            raise InputError(f"The store's policy versions have format {found}. Upgrade thinkrate.")
        releases = msgspec.json.decode(text or "{}", type=Releases)
    except msgspec.DecodeError as error:
        raise InputError(f"The store's list of policy versions is damaged: {error}.") from None
    releases.format = RELEASES_FORMAT
    if found == 1:
        for version in releases.versions:
            version.promoted = version.source != "serve" and releases.state(version) != "available"
    return releases


class _Format(Struct):
    format: int = RELEASES_FORMAT


def read(store: Store) -> Releases:
    return decode_releases(store.values().get(RELEASES))


def change(store: Store, edit: Callable[[Releases], None]) -> Releases:
    """Edit the list in one step, again if another process has changed it meanwhile."""
    while True:
        old = store.values().get(RELEASES)
        releases = decode_releases(old)
        edit(releases)
        if (new := encode(releases)) == old or store.swap_value(RELEASES, old, new):
            return releases


def policy_bytes(store: Store, name: str) -> bytes:
    if not (data := store.get(_blob(name))):
        raise InputError(f"The store does not hold the policy {name}.", "version")
    return data


def load(store: Store, name: str) -> Policy:
    """Raises `InputError` for a policy that is missing, corrupt or of another format."""
    policy = decode_policy(policy_bytes(store, name), f"The policy {name}")
    if policy.version != name:
        raise InputError(f"What is stored as the policy {name} is the policy {policy.version}.", "version")
    return policy


def add(store: Store, policy: Policy, version: Version) -> Releases:
    """Make a policy available, and delete the oldest versions that nothing could return to."""
    surplus: list[Version] = []
    version.fitted = len(policy.fitted)

    def edit(releases: Releases) -> None:
        if all(known.name != version.name for known in releases.versions):
            releases.versions.append(version)
        needed = {*releases.history, releases.candidate, version.name}
        unused = [known for known in releases.versions if known.name not in needed]
        surplus[:] = [known for known in unused if known.source == "online"][:-SNAPSHOTS]
        excess = max(0, len(releases.versions) - len(surplus) - VERSIONS)
        surplus.extend([known for known in unused if known not in surplus][:excess])
        releases.versions = [known for known in releases.versions if known not in surplus]

    store.put(_blob(version.name), encode_policy(policy))
    releases = change(store, edit)
    for name in (old.name for old in surplus):
        for blob in (_blob(name), evaluation_blob(name)):
            store.put(blob, b"", 1)
        store.forget(state_name(name), list(store.state(state_name(name))))
        store.forget(PROGRESS, [learned_field(name), stamp_field(name)])
    return releases


def begin(store: Store, start: Policy, serving: Policy, *, folder: str) -> None:
    """A replica has started with a policy from the operator's `folder`, or with "" the shipped one.

    An empty store is told what the replica is `serving`.
    """

    def edit(releases: Releases) -> None:
        if not releases.history:
            releases.history = list(dict.fromkeys([start.version, serving.version]))
        elif _deploys(releases, start.version, folder):
            releases.serve(start.version)
        releases.start, releases.folder = start.version, folder

    if not read(store).history and serving is not start:
        add(store, serving, Version(serving.version, "serve"))
    add(store, start, Version(start.version, "serve"))
    if (listed := change(store, edit)).serving != start.version and folder:
        log.warning(
            "%s holds the policy %s, but %s serves. To change that: thinkrate policy promote %s",
            *(folder, start.version, listed.serving, start.version),
        )


def _deploys(releases: Releases, name: str, folder: str) -> bool:
    """Whether to start with this policy is to ask for it, rather than to restart.

    Training may have written over the folder. So a new policy in the old folder never overrules a decision.
    """
    version, settled = releases.find(name), not releases.held and releases.candidate is None
    if (
        version is None
        or version.rolled_back
        or name in (releases.start, releases.serving, releases.candidate)
    ):
        return False
    if not folder:
        return settled and releases.serving == releases.start
    if releases.folder in (None, folder):
        return settled and not version.promoted
    return settled or not version.promoted


def promote(store: Store, wanted: str, share: float = 1.0, expect: str | None = None) -> Releases:
    """Give a version all the traffic, or a share of it as the candidate. This lifts a rollback.

    Raises `StaleError` unless the version to `expect`, if one is named, is the one that serves.
    """
    if not 0 < share <= 1:
        raise InputError(f"The share is {share}, and must be above 0 and at most 1.", "share")

    def edit(releases: Releases) -> None:
        if (version := releases.find(wanted)) is None:
            raise InputError(
                f"There is no policy version {wanted!r}. See `thinkrate policy list`.", "version"
            )
        if not _is_expected(releases, releases.serving, expect):
            raise StaleError(
                f"Nothing was promoted: the serving version is {releases.serving or 'none'}, not {expect}.",
                "expect",
            )
        load(store, version.name)
        if share == 1:
            releases.serve(version.name)
        elif releases.serving in (None, version.name):
            raise InputError(f"No other version serves, for {version.name} to share traffic with.", "share")
        else:
            releases.candidate, releases.share, releases.held = version.name, share, False
            releases.since = time.time()
        version.promoted = True

    return change(store, edit)


def rollback(store: Store, expect: str | None = None) -> Releases:
    """End the candidate's trial, or else return to the version that served before.

    Raises `StaleError` unless the version to `expect`, if one is named, is the one that this would undo.
    """

    def edit(releases: Releases) -> None:
        if not _is_expected(releases, releases.candidate or releases.serving, expect):
            now = f"{releases.candidate} is on trial" if releases.candidate else f"{releases.serving} serves"
            raise StaleError(f"Nothing was rolled back: {now} now, not {expect}.", "expect")
        if (undone := releases.undoable) is None:
            hint = " To undo what cascades have fitted since, promote a version from `online`."
            online = any(version.source == "online" for version in releases.versions)
            raise InputError(f"There is no earlier version to roll back to.{hint if online else ''}")
        if releases.candidate is None:
            releases.history.pop()
            releases.refitting = False
        load(store, releases.history[-1])
        releases.candidate, releases.share, releases.held = None, 0.0, True
        if version := releases.find(undone):
            version.rolled_back = True

    return change(store, edit)


def _is_expected(releases: Releases, name: str | None, expect: str | None) -> bool:
    return expect is None or ((found := releases.find(expect)) is not None and found.name == name)


def resume(store: Store) -> Releases:
    """Lift a rollback, so that the learner may promote again, and let cascades refit their predictors."""

    def edit(releases: Releases) -> None:
        releases.held, releases.refitting = False, True

    return change(store, edit)


def _blob(name: str) -> str:
    return f"policy:{name}"


def evaluation_blob(name: str) -> str:
    return f"evaluation:{name}"
