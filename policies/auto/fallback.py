"""What `auto` runs without a predictor: the fixed race that did best at the price."""

from collections.abc import Sequence

from msgspec import Struct

from thinkrate.policies.auto.outcome import Depth, counted_difficulty, outcome_of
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
    priced = CostWeights(
        weights.price * (1 + context.start_cost / context.typical) if context.typical else weights.price,
        weights.wait_price,
    )
    return max(
        (race for race in races if race.samples <= samples and (context.cancel_saves or not race.spare)),
        key=lambda race: race.result.worth(priced),
    )


class Fallback(Struct, frozen=True):
    races: Sequence[Measured]
    weights: CostWeights
    depth: Depth
    difficulty: float

    def run(self, episode: Episode) -> Flow:
        best = best_race(self.races, self.weights, episode.context, self.depth.most())
        episode.note(f"Racing to a lead of {best.lead} within {best.samples} samples: best at this price.")
        raced = yield from Race(lead=best.lead, samples=best.samples, spare=best.spare).run(episode)
        return outcome_of(episode, raced.reason, None, counted_difficulty(episode.settled, self.difficulty))
