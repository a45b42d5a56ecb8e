"""The one record that traces and logged episodes share."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

RECORD_FORMAT = 3

End = Literal["finished", "cut", "cancelled", "failed"]
Turns = Sequence[tuple[str, str]]
"""A conversation, as each turn's role and text."""


class Tier(Struct, frozen=True, omit_defaults=True):
    """Where a call may go: a model, with the request fields that set how hard it thinks, and its prices."""

    name: str
    model: str
    fields: dict[str, Any] = {}
    prompt_price: float | None = None
    completion_price: float | None = None
    cached_price: float | None = None
    cache_write_price: float | None = None
    """All are for a million tokens. The last two are the prompt's price unless they are given."""
    drop: tuple[str, ...] = ()
    """Request fields that it must not be sent."""
    student: bool = False
    """Whether it is no model, but learns each task's labels from the reference's answers."""

    @property
    def priced(self) -> bool:
        return self.prompt_price is not None or self.completion_price is not None

    def cost(self, prompt: float, completion: float, cached: float = 0, written: float = 0) -> float:
        """What one call costs: in money, or with no prices in completion tokens.

        `cached` and `written` are the parts of `prompt` that were read from a cache, and written to one.
        """
        if not self.priced:
            return completion
        price = self.prompt_price or 0
        cost = price * prompt + (self.completion_price or 0) * completion
        if self.cached_price is not None:
            cost += (self.cached_price - price) * cached
        if self.cache_write_price is not None:
            cost += (self.cache_write_price - price) * written
        return cost / 1e6


class Sample(Struct, omit_defaults=True, gc=False):
    """One call to the engine. Only a finished sample votes."""

    tokens: int
    answer: str | None = None
    end: End = "finished"
    start: int = 0
    """When it began, on the episode's token clock."""
    text: str | None = None
    signals: dict[str, float] | None = None
    """Summaries of the text and the logprobs, by name."""
    seconds: float | None = None
    correct: bool | None = None
    """A grader's verdict, where comparing with the record's answer cannot give one."""
    score: float | None = None
    role: str = "sample"
    parent: int | None = None
    """Index of the sample that this one continues, scores or criticises."""
    wait: int | None = None
    """Sequential tokens, where this sums up a whole run of a strategy."""
    tier: str | None = None
    """In a cascade, the name of the tier that wrote it."""
    prompt_tokens: int | None = None
    tool_calls: list[dict[str, Any]] | None = None
    """Kept only where the text is."""
    malformed: bool = False
    """Whether its answer breaks the format that was asked for, so that an equal one is returned first."""
    misspelt: bool = False
    """Whether a client could not parse its value, so that it votes only beside an equal one that is not."""
    invalid: bool = False
    """Whether it breaks the request's schema, or calls a tool that was not offered."""
    free_text: bool = False
    """Whether the caller also uses text of it that its answer leaves out."""
    cached_tokens: int = 0
    """The part of `prompt_tokens` that was read from a cache."""


class Note(Struct, array_like=True, frozen=True):
    """A decision, when it was taken on the token clock, and why."""

    clock: int
    text: str


class Record(Struct, omit_defaults=True):
    """A question and its samples, in the order they were started."""

    id: str
    samples: list[Sample]
    prompt: str | None = None
    messages: list[dict[str, Any]] | None = None
    """The conversation, where it is more than `prompt` as one user turn."""
    features: list[float] | None = None
    """Prompt features, which stand in for the prompt where text is not kept."""
    feature_version: int | None = None
    answer: str | None = None
    """The right answer, if it is known."""
    model: str | None = None
    sampling: dict[str, Any] | None = None
    complete: bool = True
    """Whether every sample ran to its end whatever the others said.

    Early stopping keeps the short, agreeing samples, so only a complete record may be reshuffled or
    give a deep vote.
    """
    arms: dict[str, list[Sample]] | None = None
    """Whole runs of other strategies by arm name (`best_of_n:samples=4`), each summed up as one sample."""
    tiers: list[Tier] | None = None
    """A cascade's tiers, cheapest first."""
    request: dict[str, Any] | None = None
    """The request's fields beside `model` and `messages`, such as its tools and its `thinkrate` options."""
    task: str | None = None
    format: int | None = None
    """The `RECORD_FORMAT` that wrote it. Traces from elsewhere have none, and read as format 1."""

    @property
    def turns(self) -> Turns:
        if self.messages is None:
            return [] if self.prompt is None else [("user", self.prompt)]
        return [(str(message.get("role")), _text(message.get("content"))) for message in self.messages]


def _text(content: object) -> str:
    if isinstance(content, list):
        return "\n".join(_text(part.get("text")) for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else ""
