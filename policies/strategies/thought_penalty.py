from typing import Annotated

from msgspec import Meta

from thinkrate.policies.calls import Call, Continue, Penalty, PluginCheck, Spec
from thinkrate.policies.capabilities import Feature
from thinkrate.policies.episode import Episode, Flow, Outcome
from thinkrate.policies.strategies.parameters import Parameters, Tokens, Word
from thinkrate.policies.strategies.writing import Writing, force_answer, paused, write

PLUGIN_CHECK = Spec(role="probe", max_tokens=0, task=PluginCheck())


class ThoughtSwitchPenalty(Parameters, frozen=True):
    """For `duration` tokens after a thought begins, lower the words that switch approach (arXiv 2501.18585).

    A thought begins at the first token, and after each of those words.
    """

    strength: Annotated[float, Meta(gt=0, le=100)] = 3.0
    duration: Tokens = 600
    words: Annotated[tuple[Word, ...], Meta(min_length=1, max_length=4)] = ("Alternatively", "alternatively")
    plugin: bool = True
    """Whether to use the engine's plugin, if it has it."""

    def __post_init__(self) -> None:
        if not all(word.strip() for word in self.words):
            raise ValueError("The field `words` has a blank word")

    def needs(self) -> tuple[Feature, ...]:
        return ("continuation", "stop_reason", "logit_bias")

    def run(self, episode: Episode) -> Flow:
        if self.plugin and (yield from write(episode, PLUGIN_CHECK)).score:
            yield from write(episode, Spec(penalty=Penalty(self.words, self.strength, self.duration)))
            return Outcome(episode.best(), "one sample", details={"penalty": "plugin"})
        call = yield from self._chain(episode)
        return Outcome(call, episode.ledger.refusal or "one sample", details={"penalty": "logit_bias"})

    def _chain(self, episode: Episode) -> Writing:
        """`logit_bias` lasts a whole request, so each stretch with or without it is a request of its own."""
        last: Call | None = None
        left = self.duration
        while True:
            spec = Spec(
                role="penalised" if left else "free",
                max_tokens=left or None,
                task=Continue((last and last.stop) or "", self.words),
                parent=last,
                penalty=Penalty(self.words, self.strength) if left else None,
                leave=episode.room,
            )
            call = yield from write(episode, spec)
            if call.whole or call.state == "failed":
                return call if call.whole else None
            if not paused(call):
                return (yield from force_answer(episode, call if call.tokens else last))
            last, left = call, self.duration if call.stop else max(0, left - call.tokens)
            if call.stop:
                episode.note(f'A new thought began with "{call.stop}", so the penalty starts again.')
