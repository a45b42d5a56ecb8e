"""The manual's SQL check, and scorers that fail, through a real server."""

import asyncio
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import httpx2
import openai
import pytest
from aiohttp import web

from tests.support.commands import serve_command
from tests.support.docs import ROOT, blocks
from tests.support.tiers import TIERS, list_models
from tests.support.wire import Say
from thinkrate.policies.cascade import replies
from thinkrate.router.engines.local import free_port

EXAMPLE = [sys.executable, ROOT / "examples/sql_check.py"]
MEAN, SUM = "SELECT avg(total) FROM orders", "SELECT sum(total) / count(*) FROM orders"
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
PAIR = [TIERS[0], TIERS[2]]
CHECK = {"check": "mine"}


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    path = tmp_path_factory.mktemp("shop") / "shop #1.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("CREATE TABLE orders(id, total); INSERT INTO orders VALUES (1, 4), (2, 'x')")
    return path


@pytest.fixture(scope="module")
def checker(database):
    command = [*EXAMPLE, database, "--port", "0"]
    with subprocess.Popen(command, cwd=database.parent, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.kill()


def score(checker, text):
    return httpx2.post(checker, json={"candidates": [{"text": text}]}, timeout=60).json()["scores"][0]


@pytest.mark.parametrize(
    "text", [MEAN, f"Here it is:\n```sql\n{MEAN};\n```\nDone.", f"{ENDLESS.replace('n)', 'n LIMIT 3)')}"]
)
def test_a_query_that_runs_passes(checker, text):
    assert score(checker, text) == 1


@pytest.mark.parametrize(
    "text",
    [
        "",
        "-- I cannot tell.",
        "SELECT price FROM orders",
        "SELECT json(total) FROM orders",
        f"```sql\n{MEAN}\n```\n```sql\nSELECT price FROM orders\n```",
        "DELETE FROM orders RETURNING id",
        f"{MEAN}; DROP TABLE orders",
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'copy.db'",
        "SELECT zeroblob(100000000)",
        "SELECT '\0'",
        ENDLESS,
    ],
)
def test_any_other_fails_and_changes_nothing(checker, database, text):
    before = database.read_bytes()
    assert score(checker, text) == 0
    assert (database.read_bytes(), list(database.parent.iterdir())) == (before, [database])


def test_bad_input_is_named(checker):
    assert "candidates" in httpx2.post(checker, json={}).text
    done = subprocess.run([*EXAMPLE, __file__], capture_output=True, text=True)
    assert (done.returncode, "is not an SQLite database" in done.stderr) == (2, True)


def test_the_manuals_example_returns_the_cheap_query_only_if_it_runs(checker, wire, tmp_path, capsys):
    (config,), (code,) = blocks("docs/checks.md", "toml"), blocks("docs/checks.md", "python")
    config = config.replace("http://127.0.0.1:8000", wire.url).replace("http://127.0.0.1:8001", checker)
    (tmp_path / "thinkrate.toml").write_text(config)
    list_models(wire, {"small": None, "large": None})
    cheap = iter([MEAN, "SELECT avg(price) FROM orders", MEAN])
    wire.respond = lambda body, _: Say(next(cheap) if body["model"] == "small" else SUM, 1)
    with serve_command(tmp_path, "--config", "thinkrate.toml", "--mlflow", "off") as (_, url):
        for _ in range(3):
            exec(code.replace("http://127.0.0.1:8400", url), {})
    assert capsys.readouterr().out.splitlines() == [f"small {MEAN}", f"large {SUM}", f"small {MEAN}"]


def answering(status=200, **body):
    async def handler(_):
        return web.json_response(body, status=status)

    return handler


async def hanging(_):
    await asyncio.Event().wait()


async def hanging_up(request):
    request.transport.abort()
    return web.Response()


@pytest.fixture
def checked(wire, serve_cascade):
    """`checked(handler)` is a cascade whose check is answered so. Each tier says its own name."""
    wire.respond = lambda body, _: Say(f"I am {body['model']}.", 1)

    def start(handler=None, scorer=None, **options):
        wire.routes["/verify"] = handler
        scorer = scorer or f"verifier:{wire.url}/verify"
        return serve_cascade(PAIR, judge="off", scorer=[f"mine={scorer}"], **options)

    return start


def assert_moves_up(served):
    plain, chunks = served.chat(thinkrate=CHECK), list(served.chat(thinkrate=CHECK, stream=True))
    streamed = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
    assert plain.choices[0].message.content == streamed == "I am large."
    for receipt in (plain.thinkrate, chunks[-1].thinkrate):
        assert "'mine'" in "".join(receipt.get("warnings", ()))


def test_the_pass_mark_is_a_half(checked, wire):
    served, tiers = checked(), []
    for value in (0.5, 0.49):
        wire.routes["/verify"] = answering(scores=[value])
        tiers.append(served.chat(thinkrate=CHECK).thinkrate["tier"])
    assert tiers == ["small", "large"]


def test_a_scorer_that_fails_passes_nothing(checked, wire):
    served = checked()
    for wire.routes["/verify"] in (
        answering(500, scores=[1]),
        answering(400),
        answering(),
        answering(scores=[]),
        answering(scores=[None]),
        answering(scores=["1"]),
        answering(scores=[float("inf")]),
        hanging_up,
    ):
        assert_moves_up(served)


def test_nor_does_one_that_is_down(checked):
    assert_moves_up(checked(scorer=f"verifier:http://127.0.0.1:{free_port()}"))


def test_nor_one_that_outlasts_its_timeout(checked, wire):
    assert_moves_up(checked(hanging, f"verifier:{wire.url}/verify#timeout=0.1"))


def test_nor_one_that_outlasts_the_routers_patience(checked, monkeypatch):
    monkeypatch.setattr(replies, "CHECK_SECONDS", 0.1)
    assert_moves_up(checked(hanging))


released = threading.Event()


def stuck(messages, text, partial):
    return released.wait()


def test_nor_a_function_that_hangs(checked):
    try:
        assert_moves_up(checked(scorer=f"python:{__name__}:stuck#timeout=0.1"))
    finally:
        released.set()


def test_a_reply_that_failed_does_not_stand_in_for_the_reference(checked, wire):
    served = checked(answering(500), fallback="any")
    wire.respond = lambda body, _: Say("I am small.", 1) if body["model"] == "small" else Say(status=500)
    with pytest.raises(openai.APIStatusError) as raised:
        served.chat(thinkrate=CHECK)
    assert raised.value.status_code == 502


def test_a_deadline_does_not_release_a_reply_that_is_being_checked(checked):
    response = checked(hanging).post(thinkrate=CHECK | {"deadline": 1})
    assert (response.status_code, "I am small" in response.text) == (408, False)
