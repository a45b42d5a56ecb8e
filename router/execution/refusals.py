"""What to do when an engine refuses a call for something that the router put in it."""

import re

from thinkrate.router.engines.client import EngineError, Json
from thinkrate.router.engines.providers import Provider
from thinkrate.router.query import LIMIT_FIELDS, Query

TOO_LONG = re.compile(
    r"context|max_model_len|too large|maximum[^.]* (length|tokens)"
    r"|max_\w*tokens.*(range|[<>]|less than|at most)",
    re.IGNORECASE,
)
NUMBER = re.compile(r"(?<![\w.-])\d{1,3}(?:,\d{3})+(?!\d)|(?<![\w.-])\d{1,9}(?!\w)")
OWN_FIELDS = re.compile(r"stream_interval|continuous_usage_stats|stream_options|cache_salt|priority")
LEAST_LIMIT = 16


def may_be_ours(error: EngineError, body: Json, provider: Provider, query: Query) -> bool:
    """Whether a field of the router's may be what was refused, which only a probe can settle."""
    message = str(error)
    if provider.guessed or all(field in message for field in LIMIT_FIELDS):
        return True
    named = OWN_FIELDS.search(message)
    own = named is not None and (named[0] in body or named[0] in body.get("stream_options", ()))
    return own or refused_our_logprobs(error, body, query)


def refused_our_logprobs(error: EngineError, body: Json, query: Query) -> bool:
    return "logprob" in str(error) and "logprobs" in body and not query.request.logprobs


def tighter_limit(error: EngineError, limit: int, prompt: int) -> int | None:
    """A lower limit to try, if this one is more than the window has left or than the model may write.

    Engines word that differently, but most give that as a number, or as the window less the prompt.
    """
    if not TOO_LONG.search(message := str(error)):
        return None
    numbers = {int(found.replace(",", "")) for found in NUMBER.findall(message)[:16]} - {limit}
    if len(numbers) < 2 and not any(LEAST_LIMIT <= number < limit for number in numbers):
        # It does not say how much would fit. Step down, unless it is the prompt that does not.
        hopeful = prompt < max(numbers) if numbers else any(field in message for field in LIMIT_FIELDS)
        return limit * 3 // 4 if hopeful and limit >= 2 * LEAST_LIMIT else None
    prompts = {number for number in numbers if number + limit in numbers}
    numbers -= {own + limit for own in prompts}
    if prompts:
        fitting = {window - own for own in prompts for window in numbers}
    else:
        fitting = numbers | {more - less for more in numbers for less in numbers}
    return max((number for number in fitting if 0 < number < limit), default=None)
