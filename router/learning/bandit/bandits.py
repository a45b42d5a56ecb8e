"""The bandit of each policy version, as a snapshot that follows the store."""

import logging
import math
import threading
import time
from collections.abc import Mapping

from thinkrate.estimators.errors import InputError
from thinkrate.policies.bandit.arms import DEFAULT_ARMS, arms_from
from thinkrate.policies.bandit.selection import EXPLORE, Bandit
from thinkrate.policies.bandit.state import expired
from thinkrate.policies.policy import Policy
from thinkrate.router.learning.bandit.updates import stamp_field, state_name
from thinkrate.router.learning.versions import releases
from thinkrate.router.outcomes.store import Store

log = logging.getLogger(__name__)

LOADED = 6
"""How many versions are held in memory."""
NUMBERS_A_SECOND = 2000
"""How fast states are read, so that a large one is read less often and takes no more of the CPU."""


class Bandits:
    """Every method but `hold` and `unchanged` may block on the store."""

    def __init__(self, store: Store, arms: list[str], explore: float = EXPLORE) -> None:
        self._store, self._explore = store, explore
        self.arms = arms_from(arms or DEFAULT_ARMS)
        self._loaded: dict[str, Bandit] = {}
        self._stamps: dict[str, float | None] = {}
        self._next_reads: dict[str, float] = {}
        self._lock = threading.RLock()

    def hold(self, policy: Policy) -> Bandit:
        """A bandit that knows nothing yet."""
        self._loaded[policy.version] = bandit = Bandit(policy, self.arms, {}, self._explore)
        self._stamps.pop(policy.version, None)
        return bandit

    def unchanged(self, version: str, progress: Mapping[str, float]) -> Bandit | None:
        """Its snapshot, if the store has nothing newer."""
        fresh = self._stamps.get(version, math.nan) == progress.get(stamp_field(version))
        return self._loaded.get(version) if fresh else None

    def current(self, version: str, progress: Mapping[str, float]) -> Bandit:
        """Raises `InputError` if the version's policy or state cannot be used."""
        with self._lock:
            bandit = self._loaded.pop(version, None) or self.hold(releases.load(self._store, version))
            self._loaded[version] = bandit
            stamp = progress.get(stamp_field(version))
            now = time.monotonic()
            if version not in self._stamps or (
                stamp != self._stamps[version] and now >= self._next_reads[version]
            ):
                state = self._store.state(state_name(version))
                self._next_reads[version] = now + len(state) / NUMBERS_A_SECOND
                if old := expired(state):
                    self._store.forget(state_name(version), old)
                self._loaded[version] = bandit = bandit.updated(state)
                self._stamps[version] = stamp
            for unused in list(self._loaded)[:-LOADED]:
                del self._loaded[unused]
            return bandit

    def find(self, version: str) -> Bandit | None:
        """A recent snapshot, which is enough to tell where an update is filed."""
        if version in self._stamps and (bandit := self._loaded.get(version)):
            return bandit
        try:
            return self.current(version, {})
        except InputError as error:
            log.debug("Nothing is learned for %s: %s", version, error)
            return None
