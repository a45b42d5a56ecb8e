"""Options from variables and from the one TOML file, both of which every command shares."""

import difflib
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, get_args

from cyclopts import App, ArgumentCollection
from cyclopts.config import Dict, Env

from thinkrate.estimators.errors import InputError

PREFIX = "THINKRATE_"

# What Kubernetes gives every pod for a Service named thinkrate, THINKRATE_PORT=tcp://… among them.
SERVICE_LINK = re.compile(r"^\w+_(PORT=tcp://|PORT_\d+_TCP|SERVICE_(HOST|PORT))")

# Options that share a name with another command's, and not its meaning. The bare name is the other's.
NAMESAKES = {
    "ask": {"samples", "budget"},
    "evaluate": {"effort", "judge", "match", "mean-tokens", "workers"},
    "simulate": {"arm", "price", "repeats"},
    "policy": {"json"},
    "report": {"json", "task"},
    "task": {"json"},
}

# Options that are tables in the file, and JSON elsewhere.
JSON_OPTIONS = ("extra-body", "cascade", "task")

# Two ways to say one thing. Whichever has the higher rank stands alone.
RIVALS = {
    "serve": {"upstream", "local"},
    "ask": {"port", "url"},
    "task": {"port", "url"},
    "evaluate": {"policy", "folds"},
    "simulate": {"effort", "price"},
}


def fill(app: App, commands: tuple[str, ...], arguments: ArgumentCollection, file: Dict | None) -> None:
    """Give a command the options that its command line left out: from variables, and then from the file."""
    if not commands:
        return
    for table in _tables(commands):
        Env(f"{_variable(table)}_", command=False)(app, commands, _open(commands, arguments))
    theirs = NAMESAKES.get(commands[0], set())
    Env(PREFIX, command=False)(app, commands, _open(commands, arguments, theirs))
    if file is not None:
        closed = _overruled(commands, _given(arguments))
        if "upstream" in closed and not arguments["--upstream"].tokens:
            closed = closed | {"upstream-key"}
        data = {key: value for key, value in file.data.items() if key not in closed}
        # A flat Dict would drop `policy` and `learner`, since they are also the names of commands.
        Dict(data, source=file.source)(app, (), arguments)
        _keep_keys_with_their_upstreams(arguments, file)
    for argument in arguments:
        if _holds_paths(argument.hint):
            argument.tokens = [each.evolve(value=_at_home(each.value)) for each in argument.tokens]


def config_file(app: App, tokens: tuple[str, ...], path: Path) -> Dict:
    """A command's own tables, and then the bare keys that are its options."""
    import tomllib

    try:
        bare = _tidy(tomllib.loads(path.expanduser().read_text("utf-8-sig")))
    except OSError as error:
        raise InputError(f"Cannot read the options in {path}: {error.strerror}.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not a TOML file: {error}") from None
    commands, apps, _ = app.parse_commands(tokens)
    own = set(_options(apps[-1]))
    tables = {name: _tidy(bare.pop(name)) for name in list(bare) if isinstance(bare[name], dict)}
    if tables or bare.keys() - own:
        _check_keys(path, bare, tables, _options_by_table(app))
    data: dict[str, Any] = {}
    if commands:
        shared = {key: bare[key] for key in bare.keys() - NAMESAKES.get(commands[0], set())}
        for table in [*(tables.get(name, {}) for name in _tables(commands)), shared]:
            data = {key: table[key] for key in (table.keys() & own) - _overruled(commands, data)} | data
    return Dict(data, source=str(path))


def tidy_variables(app: App, tokens: tuple[str, ...]) -> None:
    """Drop the variables that hold no setting, and point out any that looks like a misspelt option."""
    for name, value in list(os.environ.items()):
        # Compose files and service units write a variable that has no value as an empty one.
        if name.startswith(PREFIX) and (not value or SERVICE_LINK.search(f"{name}={value}")):
            del os.environ[name]
    if not (names := {name for name in os.environ if name.startswith(PREFIX)} - {_variable("config")}):
        return
    if names := names - set(map(_variable, _options(app.parse_commands(tokens)[1][-1]))):
        known = {
            _variable(spelling)
            for table, options in _options_by_table(app).items()
            for option in options
            for spelling in (option, f"{table} {option}")
        }
        for name in sorted(names - known):
            for near in difflib.get_close_matches(name, known, 1, cutoff=0.92):
                print(f"thinkrate: {name} is not an option. Did you mean {near}?", file=sys.stderr)


def _check_keys(
    path: Path, bare: dict[str, Any], tables: dict[str, dict[str, Any]], options: dict[str, set[str]]
) -> None:
    known = set().union(*options.values())
    for name in sorted(tables.keys() - options.keys()):
        hint = f" `{name}` takes a value or a list." if name in known else _hint(name, options)
        raise InputError(f"{path} has a table `{name}`, which is not a command.{hint}")
    for key in sorted(bare.keys() - known):
        raise InputError(f"{path} has a key `{key}`, which is not an option.{_hint(key, known)}")
    for name, table in tables.items():
        for key in sorted(table.keys() - options[name]):
            hint = " Bare keys go above the first table." if key in known else _hint(key, options[name])
            raise InputError(f"{path} has a key `{key}` under [{name}], which has no such option.{hint}")


def _hint(word: str, known: Iterable[str]) -> str:
    return "".join(f" Did you mean `{near}`?" for near in difflib.get_close_matches(word, known, 1))


def _tidy(table: dict[str, Any]) -> dict[str, Any]:
    tidied = {key.lower().replace("_", "-"): value for key, value in table.items()}
    for key in JSON_OPTIONS:
        if isinstance(tidied.get(key), dict | list):
            tidied[key] = json.dumps(tidied[key], default=str)
    return tidied


def _keep_keys_with_their_upstreams(arguments: ArgumentCollection, file: Dict) -> None:
    """The file's keys belong to its engines, and must not reach another that is named in their place."""
    if not {"upstream", "upstream-key"} <= file.data.keys():
        return
    urls, keys = arguments["--upstream"], arguments["--upstream-key"]
    if urls.tokens and keys.tokens and urls.tokens[0].source != keys.tokens[0].source == file.source:
        from thinkrate.router.engines.settings import EngineSettings

        def roots(given: str | list[str]) -> list[str]:
            listed = EngineSettings(upstream=[given] if isinstance(given, str) else given).upstream
            return [url.removesuffix("/v1") for url in listed]

        owners = dict(zip(roots(file.data["upstream"]), keys.tokens, strict=False))
        keyless = keys.tokens[0].evolve(value="-")
        named = roots([token.value for token in urls.tokens])
        keys.tokens = [owners.get(url, keyless).evolve(index=place) for place, url in enumerate(named)]


def _open(
    commands: tuple[str, ...], arguments: ArgumentCollection, closed: Iterable[str] = ()
) -> ArgumentCollection:
    """The options that a variable may still set. Positional arguments are not among them."""
    names = {f"--{name}" for name in (*closed, *_overruled(commands, _given(arguments)))}
    chosen = arguments.copy()
    chosen[:] = [each for each in arguments if each.name.startswith("--") and each.name not in names]
    return chosen


def _given(arguments: ArgumentCollection) -> set[str]:
    return {argument.name.removeprefix("--") for argument in arguments if argument.tokens}


def _overruled(commands: tuple[str, ...], given: Iterable[str]) -> set[str]:
    rivals = RIVALS.get(commands[0], set())
    return set() if rivals.isdisjoint(given) else rivals


def _holds_paths(hint: object) -> bool:
    return hint is Path or any(map(_holds_paths, get_args(hint)))


def _at_home(path: str) -> str:
    return str(Path(path).expanduser()) if path.startswith("~/") else path


def _variable(name: str) -> str:
    return PREFIX + name.upper().replace("-", "_").replace(" ", "_")


def _tables(commands: tuple[str, ...]) -> list[str]:
    """`policy list`, and then `policy`."""
    return [" ".join(commands[:depth]) for depth in range(len(commands), 0, -1)]


def _options_by_table(app: App, above: tuple[str, ...] = ()) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for name in app:
        if not name.startswith("-"):
            below = _options_by_table(app[name], (*above, name))
            found |= below | {" ".join((*above, name)): set(_options(app[name])).union(*below.values())}
    return found


def _options(command: App) -> Iterator[str]:
    if command.default_command is not None:
        for argument in command.assemble_argument_collection().filter_by(parse=True):
            yield from (name.removeprefix("--") for name in argument.names if name.startswith("--"))
