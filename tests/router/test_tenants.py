"""What one key can and cannot do to another, on a simulated clock."""

import asyncio
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.router.test_scaling import SECONDS, SINGLE, TOKENS, queries
from tests.support.simulated import SimulatedEngine, open_site, simulate
from thinkrate.router.files.policies import load_policy
from thinkrate.router.query import Caller

ANN, BOB, NIGHT = Caller("ann"), Caller("bob"), Caller("night", batch=True)
ONE, LONG = [(0, TOKENS)], [(0, 100 * TOKENS)]
AUTO = {"effort": "high", "comparable": True}


def vote(samples):
    return {"strategy": "vote", "samples": samples, "wait": True}


def on_site(work, slots=10**6, **options):
    async def main():
        async with open_site(SimulatedEngine(slots), **options) as site:
            return await work(site)

    return simulate(main())


def flood(site, count, samples=ONE, options=SINGLE, caller=ANN, **fields):
    return asyncio.gather(*(site.ask(samples, options, caller=caller, **fields) for _ in range(count)))


def test_a_wide_vote_keeps_to_the_capacity():
    async def work(site):
        return await site.ask(ONE, vote(64)), site.engine.most

    served, most = on_site(work, capacity=4)
    assert (served.tokens, most) == (64 * TOKENS, 4)


def test_a_key_that_fills_the_queue_loses_its_own_places():
    async def work(site):
        many = flood(site, 100)
        await asyncio.sleep(0.1)
        return await flood(site, 10, caller=BOB), await many

    few, many = on_site(work, 8, capacity=8, max_queue=20)
    assert {one.status for one in few} == {200} and max(one.seconds for one in few) <= 4 * SECONDS
    assert 20 <= sum(one.status == 200 for one in many) <= 28


@pytest.mark.parametrize("options", [{"capacity": 4}, {"max_running": 4}])
def test_a_key_does_not_wait_for_anothers_calls_that_never_end(options):
    async def work(site):
        stuck = flood(site, 8, LONG)
        await asyncio.sleep(1)
        served = await site.ask(ONE, SINGLE, caller=BOB)
        await stuck
        return served

    served = on_site(work, max_wait=1000, **options)
    assert served.status == 200 and served.seconds < SECONDS + 1


@pytest.mark.parametrize(
    ("options", "other"), [({"capacity": 64}, ANN), ({}, ANN), ({"capacity": 64}, NIGHT)]
)
def test_a_light_key_keeps_its_price_and_its_speed_beside_a_flood(options, other):
    async def work(site, count):
        heavy = asyncio.create_task(site.offer(queries(count), 3, vote(16), other))
        await asyncio.sleep(15)
        light = await site.offer(queries(20), 0.3, AUTO, BOB)
        await heavy
        return light[3:], site.engine.most

    (alone, _), (beside, most) = (on_site(lambda s, n=n: work(s, n), 64, **options) for n in (0, 110))
    assert most >= 60
    assert {(one.status, one.pressure) for one in alone + beside} == {(200, 0)}
    assert fmean(one.seconds for one in beside) < 1.5 * fmean(one.seconds for one in alone)


def test_batch_work_uses_an_idle_engine_and_yields_to_the_rest():
    async def work(site):
        batch = flood(site, 40, caller=NIGHT)
        await asyncio.sleep(1)
        assert site.engine.running == 4
        return await flood(site, 16, caller=ANN), await batch

    rest, batch = on_site(work, 4, capacity=4)
    assert max(one.seconds for one in rest) <= 5 * SECONDS
    assert {one.status for one in batch} == {200}


def test_a_key_past_the_limit_on_tokens_a_minute_bears_it_alone():
    async def work(site):
        heavy = site.offer(queries(300), 2, vote(4), ANN)
        return await asyncio.gather(heavy, site.offer(queries(15, (0.95,)), 0.1, AUTO, BOB))

    heavy, light = on_site(work, tokens_per_minute=240 * TOKENS)
    assert 429 in {one.status for one in heavy}
    assert {(one.status, one.pressure) for one in light} == {(200, 0)}


def test_one_keys_spend_does_not_come_out_of_anothers_mean():
    async def work(site):
        await flood(site, 20, LONG, vote(4))
        return await site.offer(queries(150), 2, {"comparable": True}, BOB)

    served = on_site(work, mean_tokens=3 * TOKENS)
    assert fmean(one.tokens for one in served) == pytest.approx(3 * TOKENS, rel=0.1)


@pytest.mark.parametrize("singles", [1.3, 3.8])
def test_mean_tokens_serves_the_evaluated_settings_from_the_first_query(singles):
    async def work(site):
        plans = []
        site.replicas[0].router.starters.append(lambda run: plans.append(run.plan))
        await site.offer(queries(40), 1, {"comparable": True})
        return plans

    policy = load_policy(None)
    first, *_ = on_site(work, mean_tokens=singles * policy.card.typical)
    assert first.weights.price == pytest.approx(policy.weights_for(singles).price, rel=0.1)
    plans = on_site(work, mean_tokens=singles * TOKENS)
    assert all(plan.adaptive and plan.weights.wait_price == first.weights.wait_price for plan in plans)


def test_a_burst_passes_a_quota_by_no_more_than_one_budget():
    async def work(site):
        for _ in range(20):
            await site.ask([(0, 5)], SINGLE, caller=ANN)
        await flood(site, 100, LONG, SINGLE | {"budget": 4000})
        return site.engine.made

    assert 10_000 <= on_site(work, quotas={"ann": 10_000}) <= 14_100


@settings(max_examples=25, phases=["generate"])
@given(
    st.integers(1, 30_000),
    st.lists(
        st.tuples(st.integers(0, 9), st.integers(1, 8), st.integers(1, 900), st.integers(1, 40)), max_size=25
    ),
)
def test_any_traffic_keeps_to_a_quota_and_leaves_nothing_held(quota, visits):
    async def visit(site, arrives, samples, length, stays):
        await asyncio.sleep(arrives)
        await asyncio.wait_for(site.ask([(0, length)], vote(samples), caller=ANN, max_tokens=900), stays)

    async def work(site):
        ends = await asyncio.gather(*(visit(site, *one) for one in visits), return_exceptions=True)
        assert all(end is None or isinstance(end, TimeoutError) for end in ends)
        await asyncio.sleep(2)
        account, slots = site.quotas[0].accounts["ann"], site.replicas[0].router.fleet.engines[0].slots
        assert not any((account.held, account.expected, account.waiting, account.overdrawn, slots.calls))
        return site.engine.made, quota - account.left

    made, charged = on_site(work, capacity=6, quotas={"ann": quota})
    assert made <= charged <= quota + 8 * 930


def test_requests_whose_caps_do_not_fit_a_quota_together_take_turns():
    served = on_site(lambda site: flood(site, 5, options=vote(3)), quotas={"ann": 100_000})
    assert [(one.status, one.samples) for one in served] == [(200, 3)] * 5


def test_replicas_do_not_each_spend_all_of_a_quota():
    async def work(site):
        await asyncio.sleep(10)
        await flood(site, 90, [(0, 2000)], max_tokens=2000)
        return site.engine.made

    assert 30_000 <= on_site(work, replicas=3, quotas={"ann": 30_000}) <= 30_000 + 3 * 2020
