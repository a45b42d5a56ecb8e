"""The three guides, followed from top to bottom: their files, commands and programs, as they are written."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
from contextlib import ExitStack
from itertools import islice, product
from random import Random

import httpx2
import pytest

from tests.support.commands import PROGRAMS, serve_command
from tests.support.docs import ROOT
from tests.support.tiers import list_models
from tests.support.wire import MODEL, boxed, eventually, running_wire

QUESTION = "A crate holds {} rows of {} apples. How many apples is that?"
CRATES = Random(0).sample(list(product(range(10, 40), repeat=2)), 900)
ACCURACY = {"small": 0.97, "medium": 0.98, "large": 1, MODEL: 0.7}
# These only make the same commands quicker.
QUICK = {"THINKRATE_MLFLOW": "off", "THINKRATE_EVALUATE_REPEATS": "2", "THINKRATE_EVALUATE_WORKERS": "1"}


def crate_counter(seed):
    """A model that is right as often as its name allows, and always on the guides' own example."""
    rng = Random(seed)

    def respond(body, _):
        rows, apples = map(int, re.findall(r"\d+", body["messages"][-1]["content"]))
        wrong = rows > 9 and rng.random() > ACCURACY[body["model"]]
        return boxed(rows * apples + wrong * rng.randint(1, 50), rng.randint(3, 6))

    return respond


class User:
    """Follows a guide in an empty folder. A router runs until the guide starts another."""

    def __init__(self, page, folder, engines, capsys, rows):
        text = (ROOT / "docs" / page).read_text("utf-8").replace("--folds 5", "--folds 2")
        for port, engine in enumerate(engines, 8000):
            text = text.replace(f"http://127.0.0.1:{port}", engine.url)
        self.sections = dict(part.split("\n", 1) for part in text.split("\n## ")[1:])
        self.folder, self.capsys, self.rows = folder, capsys, rows
        self.router, self.url, self.names = ExitStack(), "", {}
        self.environment = os.environ | QUICK | {"COLUMNS": "200"}

    def follow(self, title):
        """Do all that the next section shows, and return what was printed."""
        assert next(iter(self.sections)).endswith(title)
        section, printed = self.sections.pop(next(iter(self.sections))), ""
        for kind, code in re.findall(r"^```(\w+)\n(.*?)^```", section, re.DOTALL | re.MULTILINE):
            if kind == "toml":
                (self.folder / "thinkrate.toml").write_text(code)
            elif kind == "csv":
                more = [f"{QUESTION.format(a, b)},{a * b}\n" for a, b in CRATES[: self.rows]]
                (self.folder / "prompts.csv").write_text(code + "".join(more))
            elif kind == "python":
                exec(code.replace("http://127.0.0.1:8400", self.url), self.names)
                printed += self.capsys.readouterr().out
            elif kind == "sh":
                printed += "".join(map(self.run, code.splitlines()))
        return printed

    def run(self, line):
        program, command, *arguments = shlex.split(line, comments=True)
        if command == "serve":
            self.stop()
            started = serve_command(self.folder, *arguments, env=self.environment)
            self.process, self.url = self.router.enter_context(started)
            return ""
        run = subprocess.run(
            [PROGRAMS / program, command, *arguments],
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            text=True,
            check=False,
        )
        assert run.returncode == 0, run.stderr
        return run.stdout

    def stop(self):
        """As an operator would, so that the router writes out its log."""
        if self.url:
            self.process.send_signal(signal.SIGINT)
            self.process.wait()
        self.router.close()

    def send(self, model, crates):
        """The receipts of some traffic."""
        chats = [[{"role": "user", "content": QUESTION.format(*crate)}] for crate in crates]
        with httpx2.Client(base_url=f"{self.url}/v1", timeout=60) as http:
            replies = [http.post("/chat/completions", json={"model": model, "messages": c}) for c in chats]
        return [reply.json()["thinkrate"] for reply in replies]


@pytest.fixture
def user_of(tmp_path, capsys):
    with ExitStack() as stack:

        def start(page, models, rows=0):
            engines = [stack.enter_context(running_wire(respond=crate_counter(name))) for name in models]
            for engine, name in zip(engines, models, strict=True):
                list_models(engine, {name: None})
            user = User(page, tmp_path, engines, capsys, rows)
            stack.callback(user.router.close)
            return user

        yield start


def tiers_of(receipts):
    return {receipt["tier"] for receipt in receipts}


def test_cut_the_bill(user_of):
    user = user_of("cut-the-bill.md", ["small", "medium", "large"], rows=200)
    user.follow("See one first")  # Its models are real, so tests/engine/test_demo.py runs it.
    user.follow("List your models")
    assert user.follow("Serve it").startswith("42 large 0.0")

    unseen = iter(CRATES[200:])
    eventually(lambda: tiers_of(user.send("main", islice(unseen, 20))) - {"large"}, 120)
    user.stop()
    report = user.follow("Read what it saved")
    assert "Task other, model main" in report and "Answers changed" in report

    shutil.rmtree(user.folder / ".thinkrate")  # So that any trust comes from the recording.
    printed = user.follow("find out in advance")
    assert "large alone" in printed and "earned trust at the default effort on 1 of 1" in printed
    assert tiers_of(user.send("main", CRATES[-30:])) - {"large"} and not user.sections


def test_more_right_answers(user_of):
    user = user_of("more-right-answers.md", [MODEL], rows=30)
    assert re.match(r"42: [23] of [23] samples", user.follow("in front of your engine"))
    assert int(user.follow("how much to spend").split()[0]) <= 4 * 6

    confidence, basis, met = user.follow("which answers to doubt").split()
    assert (float(confidence) >= 0.95, basis, met) == (True, "agreement", "True")

    printed = user.follow("on your own questions")
    assert float(re.search(r"effort high +\S+ +(\S+)", printed)[1]) > 10
    assert printed.splitlines()[-1].strip().startswith("thinkrate serve")

    user.follow("Train, if you want to")
    assert user.send(MODEL, CRATES[-1:])[0]["confidence_basis"] == "labels" and not user.sections


def test_shadow(user_of):
    user = user_of("shadow.md", [MODEL])
    user.follow("what you run today")
    user.follow("Watch")
    assert {(r["samples"], r["reason"]) for r in user.send(MODEL, CRATES[:150])} == {(8, "shadow mode")}

    user.stop()
    assert "Would save" in user.follow("Read the report")
    [row] = json.loads((user.folder / "report.json").read_text())["rows"]
    assert (row["requests"], row["reference"]) == (150, "a vote of 8") and row["saving"]["value"] > 0.2

    user.follow("Switch")
    assert sum(receipt["samples"] for receipt in user.send(MODEL, CRATES[-30:])) < 30 * 6
    user.stop()
    report = user.run("thinkrate report")
    assert "150 requests in shadow mode" in report and "30 requests routed" in report
    assert len(user.sections) == 1  # How costs are counted, which has no step.
