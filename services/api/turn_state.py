"""What a provider needs back with an assistant's turn, which the client carries in a signature.

It is only encoded, not signed: a client could send the same fields to /v1/chat/completions.
"""

from base64 import b64decode, b64encode
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.errors import InputError
from thinkrate.router.engines.client import Json
from thinkrate.router.engines.providers import SIGNED_FIELDS
from thinkrate.services.api.json_size import JsonSize

PREFIX = "thinkrate:"
BLOCK = 2**18


class TurnState(Struct, omit_defaults=True):
    field: Literal["reasoning", "reasoning_content"] = "reasoning"
    """Where the provider put its thinking."""
    message: Json = {}
    calls: dict[str, Json] = {}
    """By the tool call's id."""


def carried(fields: Json) -> Json:
    return {name: fields[name] for name in SIGNED_FIELDS if fields.get(name)}


def seal(state: TurnState) -> str:
    return PREFIX + b64encode(msgspec.json.encode(state)).decode()


def unseal(signature: str, size: JsonSize, param: str = "messages") -> TurnState:
    """Open a signature that starts with `PREFIX`."""
    try:
        data = b64decode(signature[len(PREFIX) :], validate=True)
        for start in range(0, len(data), BLOCK):
            size.add(data[start : start + BLOCK])
        state = msgspec.json.decode(data, type=TurnState)
        return replace(
            state, message=carried(state.message), calls={id: carried(own) for id, own in state.calls.items()}
        )
    except (ValueError, InputError, msgspec.DecodeError):
        raise InputError("The signature of an earlier turn's reasoning has been changed.", param) from None
