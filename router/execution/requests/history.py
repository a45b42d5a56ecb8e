"""A conversation's earlier turns, with only the reasoning that this provider wrote, in its own form.

A cascade's turns may each come from another model. Reasoning matters only where it led to tool calls, so
those calls' ids carry a mark of the model that made them, which every client sends back.
"""

import hashlib
import re
from typing import Any

from thinkrate.router.engines.client import Json
from thinkrate.router.engines.providers import SIGNED_FIELDS, Provider
from thinkrate.router.execution.replies.reply import REASONING_FIELDS
from thinkrate.router.query import Query

MARK = re.compile(r"_tr[0-9a-f]{6}\Z")
SIGNATURE_IN_ID = "__thought__"
"""LiteLLM puts Gemini's signature after this, in a tool call's id."""
THINKING_PARTS = ("thinking", "redacted_thinking")
NO_REASONING = " "
"""For a provider that needs the field, and refuses it empty."""


def origin_of(query: Query) -> str:
    """The mark of the model that a tier's query goes to. It is empty unless the tiers have several."""
    if len({tier.model for tier in query.tiers}) < 2:
        return ""
    return "_tr" + hashlib.blake2b(query.model.encode(), digest_size=3).hexdigest()


def earlier_turns(body: Json, provider: Provider, origin: str) -> list[Json]:
    """The body's messages. Those that need no change, and all their texts, are the same objects."""
    turns, ids = [], dict[str, str]()
    for message in body["messages"]:
        if message["role"] == "assistant":
            turns.append(_turn(message, provider, origin, ids, tools=bool(body.get("tools"))))
        elif isinstance(answers := message.get("tool_call_id"), str) and answers in ids:
            turns.append(message | {"tool_call_id": ids[answers]})
        else:
            turns.append(message)
    return turns


def _turn(message: Json, provider: Provider, origin: str, ids: dict[str, str], *, tools: bool) -> Json:
    given = message.get("tool_calls")
    calls = given if isinstance(given, list) and all(isinstance(call, dict) for call in given) else []
    own = not origin or any(str(call.get("id")).endswith(origin) for call in calls)
    foreign = {field for field in SIGNED_FIELDS if not own or field not in provider.signed_fields}
    reasoning = next(filter(None, map(message.get, REASONING_FIELDS)), None) if own else None
    moved = not own or provider.reasoning_back != "as given"
    turn = _without(message, foreign.union(REASONING_FIELDS if moved else ()))
    if provider.reasoning_back == "required" and tools:
        reasoning = reasoning or NO_REASONING
    if reasoning and provider.reasoning_back in ("named", "required"):
        turn[provider.reasoning_field] = reasoning
    if not own and isinstance(turn.get("content"), list):
        turn["content"] = [part for part in turn["content"] if part["type"] not in THINKING_PARTS] or None
    if calls:
        turn["tool_calls"] = calls = [_without(call, foreign) for call in calls]
        for call in calls:
            if origin and isinstance(marked := call.get("id"), str):
                plain = MARK.sub("", marked)
                call["id"] = ids[marked] = plain if own else plain.partition(SIGNATURE_IN_ID)[0]
        if provider.stand_in_signature and not any(call.get("extra_content") for call in calls):
            calls[0]["extra_content"] = {"google": {"thought_signature": provider.stand_in_signature}}
    return turn


def _without(part: Json, fields: set[str]) -> dict[str, Any]:
    return {field: value for field, value in part.items() if field not in fields}
