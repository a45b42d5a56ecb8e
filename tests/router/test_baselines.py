from hypothesis import given
from hypothesis import strategies as st

from thinkrate.estimators.records import Sample
from thinkrate.policies.catalog import strategy_from
from thinkrate.router.replay.baselines import baselines, replay_baselines, result_of
from thinkrate.router.replay.driver import Permutation, replay

# Few lengths and answers, so that ties are common. A cut sample has no group.
SAMPLES = st.tuples(st.sampled_from([0, 1, 2, 3, 50, 10**9]), st.sampled_from([0, 0, 1, 2, 7, None, "cut"]))


def deal(samples):
    return Permutation(
        [Sample(tokens, end="cut" if group == "cut" else "finished") for tokens, group in samples],
        [None if group == "cut" else group for _, group in samples],
        list(reversed(range(len(samples)))),
    )


@given(st.sampled_from([2, 5, 12, 40]).flatmap(lambda n: st.lists(SAMPLES, min_size=n, max_size=n)))
def test_the_arrays_decide_as_the_served_strategies_do(samples):
    dealt, depth = [deal(samples), deal(samples[::-1])], len(samples)
    for (name, parameters), results in zip(
        baselines(depth), replay_baselines(depth, dealt, None), strict=True
    ):
        episodes = replay(strategy_from({"strategy": name, **parameters}), dealt)
        assert results.tolist() == [list(result_of(episode)) for episode in episodes], (name, parameters)


def test_a_question_with_fewer_samples_uses_all_that_it_has():
    results = replay_baselines(8, [deal([(30, 1), (20, 0), (10, 0)])], None)
    assert results[baselines(8).index(("vote", {"samples": 8, "wait": True}))].tolist() == [[60, 30, 3, 0]]


def test_no_baseline_passes_a_budget():
    dealt = [deal([(40, group) for group in range(8)])]
    assert {results[0, 0] <= 100 for results in replay_baselines(8, dealt, 100)} == {True}
