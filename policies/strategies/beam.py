import math
from itertools import cycle, islice

from thinkrate.policies.calls import Call
from thinkrate.policies.capabilities import LOGPROB
from thinkrate.policies.episode import Episode, Flow, Outcome
from thinkrate.policies.strategies.parameters import Samples
from thinkrate.policies.strategies.scores import rank, score
from thinkrate.policies.strategies.steps import Stepwise
from thinkrate.policies.strategies.writing import conclude


class Beam(Stepwise, frozen=True):
    """Write `samples` next steps, and keep the `width` best solutions, until that many are finished.

    Steps are ranked by a scorer, or by cumulative log-probability. Finished solutions are ranked by the
    scorer, or by mean log-probability, since the sum would always pick the shortest.
    """

    samples: Samples = 8
    width: Samples = 2

    def run(self, episode: Episode) -> Flow:
        scorer = self.scorer or episode.context.capabilities.scorer(stepwise=True)
        key, width = _cumulative if scorer == LOGPROB else rank, min(self.width, self.samples)
        beam: list[Call] = []
        finished: list[Call] = []
        reason = "step limit"
        for step in range(self.steps):
            parents = list(islice(cycle(beam or [None]), self.samples))
            written = yield from self.extend(episode, parents, scorer)
            if not written:
                reason = episode.refused or "no step could be written"
                break
            kept = sorted(written, key=key, reverse=True)[: width - len(finished)]
            finished += [call for call in kept if call.whole]
            beam = [call for call in kept if not call.whole]
            episode.note(f"Step {step + 1}: kept {len(kept)} of {len(written)}; {len(finished)} finished.")
            if not beam:
                reason = "every beam finished"
                break
        chosen = max(finished, key=rank, default=None)
        if chosen is None:
            chosen = yield from conclude(episode, beam[0] if beam else None, logprobs=scorer == LOGPROB)
            if chosen is not None and chosen.whole:
                yield from score(episode, scorer, [chosen])
        return Outcome(chosen, reason, details={"scorer": scorer, "score": chosen and chosen.score})


def _cumulative(call: Call) -> float:
    return -math.inf if call.logprob is None else call.logprob
