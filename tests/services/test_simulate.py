import re
import subprocess

import msgspec
import pytest

from tests.support.commands import PROGRAMS
from tests.support.traces import made_up_cascade, write_lines
from tests.support.traffic import traffic_records


@pytest.fixture
def simulate(tmp_path):
    for kind in ("scattered", "misleading"):
        (tmp_path / f"{kind}.jsonl").write_bytes(
            msgspec.json.Encoder().encode_lines(traffic_records(kind, 10))
        )

    def run(arguments):
        command = [PROGRAMS / "thinkrate", "simulate", *arguments.split()]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    return run


def test_it_plots_regret_through_a_change(simulate):
    done = simulate(
        "scattered.jsonl --then misleading.jsonl --price 0.01 --requests 10000 --seeds 2 --repeats 6"
        " --delay 50 --noise 0.05 --audit-share 0.002"
    )
    assert done.returncode == 0, done.stderr
    learning, frozen = (
        float(re.search(rf"{name} +(\S+) ±", done.stdout)[1]) for name in ("learning", "frozen")
    )
    assert learning < frozen
    assert all(part in done.stdout for part in ("(requests)", "Audits account for", "auto:times=4"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.jsonl", "missing.jsonl"),
        ("scattered.jsonl --feedback 2", "--feedback"),
        ("scattered.jsonl --noise nan", "--noise"),
        ("scattered.jsonl --arm race:leed=2", "leed"),
    ],
)
def test_a_mistake_is_named_without_a_traceback(simulate, arguments, cause):
    done = simulate(arguments)
    assert done.returncode != 0
    assert cause in done.stdout + done.stderr
    assert "Traceback" not in done.stderr


def test_a_cascade_is_shown_beside_each_tier_alone(simulate, tmp_path):
    write_lines(tmp_path / "tiers.jsonl", made_up_cascade(20))
    done = simulate("tiers.jsonl --requests 200 --seeds 1 --repeats 1")
    assert done.returncode == 0, done.stderr
    assert re.search(r"small +[\d.]+% +0.04x", done.stdout) and re.search(r"\n +200 +[+-]", done.stdout)
