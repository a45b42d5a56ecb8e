"""The live and replay drivers make `auto` decide alike on the same samples."""

import asyncio
import threading
from random import Random

import pytest
from msgspec.structs import replace

from tests.support.serving import PROBLEM
from tests.support.wire import MODEL, boxed, eventually
from thinkrate.estimators.records import Sample
from thinkrate.policies.cost_weights import EFFORTS, CostWeights
from thinkrate.policies.episode import Episode
from thinkrate.policies.ledger import Limits
from thinkrate.router.core import open_router
from thinkrate.router.engines.settings import EngineSettings
from thinkrate.router.execution.requests.body import derive_seed
from thinkrate.router.query import Query
from thinkrate.router.replay.driver import Permutation, play, play_together

SEED = 7
WEIGHTS = EFFORTS | {"no wait price": CostWeights(0.002)}


def replayed(plan, samples):
    episode = Episode.begin(plan.policy.auto(plan.weights), plan.context, Limits(), noted=True)
    groups = [int(sample.answer) for sample in samples]
    play_together([play(episode, Permutation(samples, groups, range(len(samples)), plan.context))])
    return episode


def decisions(episode):
    calls = [(call.start, call.state, call.answer) for call in episode.ledger.calls]
    outcome = episode.outcome
    return calls, episode.notes, outcome.call.index, outcome.reason, outcome.strategy, outcome.difficulty


@pytest.mark.parametrize("weights", WEIGHTS.values(), ids=WEIGHTS)
@pytest.mark.parametrize(("case", "typical"), [(0, None), (1, 1000.0), (2, None), (3, 1000.0)])
async def test_live_and_replay_decide_alike(wire, weights, case, typical):
    rng, results = Random(case), []
    samples = [Sample(tokens, rng.choice("1112234")) for tokens in rng.sample(range(100, 390), 40)]
    says = {
        derive_seed(SEED, index): boxed(sample.answer, sample.tokens, after=threading.Event())
        for index, sample in enumerate(samples)
    }
    wire.respond = lambda body, _: says[body["seed"]]

    def set_price(_, plan):
        return replace(
            plan, weights=weights, context=replace(plan.context, typical=typical, disagreement=0.2)
        )

    async with open_router(EngineSettings(upstream=[wire.url])) as router:
        router.set_price = set_price
        body = {"model": MODEL, "messages": [{"role": "user", "content": PROBLEM}], "seed": SEED}
        routing = asyncio.create_task(router.route(Query.parse(body), results.append))
        await asyncio.to_thread(eventually, lambda: results)
        expected, driver = replayed(results[0].plan, samples), results[0].driver.episode
        # Samples end in their turn on the token clock, as they would if all ran at one speed.
        for call in (call for call in expected.settled if call.state == "finished"):
            says[derive_seed(SEED, call.index)].after.set()
            await asyncio.to_thread(
                eventually, lambda index=call.index: index in [own.index for own in driver.settled]
            )
        await routing
    assert decisions(driver) == decisions(expected)
