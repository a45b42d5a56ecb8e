"""A reply of Anthropic's Messages API, whole or event by event, as chat chunks."""

import msgspec

from thinkrate.router.engines.client import EngineError, Json
from thinkrate.router.execution.replies.fragments import TextBuffer, built
from thinkrate.router.execution.replies.usage import ANTHROPIC_READ, ANTHROPIC_WRITTEN
from thinkrate.router.execution.requests.messages_api import THINKING

FINISH = {
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
    "schema_enforcement_failed": "error",
}
"""Any other reason is a plain stop."""


class MessageAsChat:
    """Thinking flows as `reasoning_content`, and each signed block follows in `thinking_blocks`."""

    def __init__(self) -> None:
        self._counts: Json = {}
        self._open: Json = {}
        self._thoughts = self._calls = 0
        self._has_text = self._has_arguments = False

    def chunk(self, event: Json) -> Json:
        try:
            return self._chunk(event)
        except (AttributeError, LookupError, TypeError) as error:
            raise EngineError("The engine's response is not in the form of the Messages API.") from error

    def _chunk(self, event: Json) -> Json:
        delta: Json = {}
        match event["type"]:
            case "message":
                return self._end(event, event.get("usage"), self._whole(event["content"]))
            case "message_start":  # Its count of the output is no running count.
                usage = self._usage(event["message"].get("usage")) | {"completion_tokens": None}
                return {"choices": [], "usage": usage}
            case "message_delta":
                return self._end(event["delta"], event.get("usage"), {})
            case "content_block_start":
                delta = self._start(event["content_block"])
            case "content_block_delta":
                delta = self._more(event["delta"])
            case "content_block_stop":
                delta = self._stop()
        return {"choices": [{"delta": delta}] if delta else []}

    def _whole(self, blocks: list[Json]) -> Json:
        deltas: list[Json] = []
        for block in blocks:
            deltas += self._start(block), self._stop()
        texts = {
            field: "".join(delta.get(field, "") for delta in deltas)
            for field in ("reasoning_content", "content")
        }
        lists = {
            field: [item for delta in deltas for item in delta.get(field, ())]
            for field in ("thinking_blocks", "tool_calls")
        }
        return texts | lists

    def _start(self, block: Json) -> Json:
        self._open = dict(block)
        match block["type"]:
            case "text":
                self._has_text = True
                return {"content": block["text"]}
            case "thinking":
                self._open["thinking"] = TextBuffer()
                return self._more({"type": "thinking_delta", "thinking": block["thinking"]})
            case "tool_use":
                self._calls += 1
                self._has_arguments = bool(block.get("input"))
                given = msgspec.json.encode(block["input"]).decode() if self._has_arguments else ""
                function = {"name": block["name"], "arguments": given}
                return self._call({"id": block["id"], "type": "function", "function": function})
        return {}

    def _more(self, delta: Json) -> Json:
        match delta["type"]:
            case "text_delta":
                return {"content": delta["text"]}
            case "thinking_delta":
                self._open["thinking"].add(delta["thinking"])
                return {"reasoning_content": delta["thinking"]}
            case "signature_delta":
                self._open["signature"] = delta["signature"]
            case "input_json_delta" if self._open["type"] == "tool_use" and delta["partial_json"]:
                self._has_arguments = True
                return self._call({"function": {"arguments": delta["partial_json"]}})
        return {}

    def _stop(self) -> Json:
        block, self._open = self._open, {}
        if block["type"] == "tool_use" and not self._has_arguments:
            return self._call({"function": {"arguments": "{}"}})
        if block["type"] not in THINKING:
            return {}
        self._thoughts += 1
        # A signature also covers the block's place, which a chat message would lose.
        after = self._has_text + self._calls
        place = {"index": self._thoughts - 1} | ({"after": after} if after else {})
        return {"thinking_blocks": [built(block) | place]}

    def _call(self, fields: Json) -> Json:
        return {"tool_calls": [{"index": self._calls - 1} | fields]}

    def _end(self, ending: Json, counts: Json | None, delta: Json) -> Json:
        reason = ending.get("stop_reason")
        choice = {"delta": delta, "finish_reason": reason and FINISH.get(reason, "stop")}
        choice["stop_reason"] = ending.get("stop_sequence")
        return {"choices": [choice], "usage": self._usage(counts)}

    def _usage(self, counts: Json | None) -> Json:
        """Each count is a total so far, and the input's leaves out what the cache had or took."""
        self._counts |= {name: count for name, count in (counts or {}).items() if count is not None}
        known = self._counts
        prompt = sum(known.get(name, 0) for name in ("input_tokens", ANTHROPIC_READ, ANTHROPIC_WRITTEN))
        usage = known | {"prompt_tokens": prompt, "completion_tokens": known.get("output_tokens")}
        if thinking := known.get("output_tokens_details", {}).get("thinking_tokens"):
            usage["completion_tokens_details"] = {"reasoning_tokens": thinking}
        return usage
