"""Make up tasks, from very easy to very hard, so that training sees what a task's history says of a query."""

import math
from collections import defaultdict
from collections.abc import Sequence
from random import Random
from statistics import fmean

from msgspec.structs import replace

from thinkrate.estimators.difficulty.features import pair_disagreement
from thinkrate.policies.episode import QueryContext
from thinkrate.router.replay.datasets import Question

TILTS = (-1.5, -0.6, 0.0, 0.0, 0.5, 1.0)
"""A task draws each question in proportion to this power of its disagreement."""
EASIEST = 0.03
NOISE = 0.2
"""In the log of the disagreement, which a router can only estimate."""


def task_contexts(questions: Sequence[Question], each: int, random: Random) -> list[list[QueryContext]]:
    """For each question, the contexts that tasks drew it in: about `each` of them, on average."""
    pools: defaultdict[tuple[str, str | None], list[int]] = defaultdict(list)
    for number, question in enumerate(questions):
        pools[question.model, None].append(number)
        pools[question.model, question.dataset].append(number)
    lengths = [max(1.0, fmean(sample.tokens for sample in q.record.samples)) for q in questions]
    differing = [pair_disagreement(question.groups) or 0.0 for question in questions]
    contexts: list[list[QueryContext]] = [[] for _ in questions]
    for pool in pools.values():
        for tilt in TILTS:
            weights = [(differing[number] + EASIEST) ** tilt for number in pool]
            typical, disagreement = (fmean([own[n] for n in pool], weights) for own in (lengths, differing))
            for number in random.choices(pool, weights, k=math.ceil(len(pool) * each / (2 * len(TILTS)))):
                estimate = disagreement * math.exp(random.gauss(0, NOISE))
                contexts[number].append(
                    replace(questions[number].context, typical=typical, disagreement=estimate)
                )
    return contexts
