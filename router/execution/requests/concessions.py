"""What the router changes in a request because a model has refused it, and what the client is told."""

import re
from collections.abc import Collection
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from thinkrate.router.engines.client import EngineError, Json
from thinkrate.router.execution.requests.thinking import other_kind

SAMPLING = ("top_k", "min_p", "top_p", "temperature", "presence_penalty", "frequency_penalty", "seed")
HINTS = ("verbosity", "user", "safety_identifier", "metadata", "store", "prompt_cache_key")
SETTINGS = {
    **{field: re.compile(rf"(?<![\w-]){field}\b") for field in SAMPLING},
    "reasoning_effort": re.compile(r"effort"),
    "thinking": re.compile(r"thinking", re.IGNORECASE),
    **{field: re.compile(rf"""['"`.]{field}['"`]|: {field}\b""") for field in HINTS},
}
"""The fields that tune a reply and do not change what is asked, with how a refusal names each."""
ABOUT_THINKING = re.compile(r"thinking|reasoning", re.IGNORECASE)
NOT_TAKEN = re.compile(
    r"support|deprecated|unrecognized|unknown|not (be )?(permitted|allowed|enabled)|extra"
    r"|may (only|not)|can ?not|only works|should be '|one of|expected tags",
    re.IGNORECASE,
)
"""Words for a setting that the model lacks, as against a value that no model would take."""
NEARER_EFFORT = {"max": "xhigh", "xhigh": "high", "none": "minimal", "minimal": "low"}


class Concessions(Struct, frozen=True):
    responses: bool = False
    """The call goes to the Responses API."""
    no_logprobs: bool = False
    """The router asks for none of its own."""
    folds_system: bool = False
    short_ids: bool = False
    holds_stop: bool = False
    unsigned: bool = False
    """Earlier turns' signed reasoning is left out."""
    loose_schemas: bool = False
    """A schema is told to the model, and not enforced."""
    settings: dict[str, Any] = {}
    """Values in place of the request's. None leaves the field out."""

    @property
    def lasting(self) -> "Concessions":
        """Those that are about the model, and not about one conversation or schema."""
        return replace(self, unsigned=False, loose_schemas=False)

    def applied(self, chat: Json) -> Json:
        if not self.settings:
            return chat
        changed = ((field, self.settings.get(field, value)) for field, value in chat.items())
        return {field: value for field, value in changed if value is not None or field not in self.settings}

    def warnings(self, model: str) -> list[str]:
        said = [
            f"refused `{field}`, so it was {'left out' if value is None else f'sent as {_json(value)}'}"
            for field, value in self.settings.items()
        ]
        if self.unsigned:
            said.append("refused the reasoning of earlier turns, so that was left out")
        if self.loose_schemas:
            said.append("refused to enforce a schema, so it was only told it")
        return [f"The model {model!r} {what}." for what in said]

    def without_setting(self, error: EngineError, chat: Json, fixed: Collection[str]) -> "Concessions | None":
        """These, with a change to the setting of `chat` that was refused, unless that is `fixed`."""
        message = f"{error.param or ''}: {error}"
        if not NOT_TAKEN.search(message):
            return None
        sent = (field for field in SETTINGS if field in chat)
        named = [field for field in sent if field == error.param or SETTINGS[field].search(message)]
        if not named and "reasoning_effort" in chat and ABOUT_THINKING.search(message):
            named = ["reasoning_effort"]
        field = error.param if error.param in named else next(iter(named), None)
        thinking = chat.get("thinking")
        budgeted = isinstance(thinking, dict) and "budget_tokens" in thinking
        if field is None or (field in fixed and not (field == "reasoning_effort" and budgeted)):
            return None
        value: Any = None
        if field == "reasoning_effort":
            value = NEARER_EFFORT.get(str(chat[field]))
        elif field == "thinking" and isinstance(thinking, dict) and field not in self.settings:
            value = other_kind(thinking, chat.get("reasoning_effort"))
        return replace(self, settings=self.settings | {field: value})


NONE = Concessions()


def settings_of(body: Json) -> bytes:
    """Equal for requests that a model would refuse for the same settings."""
    tuned = [body.get(field) for field in (*SAMPLING[:-1], "reasoning_effort", "thinking", "tool_choice")]
    present = [field for field in body if body[field] is not None]
    return msgspec.json.encode([tuned, body.get("chat_template_kwargs"), sorted(present)])


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()[:100]
