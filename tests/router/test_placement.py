"""Which upstream gets a prompt: never a guess, not one that rests, and for a conversation the same."""

import json
from collections import Counter

import pytest

from tests.support.hosted import error, listing, reply, running_api
from tests.support.wire import MODEL, eventually
from thinkrate.estimators.errors import InputError
from thinkrate.router.core import open_router
from thinkrate.router.engines.client import Engine, EngineError
from thinkrate.router.engines.endpoint import CALL_HEADERS
from thinkrate.router.engines.errors import Unreachable
from thinkrate.router.engines.fleet import Fleet
from thinkrate.router.engines.settings import EngineSettings
from thinkrate.router.query import Query

SINGLE = {"strategy": "single"}
DEEPSEEK = listing("deepseek-chat", owned_by="deepseek")
CLAUDE = listing("claude-sonnet-4-5-20250929", type="model", display_name="Sonnet")
ALIAS = "claude-sonnet-4-5"
CASCADE = json.dumps({"main": [{"model": "deepseek-chat"}, {"model": ALIAS}]})


def test_a_tier_that_two_upstreams_might_serve_is_refused_at_start_up(serve):
    with running_api(listing=DEEPSEEK) as deepseek, running_api(listing=CLAUDE) as claude:
        with pytest.raises(InputError, match=f"#models={ALIAS}"):
            serve(deepseek.url, claude.url, cascade=CASCADE)
        fleet = serve(deepseek.url, f"{claude.url}#models={ALIAS}", cascade=CASCADE).router.fleet
    assert fleet.serving(ALIAS) == fleet.engines[1:]


@pytest.mark.parametrize("path", ["chat/completions", "messages", "completions", "embeddings"])
@pytest.mark.parametrize("other", [CLAUDE, listing(MODEL, owned_by="vllm"), None])
def test_a_prompt_for_an_unlisted_model_goes_nowhere(serve, path, other):
    fields = {"completions": {"prompt": "Hi"}, "embeddings": {"input": "Hi"}}.get(path)
    fields = fields or {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 9}
    with running_api(listing=DEEPSEEK) as deepseek, running_api(listing=other) as second:
        response = serve(deepseek.url, second.url).http.post(f"/v1/{path}", json={"model": ALIAS} | fields)
    assert response.status_code == 404 and "#models=" in response.text
    assert not [request for request in deepseek.requests + second.requests if request.content_length]


def test_while_an_upstream_has_never_answered_no_other_gets_its_prompts(serve):
    with running_api(listing=DEEPSEEK) as deepseek, running_api(refuse=lambda _: error(500, "Down")) as late:
        served = serve(deepseek.url, late.url, cascade=CASCADE)
        assert (served.post(model=ALIAS).status_code, deepseek.bodies) == (503, [])
        late.listing, late.refuse = listing(ALIAS), lambda _: None
        eventually(lambda: served.post(model=ALIAS, thinkrate=SINGLE).is_success)
    assert not deepseek.bodies


def test_an_unlisted_name_is_sent_where_it_can_mean_nothing_else(serve, wire):
    with running_api(listing=DEEPSEEK) as first, running_api(listing=DEEPSEEK) as replica:
        assert serve(first.url, replica.url).post(model="anything", thinkrate=SINGLE).is_success
        assert serve(wire.url, first.url).post(model="deepseek-reasoner", thinkrate=SINGLE).is_success
    assert not wire.bodies


@pytest.mark.parametrize("status", [500, 429, 529])
def test_only_the_model_that_fails_rests(serve, status):
    def chat(body):
        response = error(status, "Unwell")
        response.headers["Retry-After"] = "50"
        return response if body["model"] == "sick" else reply(body)

    with running_api(listing=listing("sick", "well", owned_by="system"), chat=chat) as api:
        served = serve(api.url, max_wait=1)
        for _ in range(3):
            assert served.post(model="well", thinkrate=SINGLE).is_success
            assert served.post(model="sick", thinkrate=SINGLE).is_error
        fleet = served.router.fleet
        assert (fleet.usable("sick"), fleet.usable("well")) == ([], fleet.engines)
        assert (fleet.use("well", 8), fleet.throttled_for("well")) == (0, 0)
        assert (fleet.throttled_for("sick") > 0) == (status == 429)


def fleet_of(*ports):
    """With no session, nothing can be sent."""
    return Fleet([Engine(None, f"http://127.0.0.1:{port}#models={MODEL}", None, "vllm") for port in ports])


def homes(fleet):
    found = []
    for affinity in range(600):
        engine = fleet.pick(MODEL, affinity=affinity)
        engine.promised = 0
        found.append(engine.name)
    return found


async def test_every_replica_gives_a_conversation_the_same_engine_and_they_spread_evenly():
    found = homes(fleet_of(1, 2, 3))
    assert found == homes(fleet_of(3, 1, 2))
    assert all(160 < count < 240 for count in Counter(found).values())


@pytest.mark.parametrize("trouble", ["down", "resting", "much fuller", "full", "a little fuller"])
async def test_only_the_conversations_of_an_engine_in_trouble_move(trouble):
    fleet = fleet_of(1, 2, 3)
    before, first = homes(fleet), fleet.engines[0]
    if trouble == "down":
        fleet.failed(first, MODEL, Unreachable())
    elif trouble == "resting":
        fleet.failed(first, MODEL, EngineError("Wait", 429, retry_after="50"))
    else:
        first.load.others = 20 if trouble == "much fuller" else 4
        first.load.stated = 4 if trouble == "full" else None
    moved = [old != new for old, new in zip(before, homes(fleet), strict=True)]
    assert moved == [old == first.name and trouble != "a little fuller" for old in before]


async def test_a_requests_calls_carry_the_headers_of_its_context(wire):
    body = {"model": MODEL, "messages": [{"role": "user", "content": "Hi"}], "thinkrate": SINGLE}
    async with open_router(EngineSettings(upstream=[wire.url])) as router:
        before = CALL_HEADERS.set({"traceparent": "00-abc"})
        await router.route(Query.parse(body))
        CALL_HEADERS.reset(before)
        await router.route(Query.parse(body))
    assert [headers.get("traceparent") for headers in wire.headers] == ["00-abc", None]
