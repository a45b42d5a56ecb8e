"""The `thinkrate` command."""

import io
import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, CycloptsError, Parameter

from thinkrate.estimators.errors import InputError
from thinkrate.services.cli.config import config_file, fill, tidy_variables

if TYPE_CHECKING:
    from thinkrate.services.server.settings import Settings

COMMANDS = {
    "serve": ("serve:serve", "Route OpenAI requests to engines."),
    "demo": ("demo:demo", "See a saving and a gain, with two small models on this machine's CPU."),
    "ask": ("ask:ask", "Ask a running router a question, and see its samples and receipt."),
    "report": ("report:report", "Say what routing spent, saved and changed, by task."),
    "task": ("task:app", "List a running router's tasks, and pin, label or reset one."),
    "check": ("check:check", "Report what an engine supports, and what is set up wrongly."),
    "record": ("record:record", "Sample prompts from an engine into traces."),
    "import": ("importing:import_samples", "Make traces from another tool's samples."),
    "train": ("train:train", "Learn a policy from traces."),
    "evaluate": ("evaluate:evaluate", "Replay a policy as it would be served, and say which setting to use."),
    "simulate": ("simulate:simulate", "Run online learning over traces, and plot its regret."),
    "policy": ("policy:app", "List, promote and roll back policy versions."),
    "export": ("export:export", "Write the outcome log as traces."),
    "learner": ("learner:learner", "Learn from the outcome log, as a process of its own."),
}

app = App(
    name="thinkrate",
    help="An OpenAI-compatible router that decides, per query, how much test-time compute to buy.",
    version=lambda: version("thinkrate"),
    result_action="return_none",
)
for place, (name, (target, summary)) in enumerate(COMMANDS.items()):
    app.command(f"thinkrate.services.cli.{target}", name=name, help=summary, sort_key=place)


@app.meta.default
def launch(
    *tokens: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
    config: Annotated[Path | None, Parameter(env_var="THINKRATE_CONFIG")] = None,
) -> None:
    """
    Parameters
    ----------
    config
        A TOML file of options. The command line comes first, then THINKRATE_* variables, then this.
    """
    tidy_variables(app, tokens)
    # A pipe can be read only once, and so is not watched.
    if config is not None and tokens[:1] == ("serve",) and config.expanduser().is_file():
        _serve_and_watch(tokens, config.expanduser())
    else:
        _configure(tokens, config)
        app(tokens)


def _configure(tokens: tuple[str, ...], config: Path | None) -> None:
    app.config = partial(fill, file=config_file(app, tokens, config) if config else None)


def _serve_and_watch(tokens: tuple[str, ...], config: Path) -> None:
    from thinkrate.services.server.settings import ConfigFile

    file = ConfigFile(config, config.read_bytes(), partial(_settings_now, tokens, config))
    _configure(tokens, config)
    command, bound, unparsed = app.parse_args(tokens)
    command(*bound.args, **bound.kwargs, **({"file": file} if "file" in unparsed else {}))


def _settings_now(tokens: tuple[str, ...], config: Path) -> "Settings":
    """What the same command would be given, with the file as it is now."""
    from thinkrate.services.server.settings import Settings

    _configure(tokens, config)
    try:
        _, bound, _ = app.parse_args(tokens, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        raise InputError(str(error)) from None
    return bound.kwargs.get("settings") or Settings()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        app.meta()
    except (InputError, OSError) as error:
        sys.exit(f"thinkrate: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
