from typing import Annotated

from msgspec import Meta

from thinkrate.policies.calls import Call, Continue, Spec
from thinkrate.policies.capabilities import Feature
from thinkrate.policies.episode import Episode, Flow, Outcome
from thinkrate.policies.strategies.parameters import Parameters, Tokens, Word
from thinkrate.policies.strategies.writing import force_answer, paused, write

END = "</think>"
MAX_WAITS = 256


class ThinkingParameters(Parameters, frozen=True):
    min_thinking: Annotated[int, Meta(ge=0, le=2**20)] = 0
    max_thinking: Tokens | None = None
    waits: Annotated[int, Meta(ge=0, le=MAX_WAITS)] | None = None
    """The fewest times to say `wait`: once if neither bound is given, and otherwise none."""
    wait: Word = "Wait"
    answer_tokens: Tokens | None = None

    def __post_init__(self) -> None:
        if self.max_thinking is not None and self.min_thinking > self.max_thinking:
            raise ValueError("The field `min_thinking` is more than `max_thinking`")

    @property
    def fewest_waits(self) -> int:
        if self.waits is not None:
            return self.waits
        bounded = self.min_thinking or self.max_thinking is not None
        return 0 if bounded else 1

    def needs(self) -> tuple[Feature, ...]:
        return ("continuation",)


class BudgetForcing(ThinkingParameters, frozen=True):
    """Below a minimum, say "Wait" when thinking ends; at a maximum, ask for the answer (arXiv 2501.19393)."""

    def run(self, episode: Episode) -> Flow:
        thought: Call | None = None
        add, waits, length = "", 0, 0
        while True:
            left = None if self.max_thinking is None else self.max_thinking - length
            task = Continue(add, (END,), thinking=True)
            spec = Spec(role="thinking", max_tokens=left, task=task, parent=thought, leave=episode.room)
            call = yield from write(episode, spec)
            if call.state == "failed":
                return Outcome(None, "the engine failed")
            if call.tokens:
                thought, length, waits = call, call.length, waits + bool(add)
            ended = call.state == "finished"
            if length == self.max_thinking or not (ended or paused(call)) or not call.tokens:
                reason = "max_thinking" if length == self.max_thinking else episode.refused or "length"
                break
            if ended and ((length >= self.min_thinking and waits >= self.fewest_waits) or waits == MAX_WAITS):
                reason = "the thinking ended"
                break
            add = ""
            if ended:
                add = self.wait if call.text[-1:].isspace() else f"\n{self.wait}"
                episode.note(f'The thinking ended after {length} tokens, so said "{self.wait}".')
        details = {"thinking_tokens": length, "waits": waits}
        # A model with no thinking tags that ends unprompted has given its whole reply.
        if not (call.whole and not waits and "<think>" not in call.text):
            thought = yield from force_answer(episode, thought, self.answer_tokens)
        return Outcome(thought, reason, details=details)
