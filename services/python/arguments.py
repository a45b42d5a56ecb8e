"""Python callers' arguments, made into what the commands pass."""

import dataclasses
import difflib
import functools
import inspect
import json
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from thinkrate.estimators.errors import InputError
from thinkrate.router.engines.settings import EngineSettings
from thinkrate.router.files.traces import trace_files
from thinkrate.router.settings import RoutingSettings

File = str | PathLike[str]
Upstream = str | Sequence[str] | EngineSettings
Cascades = Mapping[str, Sequence[Mapping[str, Any]]] | str
"""Each cascade's tiers by its name, as in the TOML file; or the same as JSON."""

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


def keywords(
    *settings: Any,
) -> Callable[[Callable[Arguments, Value]], Callable[Arguments, Value]]:
    """Refuse a keyword that neither the function nor these dataclasses have, and name the nearest."""

    def decorate(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
        own = inspect.signature(function).parameters.values()
        known = [parameter.name for parameter in own if parameter.kind is not parameter.VAR_KEYWORD]
        known += [field.name for kind in settings for field in dataclasses.fields(kind)]

        @functools.wraps(function)
        def checked(*given: Arguments.args, **named: Arguments.kwargs) -> Value:
            for name in named.keys() - known:
                near = difflib.get_close_matches(name, known, 1)
                hint = f"Did you mean `{near[0]}`?" if near else f"It takes: {', '.join(known)}."
                raise InputError(f"`{name}` is not an option of {function.__name__}(). {hint}", name)
            return function(*given, **named)

        return checked

    return decorate


def settings_of(kind: type[Value], options: Mapping[str, Any]) -> Value:
    """A dataclass of options. One value will do for a list of one."""
    hints = typing.get_type_hints(kind)
    lists = {name for name, hint in hints.items() if typing.get_origin(hint) in (list, Sequence)}
    for name, value in options.items():
        if isinstance(value, str) and {int, float} & {hints[name], *typing.get_args(hints[name])}:
            raise InputError(f"`{name}` must be a number, and is the text {value!r}.", name)
    return kind(**{name: several(value) if name in lists else value for name, value in options.items()})


def routing_of(**options: Any) -> RoutingSettings:
    for name in ("cascade", "task"):
        if not isinstance(options.get(name), str | None):
            options[name] = json.dumps(options[name], default=repr)
    return settings_of(RoutingSettings, options)


def engines_of(upstream: Upstream) -> EngineSettings:
    return upstream if isinstance(upstream, EngineSettings) else EngineSettings(upstream=several(upstream))


def several(given: Any) -> list[Any]:
    if given is None:
        return []
    if hasattr(given, "columns") and hasattr(given, "to_dict"):  # A data frame iterates over its columns.
        return list(given.to_dict("records"))
    return [given] if isinstance(given, str | Mapping) or not isinstance(given, Iterable) else list(given)


def path_of(file: File, name: str) -> Path:
    if not isinstance(file, str | PathLike):
        raise InputError(f"`{name}` must be a path, and is a {type(file).__name__}.", name)
    return Path(file).expanduser()


def refuse_overwriting(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    taken = {path.resolve() for path in trace_files(inputs)}
    for path in outputs:
        if path.resolve() in taken:
            raise InputError(f"{path} is already read or written by this run. Name another file.")
        taken.add(path.resolve())
