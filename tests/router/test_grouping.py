import asyncio
import subprocess
import sys
import threading
import time
from contextlib import closing

import psutil
import pytest

from thinkrate.router.grouping import CALLER_WORKERS, Comparer, Groups, group_answers

# Floats cannot evaluate this one, so it reaches the worker.
BOMB = r"\lfloor 7^{7^{7^{7}}} \rfloor"


def workers():
    return {
        child for child in psutil.Process().children() if "thinkrate.router.maths_worker" in child.cmdline()
    }


@pytest.fixture(scope="module")
def comparer():
    with closing(Comparer()) as shared:
        yield shared


def grouped(comparer, answers):
    groups = Groups(comparer)
    return [groups.add_blocking(answer) for answer in answers]


@pytest.mark.parametrize(
    ("answers", "groups"),
    [
        ([r"\frac{1}{\sqrt{2}}", r"\sqrt{2}", r"\frac{\sqrt2}{2}"], [0, 1, 0]),
        (["(a+5)(b+2)", "ab+2a+5b+10", "ab+10"], [0, 0, 1]),
        ([r"3\pm\sqrt2", r"3-\sqrt2, 3+\sqrt2", r"3+\sqrt2"], [0, 0, 1]),
        (["(1, 2)", "(2, 1)", "(1, 4/2)", "(1, 2]"], [0, 1, 0, 2]),
        ([r"\{1, 2, 3\}", r"\{3, 2, 1\}"], [0, 0]),
        (["1, 2", "2, 1", "1.0, 2", r"\{2, 1\}"], [0, 1, 0, 0]),
        (["A, B", "B, A"], [0, 1]),
        (["x = 3", "y = 3", "3", "$y=3$", "n = 3"], [0, 1, 0, 1, 0]),
        (["35", r"\binom{7}{3}", r"\binom{7}{2}"], [0, 0, 1]),
        (["2^{100}", "2^{100}+1", "4^{50}"], [0, 1, 0]),
        ([r"\log_{2}(4) 2^{-70}", r"\log_{2}(4) 2^{-71}"], [0, 1]),
        (["x+y=5", "x-y=5", "y+x=5"], [0, 1, 0]),
        (["x > 2", r"x \geq 2", "2 < x"], [0, 1, 0]),
        (["5", "5 hours", "5 minutes", r"5\,\text{hrs}", "6", "5 min", "5.0"], [0, 0, 1, 0, 2, 1, 0]),
        ([r"5 \text{ cm}", "5 km", "5 centimetres"], [0, 1, 0]),
        ([r"\unknown{1}", r"\unknown{2}", "2"], [0, 1, 2]),
    ],
)
def test_formulas_are_grouped_by_value(comparer, answers, groups):
    assert grouped(comparer, answers) == groups


async def test_concurrent_adds_agree_with_offline_grouping(comparer):
    answers = ["0.5", r"\sqrt{1/4}", "3", "1/2", r"\sqrt{9}", r"\frac12", r"\sqrt{1/4}", "0.50", "4"]

    async def question():
        return await asyncio.gather(*map(Groups(comparer).add, answers))

    live = await asyncio.gather(*(question() for _ in range(20)))
    assert live == group_answers([answers]) * 20 == [[0, 0, 1, 0, 1, 0, 0, 0, 2]] * 20


def test_missing_answers_have_no_group():
    assert group_answers([["C", None, "(c)", "D"], []]) == [[0, None, 0, 1], []]


def test_plain_answers_need_no_worker_and_never_suspend():
    before = workers()
    with closing(Comparer()) as comparer:
        groups = Groups(comparer)
        for number, answer in enumerate(["1", "0.5", "C", "Paris", r"2\pi", '{"a":9}', "7^{7^{7^{7}}}"]):
            with pytest.raises(StopIteration) as finished:
                groups.add(answer).send(None)
            assert finished.value.value == number
        assert workers() <= before


def test_a_runaway_comparison_falls_back_to_text_for_its_question_alone():
    with closing(Comparer(cpu_seconds=1)) as comparer:
        assert grouped(comparer, ["2", BOMB, BOMB, r"\sqrt{4}", "2.0"]) == [0, 1, 1, 2, 0]
        assert grouped(comparer, ["2", r"\sqrt{4}"]) == [0, 0]


async def test_a_runaway_comparison_stalls_no_other_and_ends_on_close():
    before = workers()
    with closing(Comparer(cpu_seconds=600)) as comparer:
        stuck = asyncio.create_task(asyncio.to_thread(grouped, comparer, ["2", BOMB]))
        while not workers() - before:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        assert await asyncio.to_thread(grouped, comparer, ["2", r"\sqrt{4}"]) == [0, 0]
        assert not stuck.done()
    assert await stuck == [0, 1]
    assert workers() <= before


def test_an_unguarded_script_loads_no_sympy_and_leaves_no_worker(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys\n"
        "from thinkrate.router.grouping import Comparer\n"
        "comparer = Comparer()\n"
        "print(comparer.compare_blocking('2', '1+1'), 'sympy' in sys.modules, flush=True)\n"
        "input()\n"
    )
    with subprocess.Popen([sys.executable, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"True False\n"
        (worker,) = psutil.Process(parent.pid).children()
        parent.kill()
    deadline = time.monotonic() + 60
    with pytest.raises(psutil.NoSuchProcess):
        while worker.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        raise psutil.NoSuchProcess(worker.pid)


async def test_one_key_cannot_hold_every_worker_even_by_hanging_up(monkeypatch):
    started, finish = [], threading.Event()

    def slow_for_one_key(first, second, caller):
        started.append(caller)
        return caller == "quiet" or finish.wait()

    def flood():
        return [asyncio.create_task(comparer.compare("2", BOMB, "loud")) for _ in range(6)]

    with closing(Comparer()) as comparer:
        monkeypatch.setattr(comparer, "compare_blocking", slow_for_one_key)
        try:
            abandoned = flood()
            while len(started) < CALLER_WORKERS:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            for task in abandoned:
                task.cancel()
            waiting = flood()
            assert await comparer.compare("2", "1+1", "quiet") is True
            assert started == ["loud"] * CALLER_WORKERS + ["quiet"]
        finally:
            finish.set()
        assert await asyncio.gather(*waiting) == [True] * 6


@pytest.mark.parametrize(
    ("answers", "groups"),
    [
        (["3 Tage", "3 Monate", "3 days", "3 дня", "3个月", "3"], [0, 1, 0, 0, 1, 0]),
        (["$40", "40 €", "40 dollars", "EUR 40"], [0, 1, 0, 1]),
        (["5 apples", "5 pears", "5 apple"], [0, 1, 0]),
        (["2 Millionen", "2000000", "200万", "2"], [0, 0, 0, 1]),
        (
            ["May 1, 2021", "1. Mai 2021", "2021年5月1日", "01.05.2021", "05/01/2021", "5/1/2021"],
            [0, 0, 0, 0, 1, 1],
        ),
        (["'aB'", "'AB'", '"aB"'], [0, 1, 0]),
        (
            ["billing", '{"label": "billing"}', '[{"name": "f", "arguments": {"label": "billing"}}]'],
            [0, 0, 0],
        ),
        (['{"yes": true}', '{"no": true}'], [0, 1]),
        (['[{"name": "f", "arguments": {"x": 1}}]', '[{"name": "g", "arguments": {"x": 1}}]'], [0, 1]),
    ],
)
def test_units_dates_and_labels_are_grouped_in_any_language(comparer, answers, groups):
    assert grouped(comparer, answers) == groups


def test_a_string_with_spaces_around_it_is_not_its_bare_value():
    assert group_answers([["7", '"7"', "'  7  '"]]) == [[0, 0, 1]]
