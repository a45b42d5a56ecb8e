"""The bandit's arms: whole strategies, each named by the text that describes it."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.errors import InputError
from thinkrate.policies.auto.outcome import Depth
from thinkrate.policies.auto.targets import UnderCeiling
from thinkrate.policies.catalog import strategy_from
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.policies.episode import Strategy
from thinkrate.policies.policy import DEPTH, Policy
from thinkrate.policies.strategies.first_finish import FirstFinish
from thinkrate.policies.strategies.last_finish import LastFinish
from thinkrate.policies.strategies.race import Race
from thinkrate.policies.strategies.single import Single
from thinkrate.policies.strategies.vote import Vote

AUTO = "auto"
MAX_ARMS = 32
MAX_NAME = 200
DEFAULT_ARMS = (AUTO, "auto:times=0.25", "auto:times=4")
_PLAIN = (Single, FirstFinish, LastFinish, Race, Vote)
_NAME = re.compile(r"\w+(:\w+=[\w.+-]+(,\w+=[\w.+-]+)*)?", re.ASCII)


class Arm(Struct, frozen=True):
    """Either `auto` at `times` the asked price, or a `fixed` strategy."""

    name: str
    times: float = 1.0
    fixed: Strategy | None = None

    def strategy(self, policy: Policy, weights: CostWeights, samples: int = DEPTH) -> Strategy:
        return self.fixed or policy.auto(self.weights(weights), samples)

    def served(self, policy: Policy, weights: CostWeights, samples: int) -> Strategy:
        """Under an effort's ceiling, a fixed strategy runs when its task can afford it, and `auto` if not."""
        if (fixed := self.fixed) is None or weights.ceiling is None:
            return self.strategy(policy, weights, samples)

        def voter(marked_up: CostWeights, depth: Depth) -> Strategy:
            if self.samples <= depth.most():
                return fixed
            return policy.auto(replace(marked_up, ceiling=None), depth.most())

        return UnderCeiling(voter, weights, weights.ceiling, samples)

    def weights(self, asked: CostWeights) -> CostWeights:
        return asked.times(self.times)

    @property
    def replayable(self) -> bool:
        """Whether plain samples are all that it needs."""
        return all(type(each) in _PLAIN for each in _nested(self.fixed))

    @property
    def samples(self) -> int:
        """The lowest cap on samples that it is certain to keep."""
        return math.prod(getattr(each, "samples", 1) for each in _nested(self.fixed))


def arms_from(names: Sequence[str] = DEFAULT_ARMS) -> tuple[Arm, ...]:
    """Read names such as `auto:times=2` or `race:lead=2,samples=8`. `auto` is always the first arm."""
    distinct = dict.fromkeys([AUTO, *names])
    if len(distinct) > MAX_ARMS:
        raise InputError(
            f"{len(distinct)} arms are too many to learn about: list at most {MAX_ARMS}.", "arms"
        )
    return tuple(map(_arm, distinct))


def arm_options(name: str) -> dict[str, Any]:
    """An arm's name as a request's `thinkrate` object would say it."""
    if len(name) > MAX_NAME or not _NAME.fullmatch(name):
        raise InputError(
            f"Cannot read the arm {name[:MAX_NAME]!r}. Write it like race:lead=2,samples=8.", "arms"
        )
    kind, _, listed = name.partition(":")
    return {key: _value(text) for key, text in re.findall(r"(\w+)=([^,]+)", listed)} | {"strategy": kind}


def _arm(name: str) -> Arm:
    parameters = arm_options(name)
    if parameters["strategy"] != AUTO:
        return Arm(name, fixed=strategy_from(parameters))
    del parameters["strategy"]
    times = parameters.pop("times", 1)
    if parameters or type(times) not in (int, float) or not 1 / 64 <= times <= 64:
        raise InputError(
            f"Cannot read the arm {name!r}: auto takes only `times`, from 1/64 to 64.",
            "arms",
        )
    return Arm(name, float(times))


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _nested(strategy: Strategy | None) -> Iterator[Strategy]:
    while strategy is not None:
        yield strategy
        strategy = getattr(strategy, "of", None)
