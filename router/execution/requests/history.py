"""A conversation's earlier turns, with only the reasoning that this model wrote, and call ids that it takes.

A cascade's turns may each come from another model. Reasoning matters most where it led to tool calls, so
those calls' ids carry a mark of the model that made them, which every client sends back.
"""

import hashlib
import re
from collections import Counter
from typing import Any

from thinkrate.router.engines.client import Json
from thinkrate.router.engines.providers import SIGNED_FIELDS, Provider
from thinkrate.router.execution.replies.reply import REASONING_FIELDS
from thinkrate.router.query import Query

MARK = re.compile(r"_tr[0-9a-f]{6}\Z")
SIGNATURE_IN_ID = "__thought__"
"""LiteLLM puts Gemini's signature after this, in a tool call's id."""
SHORT_ID = r"[A-Za-z0-9]{9}"
"""The only ids that Mistral's models take. Every other model takes them too."""
THINKING_PARTS = ("thinking", "redacted_thinking")
NO_REASONING = " "
"""For a provider that needs the field, and refuses it empty."""


def origin_of(query: Query) -> str:
    """The mark of the model that a tier's query goes to. It is empty unless the tiers have several."""
    models = {tier.model for tier in query.tiers if not tier.student}
    return _mark_of(query.model) if len(models) > 1 else ""


def _mark_of(model: str) -> str:
    return "_tr" + hashlib.blake2b(model.encode(), digest_size=3).hexdigest()


class CallIds:
    """Renames calls the same way in every request of a conversation, so that its cache holds."""

    def __init__(self, allowed: str | None) -> None:
        self._allowed, self._uses = allowed, Counter[str]()
        self.renamed: dict[str, str] = {}

    def rename(self, given: str, *, own: bool) -> str:
        name = MARK.sub("", given)
        name = name if own else name.partition(SIGNATURE_IN_ID)[0]
        self._uses[name] += 1  # Some models number their calls afresh in each turn.
        if self._allowed and (self._uses[name] > 1 or not re.fullmatch(self._allowed, name)):
            unique = f"{name} {self._uses[name]}".encode(errors="replace")
            name = hashlib.blake2b(unique).hexdigest()[:9]
        self.renamed[given] = name
        return name


def earlier_turns(body: Json, provider: Provider, *, mixed: bool) -> list[Json]:
    """The body's messages. Those that need no change, and all their texts, are the same objects.

    `mixed` is whether a turn with no mark may be another model's.
    """
    if not any(message["role"] == "assistant" for message in body["messages"]):
        return list(body["messages"])
    turns, ids = [], CallIds(provider.call_ids)
    for message in body["messages"]:
        if message["role"] == "assistant":
            turns.append(_turn(message, body, provider, ids, mixed=mixed))
        elif isinstance(answers := message.get("tool_call_id"), str) and answers in ids.renamed:
            turns.append(message | {"tool_call_id": ids.renamed[answers]})
        else:
            turns.append(message)
    return turns


def _turn(message: Json, body: Json, provider: Provider, ids: CallIds, *, mixed: bool) -> Json:
    given = message.get("tool_calls")
    calls = given if isinstance(given, list) and all(isinstance(call, dict) for call in given) else []
    marks = {found[0] for call in calls if (found := MARK.search(str(call.get("id"))))}
    # Claude wants all its thinking back, and itself passes over that of another Claude model.
    own = _mark_of(body["model"]) in marks if marks else not mixed or provider.messages_api
    foreign = {field for field in SIGNED_FIELDS if not own or field not in provider.signed_fields}
    reasoning = next(filter(None, map(message.get, REASONING_FIELDS)), None) if own else None
    moved = not own or provider.reasoning_back != "as given"
    turn = _without(message, foreign.union(REASONING_FIELDS if moved else ()))
    if provider.reasoning_back == "required" and body.get("tools"):
        reasoning = reasoning or NO_REASONING
    if reasoning and provider.reasoning_back in ("named", "required"):
        turn[provider.reasoning_field] = reasoning
    if not own and isinstance(turn.get("content"), list):
        turn["content"] = [part for part in turn["content"] if part["type"] not in THINKING_PARTS] or None
    if calls:
        turn["tool_calls"] = calls = [_without(call, foreign) for call in calls]
        for call in calls:
            if isinstance(call.get("id"), str):
                call["id"] = ids.rename(call["id"], own=own)
        if provider.stand_in_signature and not any(call.get("extra_content") for call in calls):
            calls[0]["extra_content"] = {"google": {"thought_signature": provider.stand_in_signature}}
    return turn


def _without(part: Json, fields: set[str]) -> dict[str, Any]:
    return {field: value for field, value in part.items() if field not in fields}
