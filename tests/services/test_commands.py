"""`serve` and `ask` as processes, and the three ways to give an option."""

import os
import subprocess
import sys

import httpx2
import pytest

from tests.support.commands import PROGRAMS, serve_command
from tests.support.serving import PROBLEM
from tests.support.wire import MODEL, Say
from thinkrate.router.engines.local import free_port
from thinkrate.services.cli.main import COMMANDS

WATCH_SOCKETS = """
import sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        with open("hosts", "a") as hosts:
            print(arguments[1][0] if event == "socket.connect" else arguments[0], file=hosts)

sys.addaudithook(watch)
"""


def thinkrate(*arguments):
    command = [PROGRAMS / "thinkrate", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"COLUMNS": "200"})


def test_help_lists_every_command_and_imports_none_of_the_product():
    script = (
        "import sys; from thinkrate.services.cli.main import app; app(['--help']);"
        "assert not {'numpy', 'aiohttp', 'fastapi'} & set(sys.modules)"
    )
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert all(name in shown for name in COMMANDS)


def test_the_command_line_beats_variables_and_variables_beat_the_file(tmp_path, wire):
    config = tmp_path / "thinkrate.toml"
    lines = [
        f'upstream = ["{wire.url}"]',
        'Effort = "low"',
        "max_samples = 3",
        "max-budget = 7",
        "repeats = 2",
    ]
    config.write_text("\r\n".join(lines), encoding="utf-8-sig")
    env = os.environ | {"THINKRATE_MAX_SAMPLES": "5", "THINKRATE_MAX_BUDGET": "9"}
    env |= {"THINKRATE_REDIS": "", "THINKRATE_EFFORT": ""}
    with serve_command(tmp_path, "--config", config, "--max-budget", "11", env=env) as (_, url):
        body = {"model": MODEL, "messages": [{"role": "user", "content": PROBLEM}]}
        receipt = httpx2.post(f"{url}/v1/chat/completions", json=body).json()["thinkrate"]
        refusal = httpx2.post(f"{url}/v1/chat/completions", json=body | {"n": 6}).json()["error"]
    assert (receipt["effort"], receipt["total_tokens"]) == ("low", 11)
    assert "at most 5" in refusal["message"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("upstrem = 1", "Did you mean `upstream`?"), ("port = ", "is not a TOML file"), ("", "--upstream URL")],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, cause):
    (config := tmp_path / "thinkrate.toml").write_text(text)
    done = thinkrate("serve", "--config", config, "--state", tmp_path)
    assert done.returncode == 1 and cause in done.stderr and "Traceback" not in done.stderr


def test_the_first_request_needs_no_keys_and_reaches_nothing_but_the_engine(tmp_path, wire):
    (tmp_path / "sitecustomize.py").write_text(WATCH_SOCKETS)
    env = {"HOME": str(tmp_path), "PYTHONPATH": str(tmp_path)}
    with serve_command(tmp_path, "--upstream", wire.url, env=env) as (_, url):
        body = {"model": MODEL, "messages": [{"role": "user", "content": PROBLEM}]}
        assert httpx2.post(f"{url}/v1/chat/completions", json=body).json()["thinkrate"]["answer"] == "42"
    assert set((tmp_path / "hosts").read_text().split()) == {"127.0.0.1"}
    assert all("Authorization" not in headers for headers in wire.headers)


def test_ask_shows_the_answer_the_samples_and_the_receipt_as_plain_text(served, wire):
    wire.script(Say("[red]six sevens[/red]\x1b[2J make \\boxed{42}"))
    shown = thinkrate(
        "ask", PROBLEM, "--url", served.url, "--strategy", "last_finish", "--samples", "3"
    ).stdout
    assert "[red]six sevens[/red]" in shown and "\x1b[2J" not in shown
    assert shown.count("finished") == 3 and "sequential_tokens" in shown


def test_ask_says_when_no_router_is_running():
    done = thinkrate("ask", PROBLEM, "--port", str(free_port()))
    assert done.returncode == 1 and "Start one with `thinkrate serve`" in done.stderr
