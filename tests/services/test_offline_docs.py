"""The examples of the pages on recording, evaluating and Python, run as they are written."""

import os
import re
import subprocess
from random import Random

import pytest

from tests.support.commands import PROGRAMS
from tests.support.docs import blocks
from tests.support.traces import made_up_traces, read_lines, write_lines
from tests.support.wire import boxed
from thinkrate.router.files.traces import read_traces
from thinkrate.router.offline.prompts.reading import read_prompts
from thinkrate.services.python import InputError, ask, load_evaluation

QUESTIONS = 40


@pytest.fixture
def folder(tmp_path, monkeypatch, wire):
    rng = Random(0)
    wire.respond = lambda *_: boxed(rng.choice([1, 1, 1, 2, 3]), rng.randint(5, 20))
    rows = [f"What is {n} / {n}?,1" for n in range(1, QUESTIONS + 1)]
    (tmp_path / "prompts.csv").write_text("\n".join(["question,answer", *rows]))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def shell(page, wire):
    script = "".join(blocks(page, "sh")).replace("http://127.0.0.1:8000", wire.url)
    environment = os.environ | {"PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"}
    run = subprocess.run(["sh", "-ec", script], env=environment, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    return run.stdout


def test_the_commands(folder, wire):
    (folder / "grade.py").write_text(*blocks("docs/recording.md", 'python title="grade.py"'))
    shell("docs/recording.md", wire)
    traces = read_traces(["traces.jsonl"])
    assert [(len(trace.samples), *map(len, trace.arms.values())) for trace in traces] == [(8, 2)] * QUESTIONS
    assert all(
        s["correct"] == (s["answer"] == "1") for s in read_lines(folder / "graded.jsonl")[0]["samples"]
    )

    printed = shell("docs/evaluating.md", wire)
    evaluation = load_evaluation(folder / "results.json")
    assert evaluation.summary in printed and printed.endswith(f"{evaluation.advice.options}\n")
    for word in ("best_of_n", "at equal budgets", "control", "RMSE", "pass@k", "Scaling", "AUC"):
        assert word in printed
    assert (folder / "report.html").exists()


def test_the_files(tmp_path):
    for name, text in zip(("prompts", "traces"), blocks("docs/recording.md", "jsonl"), strict=True):
        (tmp_path / f"{name}.jsonl").write_text(text)
    assert [prompt.id for prompt in read_prompts(tmp_path / "prompts.jsonl")] == ["plain", "chat", "batch"]
    assert read_traces([tmp_path / "traces.jsonl"])[0].samples[0].tokens == 310


def test_the_functions(folder, wire, capsys):
    write_lines(folder / "held-out.jsonl", made_up_traces(10))
    for code in blocks("docs/python.md", "python"):
        exec(code.replace("http://127.0.0.1:8000", wire.url), {})
    printed = capsys.readouterr().out
    assert re.match(r"[123] \d+\n([123]\n){3}\d+ At effort medium the policy has", printed)
    assert (folder / "policy" / "policy.json").exists()


async def test_ask_blocks_inside_a_running_loop_as_in_a_notebook(wire):
    wire.script(boxed(7, reasoning="Hmm."), boxed(7), boxed(8, 5))
    reply = ask([{"role": "user", "content": "3 + 4?"}], wire.url, strategy="vote", samples=3, wait=True)
    assert (reply.text.strip(), reply.answer, reply.receipt["total_tokens"]) == ("\\boxed{7}", "7", 45)
    with pytest.raises(InputError, match="Unknown strategy"):
        ask("3 + 4?", wire.url, strategy="nonesuch")
