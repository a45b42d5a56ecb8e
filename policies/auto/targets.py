"""Hold a task's mean spend to a target, by its prices: under an effort's ceiling, or to match a vote."""

import math
from collections.abc import Callable

from msgspec import Struct

from thinkrate.policies.auto.outcome import Depth
from thinkrate.policies.cost_weights import CostWeights, Spend
from thinkrate.policies.episode import Episode, Flow, Outcome, Strategy
from thinkrate.policies.task_stats import SpendAccount, TaskStats

HEADROOM = 0.06
"""Samples below its ceiling at which an effort aims."""
SAVINGS = 5
"""Samples of credit for each one by which a query may pass the ceiling."""
MOST_MARKUP = 4.0
MATCH_PRICE, MATCH_SIZE = 0.0043, 8
"""The highest price at which `auto` is as accurate as a vote of this size."""
STEEPENING, STEEPEST = 1.2, 1.6
"""The price falls as a power of the size: 1, plus this times the task's disagreement, up to that.

A hard task has more close questions, so the same share of them lost would be more points.
"""
MATCH_WAIT = 0.05
"""The wait's share of that price. It starts at once the samples that will surely be needed, and no more."""
MATCH_SPEND = 1.55
"""Times the log of N, the samples that a match may spend on a margin of safety."""
MARGIN = 2.5
"""The most by which that margin lowers the price."""
LOW_RISK = 0.01
"""The `TaskStats.risk` at which no margin is needed."""
MATCH_DEPTH = 3
"""Times N, the deepest that a match goes. What it gains there pays for stopping early elsewhere."""

Voter = Callable[[CostWeights, Depth], Strategy]
_NEW_TASK, _NEW_ACCOUNT = TaskStats(), SpendAccount()


class UnderCeiling(Struct, frozen=True):
    """The one place where an effort's ceiling is kept.

    The task's prices rise until its mean query fits. Meanwhile a query may pass the ceiling only on what
    earlier ones saved, and a task in debt takes a sample fewer until it has paid.
    """

    voter: Voter
    weights: CostWeights
    ceiling: float
    samples: int

    def run(self, episode: Episode) -> Flow:
        whole = round(self.ceiling)
        account = (episode.context.stats or _NEW_TASK).accounts.get(name := f"ceiling:{whole}", _NEW_ACCOUNT)
        markup = min(max(account.markup, 0), MOST_MARKUP)
        depth = Depth(self.samples, max(whole + int(account.credit / SAVINGS), whole - 1, 1))
        outcome = yield from self.voter(self.weights.times(math.exp(markup)), depth).run(episode)
        return _charged(episode, outcome, name, self.ceiling - HEADROOM, markup)


class MatchVote(Struct, frozen=True):
    """The accuracy of a vote of `size`, for fewer tokens.

    Both lose accuracy only on close questions, so one price matches one size of vote on any model, nearly.
    A task that is cheap at that price buys a margin of safety, until audits or feedback show it needs none.
    """

    voter: Voter
    size: int
    samples: int

    def run(self, episode: Episode) -> Flow:
        stats = episode.context.stats or _NEW_TASK
        account = stats.accounts.get(name := f"vote:{self.size}", _NEW_ACCOUNT)
        margin = min(max(stats.risk / LOW_RISK, 1), MARGIN)
        markup = min(max(account.markup, math.log(MARGIN / margin)), math.log(MARGIN))
        power = min(1 + STEEPENING * stats.disagreement, STEEPEST)
        price = MATCH_PRICE * (MATCH_SIZE / self.size) ** power * math.exp(markup) / MARGIN
        depth = Depth(min(self.samples, MATCH_DEPTH * self.size))
        outcome = yield from self.voter(CostWeights(price, MATCH_WAIT * price), depth).run(episode)
        return _charged(episode, outcome, name, MATCH_SPEND * math.log(self.size), markup)


def _charged(episode: Episode, outcome: Outcome, account: str, target: float, markup: float) -> Outcome:
    while episode.running:
        episode.cancel(episode.running[-1])
    context = episode.context
    made = [call for call in episode.settled if call.state in ("finished", "cut", "cancelled")]
    if whole := [call.tokens for call in made if call.state != "cancelled"]:
        length = sum(whole) / len(whole)
        tokens = sum(
            call.tokens if context.cancel_saves or call.state != "cancelled" else max(call.tokens, length)
            for call in made
        )
        outcome.spend = Spend(account, target, markup, len(made), tokens, length, context.start_cost)
    return outcome
