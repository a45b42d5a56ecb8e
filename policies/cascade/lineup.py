"""The models whose replies a task's evidence is of."""

from collections.abc import Sequence
from functools import cached_property
from hashlib import blake2b

import msgspec
from msgspec import Struct

from thinkrate.estimators.records import Tier

SLOTS = 4
"""With fewer tiers than this, the cheapest is sampled again where that gives another opinion."""


class Lineup(Struct, frozen=True, dict=True, omit_defaults=True):
    tiers: Sequence[Tier]
    slots: Sequence[int]
    """The tier of each call of an audit. The last is the reference."""
    match: int | None = None
    """The size of the vote that the reference stands for."""
    check: str | None = None
    """The scorer that a cheap reply must pass."""

    @classmethod
    def of(
        cls, tiers: Sequence[Tier], *, resample: bool, match: int | None = None, check: str | None = None
    ) -> "Lineup":
        slots = list(range(len(tiers)))
        models = [slot for slot in slots[:-1] if not tiers[slot].student]
        if resample and models:
            slots = sorted(slots + models[:1] * (SLOTS - len(slots)))
        return cls(tiers, slots, match, check)

    @cached_property
    def key(self) -> str:
        """Names and prices may change without changing any answer, so they are no part of it."""
        models = [(tier.model, tier.fields, tier.drop) for tier in self.tiers]
        described = msgspec.json.encode([models, self.slots, self.match, self.check], order="sorted")
        return blake2b(described, digest_size=6).hexdigest()

    def names(self, slots: Sequence[int]) -> list[str]:
        return list(dict.fromkeys(self.tiers[self.slots[slot]].name for slot in slots))
