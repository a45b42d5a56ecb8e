"""Strategies by name, as requests and configurations give them."""

from collections.abc import Iterator, Mapping
from functools import cache
from math import prod
from typing import Any

import msgspec

from thinkrate.estimators.errors import InputError
from thinkrate.policies.capabilities import BUILT_IN, LOGPROB, Capabilities
from thinkrate.policies.episode import Strategy
from thinkrate.policies.strategies.beam import Beam
from thinkrate.policies.strategies.best_of_n import BestOfN
from thinkrate.policies.strategies.budget_forcing import BudgetForcing
from thinkrate.policies.strategies.dvts import Dvts
from thinkrate.policies.strategies.first_finish import FirstFinish
from thinkrate.policies.strategies.hybrids import CheckedSteps, ForcedRace, VoteRefine
from thinkrate.policies.strategies.last_finish import LastFinish
from thinkrate.policies.strategies.parameters import Parameters
from thinkrate.policies.strategies.race import Race
from thinkrate.policies.strategies.reasoning import Reasoning
from thinkrate.policies.strategies.self_refine import SelfRefine
from thinkrate.policies.strategies.single import Single
from thinkrate.policies.strategies.thought_penalty import ThoughtSwitchPenalty
from thinkrate.policies.strategies.tree_of_thoughts import TreeOfThoughts
from thinkrate.policies.strategies.vote import Vote
from thinkrate.policies.strategies.weighted_vote import WeightedVote

STRATEGIES: dict[str, type[Strategy]] = {
    "single": Single,
    "first_finish": FirstFinish,
    "last_finish": LastFinish,
    "vote": Vote,
    "race": Race,
    "best_of_n": BestOfN,
    "weighted_vote": WeightedVote,
    "beam": Beam,
    "dvts": Dvts,
    "self_refine": SelfRefine,
    "budget_forcing": BudgetForcing,
    "thought_penalty": ThoughtSwitchPenalty,
    "tree_of_thoughts": TreeOfThoughts,
    "reasoning": Reasoning,
    "forced_race": ForcedRace,
    "vote_refine": VoteRefine,
    "checked_steps": CheckedSteps,
}
BUILT_IN_NAMES = frozenset(("auto", *STRATEGIES))
ENTRY_POINTS = "thinkrate.strategies"
MAX_NESTING = 3
MAX_NESTED_SAMPLES = 1024
"""The most that the `samples` of strategies inside one another may multiply to."""


def strategy_from(options: Mapping[str, Any], runs: int = 1) -> Strategy:
    """Build the strategy that `{"strategy": name, **parameters}` describes, for `runs` runs at once."""
    strategy = _build(options, 1)
    total = runs * prod(getattr(part, "samples", 1) for part in _parts(strategy))
    if total > MAX_NESTED_SAMPLES:
        raise InputError(
            f"That multiplies to {total:,} samples, and the most is {MAX_NESTED_SAMPLES:,}.", "samples"
        )
    return strategy


def lacking(strategy: Strategy, capabilities: Capabilities) -> str | None:
    """What the strategy needs that is not available, in words that follow its name."""
    for part in _parts(strategy):
        needs = list(part.needs() if isinstance(part, Parameters) else ())
        scorer = getattr(part, "scorer", None)
        if scorer is not None and capabilities.scorer_info(scorer) is None:
            known = ", ".join([*BUILT_IN, *(capabilities.scorers or ())])
            return f"needs the scorer {scorer!r}, which the operator has not configured. Choose from: {known}"
        if scorer == LOGPROB:
            needs.append("logprobs")
        for feature in needs:
            if feature in capabilities.lacks:
                return f"needs {capabilities.lacks[feature]}"
    return None


@cache
def install_plugins() -> None:
    """Add the strategies that installed packages declare."""
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINTS):
        if entry.name in BUILT_IN_NAMES:
            raise InputError(f"The plugin {entry.value} cannot take the name of the strategy {entry.name!r}.")
        try:
            kind = entry.load()
        except (ImportError, AttributeError) as error:
            raise InputError(f"Cannot load the strategy {entry.name!r} from {entry.value}: {error}") from None
        if not (isinstance(kind, type) and issubclass(kind, Parameters) and issubclass(kind, Strategy)):
            raise InputError(
                f"The plugin {entry.value} must be a subclass of Parameters with a `run` method."
            )
        STRATEGIES[entry.name] = kind


def _build(options: Mapping[str, Any], depth: int) -> Strategy:
    if depth > MAX_NESTING:
        raise InputError(f"Strategies may be nested at most {MAX_NESTING} deep")
    parameters = dict(options)
    name = parameters.pop("strategy", None)
    if not isinstance(name, str) or name not in STRATEGIES:
        install_plugins()
    if not isinstance(name, str) or name not in STRATEGIES:
        known = ", ".join(["auto", *STRATEGIES] if depth == 1 else STRATEGIES)
        raise InputError(f"Unknown strategy {name!r:.80}. Choose from: {known}.", "strategy")
    kind = STRATEGIES[name]
    if "samples" not in kind.__struct_fields__:  # type: ignore[attr-defined]
        parameters.pop("samples", None)  # Only an upper bound, which a strategy with no such field keeps.

    def nested(_: type, value: Any) -> Strategy:
        return _build(value if isinstance(value, dict) else {"strategy": value}, depth + 1)

    try:
        return msgspec.convert(parameters, kind, dec_hook=nested)
    except msgspec.ValidationError as error:
        raise InputError.invalid(error, f"strategy {name!r}") from None


def _parts(strategy: Strategy | None) -> Iterator[Strategy]:
    while strategy is not None:
        yield strategy
        strategy = getattr(strategy, "of", None)
