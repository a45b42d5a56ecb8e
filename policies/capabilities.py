"""What the engine and the operator's scorers let a strategy do with one query."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

Feature = Literal["continuation", "stop_reason", "logprobs", "logit_bias", "thinking_switch"]

LOGPROB, JUDGE = "logprob", "judge"
"""The scorers that need no set-up: the mean log-probability, and the served model as its own judge."""
JUDGE_TOKENS = 1024


class ScorerInfo(Struct, frozen=True):
    """What a strategy may know of a scorer."""

    tokens: int = 0
    """The most that it generates for one score."""
    stepwise: bool = False
    """Whether it is made for unfinished solutions."""


BUILT_IN = {LOGPROB: ScorerInfo(), JUDGE: ScorerInfo(JUDGE_TOKENS)}


class Capabilities(Struct, frozen=True):
    lacks: Mapping[Feature, str] = {}
    """Each feature that is missing, and why."""
    scorers: Mapping[str, ScorerInfo] | None = None
    """The operator's scorers. None in replay, where no name is unknown."""
    runs: frozenset[str] = frozenset()
    """In replay, the arms that have a recorded run."""

    def scorer_info(self, name: str) -> ScorerInfo | None:
        if self.scorers is None:
            return BUILT_IN.get(name, ScorerInfo())
        return self.scorers.get(name) or BUILT_IN.get(name)

    def scorer(self, *, stepwise: bool = False, otherwise: str = LOGPROB) -> str:
        """The scorer of a request that names none: the operator's first that suits, if there is one."""
        for name, scorer_info in (self.scorers or {}).items():
            if scorer_info.stepwise or not stepwise:
                return name
        return JUDGE if "logprobs" in self.lacks else otherwise
