"""Prompt files as teams have them: nothing is dropped from a prompt, and no answer is sent with it."""

import datetime
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from thinkrate.estimators.errors import InputError
from thinkrate.router.offline.prompts.choices import CHOOSE
from thinkrate.router.offline.prompts.preview import preview
from thinkrate.router.offline.prompts.reading import Columns, read_prompts

PASSAGE = "Ana has three cats and a dog."
CALLS = [{"name": "add", "arguments": {"a": 1, "b": 2}}]
API_CALLS = [{"id": "c", "type": "function", "function": {"name": "add", "arguments": '{"a": 1, "b": 2}'}}]
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {}}}]
WHICH = f"Which?\n\nA) Iron\nB) Zinc\n\n{CHOOSE}"


def said(role, content):
    return {"role": role, "content": content}


def user(content):
    return said("user", content)


@pytest.fixture
def read(tmp_path):
    def read(name, text, **columns):
        (tmp_path / name).write_text(text, "utf-8")
        return read_prompts(tmp_path / name, Columns(**columns))

    return read


def gist(prompts):
    return [(prompt.text, prompt.answer) for prompt in prompts]


ROWS = {
    "fine-tuning": (
        {
            "messages": [
                user("1+2?"),
                said("assistant", "3") | {"weight": 1},
                user("Twice?"),
                said("assistant", "6"),
            ]
        },
        [user("1+2?"), said("assistant", "3"), user("Twice?")],
        "6",
    ),
    "a worked reply": (
        {"messages": [user("1+2?"), said("assistant", "Add. So \\boxed{3}.")]},
        [user("1+2?")],
        "3",
    ),
    "a reply in prose": (
        {"messages": [user("Write a poem."), said("assistant", "The moon hangs low,\nthe tide runs slow.")]},
        [user("Write a poem.")],
        None,
    ),
    "ShareGPT": (
        {
            "conversations": [
                {"from": f, "value": v} for f, v in (("system", "S"), ("human", "Q"), ("gpt", "yes"))
            ]
        },
        [said("system", "S"), user("Q")],
        "yes",
    ),
    "ShareGPT as messages": ({"messages": [{"from": "human", "value": "Q"}], "answer": 4}, [user("Q")], "4"),
    "prompt and completion": (
        {"prompt": [user("Q")], "completion": [said("assistant", "4")]},
        [user("Q")],
        "4",
    ),
    "preferences": (
        {"input": {"messages": [user("Q")]}, "preferred_output": [said("assistant", "4")]},
        [user("Q")],
        "4",
    ),
    "OpenAI Evals": ({"input": [user("Q")], "ideal": ["4", "four"]}, [user("Q")], "4"),
    "Alpaca": (
        {"instruction": "Add.", "input": "1, 2", "output": "3", "text": "### Add.\n### 1, 2\n### 3"},
        [user("Add.\n\n1, 2")],
        "3",
    ),
    "Alpaca with no input": ({"instruction": "1+2?", "input": "", "output": "3"}, [user("1+2?")], "3"),
    "Alpaca with history": (
        {"instruction": "Twice?", "history": [["1+2?", "3"]], "system": "S"},
        [said("system", "S"), user("1+2?"), said("assistant", "3"), user("Twice?")],
        None,
    ),
    "context": ({"question": "Cats?", "Context": PASSAGE, "answer": 3}, [user(f"{PASSAGE}\n\nCats?")], "3"),
    "context that is quoted": (
        {"prompt": f"{PASSAGE} Cats?", "context": PASSAGE},
        [user(f"{PASSAGE} Cats?")],
        None,
    ),
    "SQuAD": (
        {"title": "Pets", "context": "C", "question": "Q", "answers": {"text": ["3"], "answer_start": [8]}},
        [user("C\n\nQ")],
        "3",
    ),
    "emails": ({"subject": "Hi", "body": "Pay me", "label": "spam"}, [user("Hi\n\nPay me")], "spam"),
    "system_prompt": ({"System Prompt": "S", "question": "Q"}, [said("system", "S"), user("Q")], None),
    "system beside messages": (
        {"system": "S", "messages": [user("Q")]},
        [said("system", "S"), user("Q")],
        None,
    ),
    "lettered columns": ({"question": "Which?", "A": "Iron", "B": "Zinc", "answer": "b"}, [user(WHICH)], "B"),
    "numbered columns": (
        {"question": "Which?", "Option 1": "Iron", "Option 2": "Zinc", "answer": 1},
        [user(WHICH)],
        "A",
    ),
    "ARC": (
        {"question": "Which?", "choices": {"text": ["Iron", "Zinc"], "label": ["A", "B"]}, "answerKey": "B"},
        [user(WHICH)],
        "B",
    ),
    "expected_answer": ({"question": "Q", "expected_answer": 4, "label": "hard"}, [user("Q")], "4"),
    "ground_truth": ({"question": "Q", "groundTruth": 4}, [user("Q")], "4"),
    "a label that the solution gives": (
        {"prompt": "Q", "label": 4, "solution": "It is 4."},
        [user("Q")],
        "4",
    ),
    "a log of what a model said": ({"prompt": "Q", "model": "m", "response": "5"}, [user("Q")], None),
    "JSON": (
        {"prompt": "Q", "answer": {"total": 4, "note": "#### é"}},
        [user("Q")],
        '{"total": 4, "note": "#### é"}',
    ),
    "tool calls": ({"prompt": "Q", "answer": CALLS}, [user("Q")], json.dumps(CALLS)),
    "tool calls from the API": ({"prompt": "Q", "answer": API_CALLS}, [user("Q")], json.dumps(CALLS)),
}


@pytest.mark.parametrize("name", ROWS)
def test_a_row_is_sent_whole_and_without_its_answer(name):
    row, messages, answer = ROWS[name]
    [prompt] = read_prompts([row])
    assert (prompt.body, prompt.answer) == ({"messages": messages}, answer)


def test_a_request_is_sent_as_it_stands():
    body = {"messages": [user(" Q "), said("assistant", "{")], "tools": TOOLS, "thinkrate": {"task": "t"}}
    [prompt] = read_prompts([{"id": 0, "body": body, "answer": CALLS}])
    assert (prompt.id, prompt.body, json.loads(prompt.answer)) == ("0", body, CALLS)


def test_a_file_for_tuning_tool_calls_keeps_its_tools():
    openai = {"messages": [user("Q"), {"role": "assistant", "tool_calls": API_CALLS}], "tools": TOOLS}
    turns = [{"from": "human", "value": "Q"}, {"from": "function_call", "value": json.dumps(CALLS[0])}]
    sharegpt = {"conversations": turns, "tools": json.dumps([TOOLS[0]["function"]])}
    for row in (openai, sharegpt):
        [prompt] = read_prompts([row])
        assert (prompt.body, json.loads(prompt.answer)) == ({"messages": [user("Q")], "tools": TOOLS}, CALLS)
    [prompt] = read_prompts([{"conversations": [*turns, {"from": "observation", "value": "3"}]}])
    _, call, result = prompt.body["messages"]
    assert result == said("tool", "3") | {"tool_call_id": call["tool_calls"][0]["id"]}


DOUBTFUL = {
    "prose": (f"question,Hintergrund\nCats?,{PASSAGE}\n", "'hintergrund' .* may be part of the prompt"),
    "prose with no spaces": ("question,資料\nCats?,アナは猫を三匹飼っています\n", "'資料' .* may be part"),
    "a second prompt": ("prompt,text\nClassify.,Great!\n", "'text' .* may be part"),
    "a series": ("question,sol1,sol2\nWhich?,Iron,Zinc\n", "'sol1' .* and so may 'sol2'"),
    "what tells rows apart": ("prompt,word\nTranslate.,cat\nTranslate.,dog\n", "'word' .* may be part"),
    "what is to be judged": ("id,instruction,comment\n1,Rude?,Hi\n2,Rude?,Oaf\n", "'comment' .* may be part"),
    "a picture": ("question,image\nWhat is it?,cat.png\n", "'image' .*`messages`"),
    "a difficulty": ("prompt,label,solution\n1+2?,easy,3\n", "'label' \\('easy'\\) or in 'solution'"),
    "a place with no origin": ("question,A,B,answer\nWhich?,Iron,Zinc,1\n", "Give its letter"),
    "options as NumPy writes them": (
        "question,choices\nWhich?,['Iron' 'Zinc']\n",
        "options must be a JSON list",
    ),
    "thousands or a decimal": (
        "question;answer\nA?;1,125\n",
        "'1,125' may be a decimal or a number of thousands",
    ),
    "a decimal or thousands": ("question;answer\nA?;1.250\n", "'1.250' may be .*--decimal-comma"),
    "a fraction": ("question,answer\nHalve 1.,1/2/2027\n", "turned into a date.*--date-answers"),
    "a date as a number": ("question,answer\nWhat is the date today?,45365\n", "number for a date"),
    "a narrow column": ("question,answer\nA?,########\n", "spreadsheet's error"),
    "a rounded number": ("question,answer\n2^60?,1.15292E+18\n", "has rounded"),
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_what_may_be_misread_stops_and_is_named(read, name):
    text, message = DOUBTFUL[name]
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        read("p.csv", text)


@pytest.mark.parametrize(
    ("message", "fault"),
    [(said("User.", "Q"), "Write 'user'"), (user(" "), "is empty"), ({"role": "user"}, "is empty")],
)
def test_a_request_that_would_ask_nothing_is_refused(message, fault):
    with pytest.raises(InputError, match=fault):
        read_prompts([{"body": {"messages": [said("system", "S"), message]}}])


def test_what_stands_under_a_table_is_no_prompt(read):
    table = "question,answer\nA?,1\nB?,2.5\nC?,-1\n"
    assert len(read("p.csv", f"```csv\n{table}```\n")) == 3
    with pytest.raises(InputError, match=r"line 5: .*row of totals"):
        read("p.csv", f"{table}Total,2.5\n")


def test_each_doubt_has_an_option_that_settles_it(read):
    prose = DOUBTFUL["prose"][0]
    assert gist(read("p.csv", prose, context="Hintergrund")) == [(f"{PASSAGE}\n\nCats?", None)]
    assert gist(read("p.csv", prose, ignore=["hintergrund"])) == [("Cats?", None)]
    template = '{Question} "{Hintergrund}" \\boxed{X} {"a": 1}'
    assert read("p.csv", prose, template=template)[0].text == f'Cats? "{PASSAGE}" \\boxed{{X}} {{"a": 1}}'
    assert read("p.csv", DOUBTFUL["a difficulty"][0], answer="solution")[0].answer == "3"
    assert read("p.csv", DOUBTFUL["a fraction"][0], date_answers=True)[0].answer == "1/2/2027"
    points = DOUBTFUL["a decimal or thousands"][0]
    assert [read("p.csv", points, decimal_comma=comma)[0].answer for comma in (True, False)] == [
        "1250",
        "1.250",
    ]


@pytest.mark.parametrize(
    ("template", "message"), [("{qestion}", "Is it {question}"), ("{question} {answer}", "send the right")]
)
def test_a_template_is_checked(read, template, message):
    with pytest.raises(InputError, match=message):
        read("p.csv", "question,answer\nQ,4\n", template=template)


def test_what_is_plain_is_not_doubted(read):
    text = f"question;answer;owner;Notes\nWhat is the date?;05/01/2021;A B;{PASSAGE}\nB?;1.250\nC?;0.5\n"
    assert [prompt.answer for prompt in read("p.csv", text)] == ["05/01/2021", "1.250", "0.5"]
    assert read_prompts([{"prompt": "Q", "test": "assert f(1) == 2 and f(2) == 3"}], graded=True)


def test_a_blank_answer_is_not_filled_from_a_label():
    prompts = read_prompts([{"prompt": "A", "answer": 1, "label": "easy"}, {"prompt": "B", "label": "hard"}])
    assert gist(prompts) == [("A", "1"), ("B", None)]


@pytest.mark.parametrize("title", ["Input,,Expected", "Question,,", "Prompt"])
def test_a_title_is_not_taken_for_the_header(read, title):
    assert gist(read("p.csv", f"{title}\nquestion,context,answer\nQ,C,4\n")) == [("C\n\nQ", "4")]


TWO = [{"question": "A?", "answer": 1}, {"question": "B?", "answer": 2}]
SHAPES = {
    "indented": "\n".join(json.dumps(row, indent=2) for row in TWO),
    "wrapped": json.dumps({"version": 1, "tags": ["x"], "data": TWO}, indent=2),
    "wrapped twice": json.dumps({"result": {"items": TWO}}),
    "by id": json.dumps(dict(zip("ab", TWO, strict=True))),
    "by column": json.dumps({"question": ["A?", "B?"], "answer": [1, 2]}),
    "by column and row": json.dumps({"question": {"0": "A?", "1": "B?"}, "answer": {"1": 2, "0": 1}}),
    "split": json.dumps({"columns": ["question", "answer"], "index": [0, 1], "data": [["A?", 1], ["B?", 2]]}),
}


@pytest.mark.parametrize("suffix", [".json", ".jsonl"])
@pytest.mark.parametrize("name", SHAPES)
def test_json_in_any_shape(read, name, suffix):
    assert gist(read(f"p{suffix}", SHAPES[name])) == [("A?", "1"), ("B?", "2")]


@pytest.mark.parametrize("key", ["question", "instruction"])
def test_a_lone_rows_own_list_is_not_taken_for_the_files_rows(read, key):
    row = {key: "Which?", "choices": [{"label": "A", "text": "Iron"}, {"label": "B", "text": "Zinc"}]}
    assert gist(read("p.jsonl", json.dumps(row))) == [(WHICH, None)]


def test_json_with_several_lists_or_a_shared_instruction(read):
    splits = json.dumps({"train": TWO[:1], "test": TWO[1:], "instruction": "Count."})
    with pytest.raises(InputError, match="several lists: train, test"):
        read("p.json", splits)
    assert gist(read("p.json", splits, sheet="test")) == [("Count.\n\nB?", "2")]


@pytest.fixture
def book(tmp_path):
    book = Workbook()
    book.active.title = "Read me"
    book.active.append(["Our questions"])
    sheet = book.create_sheet("Maths")
    for row in (
        ["Input", None, "Expected"],
        ["context", "question", "answer"],
        ["C", "A?", 0.1 + 0.2],
        [None, "B?", 0.5],
    ):
        sheet.append(row)
    sheet.merge_cells("A3:A4")
    sheet["C4"].number_format = "0%"

    def read(**columns):
        book.save(tmp_path / "p.xlsx")
        return gist(read_prompts(tmp_path / "p.xlsx", Columns(**columns)))

    book.read = read
    return book


def test_a_workbook_is_read_as_it_looks(book):
    assert book.read() == [("C\n\nA?", "0.3"), ("C\n\nB?", "50%")]
    book.copy_worksheet(book["Maths"])["B3"] = "Z?"
    with pytest.raises(InputError, match="several sheets: Maths, Maths Copy"):
        book.read()
    assert book.read(sheet="Maths Copy")[0][0] == "C\n\nZ?"


@pytest.mark.parametrize(
    ("value", "message"),
    [(datetime.date(2027, 1, 2), "into a date"), ("=1+1", "C3 was never calculated"), ("#DIV/0!", "error")],
)
def test_a_workbooks_cell_that_is_not_what_was_typed(book, value, message):
    book["Maths"]["C3"] = value
    with pytest.raises(InputError, match=f"sheet Maths, row 3: .*{message}"):
        book.read()


def test_the_preview_names_every_column(read):
    text = "ID,context,question,answer,level\nq1,C,Q\x1b[2J?,4,easy\nq2,D,R?,,hard\n"
    assert str(preview(read("p.csv", text))).splitlines() == [
        "Prompts: 2, of which 1 have a right answer",
        "Columns used: ID (id); context, question (prompt); answer (right answer)",
        "Columns ignored: level",
        "The first prompt, as it will be sent:",
        "  user: C",
        "    ",
        "    Q\\x1b[2J?",
        "Its right answer: 4",
    ]


KEYS = st.sampled_from(
    [
        "messages",
        "body",
        "prompt",
        "input",
        "instruction",
        "context",
        "system",
        "history",
        "tools",
        "options",
        "choices",
        "a",
        "b",
        "option_1",
        "option_2",
        "answer",
        "answers",
        "label",
        "output",
        "role",
        "content",
        "from",
        "value",
        "name",
        "arguments",
        "text",
        "id",
        "other",
    ]
)
WORDS = st.sampled_from(["", "x", "user", "assistant", "function_call", "[", "[{}]", "1"])
VALUES = st.recursive(
    st.none() | st.integers(0, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.dictionaries(KEYS, VALUES, max_size=4), st.sampled_from([{}, {"question": "Q"}]))
def test_any_row_is_read_or_refused_by_its_place(row, asked):
    try:
        prompts = read_prompts([row | asked])
    except InputError as error:
        assert str(error).startswith("Prompt 1: ")
    else:
        assert "The first prompt" in str(preview(prompts))
