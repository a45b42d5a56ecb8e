"""What one request shows of its task. It holds no text."""

import zlib
from collections.abc import Sequence

from msgspec import Struct

from thinkrate.estimators.records import Tier
from thinkrate.policies.calls import State
from thinkrate.policies.cost_weights import Spend


class ObservedCall(Struct, frozen=True, gc=False):
    tier: int
    """From 0, the cheapest."""
    group: int | None
    """Shared by the finished calls whose answers are equal."""
    tokens: int
    prompt_tokens: int
    end: State
    start: int
    abstains: bool = False


class Observation(Struct, frozen=True, kw_only=True):
    calls: Sequence[ObservedCall]
    """The whole samples, in the order they started."""
    chosen: int | None
    """The place among them of the one that was returned."""
    tiers: Sequence[Tier]
    features: Sequence[float] = ()
    id: int = 0
    """A hash of the request's id, which later feedback on it has too."""
    question: int = 0
    """A hash of the prompt, so that a repeat is not taken for fresh evidence. Feedback comes with 0."""
    comparable: bool = True
    """Whether it was routed as a query whose answers can be compared."""
    expected: bool = True
    """Whether the request itself suggested that, whatever its task's history said."""
    audit: bool = False
    """Whether the calls were made after the reply, at the operator's cost."""
    spend: Spend | None = None
    """As in its `Outcome`."""


def request_hash(request_id: str) -> int:
    return zlib.crc32(request_id.encode())
