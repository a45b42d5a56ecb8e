"""A caller's `stop` is meant for the answer, but most engines apply it to the thinking too."""

from typing import Literal

from thinkrate.estimators.answers.thinking import split_thinking
from thinkrate.router.engines.client import Json
from thinkrate.router.execution.continuation.rendering import CLOSE, HARMONY, OPEN
from thinkrate.router.execution.replies.reply import REASONING_FIELDS, Reply
from thinkrate.router.query import Query

TAGS = ((OPEN, CLOSE), (HARMONY[0], "<|channel|>final<|message|>"))
MOST, LONGEST = 64, 1024
"""Stop strings, and characters in one, that the router will look for itself."""
UNDECIDED = 64
"""Characters within which a reply's thinking opens, if it does."""


def callers_stops(query: Query) -> list[str]:
    stop = query.request.stop or []
    return [text for text in ([stop] if isinstance(stop, str) else stop) if text]


def can_hold(stops: list[str]) -> bool:
    return 0 < len(stops) <= MOST and max(map(len, stops)) <= LONGEST


def ended_unanswered(reply: Reply) -> bool:
    """Whether it thought, and wrote no answer."""
    text = reply.text()
    visible = split_thinking(text)[1]
    thought = reply.reasoning or visible != text or (reply.counted and not text and reply.tokens > 2)
    return bool(thought) and not (visible.strip() or reply.tool_calls or reply.text("refusal"))


class StopFilter:
    """Ends a sample at the first stop string after its thinking, in place of the engine."""

    def __init__(self, stops: list[str], *, opened: bool = False, keeps: bool = False) -> None:
        """`opened` is whether the prompt has opened the thinking, and `keeps` whether a match is shown."""
        self.matched, self._keeps = False, keeps
        self._stops, self._close, self._held = stops, CLOSE, ""
        self._state: Literal["start", "thinking", "gap", "answer"] = "thinking" if opened else "start"

    def apply(self, choice: Json) -> None:
        """Change a chunk's choice: hold back what may be the start of a stop string, and end it at one."""
        delta = choice.get("delta") or choice.get("message") or {}
        if type(delta) is not dict or type(text := delta.get("content") or "") is not str:
            return
        if self._state in ("start", "thinking") and any(map(delta.get, REASONING_FIELDS)):
            self._state = "gap"
        shown = self._feed(text)
        if self.matched:
            choice["finish_reason"] = "stop"
        elif choice.get("finish_reason"):
            shown, self._held = shown + self._held, ""
        if shown or text:
            delta["content"] = shown
            choice["message" if "message" in choice else "delta"] = delta

    def _feed(self, more: str) -> str:
        text, shown, self._held = self._held + more, "", ""
        if self._state == "start":
            begun = text.lstrip()
            if close := next((close for tag, close in TAGS if begun.startswith(tag)), None):
                self._state, self._close = "thinking", close
            elif len(text) < UNDECIDED and any(tag.startswith(begun) for tag, _ in TAGS):
                return self._hold(text, len(text))
            else:
                self._state = "answer"
        if self._state == "thinking":
            thinking, closed, text = text.partition(self._close)
            if not closed:
                return self._hold(thinking, len(self._close) - 1)
            shown, self._state = thinking + closed, "gap"
        if self._state == "gap":  # The blank lines that follow thinking are no part of the answer.
            answer = text.lstrip()
            shown, text = shown + text[: len(text) - len(answer)], answer
            self._state = "answer" if answer else "gap"
        if found := [(at, len(stop)) for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.matched = True
            at, length = min(found)
            return shown + text[: at + length * self._keeps]
        return shown + self._hold(text, max(map(len, self._stops)) - 1)

    def _hold(self, text: str, characters: int) -> str:
        cut = max(0, len(text) - characters)
        self._held = text[cut:]
        return text[:cut]
