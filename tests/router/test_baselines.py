from hypothesis import given
from hypothesis import strategies as st

from thinkrate.estimators.records import Record, Sample
from thinkrate.policies.catalog import strategy_from
from thinkrate.router.replay.baselines import baselines, result_of, run_at_once
from thinkrate.router.replay.bench import TOKENS, Bench
from thinkrate.router.replay.datasets import questions_from
from thinkrate.router.replay.driver import Permutation, replay
from thinkrate.router.replay.race_arrays import batch_of

# Few lengths and answers, so that ties are common. A cut sample has no group.
SAMPLES = st.tuples(st.sampled_from([0, 1, 2, 3, 50, 10**9]), st.sampled_from([0, 0, 1, 2, 7, None, "cut"]))


def in_order(samples):
    return Permutation(
        [Sample(tokens, end="cut" if group == "cut" else "finished") for tokens, group in samples],
        [None if group == "cut" else group for _, group in samples],
        list(reversed(range(len(samples)))),
    )


@given(st.sampled_from([2, 5, 12, 40]).flatmap(lambda n: st.lists(SAMPLES, min_size=n, max_size=n)))
def test_the_arrays_decide_as_the_served_strategies_do(samples):
    permutations, depth = [in_order(samples), in_order(samples[::-1])], len(samples)
    batch = batch_of(permutations, depth)
    for name, parameters in baselines(depth):
        results = run_at_once(batch, (name, parameters))
        episodes = replay(strategy_from({"strategy": name, **parameters}), permutations)
        assert results.tolist() == [list(result_of(episode)) for episode in episodes], (name, parameters)


def test_a_question_with_fewer_samples_uses_all_that_it_has():
    batch = batch_of([in_order([(30, 1), (20, 0), (10, 0)])], 8)
    assert run_at_once(batch, ("vote", {"samples": 8, "wait": True})).tolist() == [[60, 30, 3, 0]]


def test_no_baseline_passes_a_budget():
    bench = Bench(questions_from([Record("q", [Sample(40, str(answer)) for answer in range(8)])]), 1)
    assert {bench.baseline(baseline, 100)[0, 0, TOKENS] <= 100 for baseline in baselines(8)} == {True}
