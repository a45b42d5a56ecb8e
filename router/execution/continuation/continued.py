"""A reply that is continued as raw text, on /v1/completions."""

from thinkrate.estimators.answers.thinking import split_thinking
from thinkrate.estimators.comparable import THRESHOLD, comparable
from thinkrate.policies.calls import Continue
from thinkrate.router.engines.client import EngineError, Json
from thinkrate.router.engines.payload import Joined
from thinkrate.router.engines.providers import Provider
from thinkrate.router.execution.continuation.rendering import CLOSE, OPEN, TEMPLATE_FIELDS, RenderedPrompt
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.execution.replies.stops import callers_stops
from thinkrate.router.query import LIMIT_FIELDS, Query

CUE = "Final answer:"
BOX = f"{CUE} \\boxed{{"
CHAT_FIELDS = frozenset(
    (
        *TEMPLATE_FIELDS[1:],
        *LIMIT_FIELDS,
        *("tool_choice", "response_format", "reasoning_effort", "chat_template_kwargs", "echo", "suffix"),
        "documents",
        *("stop", "logprobs", "top_logprobs", "min_tokens", "thinking_token_budget"),
    )
)
NO_WINDOW = 1 << 16
"""The limit on a call when nothing else gives one. Without any, an engine stops after 16 tokens."""
RAW = {"add_special_tokens": False, "skip_special_tokens": False, "spaces_between_special_tokens": False}


def still_thinking(text: str) -> bool:
    return text.lstrip().startswith(OPEN) and CLOSE not in text


def closing(text: str, query: Query, *, insist: bool) -> tuple[str, str]:
    """What ends the thinking in `text`, and what opens the answer. Prose that has begun needs neither."""
    asked = query.options.comparable
    cue = BOX if (comparable(query.turns) >= THRESHOLD if asked is None else asked) else ""
    if still_thinking(text):
        return ("" if text.endswith("\n") else "\n") + f"{CLOSE}\n\n", cue
    cue = cue or (CUE if insist else "")
    return "\n\n" if cue and text.strip() else "", cue


class Continued(Reply):
    """Its counts are those of one call. Its text and logprobs are those of the whole solution so far."""

    def __init__(
        self, query: Query, provider: Provider, prompt: RenderedPrompt, before: str, task: Continue
    ) -> None:
        super().__init__()
        self.query, self.provider, self.prompt, self.task = query, provider, prompt, task
        self.prefix = before + task.add
        self.answer_at: int | None = None
        """Where the answer begins, if it was asked for."""
        self.stop: str | None = None
        self.logprob: float | None = None
        self.earlier: Reply | None = None
        """The reply that it continues."""
        self._end: int | None = None
        if task.close:
            self.close(*closing(self.prefix, query, insist=True))

    def close(self, ending: str, cue: str) -> None:
        self.answer_at = len(self.prefix) + len(ending)
        self.prefix += ending + cue

    def body(self, chat: Json, limit: int | None, *, logprobs: bool) -> Json:
        """The request, from that of a chat completion with the same sampling."""
        body = {field: value for field, value in chat.items() if field not in CHAT_FIELDS} | RAW
        body["prompt"] = Joined(self.prompt.text, self.prompt.outward(self.prefix))
        body["max_tokens"] = NO_WINDOW if limit is None else limit
        if self.prefix.endswith(BOX):
            body["stop"] = ["\n"]
        elif stop := self.task.stop or (self._callers_stops if self.answer_at is not None else ()):
            body["stop"] = [self.prompt.outward(text) for text in stop]
        if logprobs or self.query.request.logprobs:
            # llama.cpp reads 0 as none at all.
            body["logprobs"] = chat.get("top_logprobs") or dict(self.provider.logprob_fields).get(
                "top_logprobs", 0
            )
        return body

    def add(self, chunk: Json) -> Json | None:
        try:
            choices = [self._as_chat(choice) for choice in chunk.get("choices") or ()]
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise EngineError("The engine's response is not a completion.") from error
        return super().add(chunk | {"choices": choices})

    def settle(self) -> None:
        """Once it has ended: the end of a box that we opened, or the caller's `stop`, ends the solution."""
        text = self.full_text
        if self.prefix.endswith(BOX):
            self._end = _box_end(text, len(self.prefix))
        elif not self.task.thinking:
            text += self.stop or ""
            start = self.answer_at or len(text) - len(split_thinking(text)[1])
            found = (text.find(stop, start) for stop in self._callers_stops)
            self._end = min((at for at in found if at >= 0), default=None)
        if self._end is not None:
            self.finish_reason, self.stop = "stop", None

    @property
    def full_text(self) -> str:
        return (self.prefix + self.prompt.inward(self.text()))[: self._end]

    def split(self) -> tuple[str, str]:
        """Its thinking and its answer."""
        text, at = self.full_text, self.answer_at
        if at is not None:
            return text[:at].replace(OPEN, "").replace(CLOSE, "").strip(), text[at:]
        thinking, visible = split_thinking(text)
        for stop in self._callers_stops:
            visible = visible.partition(stop)[0]
        return thinking, visible

    def choice(self, index: int, *, logprobs: bool) -> Json:
        thinking, visible = self.split()
        choice = super().choice(index, logprobs=False)
        choice["message"] |= {"content": visible} | (
            {self.provider.reasoning_field: thinking} if thinking else {}
        )
        if self.stop is not None:
            choice["finish_reason"] = "length"
        return choice | {"logprobs": {"content": self._entries()} if logprobs else None}

    @property
    def _callers_stops(self) -> list[str]:
        return callers_stops(self.query)

    def _entries(self) -> list[Json]:
        pieces: list[Reply] = [self]
        while isinstance(last := pieces[-1], Continued) and last.earlier is not None:
            pieces.append(last.earlier)
        return [entry for piece in reversed(pieces) for entry in piece.logprobs.get("content", ())]

    def _as_chat(self, choice: Json) -> Json:
        matched = choice.get(self.provider.stop_field or "")
        if isinstance(matched, str) and (matched := self.prompt.inward(matched)) in self.task.stop:
            self.stop = matched
        chat = {"delta": {"content": choice["text"]}, "finish_reason": choice.get("finish_reason")}
        if found := choice.get("logprobs"):
            entries = found.get("content")  # llama.cpp gives them as a chat completion does.
            values = found["token_logprobs"] if entries is None else [entry["logprob"] for entry in entries]
            self.logprob = (self.logprob or 0.0) + sum(filter(None, values))
            if self.query.request.logprobs:
                most = self.query.body.get("top_logprobs") or 0
                chat["logprobs"] = {"content": _chat_logprobs(found, most) if entries is None else entries}
        return chat


def _chat_logprobs(found: Json, most: int) -> list[Json]:
    def entry(token: str, logprob: float) -> Json:
        return {"token": token, "logprob": logprob, "bytes": list(token.encode(errors="replace"))}

    def likeliest(top: Json | None) -> list[Json]:
        return [entry(*pair) for pair in sorted((top or {}).items(), key=lambda pair: -pair[1])[:most]]

    tops = found.get("top_logprobs") or [None] * len(found["tokens"])
    rows = zip(found["tokens"], found["token_logprobs"], tops, strict=True)
    return [entry(token, logprob) | {"top_logprobs": likeliest(top)} for token, logprob, top in rows]


def _box_end(text: str, start: int) -> int | None:
    depth = 1
    for at in range(start, len(text)):
        depth += {"{": 1, "}": -1}.get(text[at], 0)
        if not depth:
            return at + 1
    return None
