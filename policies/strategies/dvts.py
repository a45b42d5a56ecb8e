from thinkrate.policies.episode import Episode, Flow, Outcome, finish
from thinkrate.policies.strategies.beam import Beam
from thinkrate.policies.strategies.parameters import Samples
from thinkrate.policies.strategies.scores import rank
from thinkrate.policies.strategies.steps import Stepwise


class Dvts(Stepwise, frozen=True):
    """Diverse verifier tree search: `width` independent subtrees, each extended greedily by the scorer."""

    samples: Samples = 8
    """Next steps to write at a time, over all subtrees."""
    width: Samples = 4

    def run(self, episode: Episode) -> Flow:
        scorer = self.scorer or episode.context.capabilities.scorer(stepwise=True)
        width = min(self.width, self.samples)
        greedy = Beam(
            scorer=scorer,
            steps=self.steps,
            step_tokens=self.step_tokens,
            separator=self.separator,
            samples=self.samples // width,
            width=1,
        )
        subtrees = [episode.spawn(greedy) for _ in range(width)]
        yield from finish(*subtrees)
        scored = [call for call in subtrees if call.whole and call.score is not None]
        if not scored:
            return Outcome(episode.best(), episode.ledger.refusal or "no scores, so a vote")
        chosen = max(scored, key=rank)
        reason = episode.ledger.refusal or f"best of {len(scored)} subtrees"
        return Outcome(chosen, reason, details={"scorer": scorer, "score": chosen.score})
