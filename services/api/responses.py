"""`POST /v1/responses`, over the same core as chat."""

import msgspec
from fastapi import APIRouter, Request, Response
from msgspec import Struct

from thinkrate.router.engines.client import Json
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.receipt import receipt_of, usage_of
from thinkrate.router.run import Run
from thinkrate.services.api.answering import answer, as_delta
from thinkrate.services.api.incoming import query_of, read_object, router_of
from thinkrate.services.api.responses_request import ResponsesRequest, as_chat
from thinkrate.services.api.schema import json_body
from thinkrate.services.api.turn_state import TurnState, carried, seal

routes = APIRouter()
PATH = "/v1/responses"

ECHOED = {
    **dict.fromkeys(("instructions", "max_output_tokens", "metadata", "reasoning", "temperature", "top_p")),
    **{"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "text": {"format": {"type": "text"}}},
}
"""The request's fields that a response repeats, with their defaults."""
PARTS = {
    "reasoning": "reasoning_text",
    "reasoning_content": "reasoning_text",
    "content": "output_text",
    "refusal": "refusal",
}
"""The kind of content part that carries each of a chat message's fields."""
INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


@routes.post(PATH, openapi_extra=json_body(ResponsesRequest))
async def create_response(request: Request) -> Response:
    body = await read_object(request)
    return answer(router_of(request), query_of(request, as_chat(body)), ResponsesFormat(body))


class OpenItem(Struct):
    """An output item that is still being written."""

    kind: str
    item: Json
    place: Json
    """The fields by which events name it."""
    pieces: list[str] = []
    logprobs: list[Json] = []


class ResponsesFormat:
    def __init__(self, body: Json) -> None:
        self._response = {field: body.get(field, default) for field, default in ECHOED.items()}
        self._output: list[Json] = []
        self._text: OpenItem | None = None
        self._calls: dict[int, OpenItem] = {}
        self._events: list[bytes] = []
        self._sequence = 0
        self._signed, self._unsealed = Reply(), set[str]()
        """What the provider has signed so far, and those of its fields that the client has not had whole."""

    def whole(self, run: Run) -> Json:
        self.delta(run, 0, as_delta(run.choices()[0]))
        self.end(run)
        return self._response

    def delta(self, run: Run, index: int, choice: Json) -> bytes:
        if not self._sequence:
            self._begin(run)
        delta = choice.get("delta") or {}
        if signed := carried(delta):
            self._signed.add({"choices": [{"delta": signed}]})
            self._unsealed.update(signed)
        # Some engines send the same reasoning in both fields.
        for kind, text in {kind: delta[field] for field, kind in PARTS.items() if delta.get(field)}.items():
            if kind != "reasoning_text" and "thinking_blocks" in self._unsealed:
                self._seal({})
            self._write(kind, text, (choice.get("logprobs") or {}).get("content") or [])
        for call in delta.get("tool_calls") or ():
            self._call(call)
        return self._flush()

    def end(self, run: Run) -> bytes:
        reason = INCOMPLETE.get(run.choices()[0]["finish_reason"])
        status = "incomplete" if reason else "completed"
        self._end_text(status)
        for call in self._calls.values():
            call.item |= {"arguments": "".join(call.pieces), "status": status}
            self._emit(
                "function_call_arguments.done",
                call.place,
                arguments=call.item["arguments"],
                name=call.item["name"],
            )
            self._emit("output_item.done", call.place, item=call.item)
        self._response |= {"status": status, "incomplete_details": {"reason": reason} if reason else None}
        self._response |= {"usage": _usage(usage_of(run)), "thinkrate": receipt_of(run)}
        self._emit(status, {}, response=self._response)
        return self._flush()

    def failure(self, body: Json) -> bytes:
        if not self._sequence:
            self._event(
                {"type": "error"} | body | {key: body["error"][key] for key in ("code", "message", "param")}
            )
        else:
            error = {"code": body["error"]["code"] or "server_error", "message": body["error"]["message"]}
            self._emit("failed", {}, response=self._response | {"status": "failed", "error": error})
        return self._flush()

    def _begin(self, run: Run) -> None:
        self._response |= {"id": run.id, "object": "response", "created_at": int(run.created)}
        self._response |= {"model": run.query.model, "status": "in_progress", "output": self._output}
        self._response |= {"store": False, "error": None, "incomplete_details": None}
        self._emit("created", {}, response=self._response)
        self._emit("in_progress", {}, response=self._response)

    def _add(self, kind: str, item: Json) -> OpenItem:
        self._end_text("completed")
        place: Json = {
            "item_id": f"{self._response['id']}-{len(self._output)}",
            "output_index": len(self._output),
        }
        item |= {"id": place["item_id"], "status": "in_progress"}
        self._output.append(item)
        self._emit("output_item.added", place, item=item)
        return OpenItem(kind, item, place)

    def _seal(self, calls: dict[str, Json]) -> None:
        """A reasoning item carries what the provider needs back, as OpenAI's own does."""
        state = TurnState(message=carried(self._signed.choice(0, logprobs=False)["message"]), calls=calls)
        self._unsealed.clear()
        if self._text is not None and self._text.kind == "reasoning_text":
            self._text.item["encrypted_content"] = seal(state)
            self._end_text("completed")
            return
        added = self._add("reasoning", {"type": "reasoning", "summary": [], "encrypted_content": seal(state)})
        added.item["status"] = "completed"
        self._emit("output_item.done", added.place, item=added.item)

    def _write(self, kind: str, text: str, logprobs: list[Json]) -> None:
        if self._text is None or self._text.kind != kind:
            thinking = kind == "reasoning_text"
            item: Json = (
                {"type": "reasoning", "summary": []} if thinking else {"type": "message", "role": "assistant"}
            )
            self._text = self._add(kind, item | {"content": []})
            self._text.place["content_index"] = 0
            self._emit("content_part.added", self._text.place, part=_part(self._text))
        self._text.pieces.append(text)
        self._text.logprobs += logprobs
        self._emit(f"{kind}.delta", self._text.place, delta=text, logprobs=logprobs)

    def _end_text(self, status: str) -> None:
        if (text := self._text) is None:
            return
        part, self._text = _part(text), None
        text.item |= {"content": [part], "status": status}
        self._emit(
            f"{text.kind}.done",
            text.place,
            **{key: part[key] for key in part.keys() - {"type", "annotations"}},
        )
        self._emit("content_part.done", text.place, part=part)
        self._emit("output_item.done", text.place, item=text.item)

    def _call(self, call: Json) -> None:
        function, index = call.get("function") or {}, call.get("index", 0)
        if index not in self._calls:
            own = carried(call)
            if own or self._unsealed:
                self._seal({call.get("id") or "": own} if own else {})
            item = {
                "type": "function_call",
                "call_id": call.get("id"),
                "name": function.get("name"),
                "arguments": "",
            }
            self._calls[index] = self._add("function_call", item)
        if arguments := function.get("arguments"):
            self._calls[index].pieces.append(arguments)
            self._emit("function_call_arguments.delta", self._calls[index].place, delta=arguments)

    def _emit(self, kind: str, place: Json, **fields: object) -> None:
        self._event({"type": f"response.{kind}"} | place | fields)

    def _event(self, event: Json) -> None:
        data = msgspec.json.encode(event | {"sequence_number": self._sequence})
        self._events.append(b"event: %b\ndata: %b\n\n" % (event["type"].encode(), data))
        self._sequence += 1

    def _flush(self) -> bytes:
        events, self._events = self._events, []
        return b"".join(events)


def _part(text: OpenItem) -> Json:
    part: Json = {"type": text.kind, "refusal" if text.kind == "refusal" else "text": "".join(text.pieces)}
    return part | {"annotations": [], "logprobs": text.logprobs} if text.kind == "output_text" else part


def _usage(usage: Json) -> Json:
    prompt = usage.get("prompt_tokens_details") or {}
    completion = usage.get("completion_tokens_details") or {}
    return {
        "input_tokens": usage["prompt_tokens"],
        "input_tokens_details": {
            key: prompt.get(key) or 0 for key in ("cached_tokens", "cache_write_tokens")
        },
        "output_tokens": usage["completion_tokens"],
        "output_tokens_details": {"reasoning_tokens": completion.get("reasoning_tokens") or 0},
        "total_tokens": usage["total_tokens"],
    }
