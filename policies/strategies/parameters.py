"""What strategies' parameters share."""

from typing import Annotated

from msgspec import Meta, Struct

from thinkrate.policies.capabilities import Feature

MAX_SAMPLES = 256

Samples = Annotated[int, Meta(ge=1, le=MAX_SAMPLES)]
Tokens = Annotated[int, Meta(ge=1, le=2**20)]
Steps = Annotated[int, Meta(ge=1, le=128)]
Share = Annotated[float, Meta(ge=0, le=1)]
Word = Annotated[str, Meta(min_length=1, max_length=64)]


class Parameters(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A strategy's fields are its parameters, checked when a request or a configuration names it."""

    def needs(self) -> tuple[Feature, ...]:
        """What it needs of the engine, beyond chat completions."""
        return ()
