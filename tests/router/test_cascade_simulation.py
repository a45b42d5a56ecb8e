import pytest
from pytest import approx

from tests.support.traces import TIERS, made_up_cascade
from thinkrate.estimators.errors import InputError
from thinkrate.router.files.policies import load_policy
from thinkrate.router.files.traces import read_traces
from thinkrate.router.offline.simulation.cascade import simulate_cascade
from thinkrate.router.offline.simulation.run import Conditions
from thinkrate.router.replay.datasets import questions_from
from thinkrate.services.cli.cascade_screen import print_cascade


def simulated(*workloads, **conditions):
    questions = [questions_from(read_traces(traces)) for traces in workloads]
    return simulate_cascade(questions, load_policy(None), "medium", Conditions(**conditions), 1, 2)


def test_traffic_moves_to_a_good_tier_and_back_when_it_goes_bad(capsys):
    good, bad = (made_up_cascade(rights=(right, 1)) for right in (1, 0))
    run = simulated(good, bad, requests=5000, feedback=0)
    first, learned, last = run.periods[0], run.periods[4], run.periods[-1]
    assert first.cost > 2 * learned.cost and learned.answered[0] > 0.7
    assert (last.until, last.gain, run.idle) == (5000, approx(0, abs=0.01), ["small"])
    assert run.alone == [(0, approx(0.04, abs=0.002)), (1, 1)]
    print_cascade(run, labelled=True)
    assert "almost no replies: small" in capsys.readouterr().out


@pytest.mark.parametrize("answers", [False, True])
def test_feedback_reaches_the_cascade_only_once_it_is_due(answers):
    traces, options = made_up_cascade(rights=(0.8, 0.8)), {"requests": 600, "answers": answers}
    silent = simulated(traces, feedback=0, **options)
    assert simulated(traces, feedback=1, delay=600, **options) == silent
    assert simulated(traces, feedback=1, **options) != silent


def test_two_cascades_are_not_one_stream():
    with pytest.raises(InputError, match="one cascade at a time"):
        simulated(made_up_cascade(5), made_up_cascade(5, TIERS[::-1]))
