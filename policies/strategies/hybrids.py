"""Strategies that are put together from the others."""

from typing import Annotated

from msgspec import Meta

from thinkrate.policies.calls import Call
from thinkrate.policies.capabilities import JUDGE
from thinkrate.policies.episode import Episode, Flow, Outcome
from thinkrate.policies.strategies.budget_forcing import BudgetForcing, ThinkingParameters
from thinkrate.policies.strategies.parameters import Parameters, Samples, Share
from thinkrate.policies.strategies.race import Race
from thinkrate.policies.strategies.scores import rank
from thinkrate.policies.strategies.self_refine import Rounds, refine
from thinkrate.policies.strategies.steps import Stepwise
from thinkrate.policies.strategies.vote import Vote
from thinkrate.policies.strategies.writing import conclude


class ForcedRace(ThinkingParameters, frozen=True):
    """A race of budget-forced samples."""

    lead: Annotated[int, Meta(ge=1)] = 2
    samples: Samples = 8

    def run(self, episode: Episode) -> Flow:
        forced = BudgetForcing(
            **{field: getattr(self, field) for field in ThinkingParameters.__struct_fields__}
        )
        return Race(lead=self.lead, samples=self.samples, of=forced).run(episode)


class VoteRefine(Parameters, frozen=True):
    """A vote, and then refinement of its leader if that has no more than `split` of the votes."""

    samples: Samples = 4
    split: Share = 0.5
    rounds: Rounds = 2

    def run(self, episode: Episode) -> Flow:
        outcome = yield from Vote(samples=self.samples, wait=True).run(episode)
        votes = episode.tally.votes.values()
        if outcome.call is None or not outcome.call.whole or max(votes, default=0) > self.split * sum(votes):
            return outcome
        episode.note(f"The leader has {max(votes, default=0)} of {sum(votes)} votes, so it is refined.")
        return (yield from refine(episode, outcome.call, self.rounds))


class CheckedSteps(Stepwise, frozen=True):
    """One solution, with a verifier's check after each step. A step that fails it is written again."""

    samples: Samples = 4
    """The most tries at one step, after which the best of them stands."""
    threshold: Share = 0.5

    def run(self, episode: Episode) -> Flow:
        scorer = self.scorer or episode.context.capabilities.scorer(stepwise=True, otherwise=JUDGE)
        last: Call | None = None
        reason = "step limit"
        for step in range(self.steps):
            tries = yield from self.extend(episode, [last], scorer)
            if tries and tries[0].score is not None and tries[0].score < self.threshold:
                episode.note(f"Step {step + 1} scored {tries[0].score:.2f}, so it is written again.")
                tries += yield from self.extend(episode, [last] * (self.samples - 1), scorer)
            if not tries:
                reason = episode.refused or "no step could be written"
                break
            last = max(tries, key=rank)
            if last.whole:
                return Outcome(last, "the solution finished", details={"scorer": scorer, "score": last.score})
        return Outcome((yield from conclude(episode, last)), reason, details={"scorer": scorer})
