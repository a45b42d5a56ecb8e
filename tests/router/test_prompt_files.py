import csv
import gzip
import io
import json
import sys

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from thinkrate.estimators.errors import InputError
from thinkrate.router.offline.prompts.reading import Columns, read_prompts

CSV = 'id,question,answer\nq1,"Halve 1, please.",0.5\nq2,"Two ""crêpes""\nand one?",3\n'
CLEAN = [("q1", "Halve 1, please.", "0.5"), ("q2", 'Two "crêpes"\nand one?', "3")]
ROWS = [{"id": name, "question": text, "answer": answer} for name, text, answer in CLEAN]


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def table(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([rows[0], *(row.values() for row in rows)])
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(name, content, **columns):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        prompts = read_prompts(tmp_path / name, Columns(**columns))
        return [(p.id, p.body["messages"][-1]["content"], p.answer) for p in prompts]

    return read


SAVED = {
    "clean.csv": CSV,
    "WINDOWS.CSV": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": "sep=;\n" + table(ROWS, ";"),
    "title.csv": "My questions,,\n,,\n" + CSV + ",,\n\n",
    "headings.csv": CSV.replace("id,question,answer", "ID, Question ,ANSWER,,"),
    "joined.csv": CSV + "\ufeff" + CSV,
    "tabs.tsv": table(ROWS, "\t"),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "clean.jsonl": jsonl(ROWS),
    "windows.jsonl": "\ufeff" + jsonl(ROWS).replace("\n", "\r\n\r\n"),
    "numbers.jsonl": jsonl([row | {"answer": float(row["answer"])} for row in ROWS]),
    "array.json": json.dumps(ROWS),
    "array.jsonl": json.dumps(ROWS, indent=2),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_as_a_clean_one(read, name):
    assert read(name, SAVED[name]) == CLEAN


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r")).map(lambda text: f"<{text}>"))
def test_any_prompt_survives_a_spreadsheet(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(table([{"prompt": text, "answer": "1"}]), "utf-8", newline="")
    assert read_prompts(path)[0].body["messages"] == [{"role": "user", "content": text}]


def test_parquet(read, tmp_path, monkeypatch):
    parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "made.parquet")
    data = (tmp_path / "made.parquet").read_bytes()
    assert read("p.parquet", data) == CLEAN
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match=r"pip install 'thinkrate\[parquet\]'"):
        read("p.parquet", data)


def test_messages_and_batch_lines_keep_their_request(tmp_path):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "2 + 2?"}]
    body = {"model": "m", "messages": messages, "temperature": 0.6}
    batch = {"custom_id": "b", "method": "POST", "url": "/v1/chat/completions", "body": body}
    (tmp_path / "p.jsonl").write_text(jsonl([{"id": "a", "messages": messages}, batch]))
    prompts = read_prompts(tmp_path / "p.jsonl")
    assert [(p.id, p.body) for p in prompts] == [("a", {"messages": messages}), ("b", body)]


OPTIONS = {"A": "Iron", "B": "Zinc", "C": "Tin", "D": "Lead"}
LISTED = "Which?\n\nA) Iron\nB) Zinc\nC) Tin\nD) Lead\n"
PUBLISHED = {
    "GSM8K": ({"question": "Which?", "answer": "6*2=<<6*2=12>>12\n#### 1,200"}, "Which?", "1,200"),
    "MATH-500": ({"problem": "Which?", "solution": "So", "answer": "1,2", "unique_id": "x"}, "Which?", "1,2"),
    "AIME": ({"ID": "2024-I-1", "Problem": "Which?", "Solution": "So", "Answer": 73}, "Which?", "73"),
    "MedQA": ({"question": "Which?", "answer": "Tin", "options": OPTIONS, "answer_idx": "C"}, LISTED, "C"),
    "MedQA as endings": (
        {"sent1": "Which?", "sent2": "", "label": 2}
        | {f"ending{n}": text for n, text in enumerate(OPTIONS.values())},
        LISTED,
        "C",
    ),
    "MMLU": ({"question": "Which?", "choices": list(OPTIONS.values()), "answer": 0}, LISTED, "A"),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_columns(read, name):
    row, opening, answer = PUBLISHED[name]
    [(_, text, label)] = read("p.jsonl", jsonl([row]))
    assert text.startswith(opening) and label == answer


def test_gpqa_hides_the_right_option_among_the_wrong_ones(read):
    wrong = {f"Incorrect Answer {n}": f"wrong {n}" for n in (1, 2, 3)}
    rows = [
        {"Pre-Revision Question": "Old", "Question": f"Which, of {n}?", "Correct Answer": "right"}
        | wrong
        | {"Record ID": f"rec{n}"}
        for n in range(24)
    ]
    prompts = read("gpqa.csv", table(rows))
    assert all(f"\n{letter}) right\n" in text and text.startswith("Which") for _, text, letter in prompts)
    assert {letter for _, _, letter in prompts} == set("ABCD")
    assert prompts[0][0] == "rec0" and prompts == read("again.csv", table(rows))


def test_columns_can_be_named(read):
    named = {"prompt": "Frage", "answer": "Lösung", "id": "Nr"}
    assert read("p.csv", "Nr;Frage;Lösung\n1;Was?;4\n", **named) == [("1", "Was?", "4")]
    with pytest.raises(InputError, match="no column 'Antwort'"):
        read("p.csv", CSV, answer="Antwort")


def test_a_decimal_comma_is_never_guessed(read):
    text = "question;answer\nA?;1,125\nB?;0,5\nC?;1.234,5\nD?;2\xa0400\n"
    with pytest.raises(InputError, match=r"line 2: the answer '1,125'.*--decimal-comma"):
        read("p.csv", text)
    assert [row[2] for row in read("p.csv", text, decimal_comma=True)] == ["1.125", "0.5", "1234.5", "2400"]
    assert read("p.csv", text, decimal_comma=False)[1][2] == "0,5"


BROKEN = [
    ("p.csv", CSV.encode("cp1252"), "p.csv, line 3: not UTF-8"),
    ("p.csv", CSV.encode("utf-16"), "p.csv, line 1: not UTF-8"),
    ("p.csv", CSV + "q3,One, two,3\n", "p.csv, line 5: 4 cells under 3 columns"),
    ("p.csv", CSV + 'q3,"Open,3\n', "p.csv, line 5: unexpected end"),
    ("p.csv", CSV + "q3,,3\n", "p.csv, line 5: no prompt"),
    ("p.csv", CSV + "q1,Other?,3\n", "line 5: .*line 2 has the same id"),
    ("p.csv", CSV + "q3,Half?,2-Jan\n", "line 5: .*turned into a date"),
    ("p.csv", CSV + "q3,Half?,#N/A\n", "line 5: .*spreadsheet's error"),
    ("p.csv", CSV + "q3,3 - 10?,(7)\n", "line 5: .*minus sign"),
    ("p.csv", "frage,antwort\nWas?,4\n", "'frage', 'antwort'.*--prompt-column"),
    ("p.csv", "question,Question\nA,B\n", "two columns are named 'question'"),
    ("p.csv", "question,answer\n", "holds no prompts"),
    ("p.jsonl", jsonl(ROWS) + '{"question": "Cut', "p.jsonl, line 3: not valid JSON"),
    ("p.jsonl", "[" * 100_000, "p.jsonl, line 1: not valid JSON"),
    ("p.jsonl", jsonl([{"body": {"input": "x"}}]), "line 1: a request needs `messages`"),
    ("p.jsonl", jsonl([{"question": "?", "options": OPTIONS, "answer": "E"}]), "none of the options"),
    ("p.jsonl.gz", gzip.compress(jsonl(ROWS).encode())[:-9], "not a whole gzip file"),
    ("p.parquet", CSV, "as Parquet"),
    ("p.xlsx", "PK", "as a workbook"),
]


@pytest.mark.parametrize(("name", "content", "message"), BROKEN, ids=[case[2] for case in BROKEN])
def test_a_broken_file_is_named_with_its_cause(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)
