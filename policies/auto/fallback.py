"""What `auto` runs without a predictor: the fixed race that did best at the price."""

from collections.abc import Sequence

from msgspec import Struct

from thinkrate.policies.auto.rules import depth_allowed
from thinkrate.policies.auto.strategy import plainest, strategy_name
from thinkrate.policies.cost_weights import CostWeights, Metrics
from thinkrate.policies.episode import Episode, Flow, QueryContext
from thinkrate.policies.strategies.race import Race


class Measured(Struct, frozen=True):
    """A fixed race's parameters, and what it gave in training."""

    lead: int
    samples: int
    spare: int
    result: Metrics


def best_race(
    races: Sequence[Measured], weights: CostWeights, context: QueryContext, samples: int
) -> Measured:
    most = min(samples, depth_allowed(weights, context, agreed=False))
    opening = depth_allowed(weights, context, agreed=True)
    priced = CostWeights(
        weights.price * (1 + context.start_cost / context.typical) if context.typical else weights.price,
        weights.wait_price,
    )
    return max(
        (
            r
            for r in races
            if r.samples <= most and r.lead + r.spare <= opening and (context.cancel_saves or not r.spare)
        ),
        key=lambda race: race.result.worth(priced),
    )


class Fallback(Struct, frozen=True):
    races: Sequence[Measured]
    weights: CostWeights
    samples: int
    difficulty: float

    def run(self, episode: Episode) -> Flow:
        best = best_race(self.races, self.weights, episode.context, self.samples)
        episode.note(f"Racing to a lead of {best.lead} within {best.samples} samples: best at this price.")
        outcome = yield from Race(
            lead=best.lead, samples=best.samples + episode.started, spare=best.spare
        ).run(episode)
        if (leader := episode.tally.leader) is not None and leader.group is not None:
            outcome.call = plainest(episode, leader.group)
        votes = episode.tally.votes.values()
        outcome.strategy = strategy_name(episode)
        outcome.difficulty = 1 - (max(votes, default=0) + 1 - self.difficulty) / (sum(votes) + 1)
        return outcome
