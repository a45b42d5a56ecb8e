"""One sample as the engine sends it, whole or in chunks."""

from collections.abc import AsyncGenerator
from typing import Any

from aiohttp import StreamReader

from thinkrate.estimators.records import End, Sample
from thinkrate.router.engines.client import EngineError, Json

REASONING_FIELDS = ("reasoning", "reasoning_content")
TEXT_FIELDS = frozenset(("content", "refusal", *REASONING_FIELDS))
CHARACTERS_A_TOKEN = 4


async def events(stream: StreamReader) -> AsyncGenerator[bytes, None]:
    """The payloads of a server-sent event stream, without comments or the closing `[DONE]`."""
    rest = b""
    while block := await stream.readany():
        *lines, rest = (rest + block).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (data := line[5:].strip()) and data != b"[DONE]":
                yield data


class Reply:
    def __init__(self) -> None:
        self.head: Json = {}
        """The fields beside the choices, such as `system_fingerprint`."""
        self.usage: Json = {}
        self.tokens = 0
        self.counted = False
        """Whether `tokens` is the engine's own count."""
        self.finish_reason: str | None = None
        self.end: End | None = None
        self.error: EngineError | None = None
        self.relayed = False
        """Whether the caller has been sent any of it."""
        self.forced = False
        """Whether it met its cap, and was then made to answer."""
        self.resent_tokens = 0
        """Prompt tokens of the call that went on with it at its cap."""
        self.score: float | None = None
        self.answer: str | None = None
        self.group: int | None = None
        self.signals: dict[str, float] | None = None
        self.seconds = 0.0
        self.logprobs: dict[str, list[Json]] = {}
        self._texts: dict[str, list[str]] = {}
        self._tool_calls: dict[int, Json] = {}
        self._message: Json = {}
        self._choice: Json = {}
        self._pieces = self._characters = 0

    def add(self, chunk: Json) -> Json | None:
        """Take in a chunk or a whole response. Return its choice, if that says anything."""
        try:
            choice = self._add_choice(chunk["choices"][0]) if chunk.get("choices") else None
            self._count(chunk)
        except (AttributeError, LookupError, TypeError) as error:
            raise EngineError("The engine's response is not a chat completion.") from error
        if not self.head:
            self.head = {
                key: value for key, value in chunk.items() if key not in ("choices", "usage", "timings")
            }
        return choice

    def text(self, field: str = "content") -> str:
        pieces = self._texts.get(field, [])
        if len(pieces) > 1:
            pieces[:] = ["".join(pieces)]
        return pieces[0] if pieces else ""

    def passed(self, limit: int) -> bool:
        """Whether it is surely longer. Without the engine's count, each chunk is at least a token."""
        return (self.tokens if self.counted else self._pieces) > limit

    @property
    def reasoning(self) -> str:
        return next(filter(None, map(self.text, REASONING_FIELDS)), "")

    @property
    def full_text(self) -> str:
        reasoning = self.reasoning
        return f"<think>{reasoning}</think>{self.text()}" if reasoning else self.text()

    @property
    def tool_calls(self) -> list[Json]:
        return [self._tool_calls[index] for index in sorted(self._tool_calls)]

    def choice(self, index: int, *, logprobs: bool) -> Json:
        message = {"role": "assistant", "content": None} | self._message
        message |= {field: self.text(field) for field in self._texts}
        if self._tool_calls:
            message["tool_calls"] = self.tool_calls
        elif message["content"] is None and not (message.get("refusal") or "function_call" in message):
            message["content"] = ""
        return self._choice | {
            "index": index,
            "message": message,
            "logprobs": self.logprobs if logprobs and self.logprobs else None,
            "finish_reason": self.finish_reason if self.end == "finished" or self.forced else "length",
        }

    def sample(self, *, text: bool) -> Sample:
        kept, seconds = self.full_text if text else None, round(self.seconds, 3)
        answer = None if self.forced else self.answer
        return Sample(self.tokens, answer, self.end or "cancelled", 0, kept, self.signals, seconds)

    def _add_choice(self, choice: Json) -> Json | None:
        said = False
        for field, value in (choice.get("delta") or choice.get("message") or {}).items():
            if not value or field == "role":
                continue
            said = True
            if field in TEXT_FIELDS:
                self._characters += len(value)
                self._texts.setdefault(field, []).append(value + "")
            elif field == "tool_calls":
                for position, piece in enumerate(value):
                    self._add_tool_call(piece.get("index", position), piece)
            elif field == "function_call":
                self._add_function(self._message.setdefault(field, {}), value)
            else:
                _merge(self._message, field, value)
        for field, value in choice.items():
            if value is None or field in ("index", "delta", "message"):
                continue
            if field == "finish_reason":
                self.finish_reason = value or self.finish_reason
            elif field == "logprobs":
                for kind, entries in value.items():
                    said |= bool(entries)
                    _merge(self.logprobs, kind, entries or [])
            else:
                _merge(self._choice, field, value)
        self._pieces += said
        return choice if said else None

    def _add_tool_call(self, index: int, piece: Json) -> None:
        call = self._tool_calls.setdefault(int(index), {"type": "function"})
        for field, value in piece.items():
            if isinstance(value, dict) and field in ("function", "custom"):
                self._add_function(call.setdefault(field, {}), value)
            elif value and field != "index":
                call[field] = value

    def _add_function(self, function: Json, piece: Json) -> None:
        for key, text in piece.items():
            if text is not None and (key != "name" or text != function.get(key)):
                function[key] = function.get(key, "") + text
                self._characters += len(text)

    def _count(self, chunk: Json) -> None:
        if usage := chunk.get("usage"):
            self.usage = usage
        count = (usage or {}).get("completion_tokens") or (chunk.get("timings") or {}).get("predicted_n")
        if count:
            self.tokens, self.counted = count + 0, True
        elif not self.counted:
            self.tokens = max(self._pieces, self._characters // CHARACTERS_A_TOKEN)


def _merge(into: Json, field: str, value: Any) -> None:
    if isinstance(value, list) and isinstance(into.get(field, []), list):
        into.setdefault(field, []).extend(value)
    else:
        into[field] = value
