"""One sample as the engine sends it, whole or in chunks. All that the router reads of it is checked here."""

from typing import Any

from msgspec.structs import asdict

from thinkrate.estimators.records import End, Sample
from thinkrate.router.engines.client import EngineError, Json
from thinkrate.router.execution.replies.fragments import (
    ReasoningBlocks,
    TextBuffer,
    ToolCallBuffer,
    add_function,
    built,
    checked,
    in_chat_form,
    merge,
)
from thinkrate.router.execution.replies.text_chunks import TextChunk
from thinkrate.router.execution.replies.usage import checked_usage, count_of

REASONING_FIELDS = ("reasoning", "reasoning_content")
TEXT_FIELDS = frozenset(("content", "refusal", *REASONING_FIELDS))
BLOCK_FIELDS = ("reasoning_details", "thinking_blocks")
NOT_KEPT = frozenset(("index", "delta", "message", "top_logprobs"))
"""Of a choice's fields."""
CHARACTERS_A_TOKEN = 4
LOGPROB_BYTES = 500
"""The memory that one token's logprob takes, with its text and bytes."""


class Reply:
    # Python would give an object with over 30 attributes a dictionary of its own, which is slower.
    __slots__ = (
        *("head", "index", "usage", "tokens", "counted", "pieces", "size", "logprob_bytes", "finish_reason"),
        *("end", "error", "again", "relayed", "forced", "resent_tokens", "score", "answer", "group"),
        *("signals", "seconds", "logprobs", "token_logprobs", "token_texts", "extras", "_keeps_logprobs"),
        *("_origin", "_texts", "_blocks", "_tool_calls", "_message", "_characters", "_unsound_logprobs"),
    )

    def __init__(self, *, keeps_logprobs: bool = True, origin: str = "") -> None:
        """`origin` ends its tool calls' ids, if it has reasoning that only its own model may be sent."""
        self.head: Json = {}
        """The fields beside the choices, such as `system_fingerprint`."""
        self.index: object = 0
        """Its place among the choices of the engine's response."""
        self.usage: Json = {}
        self.tokens = 0
        self.counted = False
        """Whether `tokens` is the engine's own count."""
        self.pieces = self.size = self.logprob_bytes = 0
        """The chunks that added to it, the characters that they added, and the memory in its logprobs."""
        self.finish_reason: str | None = None
        self.end: End | None = None
        self.error: EngineError | None = None
        self.again = False
        """Whether it was spoilt by the way in which the router asked for it, and so is worth making again."""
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
        self.token_logprobs: list[float] = []
        self.token_texts: list[str] = []
        """The token that each of `token_logprobs` is of."""
        self.extras: Json = {}
        """The fields of its choice that are the engine's own, such as `stop_reason`."""
        self._keeps_logprobs, self._origin = keeps_logprobs, origin
        self._texts: dict[str, TextBuffer] = {}
        self._blocks: dict[str, ReasoningBlocks] = {}
        self._tool_calls = ToolCallBuffer()
        self._message: Json = {}
        self._characters = 0
        self._unsound_logprobs = False

    def add(self, chunk: Json) -> Json | None:
        """Take in a chunk or a whole response. Return its choice, if that says anything."""
        try:
            choices = chunk.get("choices")
            choice = self._add_choice(checked(checked(choices, list)[0], dict)) if choices else None
            self._count(chunk)
        except TypeError as error:
            raise EngineError(f"The engine's response is not a chat completion: it has {error}.") from error
        if not self.head and choices:  # Azure's first chunk has no choice, and a blank id and model.
            self.head = {
                key: value for key, value in chunk.items() if key not in ("choices", "usage", "timings")
            }
        return choice

    def add_text(self, chunk: TextChunk) -> Json:
        """As `add` would take in the same chunk, once the reply has its head."""
        (choice,), usage = chunk.choices, chunk.usage
        for field, text in choice.delta.items():
            self.size += self._add_text(field, text)
        self.index, self.pieces = choice.index, self.pieces + 1
        if usage is not None:
            self.usage = asdict(usage)
        self._set_tokens(None if usage is None else usage.completion_tokens)
        return {"delta": choice.delta}

    def text(self, field: str = "content") -> str:
        return str(self._texts.get(field, ""))

    def passed(self, limit: int) -> bool:
        """Whether it is surely longer. Without the engine's count, each chunk is at least a token."""
        return (self.tokens if self.counted else self.pieces) > limit

    @property
    def reasoning(self) -> str:
        return next(filter(None, map(self.text, REASONING_FIELDS)), "")

    @property
    def full_text(self) -> str:
        reasoning = self.reasoning
        return f"<think>{reasoning}</think>{self.text()}" if reasoning else self.text()

    @property
    def tool_calls(self) -> list[Json]:
        return self._tool_calls.built()

    def close_tool_calls(self, limit: int | None, *, named_by_caller: bool) -> None:
        """Correct its finish reason, once it has ended. vLLM says `tool_calls` of a call that was cut."""
        if not self._tool_calls or self.finish_reason not in ("stop", "tool_calls"):
            return
        if self.counted and limit is not None and self.tokens >= limit:
            self.finish_reason = "length"
        elif not self._tool_calls.named():
            raise EngineError("The engine's response is not a chat completion: a tool call has no name.")
        elif not named_by_caller:
            self.finish_reason = "tool_calls"

    def choice(self, index: int, *, logprobs: bool) -> Json:
        message = {"role": "assistant", "content": None} | built(self._message)
        message |= {field: self.text(field) for field in self._texts}
        message |= {field: blocks.built() for field, blocks in self._blocks.items()}
        if self._tool_calls:
            message["tool_calls"] = self.tool_calls
        elif message["content"] is None and not (message.get("refusal") or "function_call" in message):
            message["content"] = ""
        return self.extras | {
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
        delta = checked(choice.get("delta") or choice.get("message") or {}, dict)
        said, before, self.index = False, self.size, choice.get("index")
        if type(delta.get("content")) is list:
            delta |= _flattened(delta["content"])
        for field, value in delta.items():
            if value and field != "role" and field != "tool_calls":
                said = True
                self.size += self._add_field(field, value)
        if pieces := delta.get("tool_calls"):
            said = True
            grown = sum(self._tool_calls.add(one, self._mark(one)) for one in checked(pieces, list))
            self.size, self._characters = self.size + grown, self._characters + grown
        for field, value in choice.items():
            if value is None or field in NOT_KEPT:
                continue
            if field == "finish_reason":
                self.finish_reason = checked(value, str) or self.finish_reason
            elif field == "logprobs":
                said |= self._take_logprobs(choice, delta)
            elif value != [] or field not in self.extras:
                self.size += merge(self.extras, field, value)
        self.pieces += said and self.size > before
        return choice if said else None

    def _add_field(self, field: str, value: Any) -> int:
        if field in TEXT_FIELDS:
            return self._add_text(field, checked(value, str))
        if field in BLOCK_FIELDS:
            return sum(map(self._blocks.setdefault(field, ReasoningBlocks()).add, checked(value, list)))
        if field != "function_call":
            return merge(self._message, field, value)
        grown = add_function(self._message.setdefault(field, {}), value)
        self._characters += grown
        return grown

    def _add_text(self, field: str, text: str) -> int:
        if field not in self._texts:
            self._texts[field] = TextBuffer()
        self._characters += len(text)
        return self._texts[field].add(text)

    def _mark(self, piece: Any) -> str:
        thought = self._blocks or self._texts.keys() & REASONING_FIELDS
        own = type(piece) is dict and piece.keys() - {"index", "id", "type", "function", "custom"}
        return self._origin if thought or own else ""

    def _take_logprobs(self, choice: Json, delta: Json) -> bool:
        """Where only the router asked for them, unsound ones lose the signal and not the reply."""
        if self._unsound_logprobs:
            return False
        try:
            choice["logprobs"] = in_chat_form(choice, delta)
            return self._add_logprobs(choice["logprobs"])
        except TypeError:
            if self._keeps_logprobs:
                raise
        self.token_logprobs, self.token_texts, self._unsound_logprobs = [], [], True
        return False

    def _add_logprobs(self, given: Json) -> bool:
        for kind, entries in given.items():
            for entry in checked(entries or [], list):
                value = checked(entry, dict).get("logprob")
                if value is not None and (type(value) not in (int, float) or abs(value) > 1e300):
                    raise TypeError("a logprob that is not a number")
                if value is not None and kind == "content":
                    self.token_logprobs.append(value)
                    self.token_texts.append(str(entry.get("token") or ""))
                others = len(checked(entry.get("top_logprobs") or [], list))
                self.logprob_bytes += LOGPROB_BYTES * (1 + others) if self._keeps_logprobs else 96
            if self._keeps_logprobs:
                self.logprobs.setdefault(kind, []).extend(entries or ())
        return any(given.values())

    def _count(self, chunk: Json) -> None:
        count = None
        if usage := chunk.get("usage"):
            self.usage = usage = checked_usage(usage)
            count = usage.get("completion_tokens")
        if not count and (timings := chunk.get("timings")):
            count = count_of(checked(timings, dict).get("predicted_n") or 0)
        self._set_tokens(count)

    def _set_tokens(self, count: int | None) -> None:
        if count:
            self.tokens, self.counted = count, True
        elif not self.counted:
            self.tokens = max(self.pieces, self._characters // CHARACTERS_A_TOKEN)


def _flattened(parts: list[Any]) -> Json:
    """Some APIs send content as parts, of which some hold thinking."""
    thoughts = [checked(part, dict).get("thinking") or "" for part in parts]
    thinking = "".join(
        _flattened(thought)["content"] if type(thought) is list else checked(thought, str)
        for thought in thoughts
    )
    content = "".join(checked(part.get("text") or "", str) for part in parts)
    return {"content": content} | ({"reasoning_content": thinking} if thinking else {})
