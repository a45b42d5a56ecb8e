"""A trained policy: data from which `auto` is made at any cost weights."""

import hashlib
from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from thinkrate.estimators.difficulty.confidence import UNTRAINED, Calibrator, Votes, relative_length
from thinkrate.estimators.difficulty.predictor import Predictor
from thinkrate.estimators.difficulty.signals import LOGPROB_SIGNALS, TEXT_SIGNALS
from thinkrate.estimators.tiers.predictor import TierPredictor
from thinkrate.policies.auto.fallback import Fallback, Measured
from thinkrate.policies.auto.first_answer import FirstAnswer
from thinkrate.policies.auto.outcome import Depth, counted_difficulty
from thinkrate.policies.auto.recorded_arms import RecordedArm
from thinkrate.policies.auto.strategy import Auto, state_after
from thinkrate.policies.auto.targets import MatchVote, UnderCeiling
from thinkrate.policies.auto.until_sure import UntilSure
from thinkrate.policies.calls import Call
from thinkrate.policies.card import Card
from thinkrate.policies.cascade.trust import Trust
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.policies.episode import Confidence, QueryContext, Strategy
from thinkrate.policies.strategies.race import Race

DEPTH = 40
"""Samples in the deepest vote."""
ONE_SAMPLE = CostWeights(0.25)
"""A price at which a second sample is bought only if the first gave no answer."""


def fitted_name(caller: str, model: str, task: str, lineup: str) -> str:
    return msgspec.json.encode([caller, model, task, lineup]).decode()


class Policy(Struct, frozen=True, kw_only=True):
    version: str
    efforts: dict[str, CostWeights]
    sweep: list[CostWeights] = field(name="knobs")
    """The positions that an evaluation sweeps."""
    predictor: Predictor | None = None
    """None where training could not show it to be better than the `races`."""
    races: list[Measured]
    arms: list[RecordedArm] = []
    disagreement: float
    """How often one sample differed from the deep vote in training."""
    agreement: Calibrator = UNTRAINED
    """The chance that a vote's answer would survive a deep vote."""
    labels: Calibrator | None = None
    """The chance that it is right, on the models and the traffic of the training labels."""
    card: Card
    cascades: dict[str, Trust] = {}
    """What recordings of a cascade showed, by task. A task's own traffic is weighed beside it."""
    fitted: dict[str, TierPredictor] = {}
    """The tasks' predictors as they had been fitted online when this version was made, by `fitted_name`."""

    @property
    def signals(self) -> frozenset[str]:
        """Which of a sample's "text" and "logprobs" the policy reads."""
        read = {signal.name for signal in self.predictor.reading.signals} if self.predictor else set()
        sources = {"text": TEXT_SIGNALS, "logprobs": LOGPROB_SIGNALS}
        return frozenset(source for source, names in sources.items() if read.intersection(names))

    def auto(self, weights: CostWeights, samples: int = DEPTH) -> Strategy:
        if weights.ceiling is None:
            return self._voter(weights, Depth(samples))
        return UnderCeiling(self._voter, weights, weights.ceiling, samples)

    def match(self, size: int, samples: int = DEPTH) -> Strategy:
        """As accurate as a vote of `size`. A vote of two is no better than its first answer."""
        if size > 2:
            return MatchVote(self._voter, size, samples)
        return Race(lead=1, samples=min(size, samples), spare=0)

    def vote(
        self, weights: CostWeights, samples: int, match: int | None, min_confidence: float | None
    ) -> Strategy:
        """What `auto` runs on one model: at these weights, or to `match` a vote of so many."""
        strategy = self.auto(weights, samples) if match is None else self.match(match, samples)
        return UntilSure(strategy, self.confidence, min_confidence, samples) if min_confidence else strategy

    def confidence(self, context: QueryContext, calls: Sequence[Call], chosen: Call) -> Confidence:
        """Of the answer of `chosen`, given all the finished samples."""
        calls = [call for call in calls if not call.copied]
        votes = Votes.of([call.group for call in calls], chosen.group)
        length = relative_length([call.tokens for call in calls], context.typical)
        labels = self.labels if self.card.covers(context.tiers[-1].model) else None
        value = (labels or self.agreement)(votes, length, context.disagreement)
        if context.stats and (rated := context.stats.rated_chance(votes, value)) is not None:
            return Confidence(rated, "labels")
        return Confidence(value, "agreement" if labels is None else "labels")

    def difficulty(self, context: QueryContext, calls: Sequence[Call] = ()) -> float:
        """The chance that one sample differs from a deep vote: before any token, or given these samples."""
        if self.predictor is None:
            return counted_difficulty(calls, self.disagreement)
        voted = any(call.group is not None for call in calls)
        state = state_after(calls if voted else (), self.predictor.reading, context)
        return self.predictor.predict([state.row(())])[0].difficulty

    def weights_for(self, samples: float) -> CostWeights:
        """The price that spends this many typical samples' tokens on the mean query, the wait unpriced."""
        curve = sorted(
            (position.result.tokens, -position.weights.price)
            for position in self.card.curve
            if position.weights == CostWeights(position.weights.price)
        )
        within = [-price for tokens, price in curve if tokens <= samples]
        if not within:
            return ONE_SAMPLE
        if self.predictor is None:  # Races spend in steps, so a price between two may buy the dearer.
            return CostWeights(within[-1])
        tokens, prices = np.array(curve).T
        return CostWeights(float(np.exp(np.interp(samples, tokens, np.log(-prices)))))

    def _voter(self, weights: CostWeights, depth: Depth) -> Strategy:
        if weights.ceiling is not None and weights.ceiling < 2:
            return FirstAnswer(depth, self.disagreement)
        if self.predictor is None:
            return Fallback(self.races, weights, depth, self.disagreement)
        return Auto(self.predictor, weights, depth)


def versioned(policy: Policy) -> Policy:
    """Named by a hash of what it holds. Sets are sorted, since each process has its own order for them."""
    content = msgspec.to_builtins(replace(policy, version=""), str_keys=True, order="deterministic")
    return replace(policy, version=hashlib.sha256(msgspec.json.encode(content)).hexdigest()[:12])
