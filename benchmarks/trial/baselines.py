"""Fixed rules on the same deals as the router's, with perfect reading of answers and no logprobs."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import product
from statistics import fmean
from typing import NamedTuple

from benchmarks.workload import Sample, Workload

VOTE_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 40)
VOTE_LEADS = (2, 3, 4)
TIER_COUNTS = (0, 1, 2, 3, 5)
TIER_LEADS = (2, 3, 5)


class Score(NamedTuple):
    cost: float
    accuracy: float


class Rule(NamedTuple):
    counts: tuple[int, ...]
    """The most samples to draw from each tier, cheapest first."""
    lead: int | None
    """It stops when one model's best answer is this far ahead, or when this many of a cascade's agree."""


def mean(scores: Iterable[Score]) -> Score:
    return Score(*map(fmean, zip(*scores, strict=True)))


def alone(workload: Workload, tier: str) -> Rule:
    return Rule(tuple(int(each == tier) for each in workload.tiers), None)


def rules_for(workload: Workload) -> Iterator[Rule]:
    depths = [workload.depth(tier) for tier in workload.tiers]
    if not workload.is_cascade:
        for size in sorted({min(size, depths[0]) for size in VOTE_SIZES}):
            yield Rule((size,), None)
            yield from (Rule((size,), lead) for lead in VOTE_LEADS if lead <= size)
        return
    yield from (alone(workload, tier) for tier in workload.tiers)
    for counts in product(*([count for count in TIER_COUNTS if count <= depth] for depth in depths)):
        yield from (Rule(counts, lead) for lead in TIER_LEADS if lead <= sum(counts))


def score(workload: Workload, rules: Iterable[Rule], passes: int = 1) -> dict[Rule, Score]:
    """Each rule's means for a question."""
    deals = [
        [question.deal(tier, turn) for tier in workload.tiers]
        for question in workload.questions
        for turn in range(passes)
    ]
    return {rule: mean(_follow(workload, rule, deal) for deal in deals) for rule in rules}


def cheapest(scores: Iterable[Score], accuracy: float) -> float | None:
    """The least that a rule, or a random mix of two, pays for this accuracy."""
    scores = list(scores)
    enough = [each for each in scores if each.accuracy >= accuracy]
    short = [each for each in scores if each.accuracy < accuracy]
    costs = [each.cost for each in enough]
    for high, low in product(enough, short):
        share = (accuracy - low.accuracy) / (high.accuracy - low.accuracy)
        costs.append(share * high.cost + (1 - share) * low.cost)
    return min(costs, default=None)


def _follow(workload: Workload, rule: Rule, deal: list[list[Sample]]) -> Score:
    offered = [sample for own, count in zip(deal, rule.counts, strict=True) for sample in own[:count]]
    votes: Counter[object] = Counter()
    last_vote, cost = {}, 0.0
    for sample in offered:
        cost += workload.cost(sample)
        if sample.key is None:
            continue
        votes[sample.key] += 1
        last_vote[sample.key] = sample
        rival = max((count for key, count in votes.items() if key != sample.key), default=0)
        if rule.lead and votes[sample.key] - (0 if workload.is_cascade else rival) >= rule.lead:
            return Score(cost, sample.right)
    if not votes:
        return Score(cost, offered[-1].right)
    tiers = list(workload.tiers)
    winner = max(votes, key=lambda key: (tiers.index(last_vote[key].model), votes[key]))
    return Score(cost, last_vote[winner].right)
