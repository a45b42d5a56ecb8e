"""Cascades as the operator describes them: a name for clients to ask for, and its tiers."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Tier

T = TypeVar("T")
MAX_TIERS = 8
STUDENT = "student"
PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "effort": {effort: {"reasoning_effort": effort} for effort in ("low", "medium", "high")},
    "thinking": {
        name: {"chat_template_kwargs": {"enable_thinking": on}} for name, on in (("off", False), ("on", True))
    },
}
"""The usual tiers of a single model: each one's name and request fields."""
CLIENT_FIELDS = frozenset(
    ("model", "messages", "n", "stream", "stream_options", "thinkrate", "max_tokens", "max_completion_tokens")
)
"""Fields that the router or the client sets for every tier alike."""
ModelName = Annotated[str, Meta(min_length=1, max_length=512)]
Price = Annotated[float, Meta(ge=0, le=1e12)]


class _TierTable(Struct, rename="kebab", forbid_unknown_fields=True):
    model: ModelName | None = None
    student: bool = False
    name: ModelName | None = None
    fields: dict[str, Any] = {}
    prompt_price: Price | None = None
    completion_price: Price | None = None
    cached_price: Price | None = None
    cache_write_price: Price | None = None
    drop: tuple[str, ...] = ()


def read_tables(option: str, given: str | Mapping[str, Any] | None, kind: type[T]) -> dict[str, T]:
    """Tables by name, from JSON or as they are in memory."""
    try:
        tables = msgspec.json.decode(given) if isinstance(given, str) else given or {}
    except msgspec.DecodeError as error:
        raise InputError(f"--{option} is not JSON: {error}.", option) from None
    if not isinstance(tables, Mapping):
        raise InputError(f"`{option}` must hold tables by name, such as [{option}.NAME].", option)
    return {name: _table(f"{option} {name!r}", table, kind) for name, table in tables.items()}


def read_cascades(
    given: str | Mapping[str, Any] | None, presets: Sequence[str]
) -> dict[str, tuple[Tier, ...]]:
    cascades = {
        name: tuple(_tier(name, place, table) for place, table in enumerate(tables, 1))
        for name, tables in read_tables("cascade", given, list).items()
    }
    for preset in presets:
        model, _, kind = preset.rpartition("=")
        if not model or kind not in PRESETS:
            raise InputError(f"--tiers is {preset!r}, and must be MODEL=effort or MODEL=thinking.", "tiers")
        if model in cascades:
            raise InputError(f"The cascade {model!r} is described twice.", "tiers")
        cascades[model] = tuple(Tier(f"{model}:{name}", model, own) for name, own in PRESETS[kind].items())
    for name, tiers in cascades.items():
        _check(name, tiers)
    return cascades


def without_student(tiers: Sequence[Tier]) -> tuple[Tier, ...]:
    """Those that an engine serves."""
    return tuple(tier for tier in tiers if not tier.student)


def check_listed(cascades: Mapping[str, Sequence[Tier]], listed: Collection[str]) -> None:
    """Refuse a tier whose model no engine lists."""
    for name, tiers in cascades.items():
        for tier in without_student(tiers):
            if tier.model in listed:
                continue
            if tier.model in cascades:
                fault = "is a cascade and no engine's model. Cascades cannot nest or form a cycle"
            else:
                fault = (
                    f"no engine lists. They list: {', '.join(sorted(listed)[:20]) or 'nothing'}. "
                    f"If an upstream serves it, put #models={tier.model} after its URL"
                )
            raise InputError(f"The cascade {name!r} has the tier {tier.model!r}, which {fault}.", "cascade")


def _table(what: str, table: Any, kind: type[T]) -> T:
    if isinstance(table, Mapping):
        table = {key.lower().replace("_", "-"): value for key, value in table.items()}
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        raise InputError.invalid(error, what) from None


def _tier(cascade: str, place: int, table: Any) -> Tier:
    model = f" ({table['model']!r})" if isinstance(table, Mapping) and "model" in table else ""
    what = f"tier {place}{model} of the cascade {cascade!r}"
    own = _table(what, table, _TierTable)
    if own.student:
        if own != _TierTable(student=True, name=own.name):
            raise InputError(f"The {what} is a student, which takes no key but `name`.", "cascade")
        if place > 1:
            raise InputError(f"The {what} is a student, and only the first tier can be one.", "cascade")
        return Tier(own.name or STUDENT, STUDENT, student=True)
    if own.model is None:
        raise InputError(f"The {what} needs a `model`, or else `student = true`.", "cascade")
    own.name = own.name or own.model
    return Tier(**msgspec.structs.asdict(own))


def _check(name: str, tiers: Sequence[Tier]) -> None:
    def refuse(fault: str) -> InputError:
        return InputError(f"The cascade {name!r} {fault}.", "cascade")

    if not 2 <= len(tiers) <= MAX_TIERS:
        raise refuse(f"must have from 2 to {MAX_TIERS} tiers, and has {len(tiers)}")
    names = [tier.name for tier in tiers]
    for tier in tiers:
        if names.count(tier.name) > 1:
            raise refuse(f"has two tiers called {tier.name!r}. Give each its own `name`")
        for field in sorted(CLIENT_FIELDS.intersection(tier.drop)):
            raise refuse(f"drops `{field}` in the tier {tier.name!r}, and a tier cannot drop that field")
        for field in sorted(CLIENT_FIELDS.intersection(tier.fields)):
            raise refuse(f"sets `{field}` in the tier {tier.name!r}, and a tier cannot set that field")
