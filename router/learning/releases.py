"""Which policy versions exist, and which of them serve.

The outcome store holds this, and the policies themselves, so replicas need nothing else and a rollback
works while MLflow is down. MLflow's versions and aliases are kept in step with it, by `registry.py`.
"""

import time
from collections.abc import Callable
from typing import Literal

import msgspec
from msgspec import Struct

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.stats.interval import Interval
from thinkrate.policies.policy import Policy
from thinkrate.router.files.policies import decode_policy, encode_policy
from thinkrate.router.learning.updates import PROGRESS, learned_field, stamp_field, state_name
from thinkrate.router.outcomes.store import Store, encode

RELEASES = "releases"
RELEASES_FORMAT = 1
VERSIONS = 50
"""How many versions the store keeps. MLflow keeps them all."""
HISTORY = 20
"""How many promotions can be rolled back."""

Source = Literal["serve", "train", "learner", "mlflow"]
VersionState = Literal["serving", "candidate", "previous", "rolled back", "available"]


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
    source: Source
    time: float = msgspec.field(default_factory=time.time)
    number: int | None = None
    """Its version in MLflow, once it is registered."""
    evidence: Evidence | None = None
    trained_until: float = 0.0
    """When the last logged request that it was trained on began."""
    rolled_back: bool = False


class Releases(Struct):
    format: int = RELEASES_FORMAT
    versions: list[Version] = []
    """Oldest first."""
    history: list[str] = []
    """The versions that have served and were not rolled back. The last of them serves now."""
    candidate: str | None = None
    share: float = 0.0
    """The candidate's share of traffic."""
    held: bool = False
    """Whether a rollback stands, so that only the operator may promote."""
    start: str | None = None
    """The policy that a replica was last started with."""

    @property
    def serving(self) -> str | None:
        return self.history[-1] if self.history else None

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
        self.candidate, self.share, self.held = None, 0.0, False
        if version := self.find(name):
            version.rolled_back = False


def decode_releases(text: str | None) -> Releases:
    try:
        found = msgspec.json.decode(text or "{}", type=_Format).format
        if found > RELEASES_FORMAT:
            raise InputError(f"The store's policy versions have format {found}. Upgrade thinkrate.")
        return msgspec.json.decode(text or "{}", type=Releases)
    except msgspec.DecodeError as error:
        raise InputError(f"The store's list of policy versions is damaged: {error}.") from None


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

    def edit(releases: Releases) -> None:
        if all(known.name != version.name for known in releases.versions):
            releases.versions.append(version)
        needed = {*releases.history, releases.candidate, version.name}
        unused = [known for known in releases.versions if known.name not in needed]
        surplus[:] = unused[: max(0, len(releases.versions) - VERSIONS)]
        releases.versions = [known for known in releases.versions if known not in surplus]

    store.put(_blob(version.name), encode_policy(policy))
    releases = change(store, edit)
    for name in (old.name for old in surplus):
        store.put(_blob(name), b"", 1)
        store.forget(state_name(name), list(store.state(state_name(name))))
        store.forget(PROGRESS, [learned_field(name), stamp_field(name)])
    return releases


def begin(store: Store, start: Policy, serving: Policy, *, named: bool) -> None:
    """A replica has started with a policy, `named` by the operator or else the shipped one.

    Starting as before changes nothing. A newly named policy is a promotion; and where the last starting
    policy still serves, a new one takes its place. An empty store is told what the replica is `serving`.
    """

    def edit(releases: Releases) -> None:
        if not releases.history:
            releases.history = list(dict.fromkeys([start.version, serving.version]))
        elif releases.start is None and not named:
            pass
        elif start.version != releases.start and (
            named or (releases.serving == releases.start and not releases.held)
        ):
            releases.serve(start.version)
        releases.start = start.version

    if not read(store).history and serving is not start:
        add(store, serving, Version(serving.version, "serve"))
    add(store, start, Version(start.version, "serve"))
    change(store, edit)


def promote(store: Store, wanted: str, share: float = 1.0) -> Releases:
    """Give a version all the traffic, or a share of it as the candidate. This lifts a rollback."""
    if not 0 < share <= 1:
        raise InputError(f"The share is {share}, and must be above 0 and at most 1.", "share")

    def edit(releases: Releases) -> None:
        if (version := releases.find(wanted)) is None:
            raise InputError(
                f"There is no policy version {wanted!r}. See `thinkrate policy list`.", "version"
            )
        load(store, version.name)
        if share == 1:
            releases.serve(version.name)
        elif releases.serving in (None, version.name):
            raise InputError(f"No other version serves, for {version.name} to share traffic with.", "share")
        else:
            releases.candidate, releases.share, releases.held = version.name, share, False

    return change(store, edit)


def rollback(store: Store) -> Releases:
    """End the candidate's trial, or else return to the version that served before."""

    def edit(releases: Releases) -> None:
        if releases.candidate is None and len(releases.history) < 2:
            raise InputError("There is no earlier version to roll back to.")
        undone = releases.candidate or releases.history.pop()
        load(store, releases.history[-1])
        releases.candidate, releases.share, releases.held = None, 0.0, True
        if version := releases.find(undone):
            version.rolled_back = True

    return change(store, edit)


def resume(store: Store) -> Releases:
    """Lift a rollback, so that the learner may promote again."""

    def edit(releases: Releases) -> None:
        releases.held = False

    return change(store, edit)


def _blob(name: str) -> str:
    return f"policy:{name}"
