"""A call to the engine, from the strategy's wish to its settlement.

    waiting -> running -> finished | cut | cancelled | failed
    waiting -> dropped

Only the ledger changes a call's state, and every call ends in one of the last five.
"""

from typing import Any, Literal

from msgspec import Struct

from thinkrate.estimators.records import End

State = Literal["waiting", "running", "dropped"] | End
REFERENCE = -1
"""The last tier, which is the only one where the model is not a cascade."""


class Continue(Struct, frozen=True):
    """Write on as raw text, from the end of the parent's text or else from the prompt."""

    add: str = ""
    """Text to put in the model's mouth first."""
    stop: tuple[str, ...] = ()
    thinking: bool = False
    """Whether this is thinking even if it has no tags, so that the caller's `stop` does not apply."""
    close: bool = False
    """End the thinking, and ask for the final answer."""


class Ask(Struct, frozen=True):
    """Carry the caller's conversation on with these (role, text) turns."""

    turns: tuple[tuple[str, str], ...]
    aside: bool = False
    """Whether the reply is for the strategy alone, and so is no answer and is free of the caller's format."""


class Score(Struct, frozen=True):
    scorer: str
    text: str
    partial: bool = False


class PluginCheck(Struct, frozen=True):
    """Scores 1 if the engine has the plugin that can time a penalty."""


class Penalty(Struct, frozen=True):
    words: tuple[str, ...]
    strength: float
    duration: int | None = None
    """Tokens after each thought begins, which needs the plugin. None is the whole call."""


class Spec(Struct, frozen=True, kw_only=True):
    """What a strategy asks for. The default is one sample of the caller's own request."""

    role: str = "sample"
    max_tokens: int | None = None
    params: dict[str, Any] | None = None
    """Fields that replace the caller's in the request to the engine."""
    task: Continue | Ask | Score | PluginCheck | None = None
    parent: "Call | None" = None
    """The call that this one continues, scores or criticises."""
    penalty: Penalty | None = None
    logprobs: bool = False
    together: bool = False
    """A promise to wait for all calls like it that start now, so that one request may carry them."""
    leave: int = 0
    """Tokens of the budget, and of the limit on a sample, that it must leave for a final answer."""
    keep: float = 0.0
    """The share of the budget that it must leave for the calls that follow."""
    arm: str | None = None
    """In replay, the arm whose recorded run it stands for."""
    tier: int = REFERENCE
    """Its place among the query's tiers."""
    patience: float | None = None
    """The seconds after which it has failed, unless the client has been sent some of it by then."""

    @property
    def plain(self) -> bool:
        """Whether it is an ordinary sample, like any other of the same request."""
        return self.role == "sample" and not (self.max_tokens or self.params or self.task or self.penalty)

    @property
    def aside(self) -> bool:
        """Whether its reply is for the strategy alone."""
        return isinstance(self.task, Score) or (isinstance(self.task, Ask) and self.task.aside)

    @property
    def opens(self) -> bool:
        """Whether it begins a solution, and so counts as a sample."""
        return self.parent is None and not isinstance(self.task, Score | PluginCheck)


SAMPLE = Spec()


class Call(Struct, eq=False):
    spec: Spec
    owner: Any
    """The episode that is told when the call ends."""
    start: int
    """When it began, on the token clock."""
    state: State = "waiting"
    open: bool = True
    index: int = -1
    """Its place among the calls that started."""
    limit: int | None = None
    """The most tokens that it may generate."""
    tokens: int = 0
    prompt_tokens: int = 0
    """The engine's count, once it has given one."""
    cached_tokens: int = 0
    """The part of it that was read from a cache."""
    lag: int | None = None
    """How far `tokens` can trail the engine while it runs; None where only the clock tells."""
    answer: str | None = None
    group: int | None = None
    """Shared by the calls whose answers are equal."""
    abstains: bool = False
    """Whether its answer is that the model does not know."""
    invalid: bool = False
    """Whether it breaks the request's schema, or calls a tool that was not offered."""
    free_text: bool = False
    """Whether the caller also uses text of it that its answer leaves out."""
    seconds: float = 0.0
    fault: str | None = None
    """Why it failed, in words that quote no user's text."""
    relayed: bool = False
    """Whether the client has been sent some of it."""
    copied: bool = False
    """Whether it is a cache's copy of an earlier sample, and so no further evidence."""
    signals: dict[str, float] | None = None
    text: str = ""
    source: "Call | None" = None
    """For a spawned strategy, the call that it chose."""
    score: float | None = None
    stop: str | None = None
    """The strategy's stop string that ended it, which `text` leaves out."""
    logprob: float | None = None
    """The sum over all of `text`."""
    before: int = 0
    """Tokens of the calls that it continues. Their text opens its own."""

    @property
    def length(self) -> int:
        return self.before + self.tokens

    @property
    def whole(self) -> bool:
        """Whether the model ended it."""
        return self.state == "finished" and self.stop is None


class Trail(Struct):
    """What a request did with each slot of its cascade. Its audit makes only the missing calls."""

    calls: dict[int, Call] = {}
    passed: dict[int, bool] = {}
    """Whether each cheap reply passed the check."""
    served: int | None = None
    trusted: bool = False
    """Whether a cheap slot was served on the strength of its route's evidence."""
