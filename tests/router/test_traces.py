import gzip
import json
from pathlib import Path

import pytest

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Record, Sample
from thinkrate.router.files.traces import read_traces
from thinkrate.router.offline.evaluation.scorecard import load_evaluation
from thinkrate.router.offline.recording.journal import SampleSlot, open_journal
from thinkrate.router.replay.datasets import ArmRun, folds, permutations, questions_from

FORMATS = Path(__file__).parents[1] / "formats"
SAMPLES = [{"answer": "42", "tokens": 30}, {"answer": None, "tokens": 9}]
LINE = json.dumps({"id": "7", "answer": "42", "samples": SAMPLES}) + "\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="sums.my-model-1.5b.jsonl"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_traces([tmp_path / name])

    return read


SAVED = {
    "clean": LINE,
    "windows": "\ufeff" + LINE.replace("\n", "\r\n\r\n"),
    "no last newline": LINE.strip(),
    "numbers as a data frame has them": LINE.replace('"42"', "42.0")
    .replace('"7"', "7")
    .replace("30", "30.0"),
    "numbers as text": LINE.replace("30", '"30"'),
    "NaN": LINE.replace("null", "NaN"),
    "blank answer": LINE.replace("null", '" "'),
    "capitals": LINE.replace('"answer', '"Answer').replace('"id', '"ID'),
    "other fields": LINE.replace('"tokens"', '"group": 3, "tokens"'),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_as_a_clean_one(read, name):
    [trace] = read(SAVED[name])
    assert (trace.id, trace.answer, trace.samples) == ("7", "42", [Sample(30, "42"), Sample(9)])
    assert (trace.dataset, trace.model) == ("sums", "my-model-1.5b")


def test_a_folder_gives_its_plain_and_gzipped_files(read, tmp_path):
    assert read(gzip.compress(LINE.encode()), "b.m.jsonl.gz")[0].samples == read(LINE, "a.m.jsonl")[0].samples
    assert [trace.dataset for trace in read_traces([tmp_path])] == ["a", "b"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (LINE[:40], "not valid JSON"),
        ("[1]", "one JSON object"),
        (LINE, "the id '7' is also at .*line 1"),
        ('{"id": "8", "prompt": "Why?"}', "run `thinkrate record`"),
        ('{"id": "8", "samples": []}', "`samples` is empty"),
        ('{"id": "8", "samples": [{"answer": "1"}]}', r"`tokens` - at `samples\[0\]`"),
        ('{"id": "8", "samples": [{"tokens": -1}]}', r"samples\[0\].tokens` must be from 0"),
        ('{"id": "8", "samples": [{"tokens": 1}], "arms": {"beam": [{"tokens": -1}]}}', "must be from 0"),
        ('{"format": 4}', "trace format 4 is newer"),
    ],
)
def test_a_broken_line_is_named(read, line, message):
    with pytest.raises(InputError, match=f"jsonl, line 2: .*{message}"):
        read(LINE + line)


def test_the_sample_of_trace_format_1_opens():
    [question] = questions_from(read_traces([FORMATS / "trace-1.jsonl"]))
    assert (question.model, question.dataset, question.correct) == ("small", "sums", [True, False, False])
    assert question.record.samples[0].signals["logprob_mean"] == -0.25
    assert [(run.tokens, run.wait, run.correct) for run in question.arms["self_refine"]] == [(90, 70, True)]


def test_the_sample_of_journal_format_1_opens(tmp_path):
    (tmp_path / "out.jsonl.partial").write_bytes((FORMATS / "journal-1.jsonl").read_bytes())
    with open_journal(tmp_path / "out.jsonl") as journal:
        assert journal.sample(SampleSlot("q1", None, 0)).answer == "42"
        assert journal.sample(SampleSlot("q1", "self_refine", 0)).wait == 70


def test_the_sample_of_trace_format_2_opens():
    [trace] = read_traces([FORMATS / "trace-2.jsonl"])
    assert [tier.cost(1e6, 0) for tier in trace.tiers] == [0.15, 2.5]
    assert [(sample.tier, sample.prompt_tokens) for sample in trace.samples] == [("small", 30), ("large", 31)]
    assert trace.samples[0].tool_calls[0]["function"]["name"] == trace.request["tools"][0]["function"]["name"]


def test_the_sample_of_journal_format_2_opens(tmp_path):
    (tmp_path / "out.jsonl.partial").write_bytes((FORMATS / "journal-2.jsonl").read_bytes())
    with open_journal(tmp_path / "out.jsonl") as journal:
        assert journal.sample(SampleSlot("q1", None, 0, "small")).prompt_tokens == 30


def test_a_cascades_trace_of_format_2_is_told_what_its_answers_hide():
    schema = {"type": "object", "properties": {"kind": {"enum": ["memo", "note"]}}}
    request = {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
    replies = [{"kind": "memo"}, {"kind": "memo", "confidential": True}, {"kind": "poem"}]
    samples = [
        {"tokens": 5, "tier": "small", "text": json.dumps(one), "answer": f'{{"kind":"{one["kind"]}"}}'}
        for one in replies
    ]
    stored = {"id": "q", "prompt": "Sort it.", "samples": samples, "request": request, "format": 2}
    [trace] = read_traces([stored | {"tiers": [{"name": "small", "model": "small"}]}])
    assert [(one.invalid, one.free_text) for one in trace.samples] == [
        (False, False),
        (False, True),
        (True, False),
    ]
    assert [one.answer for one in trace.samples] == [one["answer"] for one in samples]


def test_the_samples_of_trace_and_journal_format_3_open(tmp_path):
    [trace] = read_traces([FORMATS / "trace-3.jsonl"])
    small, large = trace.samples
    assert (small.invalid, small.signals["answer_logprob"]) == (True, -0.5)
    assert (large.invalid, large.free_text, large.cached_tokens) == (False, True, 16)
    (tmp_path / "out.jsonl.partial").write_bytes((FORMATS / "journal-3.jsonl").read_bytes())
    with open_journal(tmp_path / "out.jsonl") as journal:
        assert journal.sample(SampleSlot("q1", None, 0, "large")).cached_tokens == 16


def test_the_sample_of_evaluation_format_1_opens(tmp_path):
    evaluation = load_evaluation(FORMATS / "evaluation-1.json")
    assert evaluation.slices[0].curves[0].strategy == "auto" and "tokens a query" in evaluation.summary
    (tmp_path / "newer.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="format 99 is newer"):
        load_evaluation(tmp_path / "newer.json")


def record(name="q", answers=("1/2", "0.5", "3"), **fields):
    return Record(name, [Sample(10 + n, answer) for n, answer in enumerate(answers)], **fields)


def test_samples_are_graded_by_the_label_or_else_by_the_deep_vote():
    arms = {"beam": [Sample(50, "\\frac12", wait=20)]}
    labelled, unlabelled = questions_from([record("a", answer="3", arms=arms), record("b", arms=arms)])
    assert (labelled.labelled, labelled.correct) == (True, [False, False, True])
    assert (unlabelled.labelled, unlabelled.correct) == (False, [True, True, False])
    assert labelled.arms["beam"] == [ArmRun(50, 20, agrees=True, correct=False, group=0)]
    assert unlabelled.arms["beam"][0].correct


def test_a_cut_sample_neither_votes_nor_is_right():
    samples = [Sample(9, "8", "cut"), Sample(9, "8", "cut"), Sample(5, "5")]
    [question] = questions_from([Record("q", samples, answer="8")])
    assert question.agrees == [False, False, True] and not any(question.correct)


def test_records_that_were_stopped_early_are_not_reshuffled():
    assert [q.record.id for q in questions_from([record("a"), record("b", complete=False)])] == ["a"]
    with pytest.raises(InputError, match="stopped early"):
        questions_from([record(complete=False)])


def test_a_question_is_shuffled_alike_whatever_stands_beside_it():
    alone = [permutation.order for permutation in permutations(questions_from([record("b")]), 8)]
    assert (
        alone
        == [permutation.order for permutation in permutations(questions_from([record("a"), record("b")]), 8)][
            8:
        ]
    )
    assert len(set(map(tuple, alone))) > 1


def test_folds_keep_one_question_together_under_any_model_or_id():
    records = [
        record(f"{model}{n}", prompt=f"Is {n} < {n}?", model=model) for model in "ab" for n in range(9)
    ]
    held_out = []
    for kept, held in folds(questions_from(records), 3):
        assert not {q.record.prompt for q in kept} & {q.record.prompt for q in held}
        held_out += [q.record.id for q in held]
    assert sorted(held_out) == [r.id for r in records]


def test_one_text_about_different_pictures_is_different_questions():
    def about(url):
        parts = [{"type": "text", "text": "How many?"}, {"type": "image_url", "image_url": {"url": url}}]
        return record(url, messages=[{"role": "user", "content": parts}])

    assert len({q.key for q in questions_from([about("data:,a"), about("data:,b")])}) == 2
