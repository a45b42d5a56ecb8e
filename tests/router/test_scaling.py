"""The price under load and under limits on spend, on a simulated clock."""

import asyncio
import random
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.simulated import MODEL, SimulatedEngine, open_site, simulate
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.router.engines.load import LoadReading, read_load
from thinkrate.router.operations.pricing import weights_at

HIGH, SINGLE = {"effort": "high"}, {"strategy": "single"}
TOKENS = 300
SECONDS = 3
"""A mean sample's length, and its time at the engine's pace."""


def queries(count, chances=(0.95, 0.95, 0.7, 0.4)):
    """Each query has a chance that a sample gives its one common answer. Hard ones run longer."""
    draws = random.Random(1)

    def samples(chance):
        length = TOKENS * (1.5 - chance) / (1.5 - fmean(chances))
        return [
            (0 if draws.random() < chance else draws.randrange(1, 6), round(length * draws.uniform(0.7, 1.3)))
            for _ in range(16)
        ]

    return [(samples(draws.choice(chances)), "How many apples are in 6 rows of 7?") for _ in range(count)]


def offer(count, rate, asked_for, engine=None, chances=None, **options):
    async def main():
        async with open_site(engine or SimulatedEngine(10**6), **options) as site:
            asked = queries(count, chances) if chances else queries(count)
            return await site.offer(asked, rate, asked_for | {"comparable": True})

    return simulate(main())


@pytest.mark.parametrize("reports", [True, False])
def test_an_engine_that_keeps_up_is_never_throttled(reports):
    served = offer(200, 40, HIGH, SimulatedEngine(10**6, reports=reports))
    assert {(one.status, one.pressure) for one in served} == {(200, 0)}
    assert fmean(one.samples for one in served) > 3


@pytest.mark.parametrize("options", [{}, {"capacity": 60}, {"replicas": 3}])
def test_compute_falls_to_one_sample_as_load_rises(options):
    spent = []
    for load in (0.02, 0.3, 0.6, 1.2):
        served = offer(200 if load < 0.1 else 450, load * 60 / SECONDS, HIGH, SimulatedEngine(60), **options)
        assert {one.status for one in served} == {200}
        spent.append(fmean(one.tokens for one in served[-150:]) / TOKENS)
        if load < 0.1:
            assert fmean(one.pressure for one in served) < 0.02
        elif load < 1:
            assert 0.6 < load * spent[-1] < 1.15, "Spare capacity is used, and no more."
    assert spent == sorted(spent, reverse=True)
    assert {one.samples for one in served[-150:]} == {1}


def test_an_engine_with_no_metrics_is_throttled_once_it_falls_behind():
    served = offer(500, 0.3 * 20 / SECONDS, HIGH, SimulatedEngine(20, reports=False))
    assert fmean(one.pressure for one in served[-200:]) > 0.3
    assert fmean(one.seconds for one in served[-200:]) < 20 * SECONDS, "Unthrottled, it would be minutes."


def test_replicas_share_a_stated_capacity_where_the_engine_reports_nothing():
    served = offer(600, 0.5 * 60 / SECONDS, HIGH, SimulatedEngine(60, reports=False), replicas=3, capacity=60)
    assert fmean(one.tokens for one in served[-400:]) < 2.2 * TOKENS


def test_a_burst_gets_one_sample_each_before_any_is_queued_or_refused():
    async def main():
        async with open_site(SimulatedEngine(30), capacity=30, max_queue=20) as site:
            return await asyncio.gather(*(site.ask([(0, TOKENS)], HIGH) for _ in range(60)))

    served = simulate(main())
    assert [one.status for one in served] == [200] * 50 + [429] * 10
    pressures = [one.pressure for one in served[:30]]
    assert pressures == sorted(pressures) and (pressures[0], pressures[-1]) == (0, 1)
    assert {one.samples for one in served[15:40]} == {1}
    assert {one.seconds for one in served[50:]} == {0}


def test_a_queued_request_waits_only_a_part_of_its_deadline():
    async def main():
        async with open_site(SimulatedEngine(1), capacity=1, max_wait=50) as site:
            asked = (SINGLE, SINGLE | {"deadline": 40}, SINGLE)
            return await asyncio.gather(*(site.ask([(0, 10_000)], options) for options in asked))

    assert [(one.status, round(one.seconds)) for one in simulate(main())] == [
        (200, 100),
        (429, 10),
        (429, 50),
    ]


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 8)), min_size=1, max_size=20))
def test_callers_that_leave_at_any_moment_leave_nothing_held(visits):
    async def visit(site, arrives, stays):
        await asyncio.sleep(arrives)
        await asyncio.wait_for(site.ask([(0, 200)], SINGLE), stays)

    async def main():
        async with open_site(SimulatedEngine(2), capacity=2, max_queue=8, max_wait=4) as site:
            ends = await asyncio.gather(*(visit(site, *times) for times in visits), return_exceptions=True)
            assert all(end is None or isinstance(end, TimeoutError) for end in ends)
            await asyncio.sleep(6)
            admission = site.replicas[0].admission
            assert (admission.running, admission.queued, site.engine.running) == (0, 0, 0)
            again = await asyncio.gather(*(site.ask([(0, 200)], SINGLE) for _ in range(3)))
            assert [round(one.seconds) for one in again] == [2, 2, 4]

    simulate(main())


@pytest.mark.parametrize("singles", [1.5, 5])
def test_a_mean_spend_is_held_across_replicas(singles):
    served = offer(800, 10, {}, replicas=2, mean_tokens=singles * TOKENS)
    assert fmean(one.tokens for one in served) == pytest.approx(singles * TOKENS, rel=0.05)


@pytest.mark.parametrize("singles", [2, 0.5])
def test_tokens_a_minute_are_held_across_replicas(singles):
    limit = singles * TOKENS * 5 * 60
    served = offer(1300, 5, HIGH, replicas=3, tokens_per_minute=limit)
    assert sum(one.tokens for one in served if 60 <= one.began < 240) / 3 == pytest.approx(limit, rel=0.05)
    assert {one.status for one in served} == ({200} if singles > 1 else {200, 429})


def test_medium_effort_spends_at_most_three_samples_where_samples_seldom_agree():
    assert fmean(one.tokens for one in offer(400, 10, {}, chances=(0.3, 0.5))) < 3 * TOKENS


def test_demand_is_the_same_under_pressure_and_falls_with_traffic():
    async def main(slots):
        async with open_site(SimulatedEngine(slots), capacity=slots, max_queue=5) as site:
            await site.offer(queries(150), 0.2, HIGH | {"comparable": True})
            offering = asyncio.create_task(site.offer(queries(700), 4, HIGH | {"comparable": True}))
            await asyncio.sleep(700 / 4)  # Demand decays once arrivals stop, while the last queries run on.
            demand = site.replicas[0].demand[MODEL]
            peak = demand.tokens_per_second
            served = await offering
            await asyncio.sleep(300)
            assert demand.tokens_per_second < peak / 100
            return peak, sum(one.tokens for one in served) / (700 / 4)

    (free, made), (squeezed, less) = simulate(main(1000)), simulate(main(12))
    assert less < made / 2
    assert free == pytest.approx(made, rel=0.25) and squeezed == pytest.approx(made, rel=0.25)


@given(st.floats(0, 1), st.floats(0, 1), st.floats(0, 1))
def test_more_restraint_never_lowers_the_price(price, one, other):
    base = CostWeights(max(price, 1e-5), 0.002, 2.9)
    low, high = (weights_at(base, level) for level in sorted((one, other)))
    assert (
        low.price <= high.price and low.wait_price <= high.wait_price and high.ceiling <= low.ceiling <= 2.9
    )
    assert weights_at(base, 0) is base


@pytest.mark.parametrize(
    ("text", "reading"),
    [
        (
            '# HELP vllm:num_requests_running 7\nvllm:num_requests_running{engine="0",model_name="a b"} 3.0\n'
            'vllm:num_requests_running{engine="1"} 4.0\nvllm:num_requests_waiting{engine="0"} 2.0\n'
            'vllm:num_requests_waiting_by_reason{reason="capacity"} 2.0\nvllm:kv_cache_usage_perc{} 5e-05\n',
            LoadReading(7, 2, 0.00005),
        ),
        ("llamacpp:requests_processing 4\r\nllamacpp:requests_deferred 9", LoadReading(4, 9)),
        (
            "sglang:num_running_reqs 1\nsglang:num_queue_reqs 0\nsglang:token_usage 0.5\n",
            LoadReading(1, 0, 0.5),
        ),
        ("vllm:num_requests_running NaN\nvllm:num_requests_waiting 1\n", None),
        ("<html>Not found</html>", None),
    ],
)
def test_each_engines_load_is_read(text, reading):
    assert read_load(text.encode()) == reading
