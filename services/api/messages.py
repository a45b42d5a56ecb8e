"""`POST /v1/messages` and `/v1/messages/count_tokens`: Anthropic's API, over the same core as chat."""

import msgspec
from fastapi import APIRouter, Request, Response

from thinkrate.router.engines.client import Json
from thinkrate.router.execution.requests.history import MARK
from thinkrate.router.execution.requests.messages_api import tool_input
from thinkrate.router.receipt import receipt_of, usage_of
from thinkrate.router.run import Run
from thinkrate.services.api.answering import answer
from thinkrate.services.api.errors import anthropic_error
from thinkrate.services.api.incoming import query_of, read_object, router_of
from thinkrate.services.api.messages_request import CountRequest, MessagesRequest, as_chat
from thinkrate.services.api.schema import json_body
from thinkrate.services.api.token_counts import count_prompt
from thinkrate.services.api.turn_state import TurnState, carried, seal

routes = APIRouter()
PATH = "/v1/messages"

STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}
STOP_FIELDS = ("stop_reason", "matched_stop")
"""Where engines name the stop string that matched."""
PING = b'event: ping\ndata: {"type":"ping"}\n\n'


@routes.post(PATH, openapi_extra=json_body(MessagesRequest))
async def create_message(request: Request) -> Response:
    chat = as_chat(await read_object(request), MessagesRequest)
    form = MessagesFormat(thinks=chat.get("thinking") != {"type": "disabled"})
    return answer(router_of(request), query_of(request, chat), form, PING)


@routes.post("/v1/messages/count_tokens", openapi_extra=json_body(CountRequest))
async def count_tokens(request: Request) -> Json:
    query = query_of(request, as_chat(await read_object(request), CountRequest))
    if (tokens := await count_prompt(router_of(request), query)) is None:
        return {"input_tokens": query.prompt_tokens + 1, "thinkrate": {"estimated": True}}
    return {"input_tokens": tokens}


class MessagesFormat:
    """Thinking and text stream as they come. Tool calls go whole, at the end.

    Chat may interleave the pieces of several calls, or break off inside one, and Anthropic's blocks may not.
    """

    def __init__(self, *, thinks: bool) -> None:
        self._thinks, self._begun = thinks, False
        self._blocks: list[Json] = []
        self._open: str | None = None
        self._pieces: list[str] = []
        self._spaces: list[str] = []
        """White space is held back until text follows: Anthropic's API refuses a blank block."""
        self._state = TurnState()
        self._state_sent = False
        self._events: list[bytes] = []

    def whole(self, run: Run) -> Json:
        choice = run.choices()[0]
        self._keep_state(run, choice["message"])
        self.delta(run, 0, {"delta": choice["message"]})
        self.end(run)
        return _head(run) | {"content": self._blocks} | _stop(run, choice) | _accounts(run)

    def delta(self, run: Run, index: int, choice: Json) -> bytes:
        self._begin(run)
        delta = choice.get("delta") or {}
        if signed := self._as_signed(delta):
            self._write_signed(signed)
        # Some engines send the same reasoning in both fields.
        elif self._thinks and (thought := delta.get("reasoning") or delta.get("reasoning_content")):
            self._state.field = "reasoning" if delta.get("reasoning") else "reasoning_content"
            self._write("thinking", thought)
        if text := delta.get("content") or delta.get("refusal"):
            self._spaces.append(text)
            if self._open == "text" or not text.isspace():
                self._write("text", "".join(self._spaces))
                self._spaces.clear()
        return self._flush()

    def end(self, run: Run) -> bytes:
        self._begin(run)
        choice = run.choices()[0]
        self._keep_state(run, choice["message"])
        self._close()
        calls = _calls(run, choice["message"])
        needed = (calls and (self._state.message or self._state.calls)) or self._later_thinking()
        if needed and not self._state_sent:
            self._start({"type": "redacted_thinking", "data": seal(self._state)})
            self._emit("content_block_stop")
        for id, call in calls.items():
            function = call.get("function") or {}
            self._start({"type": "tool_use", "id": id, "name": function.get("name") or "", "input": {}})
            given = self._blocks[-1]["input"] = tool_input(function.get("arguments"))
            whole = msgspec.json.encode(given).decode()
            self._emit("content_block_delta", delta={"type": "input_json_delta", "partial_json": whole})
            self._emit("content_block_stop")
        self._event({"type": "message_delta", "delta": _stop(run, choice)} | _accounts(run))
        self._event({"type": "message_stop"})
        return self._flush()

    def failure(self, body: Json) -> bytes:
        self._event(anthropic_error(body, body["error"]["status"]))
        return self._flush()

    def _begin(self, run: Run) -> None:
        if self._begun:
            return
        self._begun = True
        if run.abandoned:  # It is still running. The last event has the engine's final counts.
            usage = {"input_tokens": run.prompt_tokens or run.query.prompt_tokens}
        else:
            usage = _usage(usage_of(run))
        blank: Json = {"content": [], "stop_reason": None, "stop_sequence": None}
        message = _head(run) | blank | {"usage": usage | {"output_tokens": 0}}
        self._event({"type": "message_start", "message": message})

    def _keep_state(self, run: Run, message: Json) -> None:
        self._state.message = carried(message)
        if signed := self._as_signed(message):
            later = [block for block in self._state.message.pop("thinking_blocks") if block not in signed]
            self._state.message |= carried({"thinking_blocks": later})
        self._state.calls = {id: kept for id, call in _calls(run, message).items() if (kept := carried(call))}

    def _as_signed(self, message: Json) -> list[Json]:
        """Claude's own thinking, which goes to the client as it came if it opens the message."""
        blocks = (message.get("thinking_blocks") or ()) if self._thinks else ()
        return [one for one in blocks if (one.get("signature") or one.get("data")) and not one.get("after")]

    def _later_thinking(self) -> bool:
        return any(block.get("after") for block in self._state.message.get("thinking_blocks", ()))

    def _write_signed(self, blocks: list[Json]) -> None:
        for block in blocks:
            text = str(block.get("thinking") or "")
            if not block.get("signature"):
                self._close()
                self._start({"type": "redacted_thinking", "data": block["data"]})
                self._emit("content_block_stop")
                continue
            if self._open != "thinking" or text not in ("", "".join(self._pieces)):
                self._close()
                self._write("thinking", text)
            self._close(block["signature"])

    def _write(self, kind: str, text: str) -> None:
        if self._open != kind:
            self._close()
            self._open = kind
            self._start({"type": kind, kind: ""} | ({"signature": ""} if kind == "thinking" else {}))
        self._pieces.append(text)
        self._emit("content_block_delta", delta={"type": f"{kind}_delta", kind: text})

    def _start(self, block: Json) -> None:
        self._blocks.append(block)
        self._emit("content_block_start", content_block=block)

    def _close(self, signature: str | None = None) -> None:
        if self._open is None:
            return
        block = self._blocks[-1]
        block[self._open] = "".join(self._pieces)
        if self._open == "thinking":
            block["signature"] = signature or seal(self._state)
            self._state_sent = not signature and bool(self._state.message or self._state.calls)
            self._emit(
                "content_block_delta", delta={"type": "signature_delta", "signature": block["signature"]}
            )
        self._emit("content_block_stop")
        self._open, self._pieces = None, []

    def _emit(self, kind: str, **fields: object) -> None:
        self._event({"type": kind, "index": len(self._blocks) - 1} | fields)

    def _event(self, event: Json) -> None:
        self._events.append(b"event: %b\ndata: %b\n\n" % (event["type"].encode(), msgspec.json.encode(event)))

    def _flush(self) -> bytes:
        events, self._events = self._events, []
        return b"".join(events)


def _head(run: Run) -> Json:
    return {"id": run.id, "type": "message", "role": "assistant", "model": run.query.model}


def _calls(run: Run, message: Json) -> dict[str, Json]:
    """By id. One that is missing or repeated is made up: Claude Code passes over a call that it has seen."""
    calls: dict[str, Json] = {}
    given = message.get("tool_calls") or ()
    taken = {turn.get("tool_call_id") for turn in run.query.body["messages"]} if given else set()
    for place, call in enumerate(given):
        id = call.get("id") or ""
        if not id or id in calls or id in taken:
            id = f"toolu_{run.id[-24:]}_{place}{''.join(MARK.findall(id))}"
        calls[id] = call
    return calls


def _stop(run: Run, choice: Json) -> Json:
    message, reason, matched = choice["message"], STOP_REASONS.get(choice["finish_reason"]), None
    if reason is None and message.get("tool_calls"):  # A forced call ends with "stop" on vLLM and OpenAI.
        reason = "tool_use"
    elif reason is None and message.get("refusal"):
        reason = "refusal"
    elif reason is None:
        stops = run.query.request.stop or ()
        matched = next((found for field in STOP_FIELDS if (found := choice.get(field)) in stops), None)
        reason = "end_turn" if matched is None else "stop_sequence"
    return {"stop_reason": reason, "stop_sequence": matched}


def _accounts(run: Run) -> Json:
    return {"usage": _usage(usage_of(run)), "thinkrate": receipt_of(run)}


def _usage(usage: Json) -> Json:
    """Anthropic's `input_tokens` leaves out what was read from the cache or written to it."""
    details = usage.get("prompt_tokens_details") or {}
    read = details.get("cached_tokens") or 0
    written = min(details.get("cache_write_tokens") or 0, usage["prompt_tokens"] - read)
    thinking = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
    return {
        "input_tokens": usage["prompt_tokens"] - read - written,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        "output_tokens": usage["completion_tokens"],
    } | ({"output_tokens_details": {"thinking_tokens": thinking}} if thinking else {})
