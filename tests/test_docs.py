"""The manual agrees with the product: its links lead somewhere, its commands parse, and its examples run."""

import json
import re
import runpy
import shlex

import pytest

from tests.support.docs import ROOT, blocks
from tests.support.serving import PROBLEM
from tests.support.wire import MODEL
from thinkrate.router.query import RequestOptions
from thinkrate.services.cli.config import config_file
from thinkrate.services.cli.main import COMMANDS, app

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CHANGELOG = ROOT / "CHANGELOG.md"


def commands(page):
    for script in blocks(page, "sh"):
        for line in script.replace("\\\n", " ").splitlines():
            if line.startswith("thinkrate ") and "--help" not in line:
                yield re.sub(r"--config \S+", "", line).removesuffix("&")


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", [*PAGES, CHANGELOG], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_paths_that_contributors_are_sent_to_exist():
    page = (ROOT / "docs/contributing.md").read_text("utf-8")
    paths = re.findall(r"`((?:services|router|policies|estimators|tests)/[\w/.]*)`", page)
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []


def test_the_formats_page_names_every_kept_file():
    named = re.findall(r"`(\w+-\d+\.\w+)`", (ROOT / "docs/formats.md").read_text("utf-8"))
    assert sorted(named) == sorted(path.name for path in (ROOT / "tests/formats").iterdir())


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("line", sorted({line for page in PAGES for line in commands(page)}))
def test_commands_parse(line):
    _, _, unused, _ = app.parse_known_args(shlex.split(line, comments=True)[1:])
    assert unused == []


def options_of(command):
    if command.default_command is not None:
        for argument in command.assemble_argument_collection():
            if argument.show and argument.name.startswith("--"):
                yield argument.names
    for name in command:
        if not name.startswith("-"):
            yield from options_of(command[name])


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_documented(command):
    """An example's use of it does not count, nor does a longer option that begins with it."""
    prose = "".join(re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL) for page in PAGES)
    named = {name for span in re.findall(r"`[^`]+`", prose) for name in re.findall(r"--[a-z][\w-]*", span)}
    assert [names for names in options_of(app[command]) if named.isdisjoint(names)] == []


def test_every_request_option_and_receipt_key_is_documented(served):
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE)
    named = {name for row in rows for name in re.findall(r"`(\w+)`", row)}
    receipt = served.chat(thinkrate={"trace": True, "min_confidence": 0.5}).thinkrate
    assert {*RequestOptions.__struct_fields__, *receipt} - named == set()


def test_the_table_of_options_is_current():
    script = runpy.run_path(ROOT / "scripts/options.py")
    assert script["PAGE"].read_text("utf-8") == script["current_page"](), "Run `python scripts/options.py`."


def test_the_configuration_file_is_read(tmp_path):
    (path := tmp_path / "thinkrate.toml").write_text(*blocks("docs/configuration.md", "toml"))
    assert config_file(app, ("serve",), path).data["max-budget"] == 200_000


@pytest.mark.parametrize("page", ["README.md", "docs/api.md"])
def test_the_sdk_examples_run(page, served, capsys):
    for code in blocks(page, "python"):
        exec(code.replace("http://127.0.0.1:8400", served.url), {})
    assert "'answer': '42'" in capsys.readouterr().out


def test_the_requests_of_the_strategies_page_are_json_that_the_router_takes(served):
    first = json.loads(blocks("docs/strategies.md", "json")[0])
    reply = served.post(**first | {"model": MODEL, "messages": [{"role": "user", "content": PROBLEM}]})
    assert reply.json()["thinkrate"]["strategy"] == first["thinkrate"]["strategy"]
