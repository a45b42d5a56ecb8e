"""Each provider's chat API, refusing what its documentation, its SDK or its source says that it refuses.

Every model follows one script, and signs its reasoning with its own name, so that a test sees where it goes.
"""

import hashlib
import itertools
import json
import re
from dataclasses import dataclass, field
from typing import ClassVar

from aiohttp import web
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from tests.support.hosted import Api, delta, error, listing, usage

CHAT_FIELDS = set(CompletionCreateParamsStreaming.__annotations__)
MESSAGE_FIELDS = {"role", "content", "name", "tool_calls", "tool_call_id", "refusal"}


class Refused(Exception):
    pass


def need(condition, message, status=400, **fields):
    if not condition:
        raise Refused(status, message, fields)


def clock_script(results, tools):
    """Call the first tool until there are three results, and then repeat them."""
    if tools and len(results) < 3:
        return tools[0], {"zone": f"zone{len(results)}"}
    return f"Done: {', '.join(results)}"


def text_of(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


@dataclass
class Fake(Api):
    """`script(results, tools)` returns a reply's text, or a tool's name and arguments."""

    model: str = ""
    script: object = clock_script
    fails: object = lambda results: False
    answered: list = field(default_factory=list)
    refusals: list = field(default_factory=list)
    numbers: object = field(default_factory=itertools.count)
    marks: ClassVar = {}
    reasoning_field = None

    def __post_init__(self):
        self.listing, self.chat = listing(self.model, **self.marks), self.guarded(self.answer)

    @property
    def upstream(self):
        return self.url

    @property
    def secret(self):
        return f"secret-of-{self.model}"

    def guarded(self, answer):
        def respond(body):
            try:
                need(body["model"] == self.model, "No such model.", 404)
                said = answer(body)
            except Refused as refusal:
                self.refusals.append(refusal.args[1])
                return self.error(*refusal.args[:2], **refusal.args[2])
            self.answered.append(body)
            return said

        return respond

    def error(self, status, message, **fields):
        return error(status, message, **fields)

    def act(self, results, tools):
        need(not self.fails(results), "Something went wrong.", 500)
        return self.script(results, tools)

    def check(self, body, calls):
        pass

    def call_id(self, name):
        return f"call_{next(self.numbers):024}"

    def sign(self, message):
        if self.reasoning_field:
            message[self.reasoning_field] = self.secret

    def answer(self, body):
        turns = body["messages"]
        calls = [call for turn in turns for call in turn.get("tool_calls") or ()]
        results = [turn for turn in turns if turn["role"] == "tool"]
        need(
            [call["id"] for call in calls] == [turn["tool_call_id"] for turn in results],
            "A call has no result.",
        )
        self.check(body, calls)
        tools = [tool["function"]["name"] for tool in body.get("tools") or ()]
        said = self.act([text_of(turn["content"]) for turn in results], tools)
        if isinstance(said, str):
            message, finish = {"role": "assistant", "content": said}, "stop"
        else:
            function = {"name": said[0], "arguments": json.dumps(said[1])}
            call = {"index": 0, "id": self.call_id(said[0]), "type": "function", "function": function}
            message, finish = {"role": "assistant", "tool_calls": [call]}, "tool_calls"
        self.sign(message)
        if not body.get("stream"):
            return {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage(9)}
        pieces = sorted(message.items(), key=lambda piece: piece[0] in ("content", "tool_calls"))
        events = [delta(**{name: value}) for name, value in pieces]
        return [*events, delta(finish), {"choices": [], "usage": usage(9)}]


def only_known(body, fields=CHAT_FIELDS, message_fields=MESSAGE_FIELDS):
    for name in body.keys() - fields:
        need(False, f"Unrecognized request argument supplied: {name}")
    for name in {name for turn in body.get("messages", ()) for name in turn} - message_fields:
        need(False, f"Unknown parameter: 'messages[1].{name}'.")
    need("cache_control" not in json.dumps(body), "Unknown parameter: 'cache_control'.")


def system_first(body):
    need(
        all(turn["role"] != "system" for turn in body["messages"][1:]),
        "System message must be at the beginning.",
    )


@dataclass
class OpenAI(Fake):
    """A model that does not reason."""

    model: str = "gpt-4.1"
    marks: ClassVar = {"owned_by": "system"}

    def check(self, body, calls):
        only_known(body, CHAT_FIELDS - {"reasoning_effort"})
        for call in calls:
            need(len(call["id"]) <= 40, "Invalid 'messages[1].tool_calls[0].id': string too long.")


@dataclass
class OpenAIResponses(Fake):
    """A model that reasons, and with tools only on the Responses API."""

    model: str = "gpt-5.4"
    marks: ClassVar = {"owned_by": "system"}

    def __post_init__(self):
        super().__post_init__()
        self.routes = {"/v1/responses": self.guarded(self.respond)}

    def check(self, body, calls):
        only_known(body)
        need(not body.get("logprobs"), "You are not allowed to request logprobs from this model", 403)
        need(not body.get("tools"), "Function tools are not supported. Please use /v1/responses instead.")
        self.check_settings(body, body.get("reasoning_effort"))

    def check_settings(self, body, effort):
        for name in {"temperature", "top_p", "stop"} & body.keys():
            need(False, f"Unsupported parameter: '{name}' is not supported with this model.", param=name)
        need(
            effort not in ("max", "minimal"),
            f"Unsupported value: 'reasoning.effort' does not support '{effort}'.",
        )

    def respond(self, body):
        only_known(body, set(ResponseCreateParamsStreaming.__annotations__))
        self.check_settings(body, body.get("reasoning", {}).get("effort"))
        need(len(body.get("user", "")) <= 64, "Invalid 'user': string too long.", param="user")
        items = body["input"]
        calls, results = (
            [item for item in items if item.get("type") == kind]
            for kind in ("function_call", "function_call_output")
        )
        need(
            [item["call_id"] for item in calls] == [item["call_id"] for item in results],
            "No tool output found.",
        )
        need(
            all(len(item["call_id"]) <= 64 for item in calls), "Invalid 'input[1].call_id': string too long."
        )
        sealed = {item["encrypted_content"] for item in items if item.get("type") == "reasoning"}
        need(sealed <= {self.secret}, "The encrypted content could not be verified.")
        said = self.act(
            [text_of(item["output"]) for item in results], [t["name"] for t in body.get("tools", ())]
        )
        thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": self.secret}
        events = [{"type": "response.output_item.done", "output_index": 0, "item": thought}]
        if isinstance(said, str):
            item = {"type": "message", "content": [{"type": "output_text", "text": said}]}
            events.append({"type": "response.output_text.delta", "output_index": 1, "delta": said})
        else:
            item = {"type": "function_call", "call_id": self.call_id(said[0]), "name": said[0]}
            events.append({"type": "response.output_item.added", "output_index": 1, "item": item})
            item = item | {"arguments": json.dumps(said[1])}
            more = {"type": "response.function_call_arguments.delta", "output_index": 1}
            events.append(more | {"delta": item["arguments"]})
        counts = {"input_tokens": 10, "output_tokens": 9, "input_tokens_details": {"cached_tokens": 4}}
        whole = {"status": "completed", "output": [thought, item], "usage": counts}
        return [*events, {"type": "response.completed", "response": whole}] if body.get("stream") else whole


@dataclass
class Gemini(Fake):
    model: str = "gemini-3-pro"
    marks: ClassVar = {"owned_by": "google", "display_name": "Gemini"}

    def error(self, status, message, **fields):
        fault = {"code": status, "message": message, "status": "INVALID_ARGUMENT"}
        return web.json_response([{"error": fault}], status=status)

    def check(self, body, calls):
        for name in body.keys() - (CHAT_FIELDS - {"store", "seed", "logprobs"}):
            need(False, f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.')
        need(
            body.get("reasoning_effort") != "none",
            "Budget 0 is invalid. This model only works in thinking mode.",
        )
        for call in calls:
            signature = call.get("extra_content", {}).get("google", {}).get("thought_signature")
            need(
                signature in (self.secret, "skip_thought_signature_validator"), "Missing a thought_signature."
            )

    def sign(self, message):
        for call in message.get("tool_calls", ()):
            call["extra_content"] = {"google": {"thought_signature": self.secret}}


@dataclass
class DeepSeek(Fake):
    model: str = "deepseek-v4"
    marks: ClassVar = {"owned_by": "deepseek"}
    reasoning_field = "reasoning_content"

    def check(self, body, calls):
        kind = body.get("thinking", {}).get("type", "enabled")
        need(kind in ("enabled", "disabled"), f"thinking.type: unknown variant `{kind}`")
        turns = [turn for turn in body["messages"] if turn.get("tool_calls")]
        need(
            all(turn.get("reasoning_content") for turn in turns),
            "The `reasoning_content` must be passed back.",
        )


@dataclass
class OpenRouter(Fake):
    """In front of Claude."""

    model: str = "anthropic/claude-sonnet"
    marks: ClassVar = {"top_provider": {}}

    def check(self, body, calls):
        need(len(body.get("user", "")) <= 128, "user: too long")
        for call in calls:
            need(
                re.fullmatch(r"[\w-]+", call["id"]),
                "messages.1.content.0.tool_use.id: String should match pattern",
            )
        for detail in (one for turn in body["messages"] for one in turn.get("reasoning_details", ())):
            need(detail.get("signature") == self.secret, "Invalid `signature` in `thinking` block")

    def sign(self, message):
        detail = {"type": "reasoning.text", "text": "Hm.", "signature": self.secret, "index": 0}
        message |= {"reasoning": "Hm.", "reasoning_details": [detail]}


@dataclass
class Together(Fake):
    """In front of Kimi, whose ids repeat."""

    model: str = "moonshotai/Kimi-K2"
    marks: ClassVar = {"organization": "Moonshot", "pricing": {}}
    reasoning_field = "reasoning"

    def check(self, body, calls):
        need(type(body.get("logprobs", 0)) is int, "logprobs must be an integer")

    def call_id(self, name):
        return f"functions.{name}:0"


@dataclass
class LiteLLM(Fake):
    """In front of Gemini, whose signature it puts in a call's id."""

    model: str = "team-model"
    marks: ClassVar = {"owned_by": "openai", "created": 1677610602}

    def call_id(self, name):
        return f"{super().call_id(name)}__thought__{self.secret}{'+/=' * 40}"

    def sign(self, message):
        for call in message.get("tool_calls", ()):
            call["provider_specific_fields"] = {"thought_signature": self.secret}


@dataclass
class Mistral(Fake):
    """An API that the router does not know, and which forbids all that it does not name."""

    model: str = "mistral-large"

    @property
    def upstream(self):
        return f"{self.url}#kind=hosted"

    def check(self, body, calls):
        known = {"model", "messages", "max_tokens", "stream", "tools", "tool_choice", "temperature", "top_p"}
        for name in sorted(body.keys() - known):
            need(False, f"body.{name}: Extra inputs are not permitted", 422, param=name)
        for call in calls:
            sound = re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"])
            need(sound, f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9.")

    def call_id(self, name):
        return hashlib.sha1(str(next(self.numbers)).encode()).hexdigest()[:9]


@dataclass
class Vllm(Fake):
    """With Qwen's template."""

    model: str = "Qwen/Qwen3.5"
    marks: ClassVar = {"owned_by": "vllm"}
    reasoning_field = "reasoning"

    def check(self, body, calls):
        system_first(body)

    def call_id(self, name):
        return f"chatcmpl-tool-{next(self.numbers):032}"


@dataclass
class LlamaCpp(Fake):
    """With Qwen's template, whose refusals it reports as its own failures."""

    model: str = "qwen3.5.gguf"
    marks: ClassVar = {"owned_by": "llamacpp"}
    reasoning_field = "reasoning_content"

    def check(self, body, calls):
        later = any(turn["role"] == "system" for turn in body["messages"][1:])
        need(not later, "Jinja Exception: System message must be at the beginning.", 500)
        need(
            not (body.get("logprobs") and body.get("tools")), "logprobs is not supported with tools + stream"
        )


@dataclass
class Ollama(Fake):
    model: str = "qwen3:8b"
    marks: ClassVar = {"owned_by": "library"}
    reasoning_field = "reasoning"
