"""What to do when an engine refuses a call for something that the router put in it."""

import re
from collections.abc import Awaitable, Callable

from thinkrate.policies.calls import Score
from thinkrate.router.engines.client import EngineError, Json
from thinkrate.router.engines.endpoint import CHAT
from thinkrate.router.engines.providers import Provider
from thinkrate.router.execution.requests.engine_requests import EngineRequest, EngineRequests
from thinkrate.router.execution.requests.responses_api import asks_for_responses
from thinkrate.router.query import LIMIT_FIELDS, Query

TOO_LONG = re.compile(
    r"context|max_model_len|too large|maximum[^.]* (length|tokens)"
    r"|max_\w*tokens.*(range|[<>]|less than|at most)",
    re.IGNORECASE,
)
NUMBER = re.compile(r"(?<![\w.-])\d{1,3}(?:,\d{3})+(?!\d)|(?<![\w.-])\d{1,9}(?!\w)")
OWN_FIELDS = re.compile(r"stream_interval|continuous_usage_stats|stream_options|cache_salt|priority")
LEAST_LIMIT = 16
TRIES = 12
"""Of one call, each changed after a refusal."""

MakeRequest = Callable[[int | None], Awaitable[EngineRequest]]
"""Makes a call's request, with a limit below the call's own if it is given one."""


async def send_adapting(
    make: MakeRequest, send: Callable[[EngineRequest], Awaitable[None]], requests: EngineRequests
) -> EngineRequest:
    """Send a call, and send it again for as long as a refusal shows how to. Its limit can only fall."""
    most, too_long = None, None
    for _ in range(TRIES):
        outgoing = await make(most)
        requests.replies[outgoing.meter.call], limit = outgoing.reply, outgoing.meter.limit
        if limit == 0:  # What it continues has filled the window.
            outgoing.reply.finish_reason = "length"
            return outgoing
        assumed = outgoing.engine.provider_for(outgoing.meter.model)
        try:
            await send(outgoing)
            return outgoing
        except EngineError as error:
            if not error.refused or outgoing.reply.size:
                raise
            failure = error
        if (
            outgoing.path == CHAT
            and limit
            and (lower := tighter_limit(failure, limit, requests.query.prompt_tokens))
        ):
            most, too_long = lower, too_long or failure
        elif not await _adapt(requests, outgoing, failure, assumed):
            break
    raise too_long or failure


async def _adapt(
    requests: EngineRequests, outgoing: EngineRequest, error: EngineError, assumed: Provider
) -> bool:
    """Say whether a refused call would now be sent differently."""
    engine, body = outgoing.engine, outgoing.body
    if (
        outgoing.path == CHAT
        and asks_for_responses(error)
        and not isinstance(outgoing.meter.call.spec.task, Score)
    ):
        requests.on_responses.add(engine)
        return True
    if error.status != 400 or not _may_be_ours(error, body, engine.provider, requests.query):
        return False
    if await engine.probe_fields(outgoing.meter.model, requests.query.caller.name) != assumed:
        return True
    if _refused_our_logprobs(error, body, requests.query) and outgoing.path == CHAT:
        requests.without_logprobs.add(engine)  # llama.cpp refuses them only beside tools.
        return True
    return False


def _may_be_ours(error: EngineError, body: Json, provider: Provider, query: Query) -> bool:
    """Whether a field of the router's may be what was refused, which only a probe can settle."""
    message = str(error)
    if provider.guessed or all(field in message for field in LIMIT_FIELDS):
        return True
    named = OWN_FIELDS.search(message)
    own = named is not None and (named[0] in body or named[0] in body.get("stream_options", ()))
    return own or _refused_our_logprobs(error, body, query)


def _refused_our_logprobs(error: EngineError, body: Json, query: Query) -> bool:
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
