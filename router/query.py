"""A chat request, checked once at the boundary."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from thinkrate.estimators.errors import InputError
from thinkrate.policies.catalog import STRATEGIES
from thinkrate.router.engines.client import Json
from thinkrate.router.settings import Effort

Count = Annotated[int, Meta(ge=1, le=2**31 - 1)]
RepetitionPenalty = Annotated[float, Meta(ge=-2, le=2)]

UNSAFE_FIELDS = frozenset(
    {
        # These run code or templates, or reach files and other hosts.
        *("custom_logit_processor", "custom_params", "logits_processors", "vllm_xargs", "chat_template"),
        *("kv_transfer_params", "ec_transfer_params", "bootstrap_host", "bootstrap_port", "bootstrap_room"),
        *("lora_path", "lora", "prompt_embeds", "media_io_kwargs"),
        # These jump the queue, or name another caller's work.
        *(
            "priority",
            "id_slot",
            "rid",
            "request_id",
            "session_params",
            "data_parallel_rank",
            "routed_dp_rank",
        ),
        # These generate tokens past the ledger.
        *("use_beam_search", "best_of", "n_predict", "n_cmpl", "max_new_tokens", "generation_config"),
    }
)
HARMLESS = {"priority": 0, "best_of": 1, "use_beam_search": False}
"""The engines' own defaults, which some clients spell out."""
OWN_FIELDS = ("thinkrate", "stream", "stream_options", "stream_interval", "n")
LIMIT_FIELDS = ("max_completion_tokens", "max_tokens")
EFFORTS = ("low", "medium", "high")


class Caller(Struct, frozen=True):
    name: str = "local"
    admin: bool = False
    cache_salt: str | None = None


LOCAL = Caller()


class RequestOptions(Struct):
    """The request's `thinkrate` object, less the strategy's own parameters."""

    strategy: str = "auto"
    samples: Count | None = None
    budget: Count | None = None
    effort: Effort | None = None
    deadline: Annotated[float, Meta(gt=0, le=86_400)] | None = None
    """Seconds after which the best answer so far is returned."""
    comparable: bool | None = None
    """Overrules the router's own judgement of whether samples can be compared."""
    answer_room: Annotated[int, Meta(ge=0, le=2**31 - 1)] | None = None
    """Tokens kept for an answer from a sample that meets its cap. 0 keeps none."""
    trace: bool = False
    """Put every call and decision in the receipt."""


class ContentPart(Struct):
    type: str
    text: str | None = None


class Message(Struct):
    role: Annotated[str, Meta(min_length=1)]
    content: str | list[ContentPart] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(part.text for part in self.content if part.text)
        return self.content or ""


class StreamOptions(Struct):
    include_usage: bool | None = None


class ResponseFormat(Struct):
    type: str
    json_schema: Json | None = None


class Request(Struct):
    """The fields that the router reads, or that OpenAI bounds. All others go to the engine unread."""

    model: Annotated[str, Meta(min_length=1, max_length=512)]
    messages: Annotated[list[Message], Meta(min_length=1)]
    thinkrate: RequestOptions | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Count | None = None
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    top_k: int | None = None
    presence_penalty: RepetitionPenalty | None = None
    frequency_penalty: RepetitionPenalty | None = None
    stop: str | list[str] | None = None
    logprobs: bool | None = None
    tools: list[Json] | None = None
    tool_choice: str | Json | None = None
    functions: list[Json] | None = None
    response_format: ResponseFormat | None = None
    cache_salt: str | None = None


class Query(Struct):
    request: Request
    options: RequestOptions
    parameters: Json
    """The rest of the `thinkrate` object, which the strategy checks."""
    body: Json
    """What every sample sends to the engine."""
    turns: list[tuple[str, str]]
    caller: Caller

    @classmethod
    def parse(cls, body: Any, caller: Caller = LOCAL) -> "Query":
        try:
            # Engines take 100.0 for 100, and "0.7" for 0.7, so their clients may send them.
            request = msgspec.convert(body, Request, strict=False)
        except msgspec.ValidationError as error:
            raise InputError.invalid(error, "request") from None
        refuse_unsafe(body)
        options = request.thinkrate or RequestOptions()
        given = body.get("thinkrate") or {}
        request.model, named = split_name(request.model)
        for key in named.keys() - given.keys():
            setattr(options, key, named[key])
        forwarded = {key: value for key, value in body.items() if key not in (*OWN_FIELDS, *LIMIT_FIELDS)}
        forwarded["model"] = request.model
        parameters = {
            key: value for key, value in given.items() if key not in RequestOptions.__struct_fields__
        }
        turns = [(message.role, message.text) for message in request.messages]
        return cls(request, options, parameters, forwarded, turns, caller)

    @property
    def model(self) -> str:
        return self.request.model

    @property
    def max_tokens(self) -> int | None:
        return self.request.max_completion_tokens or self.request.max_tokens

    @property
    def wants_json(self) -> bool:
        form = self.request.response_format
        return form is not None and form.type in ("json_object", "json_schema")


def refuse_unsafe(body: Json) -> None:
    for field in sorted(UNSAFE_FIELDS.intersection(body)):
        if body[field] not in (None, HARMLESS.get(field)):
            raise InputError(f"`{field}` is not passed to the engine: only its operator may set it.", field)


def split_name(name: str) -> tuple[str, Json]:
    """Read `model@vote:8` or `model@high`, for clients that can set nothing but the model's name."""
    model, _, suffix = name.rpartition("@")
    found: Json = {}
    for word in suffix.split(":"):
        if word in EFFORTS:
            found["effort"] = word
        elif word == "auto" or word in STRATEGIES:
            found["strategy"] = word
        elif word.isdecimal() and int(word) > 0 and found:
            found["samples"] = int(word)
        else:
            return name, {}
    return (model, found) if model else (name, {})
