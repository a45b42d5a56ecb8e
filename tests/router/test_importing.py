"""Other tools' files, written here in the layouts that those tools use."""

import json
import sys

import pytest
from openai.types.chat import ChatCompletion

from tests.support.traces import thinkrate, write_lines
from thinkrate.services.python import InputError, import_samples, read_traces, record

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

ASKED = [{"role": "user", "content": "What is 6 times 7?"}]
RUN = "2027-01-02T09-05-48.002553"


@pytest.fixture
def imported(tmp_path):
    def imported(files, **options):
        report = import_samples(files, tmp_path / "traces.jsonl", **options)
        return report, read_traces(tmp_path / "traces.jsonl")

    return imported


def harness_row(prompt, settings, replies, **more):
    arguments = {"gen_args_0": {"arg_0": prompt, "arg_1": settings}}
    return {"doc_id": 0, "target": "6 * 7\n#### 42", "arguments": arguments, "resps": [replies]} | more


@pytest.fixture
def harness(tmp_path):
    (folder := tmp_path / "out" / "org__small").mkdir(parents=True)
    (folder / f"results_{RUN}.json").write_text(json.dumps({"model_name": "org/small"}, indent=2))
    settings = {"until": ["Q:"], "do_sample": True, "temperature": 0.7, "max_gen_toks": 64}
    replies = ["The answer is 42.", "The answer is 41.", "The answer is 42."]
    rows = [harness_row([json.dumps(ASKED)], settings, replies, filter=name) for name in ("first", "maj")]
    write_lines(
        folder / f"samples_likely_{RUN}.jsonl", [harness_row("Paris is in", " France", [["-1", "True"]])]
    )
    return write_lines(folder / f"samples_tiny_sums_{RUN}.jsonl", rows)


def test_the_harness_lists_a_question_for_each_filter_and_it_is_taken_once(imported, harness):
    report, [trace] = imported(harness.parent.parent)
    assert (trace.model, trace.dataset, trace.prompt, trace.answer) == (
        "org/small",
        "tiny_sums",
        ASKED[0]["content"],
        "42",
    )
    assert [sample.answer for sample in trace.samples] == ["42", "41", "42"]
    assert trace.request == {"temperature": 0.7, "max_tokens": 64}
    assert report.estimated == 3 and sum(report.skipped.values()) == 1


def test_the_command_says_what_is_estimated_and_keeps_an_earlier_file(harness, tmp_path):
    run = thinkrate("import", harness, "--out", "traces.jsonl", "--model", "served", folder=tmp_path)
    assert "3 samples of 1 questions" in run.stdout and "3 samples are estimated" in run.stdout, run.stderr
    assert read_traces(tmp_path / "traces.jsonl")[0].model == "served"
    with pytest.raises(InputError, match="Name a new file"):
        import_samples(harness, tmp_path / "traces.jsonl")


def inspect_log(model="openai/small"):
    def epoch(number, text, score, stop="stop", turns=1):
        content = [{"type": "reasoning", "reasoning": "Hmm."}, {"type": "text", "text": text}]
        reply = {"role": "assistant", "content": content, "source": "generate"}
        usage = {"input_tokens": 4, "input_tokens_cache_read": 7, "output_tokens": 20 + number}
        return {
            "id": 1,
            "epoch": number,
            "target": ["42", "forty-two"],
            "messages": [{"role": "user", "content": "attachment://a", "source": "input"}, *[reply] * turns],
            "output": {"choices": [{"message": reply, "stop_reason": stop}], "usage": usage},
            "scores": {"match": {"value": score}},
            "attachments": {"a": ASKED[0]["content"]},
        }

    epochs = [
        epoch(1, "ANSWER: 42", "C"),
        epoch(2, "ANSWER: 41", "I"),
        epoch(3, "ANSWER: 4", "I", "max_tokens"),
        epoch(4, "ANSWER: 42", "C", turns=2),
        epoch(5, "", "I") | {"error": {"message": "Timed out"}},
    ]
    run = {"run_id": model, "task": "evals/sums", "model": model}
    return {"status": "success", "eval": run, "plan": {"config": {"temperature": 0.7}}}, epochs


@pytest.mark.parametrize("suffix", [".json", ".eval"])
def test_inspects_epochs_are_samples_with_their_verdicts(imported, tmp_path, suffix):
    (header, epochs), path = inspect_log(), tmp_path / f"log{suffix}"
    if suffix == ".json":
        path.write_text(json.dumps(header | {"samples": epochs}, indent=2))
    else:
        with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
            archive.writestr("header.json", json.dumps(header))
            for epoch in epochs:
                archive.writestr(f"samples/1_epoch_{epoch['epoch']}.json", json.dumps(epoch))
    report, [trace] = imported([path, path])
    assert (trace.dataset, trace.prompt, trace.answer) == ("sums", ASKED[0]["content"], "42")
    assert [(s.answer, s.correct, s.end, s.tokens, s.prompt_tokens) for s in trace.samples] == [
        ("42", True, "finished", 21, 11),
        ("41", False, "finished", 22, 11),
        (None, False, "cut", 23, 11),
    ]
    assert trace.samples[0].text == "<think>Hmm.</think>ANSWER: 42"
    assert (report.estimated, set(report.skipped)) == (0, {"took several turns", "failed"})


def batch_line(name, model, *choices, tokens=30):
    completion = ChatCompletion(
        id=f"chatcmpl-{name}",
        object="chat.completion",
        created=0,
        model=model,
        choices=[
            {"index": index, "finish_reason": finish, "message": {"role": "assistant", "content": text}}
            for index, (text, finish) in enumerate(choices)
        ],
        usage={"prompt_tokens": 9, "completion_tokens": tokens, "total_tokens": tokens + 9},
    )
    response = {"status_code": 200, "request_id": name, "body": completion.model_dump(mode="json")}
    return {"id": f"batch_req_{name}", "custom_id": name, "response": response, "error": None}


@pytest.fixture
def batch(tmp_path):
    body = {"model": "small", "messages": ASKED, "n": 2}
    inputs = [
        {"custom_id": name, "method": "POST", "url": "/v1/chat/completions", "body": body} for name in "abcd"
    ]
    outputs = [
        batch_line(
            "b", "small-2026-01-01", ("\\boxed{42}", "stop"), ("So it is \\boxed{41}.", "stop"), tokens=70
        ),
        batch_line("a", "small-2026-01-01", ("\\boxed{42}", "content_filter")),
        {"id": "batch_req_c", "custom_id": "c", "response": None, "error": {"code": "batch_expired"}},
    ]
    (tmp_path / "answers.csv").write_text(f"question,answer\n{ASKED[0]['content']},42\n")
    prompts = [write_lines(tmp_path / "sums.jsonl", inputs), tmp_path / "answers.csv"]
    return write_lines(tmp_path / "output.jsonl", outputs), prompts


def test_a_batchs_repeats_and_choices_are_one_questions_samples(imported, batch):
    report, [trace] = imported(batch[0], prompts=batch[1])
    assert [(sample.answer, sample.tokens) for sample in trace.samples] == [
        ("42", 20),
        ("41", 50),
        (None, 30),
    ]
    assert (trace.answer, trace.request, report.estimated, report.skipped) == ("42", None, 2, {"failed": 1})


def test_two_models_samples_become_a_cascades_trace(imported, batch, tmp_path):
    large = write_lines(tmp_path / "large.jsonl", [batch_line("d", "large", ("\\boxed{42}", "stop"))])
    options = {"prompts": batch[1], "model": "main"}
    with pytest.raises(InputError, match="main is no cascade"):
        imported([large, batch[0]], **options)
    options["cascade"] = {"main": [{"model": "small"}, {"model": "large"}]}
    with pytest.raises(InputError, match="no sample from small"):
        imported(large, **options)
    _, [trace] = imported([large, batch[0]], **options)
    assert (trace.model, [sample.tier for sample in trace.samples]) == ("main", ["small"] * 3 + ["large"])


def test_each_file_is_pointed_to_the_command_that_reads_it(imported, batch, harness, tmp_path):
    header, epochs = inspect_log()
    (log := tmp_path / "log.json").write_text(json.dumps(header | {"samples": epochs}, indent=2))
    for path in (batch[0], harness, log, tmp_path / "log.eval"):
        with pytest.raises(InputError, match="`thinkrate import`"):
            record(path, [], tmp_path / "out.jsonl", samples=1)
    with pytest.raises(InputError, match="run `thinkrate record`"):
        imported(batch[1][0])
    with pytest.raises(InputError, match="--prompts"):
        imported(batch[0])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.eval", "PK", "not a whole Inspect log"),
        ("a.jsonl", '{"doc_id": 0, "arguments": [], "resps": []}', "not as its tool writes it"),
        ("a.json", '{"eval": {}, "plan": {}, "status": "started"}', "no samples to import"),
    ],
)
def test_a_broken_file_is_named(imported, tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        imported(tmp_path / name)


def written_log(path, change=lambda epoch: None, **config):
    header, epochs = inspect_log()
    header["eval"]["run_id"] = path.name
    header["plan"]["config"] |= config
    for epoch in epochs[:2]:
        change(epoch)
    path.write_text(json.dumps(header | {"samples": epochs[:2]}))
    return path


def test_inspects_runs_with_thinking_on_and_off_stay_apart(imported, tmp_path):
    switches = [{"chat_template_kwargs": {"enable_thinking": on}} for on in (True, False)]
    _, traces = imported(
        [written_log(tmp_path / f"{at}.json", extra_body=s) for at, s in enumerate(switches)]
    )
    assert [(trace.request, len(trace.samples)) for trace in traces] == [
        ({"temperature": 0.7} | switch, 2) for switch in switches
    ]


@pytest.mark.parametrize("first", ["write", "read"])
def test_what_inspect_took_from_its_cache_counts_once(imported, tmp_path, first):
    def log(name, use):
        return written_log(
            tmp_path / name, lambda epoch: epoch.update(events=[{"event": "model", "cache": use}])
        )

    report, [trace] = imported([log("again.json", "read"), log("first.json", first)])
    assert ([sample.answer for sample in trace.samples], sum(report.skipped.values())) == (["42", "41"], 2)


@pytest.mark.parametrize("plain", [4, 11])
def test_a_prompts_cached_tokens_count_once_in_inspects_older_logs_and_its_newer(imported, tmp_path, plain):
    counts = {"input_tokens": plain, "output_tokens": 20, "total_tokens": 31}
    _, [trace] = imported(written_log(tmp_path / "a.json", lambda one: one["output"]["usage"].update(counts)))
    assert trace.samples[0].prompt_tokens == 11


@pytest.mark.parametrize(
    ("config", "answer"),
    [
        ({"doc_to_choice": ["A", "B"]}, "B"),
        ({"doc_to_choice": {"0": "no", "1": "yes"}}, "yes"),
        ({"doc_to_choice": "choices"}, "blue"),
        ({"doc_to_choice": "{{ options.text }}"}, "dog"),
        ({"doc_to_choice": "{{[choices[1], options['text'][0]]}}"}, "cat"),
        ({"doc_to_choice": "def pick(doc): ..."}, None),
        ({"doc_to_choice": "{{ choices | reverse }}"}, None),
        ({}, "1"),
        (None, "blue"),
    ],
)
def test_the_harnesss_target_is_an_index_where_its_task_has_choices(imported, tmp_path, config, answer):
    if config is not None:
        (tmp_path / f"results_{RUN}.json").write_text(json.dumps({"configs": {"pick": config}}))
    doc = {"choices": ["red", "blue"], "options": {"text": ["cat", "dog"]}}
    row = harness_row("Which?", {}, ["red"], target="1", doc=doc, filtered_resps=["red"])
    assert imported(write_lines(tmp_path / f"samples_pick_{RUN}.jsonl", [row]))[1][0].answer == answer


def test_a_bad_row_is_refused_with_its_place(imported, batch, tmp_path):
    good, row = batch_line("a", "small", ("42", "stop")), harness_row("Which?", {}, ["red"])
    bad = {
        "line 2.*count of tokens": [good, batch_line("b", "small", ("42", "stop"), tokens=-5)],
        "line 2.*has no `body`": [good, good | {"response": {"status_code": 200}}],
        "line 3.*has no `resps`": [row, row, {key: row[key] for key in row.keys() - {"resps"}}],
    }
    for message, rows in bad.items():
        with pytest.raises(InputError, match=message):
            imported(write_lines(tmp_path / "bad.jsonl", rows), prompts=batch[1])
    with pytest.raises(InputError, match=r"sample 1.*count of tokens"):
        imported(written_log(tmp_path / "a.json", lambda one: one["output"]["usage"].update(input_tokens=-1)))
