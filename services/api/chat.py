"""`POST /v1/chat/completions`."""

import msgspec
from fastapi import APIRouter, Request, Response

from thinkrate.router.engines.client import Json
from thinkrate.router.query import Request as ChatRequest
from thinkrate.router.receipt import receipt_of, usage_of
from thinkrate.router.run import Run
from thinkrate.services.api.answering import answer
from thinkrate.services.api.incoming import query_of, read_object, router_of
from thinkrate.services.api.schema import json_body

routes = APIRouter()
PATH = "/v1/chat/completions"
CHUNK = "chat.completion.chunk"
DONE = b"data: [DONE]\n\n"
_encode = msgspec.json.Encoder().encode


@routes.post(PATH, openapi_extra=json_body(ChatRequest))
async def create_chat_completion(request: Request) -> Response:
    query = query_of(request, await read_object(request))
    return answer(router_of(request), query, ChatFormat())


class ChatFormat:
    def __init__(self) -> None:
        self._head = b""
        """What every chunk has before its choices."""

    def whole(self, run: Run) -> Json:
        body = run.chosen[0].head | _head(run, "chat.completion")
        return body | {"choices": run.choices(), "usage": usage_of(run), "thinkrate": receipt_of(run)}

    def delta(self, run: Run, index: int, choice: Json) -> bytes:
        delta, opening = choice.get("delta") or {}, b""
        delta.pop("role", None)
        if not self._head:  # The SDK's stream helper needs the choices to first appear in order.
            self._head, role = _encode(_head(run, CHUNK))[:-1], {"role": "assistant", "content": ""}
            opening = b"".join(_chunk(run, [_choice(i, role)]) for i in range(run.query.request.n or 1))
        own = _encode(_choice(index, delta, choice.get("logprobs")))
        return b'%bdata: %b,"choices":[%b]}\n\n' % (opening, self._head, own)

    def end(self, run: Run) -> bytes:
        ends = [[_choice(c["index"], {}) | {"finish_reason": c["finish_reason"]}] for c in run.choices()]
        options = run.query.request.stream_options
        last: Json = {"thinkrate": receipt_of(run)}
        if options is not None and options.include_usage:
            ends.append([])
            last["usage"] = usage_of(run)
        return b"".join([*(_chunk(run, choices) for choices in ends[:-1]), _chunk(run, ends[-1], last), DONE])

    def failure(self, body: Json) -> bytes:
        return b"data: %b\n\n%b" % (_encode(body), DONE)


def _head(run: Run, kind: str) -> Json:
    return {"id": run.id, "object": kind, "created": int(run.created), "model": run.query.model}


def _choice(index: int, delta: Json, logprobs: Json | None = None) -> Json:
    return {"index": index, "delta": delta, "logprobs": logprobs, "finish_reason": None}


def _chunk(run: Run, choices: list[Json], more: Json | None = None) -> bytes:
    chunk = _head(run, CHUNK)
    chunk["choices"] = choices
    return b"data: %b\n\n" % _encode(chunk | more if more else chunk)
