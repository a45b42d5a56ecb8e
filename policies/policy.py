"""A trained policy: data from which `auto` is made at any position of the cost knob."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct, field

from thinkrate.estimators.difficulty.features import FeatureState
from thinkrate.estimators.difficulty.predictor import Predictor
from thinkrate.estimators.difficulty.signals import LOGPROB_SIGNALS, TEXT_SIGNALS
from thinkrate.policies.auto.fallback import Fallback, Measured
from thinkrate.policies.auto.recorded_arms import ArmOrPlain, RecordedArm
from thinkrate.policies.auto.strategy import Auto
from thinkrate.policies.calls import Call
from thinkrate.policies.card import Card
from thinkrate.policies.cascade.trust import Trust
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.policies.episode import Confidence, QueryContext, Strategy
from thinkrate.policies.strategies.vote import Vote

DEPTH = 40
"""Samples in the deepest vote."""
ONE_SAMPLE = CostWeights(0.25)
"""A price at which a second sample is bought only if the first gave no answer."""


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
    card: Card
    cascades: dict[str, Trust] = {}
    """What recordings of a cascade showed, by task."""

    @property
    def signals(self) -> frozenset[str]:
        """Which of a sample's "text" and "logprobs" the policy reads."""
        read = {signal.name for signal in self.predictor.reading.signals} if self.predictor else set()
        sources = {"text": TEXT_SIGNALS, "logprobs": LOGPROB_SIGNALS}
        return frozenset(source for source, names in sources.items() if read.intersection(names))

    def auto(self, weights: CostWeights, samples: int = DEPTH) -> Strategy:
        plain: Strategy = (
            Fallback(self.races, weights, samples, self.disagreement)
            if self.predictor is None
            else Auto(self.predictor, weights, samples)
        )
        return ArmOrPlain(self.arms, plain, weights, samples) if self.arms else plain

    def vote(
        self, weights: CostWeights, samples: int, match: int | None, min_confidence: float | None
    ) -> Strategy:
        """What `auto` runs on one model: at these weights, or to `match` a vote of so many."""
        return self.auto(weights, samples) if match is None else Vote(samples=min(match, samples))

    def confidence(self, context: QueryContext, calls: Sequence[Call], chosen: Call) -> Confidence:
        """Of the answer of `chosen`, given all the finished samples."""
        votes = sum(call.group == chosen.group for call in calls)
        return Confidence((votes + 1 - self.disagreement) / (len(calls) + 1), "agreement")

    def difficulty(self, context: QueryContext) -> float:
        """The chance, before any token, that one sample differs from a deep vote."""
        if self.predictor is None:
            return self.disagreement
        row = FeatureState(self.predictor.reading, context.features, context.typical).row(())
        return self.predictor.predict([row])[0].difficulty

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
