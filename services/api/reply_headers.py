"""The parts of a receipt that also go in a reply's headers."""

import re
from functools import lru_cache
from urllib.parse import quote

from thinkrate.router.run import Run

UNSAFE = re.compile(r"^ | \Z|[^ -$&-~]")
"""All but printable ASCII, `%` itself, and a space at either end."""


def headers_of(run: Run) -> list[tuple[bytes, bytes]]:
    headers = [(b"x-thinkrate-task", _encoded(run.query.fingerprint))]
    if (tier := run.tier or _certain_tier(run)) is not None:
        headers.append((b"x-thinkrate-tier", _encoded(tier)))
    return headers


def _certain_tier(run: Run) -> str | None:
    """Of a stream that starts before its run has ended: the tier that no other can now replace."""
    tiers, route = run.query.tiers, run.plan.route
    if not tiers or (run.query.request.n or 1) > 1:
        return None
    for call in run.ledger.calls:
        if call.relayed:
            return tiers[call.spec.tier].name
    if route is not None and route.controller.arm is None and not route.controller.stand_ins:
        return tiers[-1].name
    return None


@lru_cache(maxsize=1024)
def _encoded(name: str) -> bytes:
    return UNSAFE.sub(lambda found: quote(found[0], safe=""), name).encode()
