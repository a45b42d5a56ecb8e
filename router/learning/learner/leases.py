"""Work that only one process at a time may do, among all that share a store."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from thinkrate.router.outcomes.store import Store, StoreError

SECONDS = 12.0
"""How long the lease of a process that has died still stands."""
POLL_SECONDS = 0.2


def leased(value: str | None) -> bool:
    """Whether a lease's stored value says that it is held."""
    return value is not None and float(value.split()[0]) > time.time()


@contextmanager
def lease(store: Store, name: str) -> Iterator[None]:
    """Wait for the lease, and keep it renewed."""
    owner, done = secrets.token_hex(8), threading.Event()

    def take(until: float) -> bool:
        old = store.values().get(name)
        mine = old is not None and old.endswith(owner)
        return (mine or not leased(old)) and store.swap_value(name, old, f"{until} {owner}")

    def renew() -> None:
        while not done.wait(SECONDS / 4):
            with suppress(StoreError):
                take(time.time() + SECONDS)

    while not take(time.time() + SECONDS):
        time.sleep(POLL_SECONDS)
    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield
    finally:
        done.set()
        renewing.join()
        with suppress(StoreError):
            take(0)
