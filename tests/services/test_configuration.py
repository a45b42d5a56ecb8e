"""One file and one set of variables serve every command, and no command's setting upsets another."""

import os
import re
import shlex
from functools import partial
from pathlib import Path

import pytest
from cyclopts import MissingArgumentError

from thinkrate.estimators.errors import InputError
from thinkrate.router.files.policies import load_policy
from thinkrate.router.learning.settings import StoreLocation
from thinkrate.router.learning.versions.publishing import publish
from thinkrate.services.cli.config import config_file, fill, tidy_variables
from thinkrate.services.cli.main import COMMANDS, app

A, B = "http://127.0.0.1:8000", "http://127.0.0.1:8001"
POLICY_COMMANDS = [f"policy {name}" for name in app["policy"] if not name.startswith("-")]


@pytest.fixture
def options(tmp_path, monkeypatch):
    """What a command line comes to, with a file and variables."""

    def parse(line, text="", **variables):
        (path := tmp_path / "thinkrate.toml").write_text(text)
        tokens = tuple(shlex.split(line))
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", {"HOME": "/home/me"})
            os.environ.update({f"THINKRATE_{name}": value for name, value in variables.items()})
            tidy_variables(app, tokens)
            patch.setattr(app, "_config", partial(fill, file=config_file(app, tokens, path)))
            return app.parse_args(tokens, exit_on_error=False, print_error=False)[1].kwargs

    return parse


def test_the_higher_of_a_policy_and_folds_wins(options):
    assert options("evaluate t --folds 5", 'policy = "p"') == {"folds": 5}
    assert options("evaluate t --folds 5", POLICY="p") == {"folds": 5}
    assert options("evaluate t --policy p", "folds = 5") == {"policy": Path("p")}
    assert options("evaluate t", 'policy = "p"', FOLDS="5") == {"folds": 5}
    assert options("evaluate t", 'policy = "p"\n[evaluate]\nfolds = 5') == {"folds": 5}
    assert options("evaluate t", 'policy = "p"') == {"policy": Path("p")}


def test_a_key_that_is_also_a_command_is_read(options):
    settings = options("serve", 'policy = "p"\nlearner = false')["settings"]
    assert (settings.routing.policy, settings.learning.learner) == (Path("p"), False)


def test_the_higher_of_an_upstream_and_a_local_model_wins(options):
    local = options("serve --local m", f'upstream = "{A}"\nupstream-key = "k"')["settings"]
    assert (local.server.local, local.engines.upstream, local.engines.upstream_key) == ("m", [], [])
    remote = options(f"serve --upstream {A}", LOCAL="m")["settings"]
    assert (remote.server.local, remote.engines.upstream) == (None, [A])
    assert options("ask q --port 1", URL=A) == {"port": 1}


def test_a_bare_key_does_not_reach_its_namesake(options):
    text = (
        'effort = "high"\nmean-tokens = 900\nworkers = 4\nsamples = 100\nbudget = 7\n'
        'json = "results.json"\nprice = [0.1, 0.2]\narm = "self_refine"\nrepeats = 512'
    )
    assert options("evaluate t", text).keys() == {"budget", "json", "price", "repeats"}
    assert options("evaluate t", EFFORT="high", MEAN_TOKENS="900", WORKERS="4") == {}
    assert options("simulate t", text) == {"effort": "high"}
    assert options("policy list", text, JSON="results.json") == {}
    asked = options("ask q", text)["options"]
    assert (asked.effort, asked.samples, asked.budget) == ("high", None, None)
    assert options("serve", text)["settings"].process.workers == 4


def test_a_routers_rules_and_judge_reach_neither_the_report_nor_evaluate(options):
    text = 'judge = "large"\n[task.invoices]\neffort = "high"'
    assert options("report", text) == options("report", TASK='{"invoices": {}}') == {}
    assert options("report --task invoices", text) == {"task": "invoices"}
    assert "judge" not in options("evaluate t", text) | options("evaluate t", JUDGE="large")
    assert options("evaluate t", '[evaluate]\njudge = "large"') == {"judge": "large"}


def test_a_table_or_a_prefix_speaks_to_one_command(options):
    text = 'out = "traces.jsonl"\nsamples = 8\n[train]\nout = "policy"\n["policy list"]\njson = true'
    assert options("record p", text)["out"] == Path("traces.jsonl")
    assert options("train t", text)["out"] == Path("policy")
    assert options("train t", text, OUT="a", TRAIN_OUT="b")["out"] == Path("b")
    assert options("policy list", text) == {"json": True}
    assert options("policy estimate", text) == {}
    assert options("evaluate t", EVALUATE_EFFORT="low high") == {"effort": ["low", "high"]}


def test_a_variable_never_stands_for_a_positional_argument(options):
    with pytest.raises(MissingArgumentError):
        options("policy promote", VERSION="1")


@pytest.mark.parametrize(("named", "keys"), [(A, ["a"]), (f"{B}/v1", ["b"]), ("http://localhost:1", ["-"])])
def test_a_key_in_the_file_goes_only_to_its_own_upstream(options, named, keys):
    text = f'upstream = ["{A}", "{B}"]\nupstream-key = ["a", "b"]'
    assert options(f"check --upstream {named}", text)["engines"].upstream_key == keys
    assert options("check", text, UPSTREAM=named)["engines"].upstream_key == keys
    assert options(f"check --upstream {named}", text, UPSTREAM_KEY="c")["engines"].upstream_key == ["c"]


def test_a_tilde_is_the_home_folder(options):
    assert options("serve", 'state = "~/state"')["settings"].server.state == Path("/home/me/state")
    assert options("evaluate t --report=~/r.html", POLICY="~/p") == {
        "policy": Path("/home/me/p"),
        "report": Path("/home/me/r.html"),
    }


def test_mlflow_is_a_uri_or_off(options):
    assert options("learner", "mlflow = false")["options"].mlflow == "off"
    with pytest.raises(InputError, match="takes a URI"):
        options("serve --mlflow localhost:5000")


@pytest.mark.parametrize(("folder", "option"), [(".thinkrate", ""), ("my state", " --state 'my state'")])
def test_train_gives_a_command_that_finds_its_store(tmp_path, monkeypatch, folder, option):
    monkeypatch.chdir(tmp_path)
    policy = load_policy(None)
    said = publish(policy, StoreLocation(state=Path(folder), mlflow="off"))
    assert said == f"To serve it: thinkrate policy promote {policy.version}{option}"


def test_extra_body_may_be_a_toml_table(options):
    given = options("record p --samples 2 --out t", "extra-body = {top_k = 20}")
    assert given["extra_body"] == '{"top_k": 20}'


def test_the_variables_of_a_kubernetes_service_are_passed_over(options, capsys):
    link = "tcp://10.0.0.1:8400"
    given = options("serve", "port = 1", PORT=link, PORT_8400_TCP=link, SERVICE_HOST="h", REDIS_PORT=link)
    assert (given["settings"].server.port, given["settings"].learning.redis) == (1, None)
    assert capsys.readouterr().err == ""


def test_a_misspelt_variable_is_pointed_out(options, capsys):
    options("serve", API_KEYS="a:b", REPEATS="2", TRAIN_OUT="p")
    assert capsys.readouterr().err.splitlines() == [
        "thinkrate: THINKRATE_API_KEYS is not an option. Did you mean THINKRATE_API_KEY?"
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[server]\nport = 1", "Did you mean `serve`?"),
        ("[train]\nport = 1", "Bare keys go above the first table"),
        ("[evaluate]\nfold = 1", "Did you mean `folds`?"),
        ('[api-key]\nalice = "a"', "`api-key` takes a value or a list"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(options, text, cause):
    with pytest.raises(InputError, match=cause):
        options("serve", text)


def sample_value(argument):
    """A value of the option's type, as TOML and as a variable."""
    if choices := argument.get_choices():
        return f'"{choices[0]}"', choices[0]
    if argument.name == "--bounds":
        return "[1, 2]", "1 2"
    return ("true", "true") if argument.is_flag() else ("1", "1")


@pytest.mark.parametrize(
    "command",
    [
        *(name for name in COMMANDS if name not in ("policy", "task")),
        *POLICY_COMMANDS,
        "task list",
        "task pin",
    ],
)
def test_every_option_is_a_key_and_a_variable(command, tmp_path, monkeypatch):
    commands, apps, _ = app.parse_commands(command.split())
    values = {
        argument.name.removeprefix("--"): sample_value(argument)
        for argument in apps[-1].assemble_argument_collection()
        if argument.name.startswith("--") and argument.parse and not argument.children
    }
    (path := tmp_path / "thinkrate.toml").write_text(
        "\n".join([f'["{command}"]', *(f"{name} = {value}" for name, (value, _) in values.items())])
    )
    spelled = {f"THINKRATE_{command} {name}": value for name, (_, value) in values.items()}
    variables = {re.sub("[ -]", "_", name).upper(): value for name, value in spelled.items()}
    for file, environment in ((config_file(app, commands, path), {}), (None, variables)):
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", environment)
            fill(apps[-1], commands, arguments := apps[-1].assemble_argument_collection(), file)
        assert {argument.name.removeprefix("--") for argument in arguments if argument.tokens} == set(values)
