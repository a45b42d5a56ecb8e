from collections import Counter
from collections.abc import Generator
from typing import Any

from thinkrate.policies.calls import Call, Spec
from thinkrate.policies.capabilities import JUDGE, LOGPROB, ScorerInfo
from thinkrate.policies.episode import Episode, Flow, Outcome, Strategy, Wait, finish
from thinkrate.policies.strategies.parameters import Parameters, Samples, Word
from thinkrate.policies.strategies.scores import rank, score

JUDGING = 0.1
"""The share of a budget that is kept for a judge."""


class BestOfN(Parameters, frozen=True):
    """The highest score of `samples`. With no score to go by, their vote."""

    samples: Samples = 8
    scorer: Word | None = None
    of: Strategy | None = None

    def __post_init__(self) -> None:
        if self.of is not None and self.scorer == LOGPROB:
            raise ValueError("The field `scorer` cannot be logprob for the runs of another strategy")

    def run(self, episode: Episode) -> Flow:
        scorer = self.scorer or episode.context.capabilities.scorer(
            otherwise=LOGPROB if self.of is None else JUDGE
        )
        finished = yield from self._sample(episode, scorer)
        if len(finished) < 2:
            return Outcome(episode.best(), episode.refused or "nothing to choose between")
        refused = episode.refused
        yield from score(episode, scorer, finished)
        scored = [call for call in finished if call.score is not None]
        if not scored:
            return Outcome(episode.best(), f"no scores ({episode.refused or 'the scorer failed'}), so a vote")
        chosen, reason = self.choose(scored)
        reason = f"{reason} of {len(scored)}"
        episode.note(f"The {reason}, by the scorer {scorer}.")
        details = {"scorer": scorer, "score": chosen.score, "unscored": len(finished) - len(scored)}
        return Outcome(chosen, refused or reason, details=details)

    def choose(self, scored: list[Call]) -> tuple[Call, str]:
        """Judges and verifiers often tie, and then the commoner answer wins."""
        votes = Counter(call.group for call in scored if call.group is not None)
        return max(
            scored, key=lambda call: (rank(call), 0 if call.group is None else votes[call.group])
        ), "highest score"

    def _sample(self, episode: Episode, scorer: str) -> Generator[Wait, Any, list[Call]]:
        first = later = Spec(logprobs=scorer == LOGPROB, together=True)
        if (episode.context.capabilities.scorer_info(scorer) or ScorerInfo()).tokens:
            later = Spec(together=True, keep=JUDGING)
        specs = [first, *[later] * (self.samples - 1)]
        calls = [episode.start(spec) if self.of is None else episode.spawn(self.of) for spec in specs]
        yield from finish(*calls)
        return [call for call in calls if call.state == "finished"]
