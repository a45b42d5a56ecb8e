"""One task's predictor: after each reply, the risk that stopping would not give the reference's answer."""

from collections.abc import Hashable, Mapping, Sequence
from math import exp, log, log1p
from operator import mul

from msgspec import Struct

from thinkrate.estimators.tiers.rows import BAD, UNREAD, RowCall, pattern_of

SUREST = 1e-7
"""Logprobs nearer to 0 than this are rounding."""

Replies = Mapping[int, tuple[Hashable, RowCall]]
"""By slot, in the order called: each reply's mark, which is `BAD` unless it is usable, and its signals."""


class Probe(Struct, frozen=True):
    """What the replies so far show."""

    pattern: str
    slot: int | None
    """The one to return on stopping, if any is usable."""
    features: dict[str, float]


class RiskModel(Struct, frozen=True, array_like=True):
    """A logistic model of the risk, once one set of slots has been called."""

    intercept: float
    prompt_weights: list[float]
    weights: dict[str, float]
    patterns: frozenset[str]
    """Those that it was fitted on."""


class TierPredictor(Struct, frozen=True):
    models: dict[str, RiskModel]
    """By the slots called. Before any, the risk is that some cheap tier's answer will not do."""

    def risk(self, called: Sequence[int], prompt: Sequence[float], probe: Probe) -> float:
        """It is 1 in a state that no row showed."""
        model = self.models.get(name_of(called))
        if model is None or probe.pattern not in model.patterns:
            return 1.0
        score = model.intercept + sum(map(mul, model.prompt_weights, prompt))
        score += sum(model.weights.get(name, 0.0) * value for name, value in probe.features.items())
        return 1 / (1 + exp(-max(score, -30.0)))


def name_of(called: Sequence[int]) -> str:
    return "".join(map(str, called))


def probe_of(replies: Replies, kind: str) -> Probe:
    """The answer to return is the commonest, and of equals the dearest tier's."""
    pattern = pattern_of(mark for mark, _ in replies.values())
    votes = {
        slot: 1 if mark == UNREAD else pattern.count(mark)
        for slot, mark in zip(replies, pattern, strict=True)
        if mark != BAD
    }
    chosen = max(votes, key=lambda slot: (votes[slot], slot), default=None)
    features = {f"pattern {pattern}": 1.0, f"kind {kind}": 1.0}
    for slot, (mark, call) in replies.items():
        features[f"length {slot}"] = log1p(call.tokens)
        if chosen is not None and call.logprob is not None:
            side = "for" if mark == replies[chosen][0] else "against"
            features[f"doubt {slot} {side}"] = log(SUREST - min(call.logprob, 0.0))
            features[f"scored {slot} {side}"] = 1.0
    if chosen is not None:
        features |= {f"answer {label}": 1.0 for label in replies[chosen][1].labels}
    return Probe(pattern, chosen, features)
