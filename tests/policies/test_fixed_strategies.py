"""The fixed strategies and the ledger, on recorded samples worked out by hand."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Sample
from thinkrate.policies.catalog import strategy_from
from thinkrate.policies.episode import Outcome, finish
from thinkrate.policies.ledger import Limits
from thinkrate.router.replay.driver import Permutation, replay

SAMPLES = [("a", 50), ("b", 20), (None, 10), ("a", 40), ("b", 90), ("a", 70)]


def play(samples, limits=None, /, **options):
    recorded = [Sample(tokens, answer) for answer, tokens in samples]
    groups = [answer and ord(answer) for answer, _ in samples]
    (episode,) = replay(strategy_from(options), [Permutation(recorded, groups, range(len(samples)))], limits)
    return episode


@pytest.mark.parametrize(
    ("options", "chosen", "sequential", "total"),
    [
        ({"strategy": "single"}, 0, 50, 50),
        ({"strategy": "first_finish", "samples": 4}, 1, 20, 20 + 20 + 10 + 20),
        ({"strategy": "last_finish", "samples": 5}, 4, 90, 210),
        ({"strategy": "vote", "samples": 6, "wait": True}, 3, 90, 280),
        ({"strategy": "vote", "samples": 6}, 3, 70, 260),
        ({"strategy": "vote", "samples": 2}, 1, 50, 70),
        ({"strategy": "race", "lead": 1, "spare": 0}, 0, 50, 50),
        # a draws level at 50, so two more start; one has no answer at 60, and a leads at 90.
        ({"strategy": "race", "lead": 2, "spare": 0, "samples": 4}, 3, 90, 120),
    ],
)
def test_answer_wait_and_cost(options, chosen, sequential, total):
    episode = play(SAMPLES, **options)
    assert (episode.outcome.call.index, episode.ledger.clock, episode.ledger.spent) == (
        chosen,
        sequential,
        total,
    )


def test_a_budget_goes_whole_to_the_first_sample_and_then_to_as_many_as_can_finish():
    ledger = play(
        [("a", 100), ("b", 100)] * 4, Limits(budget=700), strategy="vote", samples=8, wait=True
    ).ledger
    assert [(call.start, call.limit) for call in ledger.calls[:4]] == [(0, 700), *[(100, 200)] * 3]
    assert ledger.spent == 700
    assert all(call.state == "finished" for call in ledger.calls)


def test_an_arm_is_replayed_from_its_recorded_run_and_never_from_plain_samples():
    class Delegating:
        def run(self, episode):
            yield from finish(episode.delegate("beam", strategy_from({"strategy": "beam"})))
            return Outcome(episode.best(), "the arm")

    permutation = Permutation([Sample(5, "a")], [0], [0], runs={"beam": (Sample(900, "b", wait=120), 1)})
    (episode,) = replay(Delegating(), [permutation])
    assert (episode.outcome.call.answer, episode.ledger.spent, episode.ledger.clock) == ("b", 900, 120)
    assert (episode.can_delegate("beam"), episode.can_delegate("dvts")) == (True, False)
    with pytest.raises(InputError, match="record it as an arm"):
        play(SAMPLES, strategy="best_of_n")


@given(
    samples=st.lists(
        st.tuples(st.sampled_from(["a", "b", None]), st.integers(1, 300)), min_size=1, max_size=12
    ),
    budget=st.integers(1, 1500),
    name=st.sampled_from(["first_finish", "last_finish", "vote", "race"]),
)
def test_under_any_budget_the_cap_holds_and_the_first_sample_is_never_cut_early(samples, budget, name):
    episode = play(samples, Limits(budget=budget), strategy=name, samples=8)
    first = episode.ledger.calls[0]
    assert episode.ledger.spent == sum(call.tokens for call in episode.ledger.calls) <= budget
    assert first.tokens == min(samples[0][1], budget)
    assert (episode.outcome.call.state == "finished") == (samples[0][1] <= budget)
