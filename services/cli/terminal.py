"""Plain tables and commands, as `train` and `evaluate` print them."""

import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from thinkrate.estimators.stats.interval import Interval

WIDTH = 160
"""Where the output is not a terminal."""


def plain_console() -> Console:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = WIDTH
    return console


def table(title: str, heads: Sequence[str], rows: Iterable[Sequence[str]], texts: int) -> Table:
    """The first `texts` columns are text, and the rest are figures."""
    made = Table(
        title=title,
        title_justify="left",
        box=box.SIMPLE_HEAD,
        padding=(0, 0, 0, 1),
        show_edge=False,
        pad_edge=False,
    )
    for place, head in enumerate(heads):
        made.add_column(head, justify="left" if place < texts else "right", overflow="fold")
    for row in rows:
        made.add_row(*row)
    return made


def with_margin(interval: Interval, form: str, scale: float = 1) -> str:
    half = form.format(scale * (interval.high - interval.low) / 2).lstrip("+")
    return f"{form.format(scale * interval.value)} ±{half}"


def printable(text: str) -> str:
    return "".join(filter(str.isprintable, text))


def listed(names: Sequence[str], most: int = 3) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return printable(", ".join(names[:most])) + more


def serve_command(options: str, policy: Path | None, *, cascade: bool) -> str:
    """A cascade is described in the configuration file, which then also names the engines."""
    words = ["thinkrate serve", "--config thinkrate.toml" if cascade else "--upstream URL"]
    if policy is not None:
        words += ["--policy", shlex.quote(str(policy))]
    return " ".join([*words, options]).strip()
