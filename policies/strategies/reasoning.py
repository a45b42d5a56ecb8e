from typing import Any, Literal

from thinkrate.policies.calls import Spec
from thinkrate.policies.capabilities import Feature
from thinkrate.policies.episode import Episode, Flow, Outcome, finish
from thinkrate.policies.strategies.parameters import Parameters


class Reasoning(Parameters, frozen=True):
    """One sample, scaled by the model's own effort level or thinking switch. With neither, at high effort."""

    level: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    thinking: bool | None = None

    def needs(self) -> tuple[Feature, ...]:
        return () if self.thinking is None else ("thinking_switch",)

    def run(self, episode: Episode) -> Flow:
        params: dict[str, Any] = {}
        if self.thinking is not None:  # Templates name the switch in one of these two ways.
            params["chat_template_kwargs"] = {"enable_thinking": self.thinking, "thinking": self.thinking}
        if self.level or not params:
            params["reasoning_effort"] = self.level or "high"
        yield from finish(episode.start(Spec(params=params)))
        return Outcome(episode.best(), "one sample")
