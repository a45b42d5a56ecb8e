"""Which of a model's engines gets a query."""

import hashlib
import math

from thinkrate.router.engines.client import Engine

FULLER, SLACK = 1.5, 8
"""An engine loses a conversation once it has this multiple of the least load, and so many calls more.

Moving costs the conversation's cache, and one vote alone may be eight calls.
"""


def place(engines: list[Engine], affinity: int | None) -> Engine:
    """The least loaded; or for an affinity, the first in its own order that is not much fuller than that.

    The order is by rendezvous hashing. Every replica of the router finds the same one, and an engine that
    leaves moves only its own conversations.
    """
    known = {engine: engine.load.capacity or 0 for engine in engines}
    unknown = 2 * max(known.values()) or 1
    sizes = {engine: size or unknown for engine, size in known.items()}
    loads = {engine: (engine.calls + engine.promised + 1) / sizes[engine] for engine in engines}
    emptiest = min(engines, key=loads.__getitem__)
    if affinity is None:
        return emptiest

    def much_fuller(engine: Engine) -> bool:
        if _is_full(engine) and not _is_full(emptiest):
            return True
        return loads[engine] > FULLER * loads[emptiest] + SLACK / sizes[engine]

    def rank(engine: Engine) -> bytes:
        return hashlib.blake2b(f"{affinity} {engine.name}".encode(), digest_size=8).digest()

    return max((engine for engine in engines if not much_fuller(engine)), key=rank)


def _is_full(engine: Engine) -> bool:
    return engine.calls + engine.promised >= (engine.load.full or math.inf)
