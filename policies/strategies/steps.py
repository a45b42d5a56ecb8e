"""What the searches over steps share."""

from collections.abc import Generator, Sequence
from typing import Annotated, Any

from msgspec import Meta

from thinkrate.policies.calls import Call, Continue, Spec
from thinkrate.policies.capabilities import LOGPROB, Feature
from thinkrate.policies.episode import Episode, Wait, finish
from thinkrate.policies.strategies.parameters import Parameters, Steps, Tokens, Word
from thinkrate.policies.strategies.scores import score
from thinkrate.policies.strategies.writing import paused

CONCLUDING = 0.5
"""The share of a budget that a search leaves, so that its best solution can be finished."""


class Stepwise(Parameters, frozen=True):
    scorer: Word | None = None
    steps: Steps = 32
    """After this many, the best solution so far is written to its end."""
    step_tokens: Tokens = 256
    separator: Annotated[str, Meta(max_length=64)] = "\n\n"
    """What ends a step. If empty, each is `step_tokens` long."""

    def needs(self) -> tuple[Feature, ...]:
        return ("continuation", "stop_reason") if self.separator else ("continuation",)

    def extend(
        self, episode: Episode, parents: Sequence[Call | None], scorer: str
    ) -> Generator[Wait, Any, list[Call]]:
        """Write one more step after each parent. Return the distinct ones that can be used, scored."""
        stop, room = (self.separator,) if self.separator else (), episode.room
        calls = [
            episode.start(
                Spec(
                    role="step",
                    max_tokens=self.step_tokens,
                    task=Continue((parent and parent.stop) or "", stop),
                    parent=parent,
                    logprobs=scorer == LOGPROB,
                    together=True,
                    leave=room,
                    keep=CONCLUDING,
                )
            )
            for parent in parents
        ]
        yield from finish(*calls)
        usable = list(
            {(call.text, call.whole): call for call in calls if call.whole or paused(call)}.values()
        )
        yield from score(episode, scorer, usable, keep=CONCLUDING)
        return usable
