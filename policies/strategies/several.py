from thinkrate.policies.episode import Episode, Flow, Outcome, Strategy, finish
from thinkrate.policies.strategies.parameters import Parameters


class Several(Parameters, frozen=True):
    """OpenAI's `n`: independent runs of a strategy, or plain samples, all of them returned."""

    choices: int
    of: Strategy | None = None

    def run(self, episode: Episode) -> Flow:
        calls = [episode.attempt(self.of) for _ in range(self.choices)]
        yield from finish(*calls)
        if any(call.state == "failed" for call in calls):
            return Outcome(None, "a choice failed")
        first, *others = made = [call.source or call for call in calls]
        if not any(call.tokens or call.state == "finished" for call in made):
            return Outcome(None, episode.refused or "no choice began")
        return Outcome(first, episode.refused or f"n: {self.choices}", others=others)
