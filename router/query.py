"""A chat request, checked once at the boundary."""

import hashlib
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from thinkrate.estimators.answers import Shape, shape_of
from thinkrate.estimators.comparable import comparable
from thinkrate.estimators.difficulty.prompts import prompt_features
from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Tier
from thinkrate.policies.catalog import STRATEGIES
from thinkrate.router.engines.client import Json
from thinkrate.router.settings import Effort, FieldNames, Match, Probability, ScorerName

Count = Annotated[int, Meta(ge=1, le=2**31 - 1)]
TaskName = Annotated[str, Meta(pattern=r"^\w[\w .:/@+-]{0,63}\Z")]
Session = Annotated[str, Meta(min_length=1, max_length=512)]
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
CHARACTERS_A_TOKEN = 4
HASHED_TURNS, HASHED_STRINGS, HASHED_CHARS = 4, 64, 4000
EFFORTS = ("low", "medium", "high")


class Caller(Struct, frozen=True):
    name: str = "local"
    admin: bool = False
    cache_salt: str | None = None
    batch: bool = False
    """Whether its work yields to the rest."""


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
    task: TaskName | None = None
    """Names the task, in place of recognising it."""
    vote_on: FieldNames | None = None
    """The fields of a JSON reply or a tool call that are its answer."""
    match: Match | None = None
    """Give the accuracy of this vote, such as vote:8, for as few tokens as can be."""
    min_confidence: Probability | None = None
    """Keep buying, within the budget, until the answer is this sure."""
    check: ScorerName | None = None
    """A scorer that a cheap tier's reply must pass, or else the next tier is asked."""
    session: Session | None = None
    """Names the conversation, in place of recognising it by its opening."""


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


class Query(Struct, dict=True):
    request: Request
    options: RequestOptions
    parameters: Json
    """The rest of the `thinkrate` object, which the strategy checks."""
    body: Json
    """What every sample sends to the engine."""
    turns: list[tuple[str, str]]
    caller: Caller
    batch: bool = False
    """Whether its key or its task yields to other work."""
    task: str = ""
    """The task whose history it goes by. `Planner.resolve` fills in this field and those below."""
    template: str = ""
    """In a named task, the fingerprint of its template, if that is a frequent one."""
    fingerprint: str = ""
    """Its task; or for a rare template, which shares a task with others, the name that it would have."""
    tiers: tuple[Tier, ...] = ()
    """Those of its cascade, if it asks for one."""
    lesson: str = ""
    """Names what its cascade's student has learned of its prompt, if anything. The router fills it in."""
    hash_key: bytes = b""
    """A secret that the store does not hold."""
    extra_temperature: float | None = None
    """For the samples after the first, where it asks for greedy decoding and its task has such a rule."""

    @classmethod
    def parse(
        cls, body: Any, caller: Caller = LOCAL, task: str | None = None, session: str | None = None
    ) -> "Query":
        """`task` and `session` are the names that headers gave."""
        try:
            # Engines take 100.0 for 100, and "0.7" for 0.7, so their clients may send them.
            request = msgspec.convert(body, Request, strict=False)
        except msgspec.ValidationError as error:
            raise InputError.invalid(error, "request") from None
        refuse_unsafe(body)
        options = request.thinkrate or RequestOptions()
        if task and options.task is None:
            options.task = _header("X-Thinkrate-Task", task, TaskName)
        if session and options.session is None:
            options.session = _header("X-Thinkrate-Session", session, Session)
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
        return cls(request, options, parameters, forwarded, turns, caller, caller.batch)

    @property
    def model(self) -> str:
        return self.request.model

    @property
    def reference(self) -> str:
        """The engines' name for the model that would answer with no router."""
        return self.tiers[-1].model if self.tiers else self.request.model

    @property
    def has_student(self) -> bool:
        return bool(self.tiers) and self.tiers[0].student

    @cached_property
    def shape(self) -> Shape:
        return shape_of(self.body, self.turns, self.options.vote_on)

    @cached_property
    def prompt_tokens(self) -> int:
        """An estimate, from its text and its tools."""
        tools = len(msgspec.json.encode(self.request.tools)) if self.request.tools else 0
        return (tools + sum(len(text) for _, text in self.turns)) // CHARACTERS_A_TOKEN

    @cached_property
    def question(self) -> int:
        """A hash that tells a repeat from a new prompt. Of a long text it reads the ends and the middle."""
        digest, messages = hashlib.blake2b(digest_size=6), self.body["messages"]
        for message in (*messages[:1], *messages[1:][-HASHED_TURNS:]):
            for text in islice(_strings(message), HASHED_STRINGS):
                starts = (0, len(text) // 2, len(text) - HASHED_CHARS)
                parts = [text[at : at + HASHED_CHARS] for at in starts] if starts[-1] > starts[1] else [text]
                digest.update(f"{len(text)}\0{''.join(parts)}".encode(errors="replace"))
        return int.from_bytes(digest.digest())

    @property
    def stored_question(self) -> int:
        return self.keyed(self.question)

    def keyed(self, digest: int) -> int:
        """A hash under the caller's key, so that a reader of the store cannot test guesses at a prompt."""
        return int.from_bytes(hashlib.blake2b(digest.to_bytes(6), digest_size=6, key=self.hash_key).digest())

    @cached_property
    def features(self) -> tuple[float, ...]:
        return prompt_features(self.turns)

    @cached_property
    def comparable_chance(self) -> float:
        return comparable(self.turns)

    @property
    def greedy(self) -> str | None:
        """The setting that would make its samples copies of one another, if it has one."""
        if self.extra_temperature is not None:
            return None
        return (
            "temperature: 0"
            if self.request.temperature == 0
            else "top_k: 1"
            if self.request.top_k == 1
            else None
        )

    def for_tier(self, tier: Tier) -> "Query":
        kept = {field: value for field, value in self.body.items() if field not in tier.drop}
        unset = {field: None for field in tier.drop if field in Request.__struct_fields__}
        return replace(
            self,
            request=replace(self.request, model=tier.model, **unset),
            body=with_fields(kept, tier.fields | {"model": tier.model}),
        )

    def with_own_effort(self) -> "Query":
        """A client that names the reference's model, and itself sets how hard it thinks, gets just that."""
        if not self.tiers or (reference := self.tiers[-1]).model != self.model:
            return self
        if not _contradicts(self.body, reference.fields):
            return self
        return replace(self, tiers=(replace(reference, name=reference.model, fields={}),))

    def for_extra_samples(self) -> "Query":
        body = {field: value for field, value in self.body.items() if (field, value) != ("top_k", 1)}
        return replace(self, body=body | {"temperature": self.extra_temperature})

    @property
    def max_tokens(self) -> int | None:
        return self.request.max_completion_tokens or self.request.max_tokens

    @property
    def wants_json(self) -> bool:
        form = self.request.response_format
        return form is not None and form.type in ("json_object", "json_schema")


def _header(name: str, value: str, kind: Any) -> str:
    try:
        return str(msgspec.convert(value, kind))
    except msgspec.ValidationError as error:
        raise InputError.invalid(error, f"{name} header") from None


def _strings(value: Any) -> Iterator[str]:
    """A message's text, and also its images and its tool calls."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _strings(member)


def with_fields(body: Json, fields: Json) -> Json:
    """An object among the fields, such as `chat_template_kwargs`, is merged with the body's own."""
    merged = {
        field: body[field] | value
        for field, value in fields.items()
        if isinstance(value, dict) and isinstance(body.get(field), dict)
    }
    return body | fields | merged


def _contradicts(given: Any, value: Any) -> bool:
    if isinstance(given, dict) and isinstance(value, dict):
        return any(_contradicts(given.get(field), own) for field, own in value.items())
    return given not in (None, value)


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
