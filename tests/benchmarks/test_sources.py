"""Workloads from invented repositories, which are laid out as the public ones are."""

import csv
import io
import json
import math
import pickle
import subprocess

import numpy as np
import pytest

from benchmarks.sources import __main__ as sources
from benchmarks.sources import dates, facts, letters, passages, programs, reasoning, science, tools
from benchmarks.sources.repository import Clone, Source
from benchmarks.workload import read


class ChainResponse:
    def __init__(self, models):
        self.all_model_names, self.all_answers = models, ["A"] * (len(models) - 1) + ["B"]
        self.all_confidences = [np.float64(-0.5)] * len(models)


def lines(*rows):
    return "\n".join(map(json.dumps, rows))


def table(*rows):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def exams():
    """Here and below, the reference is right, and the cheaper tiers are wrong."""
    mmlu = {"question": "Which?", "choices": list("wxyz"), "answer": 1}
    medical = {"question": "Which?", "opa": "w", "opb": "x", "opc": "y", "opd": "z", "cop": 1}
    for exam, chain, row, models in [
        ("mmlu", "qwen_oai", mmlu, list(letters.HOSTED)),
        ("medmcqa", "llama", medical, list(letters.LLAMAS)),
    ]:
        script = f"{exam}_zeroshot_prompt = '{{question}} {{choices}}'\n{exam}_system_prompt = 'Pick.'\n1 / 0"
        yield f"benchmarks/code/{exam}.py", script
        results = pickle.dumps({"chain_responses": [ChainResponse(models)] * len(models)})
        for split in ("train", "test"):
            yield f"benchmarks/data/{exam}/{exam}_{split}.pkl", pickle.dumps([row])
            yield (
                f"benchmarks/data/{exam}/chain_results/{exam}_full_{chain}_chain_results_{split}.pkl",
                results,
            )
    options = {f"Option {letter}": letter for letter in "ABCD"}
    question = {"Question ID": 0, "Question": "Which?", "Correct Answer Letter": "B"} | options
    yield "Formatted Benchmarks/sciq_test_formatted.csv", table(question)
    for path, letter in zip(science.FILES.values(), "AB", strict=True):
        content = json.dumps({"Reasoning": "Not A", "Answer": letter})
        yield f"Parsed Results/{path}", table({"Question ID": 0, "content": content, f"{letter}_prob": 0.5})


def short_answers():
    message = {"text": "That was not me", "label": 16, "gpt-label": 16, "gpt35-label_rep": 3}
    yield "data/raw/banking77/test.csv", table(message)
    for model, (name, _) in reasoning.MODELS.items():
        answer = (
            "1,000.0" if model in ("gpt-4o", "claude-3.5-sonnet", "llama-3.1-405b", "qwen2.5-72b") else "7"
        )
        output = f'{{"reasoning": "\\sqrt", "answer": "{answer}"}}'
        for task, right in {"gsm": "# 1000", "math-l5": "1000", "crux": "'1,000.0'"}.items():
            row = {"id": "q", "chat_history": ["How many?"], "output": [output], "answer": right}
            yield f"result_dirs/{task}/{name}.json", json.dumps([row])
    yield "benchmarks/frames_824.jsonl", lines({"id": 0, "problem": "Where?", "answer": "Here"})
    for effort, grade in zip(facts.EFFORTS.values(), "CBA", strict=True):
        row = {"id": 0, "response": f"Answer: {effort}", "grading": grade, "completion_tokens": 90}
        yield f"outputs/gpt-5-mini/gpt-5-mini_frames_{effort}_effort.jsonl", lines(row)
    for path, day in zip(dates.FILES.values(), (1, 2), strict=True):
        row = {"question": "When?", "answer": "01/02/2020", "generated": [f"From 12/31/2019: 01/0{day}/2020"]}
        yield path, json.dumps([row])


def calls():
    function = {"name": "maths.add", "parameters": {"type": "dict", "properties": {"x": {"type": "float"}}}}
    for category in tools.CATEGORIES:
        failure = {"prompt": {"id": category, "question": f"Add {category}", "function": function}}
        for folder in (*tools.QUESTIONS_FROM, *tools.FOLDERS.values()):
            right = folder == tools.FOLDERS["gpt-4o"]
            yield f"{tools.RUN}/score/{folder}/{category}_score.json", lines({}, *[] if right else [failure])
            row = {"id": category, "input_token_count": 9, "output_token_count": 4}
            row["result"] = [{"maths_add": '{"x": 1}'}] if right else "Add what?"
            yield (
                f"{tools.RUN}/result/{folder}/gorilla_openfunctions_v1_test_{category}_result.json",
                lines(row),
            )


def prose_and_code():
    for task in passages.TASKS:
        source = f"{task} text" if "summary" in task else {"question": "Who?", "passages": "Nobody."}
        yield f"eval_data/{task}.jsonl", lines({"source_id": 1, "source": source})
        for pair in passages.EQUAL + passages.UNEQUAL:
            for model, grade in zip(pair, ("Inconsistent", "Consistent"), strict=True):
                path = f"eval_results/{model}/o3-mini_{task.replace('_', '-')}_hallucination_eval.txt"
                yield path, lines({"source_id": "1", "candidate_text": model, "classification": grade})
    for problems in ("human_eval", "mbpp_sanitized"):
        for folder, attempt in zip(programs.FOLDERS.values(), (2, 2, 1), strict=True):
            name = f"{problems}_{folder}_combined_td"
            passed = {"model": [{"task_id": 0, "attempt_num": attempt}]}
            solution = {"dataset_row_id": 0, "prompt": f"Solve {problems}", "solution": folder}
            yield f"rq1/{name}/{programs.RESULTS}/runner_passed.json", json.dumps(passed)
            yield f"rq1/{name}/{programs.RESULTS}/{name}_solution.json", json.dumps([solution])


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    clone = Clone(tmp_path_factory.mktemp("public") / "owner" / "name.git", "HEAD")
    for name, data in (*exams(), *short_answers(), *calls(), *prose_and_code()):
        (clone.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (clone.folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    clone.git("init")
    clone.git("config", "uploadpack.allowFilter", "true")
    clone.git("add", ".")
    clone.git("-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-m", "Record")
    return clone


def built(name, clone, folder):
    sources.build(sources.RECIPES[name], clone, path := folder / "workload.jsonl.gz")
    return read([path])


@pytest.mark.parametrize("name", sources.RECIPES)
def test_each_tier_gets_its_own_replies_and_grades(name, clone, tmp_path):
    workload = built(name, clone, tmp_path)
    expected = [(tier, workload.is_cascade and tier == workload.reference) for tier in workload.tiers]
    assert workload.questions
    for question in workload.questions:
        assert [(sample.model, sample.right) for sample in question.samples] == expected


def test_logprobs_tools_and_groups_are_as_the_trial_needs_them(clone, tmp_path):
    [question] = built("label-science", clone, tmp_path).questions
    assert [(s.text[s.at], s.logprob) for s in question.samples] == [
        (k, round(math.log(0.5), 7)) for k in "AB"
    ]
    [question] = built("label-mmlu", clone, tmp_path).questions  # Both splits have the one question.
    assert question.samples[0].logprob == -0.5
    assert question.request["messages"][1]["content"] == "Which? A: w\nB: x\nC: y\nD: z"
    [tool] = built("cascade-tools", clone, tmp_path).questions[0].request["tools"]
    schema = {"type": "object", "properties": {"x": {"type": "number"}}}
    assert tool["function"] == {"name": "maths_add", "parameters": schema}
    questions = built("prose-rag", clone, tmp_path).questions
    assert (len(questions), len({each.group for each in questions})) == (32, 4)


def test_a_pickle_that_names_code_is_refused():
    with pytest.raises(pickle.UnpicklingError, match=r"builtins\.print is not data"):
        letters.DataUnpickler(io.BytesIO(pickle.dumps(print))).load()


def test_the_command_downloads_only_the_files_that_it_reads(clone, tmp_path, monkeypatch, capsys):
    commit = clone.git("rev-parse", "HEAD").decode().strip()
    recipe = sources.RECIPES["dates"]._replace(source=Source("owner/name", commit))
    monkeypatch.setitem(sources.RECIPES, "dates", recipe)
    local = f'[url "{clone.folder.parent.parent.as_uri()}/"]\ninsteadOf = https://github.com/\n'
    (tmp_path / "config").write_text(local)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    assert [sources.main(["dates", "--out", str(tmp_path)]) for _ in range(2)] == [0, 0]
    listing = ["git", "cat-file", "--batch-all-objects", "--batch-check=%(objecttype)"]
    assert subprocess.check_output(listing, cwd=tmp_path / "git/owner/name").split().count(b"blob") == 1

    pattern = f"{clone.folder.parent.parent}/{{owner}}/{{name}}.git"
    assert sources.main(["check-code", "dates", "--out", str(tmp_path / "again"), "--clones", pattern]) == 1
    assert "check-code was not built" in capsys.readouterr().err
    assert (tmp_path / "again/dates.jsonl.gz").read_bytes() == (tmp_path / "dates.jsonl.gz").read_bytes()


@pytest.mark.parametrize(
    ("answer", "key"), [("5 hours", "5"), ("2:00 pm", "2"), ("2:30 pm", "2:30"), ("$1,000.0", "1000")]
)
def test_a_word_problems_answer_may_name_its_unit(answer, key):
    assert reasoning.as_quantity(answer) == key
