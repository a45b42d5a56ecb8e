"""BARGAIN, which takes a cheap model's answer where its logprob is high enough.

It finds its threshold on a batch, by asking the reference about a sample of it. As in a trial with `--learn`,
it does that on one half for nothing, and the threshold then serves the other. Where no logprob was recorded,
it can only take a share of the answers at random.
"""

import math
from random import Random
from typing import NamedTuple

from benchmarks.trial.baselines import Score, mean
from benchmarks.workload import Question, Sample, Workload

TARGET = 0.95
"""The share of answers that must be the reference's."""
TARGETS = [percent / 100 for percent in (80, 85, *range(88, 100))]
SEEDS = 10
TIE_BREAK = 1e-9
"""Less than a recorded logprob's last digit."""


class Pair(NamedTuple):
    cheap: Sample
    dear: Sample
    confidence: float


def scores(workload: Workload) -> tuple[Score, list[Score]]:
    """At the usual target, with the cheap tier that then saves most; and at every target, with every tier."""
    found = {
        (tier, target): mean(_whole(workload, tier, target, seed) for seed in range(SEEDS))
        for tier in list(workload.tiers)[:-1]
        for target in TARGETS
    }
    return min(score for (_, target), score in found.items() if target == TARGET), list(found.values())


def _whole(workload: Workload, tier: str, target: float, seed: int) -> Score:
    luck = Random(seed)

    def pair(question: Question) -> Pair:
        cheap = question.deal(tier, 0)[0]
        confidence = (cheap.logprob or 0) + TIE_BREAK * luck.random()
        return Pair(cheap, question.deal(workload.reference, 0)[0], confidence)

    def served(pair: Pair, threshold: float) -> Score:
        if pair.confidence >= threshold:
            return Score(workload.cost(pair.cheap), pair.cheap.right)
        return Score(workload.cost(pair.cheap) + workload.cost(pair.dear), pair.dear.right)

    one, other = ([pair(question) for question in half] for half in workload.halves())
    splits = (_threshold(one, target, seed), other), (_threshold(other, target, seed), one)
    return mean(served(pair, threshold) for threshold, scored in splits for pair in scored)


def _threshold(pairs: list[Pair], target: float, seed: int) -> float:
    """The least confidence at which BARGAIN took the cheap answer."""
    from BARGAIN import BARGAIN_A, Oracle, Proxy

    class RecordedProxy(Proxy):
        def proxy_func(self, number: int) -> tuple[str, float]:
            return str(pairs[number].cheap.key), pairs[number].confidence

    class RecordedOracle(Oracle):
        def oracle_func(self, number: int, proposed: str) -> tuple[bool, str]:
            answer = str(pairs[number].dear.key)
            return proposed == answer, answer

    proxy, oracle = RecordedProxy(verbose=False, max_workers=1), RecordedOracle(verbose=False, max_workers=1)
    bargain = BARGAIN_A(proxy, oracle, target=target, verbose=False, seed=seed)
    _, asked = bargain.process(list(range(len(pairs))), return_oracle_usage=True)
    return min(
        (pair.confidence for pair, dear in zip(pairs, asked, strict=True) if not dear), default=math.inf
    )
