"""What to do when an engine refuses a call for something that the router put in it, or can do without."""

import re
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from thinkrate.policies.calls import Score
from thinkrate.router.engines.client import EngineError, Json
from thinkrate.router.engines.endpoint import CHAT, MESSAGES
from thinkrate.router.engines.errors import Rejected
from thinkrate.router.engines.providers import SIGNED_FIELDS, Provider
from thinkrate.router.execution.replies.stops import callers_stops, can_hold
from thinkrate.router.execution.requests.body import meant_for_another, own_tiers
from thinkrate.router.execution.requests.concessions import NOT_TAKEN, SETTINGS, Concessions
from thinkrate.router.execution.requests.engine_requests import EngineRequest, EngineRequests
from thinkrate.router.execution.requests.responses_api import asks_for_responses
from thinkrate.router.execution.requests.system_turns import has_later_system_turn
from thinkrate.router.query import LIMIT_FIELDS, Query

TOO_LONG = re.compile(
    r"context|max_model_len|too large|maximum[^.]* (length|tokens)"
    r"|max_\w*tokens.*(range|[<>]|less than|at most)",
    re.IGNORECASE,
)
NUMBER = re.compile(r"(?<![\w.-])\d{1,3}(?:,\d{3})+(?!\d)|(?<![\w.-])\d{1,9}(?!\w)")
OWN_FIELDS = re.compile(r"stream_interval|continuous_usage_stats|stream_options|cache_salt|priority")
SYSTEM_TURN = re.compile(
    r"system.{0,3} (message|role|turn)|role.{0,3}system|roles must alternate", re.IGNORECASE
)
CALL_ID = re.compile(r"(tool|call)[\w .\[\]]{0,20}[_ .]ids?\b", re.IGNORECASE)
SIGNED = re.compile(r"signature|thinking.? block|encrypted.content|" + "|".join(SIGNED_FIELDS), re.IGNORECASE)
SCHEMA = re.compile(r"output_(config\.)?format|strict|schema|grammar", re.IGNORECASE)
STOP = re.compile(r"\bstop\b")
ESSENTIAL = ("model", "messages")
LEAST_LIMIT = 16
TRIES = 12
"""Of one call, each changed after a refusal."""

MakeRequest = Callable[[int | None], Awaitable[EngineRequest]]
"""Makes a call's request, with a limit below the call's own if it is given one."""


async def send_adapting(
    make: MakeRequest, send: Callable[[EngineRequest], Awaitable[None]], requests: EngineRequests
) -> EngineRequest:
    """Send a call, and send it again for as long as a refusal shows how to. Its limit can only fall."""
    most = too_long = failure = None
    for _ in range(TRIES):
        outgoing = await make(most)
        requests.replies[outgoing.meter.call], limit = outgoing.reply, outgoing.meter.limit
        if limit == 0:  # What it continues has filled the window.
            outgoing.reply.finish_reason = "length"
            return outgoing
        assumed = outgoing.engine.provider_for(outgoing.meter.model)
        try:
            await send(outgoing)
        except EngineError as error:
            # llama.cpp answers 500 for what a template refuses.
            refused = error.refused or (isinstance(error, Rejected) and SYSTEM_TURN.search(str(error)))
            if not refused or outgoing.reply.size:
                raise
            failure = error
        else:
            if failure is not None:
                requests.remember(outgoing)
            return outgoing
        if (
            outgoing.path in (CHAT, MESSAGES)
            and limit
            and (lower := tighter_limit(failure, limit, requests.query.prompt_tokens))
        ):
            most, too_long = lower, too_long or failure
        elif not await _adapt(requests, outgoing, failure, assumed):
            break
    assert failure is not None
    raise too_long or failure


async def _adapt(
    requests: EngineRequests, outgoing: EngineRequest, error: EngineError, assumed: Provider
) -> bool:
    """Say whether a refused call would now be sent differently."""
    engine, model, query = outgoing.engine, outgoing.meter.model, requests.query
    judging = isinstance(outgoing.meter.call.spec.task, Score)
    if not judging and requests.concessions(engine, model) != outgoing.concessions:
        return True  # Another of the query's calls was refused first.
    conceded = None if judging else _concession(outgoing, error, query)
    probes = conceded is None and error.status == 400 and _may_be_ours(error, outgoing, query)
    if probes and await engine.probe_fields(model, query.caller.name) != assumed:
        return True
    # A refusal need not say that it is of our logprobs, and llama.cpp refuses them only beside tools.
    if conceded is None and _has_our_logprobs(outgoing, error, query):
        conceded = replace(outgoing.concessions, no_logprobs=True)
    if conceded is not None:
        requests.concede(engine, model, conceded)
    return conceded is not None


def _concession(outgoing: EngineRequest, error: EngineError, query: Query) -> Concessions | None:
    """The call's concessions with the one more that its refusal asks for, if that is safe to make."""
    made, message, turns = outgoing.concessions, f"{error.param or ''}: {error}", query.body["messages"]
    if outgoing.path == CHAT and asks_for_responses(error):
        return replace(made, responses=True)
    if error.overflowed or ("logprob" in message and _has_our_logprobs(outgoing, error, query)):
        return None
    if not made.folds_system and SYSTEM_TURN.search(message) and has_later_system_turn(turns):
        return replace(made, folds_system=True)
    if not made.short_ids and CALL_ID.search(message) and any(turn.get("tool_calls") for turn in turns):
        return replace(made, short_ids=True)
    if not made.unsigned and SIGNED.search(message) and any(map(_is_signed, turns)):
        return replace(made, unsigned=True)
    if not made.loose_schemas and outgoing.path == MESSAGES and SCHEMA.search(message):
        return replace(made, loose_schemas=True)
    lenient = meant_for_another(query) or outgoing.path == MESSAGES
    stop_refused = "stop" in outgoing.body and STOP.search(message) and NOT_TAKEN.search(message)
    if lenient and stop_refused and not made.holds_stop and can_hold(callers_stops(query)):
        return replace(made, holds_stop=True)
    # The operator chose a tier's fields, and a client that names a model chose its own.
    fixed = {field for tier in own_tiers(query) for field in tier.fields} if lenient else query.body.keys()
    return made.without_setting(error, outgoing.chat, SETTINGS.keys() & fixed)


def _is_signed(turn: Json) -> bool:
    return not turn.keys().isdisjoint(SIGNED_FIELDS)


def _may_be_ours(error: EngineError, outgoing: EngineRequest, query: Query) -> bool:
    """Whether a field of the router's may be what was refused, which only a probe can settle."""
    message, body = str(error), outgoing.body
    if outgoing.path == MESSAGES:
        return False
    if outgoing.engine.provider.guessed or all(field in message for field in LIMIT_FIELDS):
        return True
    named = OWN_FIELDS.search(message)
    own = named is not None and (named[0] in body or named[0] in body.get("stream_options", ()))
    return own or _has_our_logprobs(outgoing, error, query)


def _has_our_logprobs(outgoing: EngineRequest, error: EngineError, query: Query) -> bool:
    ours = outgoing.body.get("logprobs") and not query.request.logprobs
    return bool(ours) and outgoing.path == CHAT and not (error.overflowed or outgoing.concessions.no_logprobs)


def refused_field(error: EngineError, query: Query) -> str | None:
    """The field of the request that a refusal names, if it names one."""
    if error.status != 400 or error.overflowed:
        return None
    fields = [field for field in query.body if field not in ESSENTIAL and len(field) <= 64]
    if (param := re.split(r"[.\[]", error.param or "")[0]) in fields:
        return param
    words = set(re.findall(r"\w+", str(error)))
    named = (
        field
        for field in fields
        if field in words or (field in SETTINGS and SETTINGS[field].search(str(error)))
    )
    return next(named, None) if NOT_TAKEN.search(str(error)) else None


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
