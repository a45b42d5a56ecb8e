"""`thinkrate demo`, cut short, and what it says of each kind of result."""

import json
import os
import re
import signal
import socket
import subprocess
from urllib.request import urlopen

import psutil
import pytest
from msgspec.structs import replace

from tests.support.commands import PROGRAMS
from thinkrate.estimators.stats.interval import Interval
from thinkrate.router.report.build import ReportRow
from thinkrate.services.demo.questions import make_label_questions, make_questions
from thinkrate.services.demo.story import cascade_verdict, student_verdict, vote_verdict

UNKNOWN = ReportRow(**dict.fromkeys(ReportRow.__struct_fields__))


@pytest.fixture
def temporary(tmp_path):
    (folder := tmp_path / "temporary").mkdir()
    return folder


def start(temporary, *arguments, **variables):
    return subprocess.Popen(
        [PROGRAMS / "thinkrate", "demo", *arguments],
        cwd=temporary.parent,
        env=os.environ | {"TMPDIR": str(temporary), "COLUMNS": "300"} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@pytest.mark.engine
def test_a_short_run_ends_in_the_report_admits_to_no_saving_and_leaves_nothing(temporary):
    """Eight requests are too few for any tier to earn trust."""
    state = temporary.parent / "users-own"
    with start(temporary, "--questions", "4", "--keep-serving", THINKRATE_STATE=str(state)) as demo:
        try:
            said = ""
            while "Ctrl-C" not in said:
                line = demo.stdout.readline()
                assert line, said
                said += line
            url = re.search(r"The dashboard is at (\S+)/dashboard", said)[1]
            with urlopen(f"{url}/dashboard") as page, urlopen(f"{url}/v1/models") as models:
                assert page.status == 200
                assert len(json.load(models)["data"]) == 4
            started = psutil.Process(demo.pid).children(recursive=True)
            demo.send_signal(signal.SIGINT)
            assert (demo.communicate(timeout=60)[0], demo.returncode) == ("", 130)
        finally:
            demo.kill()
    assert "Task cascade, model small-then-large: 8 requests routed\n" in said
    assert re.search(r"Task vote, model \S+135M-Instruct: 4 requests routed\n", said)
    assert "Task student, model student-then-large: 8 requests routed\n" in said
    assert "Student, replies 1 to 8: 0 by the student" in said and "The student showed no saving" in said
    assert "Accuracy is from 8 ratings" in said and "Accuracy is from 4 ratings" in said
    assert "The cascade showed no saving" in said
    assert "The vote gained" not in said
    assert len(started) >= 2 and not psutil.wait_procs(started, 10)[1]
    assert not list(temporary.glob("thinkrate-demo-*")) and not state.exists()


@pytest.mark.engine
def test_a_model_that_cannot_be_loaded_is_named_with_a_log_that_is_kept(temporary):
    empty = str(temporary.parent / "no-models")
    with start(temporary, HF_HUB_OFFLINE="1", HF_HOME=empty, HF_HUB_CACHE=empty) as demo:
        said = demo.communicate()[0]
    log = re.search(r"thinkrate: Could not load HuggingFaceTB/.*\(full log: (.+)\)\n$", said)[1]
    assert demo.returncode == 1 and "Traceback" not in said
    assert log in map(str, temporary.glob("thinkrate-demo-*/*.log"))


def test_a_port_that_is_taken_is_refused_before_anything_starts(temporary):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        start(temporary, "--port", str(taken.getsockname()[1])) as demo,
    ):
        assert re.fullmatch(r"thinkrate: .*in use.*\n", demo.communicate()[0])
    assert not list(temporary.iterdir())


def test_a_seed_gives_its_own_distinct_questions_and_each_holds_its_answer():
    questions = make_questions(3, 540)
    assert questions == make_questions(3, 540) != make_questions(4, 540)
    assert len(set(questions)) == 540
    assert all(re.findall(r"\d+", each.text) == [each.answer] for each in questions)


def test_each_message_to_label_is_distinct_and_ends_in_its_label():
    questions = make_label_questions(3, 360)
    assert len(set(questions)) == 360
    assert all(each.text.endswith(f" {each.answer}.") for each in questions)


@pytest.mark.parametrize(
    ("saving", "said"),
    [
        (Interval(0.3, 0.25, 0.35), "cost 30% less"),
        (Interval(0.02, -0.03, 0.07), "no saving"),
        (None, "no saving"),
    ],
)
def test_the_student_is_said_to_save_only_where_the_report_shows_it(saving, said):
    assert said in student_verdict(replace(UNKNOWN, saving=saving))


@pytest.mark.parametrize(
    ("saving", "said"),
    [
        (Interval(0.3, 0.25, 0.35), "cost 30% less"),
        (Interval(0.02, -0.03, 0.07), "no saving in this run: it cost 0.98 times"),
        (Interval(-0.2, -0.2, -0.2), "no saving in this run: it cost 1.20 times"),
        (None, "could not be measured"),
    ],
)
def test_a_saving_is_claimed_only_where_the_report_shows_one(saving, said):
    assert said in cascade_verdict(replace(UNKNOWN, saving=saving))


@pytest.mark.parametrize(
    ("accuracy", "said"),
    [
        (Interval(0.95, 0.9, 0.98), "gained accuracy: 95.0% of its answers were right, against 75.0%"),
        (Interval(0.85, 0.78, 0.9), "the two ranges overlap"),
        (Interval(0.75, 0.66, 0.83), "no gain"),
        (None, "could not be measured"),
    ],
)
def test_a_gain_is_claimed_only_where_the_report_shows_one(accuracy, said):
    one, cost = Interval(0.75, 0.66, 0.83), Interval(-1.5, -1.7, -1.3)
    assert said in vote_verdict(replace(UNKNOWN, accuracy=accuracy, reference_accuracy=one, saving=cost))
