"""Write the table of `serve`'s options, which ends docs/configuration.md: python scripts/options.py."""

import re
from pathlib import Path

from cyclopts import Argument

from thinkrate.services.cli.main import app

PAGE = Path(__file__).parents[1] / "docs/configuration.md"
HEADER = "| Option | Default | Meaning |\n|---|---|---|\n"
FIRST = ("--upstream", "--upstream-key", "--cascade", "--effort", "--match", "--shadow", "--api-key")
"""Those that most users need. The rest follow in the order of `thinkrate serve --help`."""


def default_of(option: Argument) -> str:
    value = option.field_info.default
    if value is None or value == []:
        return ""
    if isinstance(value, bool):
        return "on" if value else "off"
    return str(value)


def row_of(option: Argument) -> str:
    name = f"`{option.name}`"
    if option.name in FIRST:
        name = f"**{name}**"
    if option.field_info.default is True:
        name += f", `{option.names[-1]}`"
    # Outside backticks, Markdown would take `[task.NAME]` for a link.
    meaning = re.sub(r"(?<= )(--[\w-]+|\[+\w+\.NAME\]+)", r"`\1`", " ".join(option.parameter.help.split()))
    if choices := option.get_choices():
        meaning = f"{meaning.removesuffix('.')}: {', '.join(f'`{choice}`' for choice in choices)}."
    return f"| {name} | {default_of(option)} | {meaning} |\n"


def current_page() -> str:
    arguments = app["serve"].assemble_argument_collection(parse_docstring=True)
    options = {each.name: each for each in arguments if each.show}
    first = [options.pop(name) for name in FIRST]
    prose = PAGE.read_text("utf-8").partition(HEADER)[0]
    return prose + HEADER + "".join(map(row_of, [*first, *options.values()]))


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
