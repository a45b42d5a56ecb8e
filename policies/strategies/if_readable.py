"""Let the first reply say whether a query is worth a vote."""

from msgspec import Struct

from thinkrate.policies.episode import Episode, Flow, Outcome, Strategy, finish


class IfReadable(Struct, frozen=True):
    then: Strategy
    """It takes over the episode, first sample and all."""
    otherwise: str
    """The reason for stopping at one sample."""

    def run(self, episode: Episode) -> Flow:
        call = episode.start()
        yield from finish(call)
        if call.state == "finished" and call.group is not None:
            episode.note("The first reply has an answer, although the prompt did not suggest one.")
            return (yield from self.then.run(episode))
        return Outcome(episode.best(), self.otherwise, "single")
