"""Logprobs as a signal: asked of any model that may have them, and lost unnoticed where it has none."""

from contextlib import asynccontextmanager

import pytest

from tests.providers import fakes
from tests.support.hosted import error, listing, reply, running_api, usage
from tests.support.wire import MODEL
from thinkrate.router.core import open_router
from thinkrate.router.engines.probes import GREETING
from thinkrate.router.engines.settings import EngineSettings
from thinkrate.router.query import Caller, Query

SINGLE, VOTE = {"strategy": "single"}, {"strategy": "vote", "samples": 3, "wait": True}
ASKED = [{"role": "user", "content": "Six sevens?"}]
TOOLS = [{"type": "function", "function": {"name": "now"}}]
ENTRIES = [{"token": "4", "logprob": -0.5}, {"token": "2", "logprob": -0.25}]


@asynccontextmanager
async def asking(url, model=MODEL):
    async def ask(key="ann", **fields):
        query = Query.parse({"model": model, "messages": ASKED, "thinkrate": SINGLE} | fields, Caller(key))
        return await router.route(query, signals=frozenset(["logprobs"]))

    async with open_router(EngineSettings(upstream=[url])) as router:
        yield ask


def answer(logprobs):
    choice = {"index": 0, "message": {"content": "42"}, "finish_reason": "stop", "logprobs": logprobs}
    return {"choices": [choice], "usage": usage(2)}


def together(body):
    if type(body.get("logprobs")) is not int:
        return error(400, "logprobs must be an integer")
    if not body.get("stream"):
        return answer({"tokens": ["4", "2"], "token_logprobs": [-0.5, -0.25], "token_ids": [1, 2]})
    choices = [
        {"delta": {"content": token}, "logprobs": value, "top_logprobs": {token: value}, "finish_reason": end}
        for token, value, end in (("4", -0.5, None), ("2", -0.25, "stop"))
    ]
    return [{"choices": [choice]} for choice in choices]


@pytest.mark.parametrize("options", [SINGLE, VOTE])
@pytest.mark.parametrize("kind", ["openai", "deepseek", "openrouter", "ollama", "together"])
async def test_the_sampled_tokens_logprobs_are_read_and_kept_from_the_client(kind, options):
    chat = together if kind == "together" else lambda _: answer({"content": ENTRIES})
    with running_api(chat=chat) as api:
        async with asking(f"{api.url}/v1#kind={kind}") as ask:
            run = await ask(thinkrate=options)
    assert (run.chosen[0].token_texts, run.chosen[0].token_logprobs) == (["4", "2"], [-0.5, -0.25])
    assert "top_logprobs" not in api.bodies[0] and api.bodies[0]["logprobs"] == 1
    assert "-0.5" not in str(run.choices())


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_gets_togethers_logprobs_in_openais_form(serve, stream):
    with running_api(chat=together) as api:
        found = serve(f"{api.url}#kind=together").chat(thinkrate=SINGLE, logprobs=True, stream=stream)
        choices = [chunk.choices[0] for chunk in found] if stream else found.choices
    entries = [entry for choice in choices if choice.logprobs for entry in choice.logprobs.content]
    assert [{"token": entry.token, "logprob": entry.logprob} for entry in entries] == ENTRIES


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "Unsupported parameter: 'logprobs' is not supported with this model."),
        (400, "Bad request"),
        (403, "You are not allowed to request logprobs from this model"),
    ],
)
async def test_a_model_that_refuses_them_is_asked_once(status, words):
    def chat(body):
        return error(status, words) if body.get("logprobs") and body["model"] == MODEL else reply(body)

    with running_api(listing=listing(MODEL, "other", owned_by="system"), chat=chat) as api:
        async with asking(api.url) as ask:
            run = await ask(thinkrate=VOTE)
            assert (len(run.finished), run.warnings, run.charge.completion) == (3, [], 15)
            api.bodies.clear()
            await ask("bob")
            await ask("bob", model="other")
            with pytest.raises(Exception, match=words):
                await ask("bob", logprobs=True)
    assert [body.get("logprobs") for body in api.bodies] == [None, True, True]


async def test_a_refusal_of_them_beside_tools_takes_nothing_from_other_requests(start):
    engine = start(fakes.LlamaCpp())
    async with asking(engine.url, engine.model) as ask:
        for _ in range(2):
            await ask(tools=TOOLS)
        await ask()
        await ask(tools=TOOLS[:0], logprobs=True)
    own = [body.get("logprobs") for body in engine.answered if body["messages"] != GREETING]
    assert (own, len(engine.refusals)) == ([None, None, True, True], 1)


@pytest.mark.parametrize(
    "odd", ["x", {"content": [ENTRIES[0], {"logprob": "x"}]}, {"tokens": ["4"], "token_logprobs": [-1, -2]}]
)
async def test_unsound_ones_lose_only_the_signal(odd):
    with running_api(listing=listing(MODEL, owned_by="system"), chat=lambda _: answer(odd)) as api:
        async with asking(api.url) as ask:
            (found,) = (await ask()).chosen
    assert (found.text(), found.token_texts, found.token_logprobs) == ("42", [], [])
