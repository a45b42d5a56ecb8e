"""The body of one call, in the terms of the engine that gets it."""

import hashlib
import secrets

from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.records import Tier
from thinkrate.policies.calls import Ask, Call, Spec
from thinkrate.router.engines.client import Json
from thinkrate.router.engines.payload import Joined, Spread
from thinkrate.router.engines.providers import Provider
from thinkrate.router.execution.requests.concessions import NONE, Concessions
from thinkrate.router.execution.requests.history import SHORT_ID, earlier_turns, origin_of
from thinkrate.router.execution.requests.system_turns import folded, has_later_system_turn
from thinkrate.router.execution.requests.thinking import with_thinking, within_limit
from thinkrate.router.execution.requests.translated import restored, unmarked, was_translated
from thinkrate.router.query import Query, with_fields

ANSWER_FIELDS = frozenset(
    (
        *("tools", "tool_choice", "parallel_tool_calls", "response_format", "structured_outputs", "grammar"),
        *("stop", "logit_bias", "logprobs", "top_logprobs", "min_tokens", "prediction", "text"),
    )
)
"""Fields that shape the caller's answer, and would spoil a critique or a thought."""
LONGEST_USER = 64
"""Characters in `user`, past which OpenAI's Responses API refuses it."""


class CallOptions(Struct, frozen=True):
    """How a request's calls are made."""

    chunk: int | None
    """Tokens to a chunk, or None for a response in one piece."""
    signals: frozenset[str] = frozenset()
    first_seed: int = 0
    background: bool = False
    answer_room: bool = False
    """Whether to keep back some of a sample's limit, to get an answer out of it if it is cut."""
    first_chunk: int | None = 0
    """The `chunk` of the request's first call, where that differs."""
    first_round: bool = False
    """Whether `first_chunk` is also for the calls that start beside the first."""
    shared: bool = False
    """Whether samples that start together are cancelled together, so that one request may carry them."""

    def of(self, call: Call) -> "CallOptions":
        later = call.start if self.first_round else call.index
        return self if later or self.first_chunk == 0 else replace(self, chunk=self.first_chunk)


def own_tiers(query: Query) -> list[Tier]:
    """The tiers that a tier's query may be for."""
    return [tier for tier in query.tiers if tier.model == query.model]


def meant_for_another(query: Query) -> bool:
    """Whether its client could not know what this model takes: it asked a cascade, or in another API."""
    return bool(query.tiers) or was_translated(query.body)


def callers_body(query: Query, provider: Provider, concessions: Concessions = NONE) -> Json:
    """What all of a request's calls to one kind of engine start from."""
    body = _conversation(query, provider, concessions)
    # OpenAI's clients send these with no tools, and vLLM refuses them.
    if not body.get("tools") and body.get("tool_choice") in (None, "auto", "none"):
        for field in ("tools", "tool_choice", "parallel_tool_calls"):
            body.pop(field, None)
    if provider.hosted and not provider.guessed:  # These are vLLM's way to ask for a prefill.
        for field in ("continue_final_message", "add_generation_prompt"):
            body.pop(field, None)
    user = body.get("user")
    if (
        isinstance(user, str)
        and len(user) > LONGEST_USER
        and (concessions.responses or meant_for_another(query))
    ):
        body["user"] = hashlib.sha256(user.encode(errors="replace")).hexdigest()
    if provider.logprobs_number and isinstance(body.get("logprobs"), bool):
        asked, others = body.pop("logprobs"), body.pop("top_logprobs", None)
        body |= {"logprobs": others or 1} if asked else {}
    body = with_thinking(body, provider, effort_thinks=not was_translated(query.body))
    for tier in own_tiers(query):  # What it drops may have been made again from another field.
        for field in set(tier.drop) - query.body.keys():
            body.pop(field, None)
    return body


def _conversation(query: Query, provider: Provider, concessions: Concessions) -> Json:
    """A copy of the body, with the turns as this model takes them."""
    translated = was_translated(query.body)
    body = restored(query.body, provider) if translated else query.body
    if (translated or (query.tiers and not provider.guessed)) and not provider.cache_marks:
        body = unmarked(body)
    if concessions.short_ids:
        provider = replace(provider, call_ids=SHORT_ID)
    if concessions.unsigned:
        provider = replace(provider, signed_fields=())
    turns = earlier_turns(body, provider, mixed=bool(origin_of(query)))
    # A template may drop such a turn in silence, which a client of Anthropic's API has no reason to expect.
    folds = concessions.folds_system or (translated and not provider.hosted)
    if folds and not provider.messages_api and has_later_system_turn(turns):
        turns = folded(turns)
    return body | {"messages": turns}


class CallerTurns:
    """The caller's turns, for strategies to carry on without a copy for each call."""

    def __init__(self, body: Json) -> None:
        self.field = "messages" if "messages" in body else "input"
        self._turns: list[Json] = body[self.field]
        self._before = self._turns[:-1]

    def carried_on(self, task: Ask) -> list[Json | Spread]:
        """Two turns of one role become one, since many templates insist that roles alternate."""
        added: list[tuple[str, str]] = []
        for role, text in task.turns:
            same = added and added[-1][0] == role and added[-1][1]
            added.append((role, f"{added.pop()[1]}\n\n{text}" if same else text))
        more, last = [{"role": role, "content": text} for role, text in added], self._turns[-1]
        if not (
            more and self.field == "messages" and last["role"] == more[0]["role"] and last.get("content")
        ):
            return [Spread(self._turns), *more]
        content, text = last["content"], more[0]["content"]
        joined = Joined(content, "\n\n", text) if isinstance(content, str) else None
        merged = {
            "role": last["role"],
            "content": joined or [Spread(content), {"type": "text", "text": text}],
        }
        return [*([Spread(self._before)] if self._before else ()), merged, *more[1:]]


def chat_body(body: Json, conversation: CallerTurns, spec: Spec) -> Json:
    """The caller's request, as a strategy has changed it."""
    if spec.params:
        body = with_fields(body, spec.params)
    if isinstance(spec.task, Ask):
        body = {field: value for field, value in body.items() if not (spec.aside and field in ANSWER_FIELDS)}
        body[conversation.field] = conversation.carried_on(spec.task)
    return body


def call_body(
    query: Query, chat: Json, call: Call, provider: Provider, call_options: CallOptions, limit: int | None
) -> Json:
    request, body = query.request, dict(chat)
    if limit is not None:
        own = "max_completion_tokens" if request.max_completion_tokens else "max_tokens"
        body[provider.limit_field or own] = limit
        if isinstance(body.get("thinking"), dict):
            body["thinking"] = within_limit(body["thinking"], limit, provider)
    if request.seed is not None:
        body["seed"] = derive_seed(request.seed, call_options.first_seed + call.index)
    elif provider.needs_seed:
        body["seed"] = secrets.randbits(31)
    wanted = call.spec.logprobs or ("logprobs" in call_options.signals and not call.spec.aside)
    if wanted and (provider.logprobs or provider.logprobs_by_model) and not body.get("logprobs"):
        body.update(provider.logprob_request)
    if call_options.background and provider.low_priority is not None:
        body["priority"] = provider.low_priority
    if provider.cache_salt and (salt := query.caller.cache_salt):
        body["cache_salt"] = Joined(salt, request.cache_salt) if request.cache_salt else salt
    if call_options.chunk is not None:
        body.update(provider.stream_fields, stream=True)
        if provider.final_count:
            counts = {"continuous_usage_stats": True} if provider.running_count else {}
            body["stream_options"] = {"include_usage": True} | counts
        if provider.coarse_chunks and call_options.chunk > 1:
            body["stream_interval"] = call_options.chunk
    return body


def derive_seed(seed: int, index: int) -> int:
    """The first sample keeps the caller's seed. The rest get distinct ones, unlike a nearby seed's."""
    if index == 0:
        return seed
    start = int.from_bytes(hashlib.blake2b(str(seed).encode(), digest_size=4).digest())
    return (start + index) % 2**31
