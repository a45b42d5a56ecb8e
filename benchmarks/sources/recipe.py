"""How a workload is made, and the parts that all of them have."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from benchmarks.sources.repository import Clone, Source
from benchmarks.workload import Json, Prices, Question, Sample, estimated_tokens


class Recipe(NamedTuple):
    source: Source
    tiers: Prices
    """Hosted models have about their list prices of the time, and open ones are priced by their size."""
    questions: Callable[[Clone], Iterable[Question]]


def priced_by_size(billions: float) -> tuple[float, float]:
    return billions / 400, billions / 100


def chat(user: str, system: str | None = None, **fields: Any) -> Json:
    turns = [("system", system), ("user", user)] if system else [("user", user)]
    return {"messages": [{"role": role, "content": text} for role, text in turns]} | fields


def greedy(user: str, system: str | None = None, **fields: Any) -> Json:
    """A request for which each tier has one recorded reply, so that asking again gives a copy."""
    return chat(user, system, temperature=0, **fields)


def reply(request: Json, model: str, text: str, key: str | None, right: bool, **fields: Any) -> Sample:
    """Token counts that are not given are estimated from the text."""
    prompt = [message["content"] for message in request["messages"]]
    counts = {"prompt_tokens": estimated_tokens(*prompt), "tokens": estimated_tokens(text)}
    return Sample(model, text, key=key, right=right, **counts | fields)
