"""What each arm would have scored on the logged traffic, had it been given all of it."""

import itertools
from bisect import bisect
from collections import Counter, defaultdict
from statistics import fmean

from msgspec import Struct

from thinkrate.estimators.stats.offpolicy import Estimate, LoggedChoices, UnsupportedError, estimate
from thinkrate.policies.bandit.selection import Draw
from thinkrate.router.outcomes.store import Store, scan

BANDS = (0.08, 0.18)
"""The difficulties that divide requests into the groups by which outcomes are predicted."""

Outcomes = list[tuple[Draw, float]]


class Quantity(Struct, frozen=True):
    """On the requests for which an arm could have been drawn."""

    served: float | None
    """The mean as they were served."""
    estimate: Estimate | None
    refusal: str | None = None
    """Why the log cannot support an estimate."""


class ArmEstimate(Struct, frozen=True):
    arm: str
    coverage: float
    """The share of requests for which it could have been drawn. The log says nothing of the others."""
    reward: Quantity
    tokens: Quantity


class ModelEstimates(Struct, frozen=True):
    model: str
    requests: int
    rated: int
    arms: list[ArmEstimate]


def estimates(store: Store, version: str, last: int) -> list[ModelEstimates]:
    """From the requests that a version's bandit drew an arm for, among the `last` that were logged."""
    tokens: defaultdict[str, Outcomes] = defaultdict(list)
    rewards: defaultdict[str, Outcomes] = defaultdict(list)
    for entry in itertools.islice(scan(store), last):
        episode = entry.episode
        if episode and episode.draw and episode.policy == version and episode.chosen is not None:
            model = episode.record.model or ""
            tokens[model].append((episode.draw, episode.completion_tokens))
            if (reward := entry.reward) is not None:
                rewards[model].append((episode.draw, reward))
    return [_of_model(model, rewards[model], tokens[model]) for model in sorted(tokens)]


def _of_model(model: str, rewards: Outcomes, tokens: Outcomes) -> ModelEstimates:
    chances = Counter(arm for draw, _ in tokens for arm in draw.shares)
    arms = [
        ArmEstimate(arm, count / len(tokens), _measure(arm, rewards), _measure(arm, tokens))
        for arm, count in sorted(chances.items())
    ]
    return ModelEstimates(model, len(tokens), len(rewards), arms)


def _measure(arm: str, outcomes: Outcomes) -> Quantity:
    target = {arm: 1.0}
    log = [
        LoggedChoices(d.arm, d.shares, target, each, bisect(BANDS, d.difficulty))
        for d, each in outcomes
        if arm in d.shares
    ]
    if not log:
        return Quantity(None, None, "None of these requests has feedback.")
    served = fmean(row.outcome for row in log)
    try:
        return Quantity(served, estimate(log))
    except UnsupportedError as error:
        return Quantity(served, None, str(error))
