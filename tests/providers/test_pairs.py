"""One tool conversation, taken back and forth between every pair of providers, in each of the three APIs."""

import json
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from tests.providers import fakes
from tests.providers.claude import Claude, OlderClaude
from tests.providers.clients import REMINDER, Chat, Messages, Responses
from tests.support.serving import serving, settings_from
from tests.support.wire import in_thread, listening

PROVIDERS = [Claude, OlderClaude, *fakes.Fake.__subclasses__()]
PROVIDERS = {kind.__name__: kind for kind in PROVIDERS}
KEEPS_NO_REASONING = ("OpenAI", "Mistral", "OlderClaude")
"""The last thinks only where the request asks, and the loop began with its own thinking."""


@asynccontextmanager
async def all_providers():
    async with AsyncExitStack() as stack:
        yield {name: await stack.enter_async_context(listening(kind())) for name, kind in PROVIDERS.items()}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Each provider is the reference of a cascade with its name, so a change of name moves a conversation."""
    with in_thread(all_providers()) as providers:
        models = [fake.model for fake in providers.values()]
        cascades = {
            name: [{"model": models[place - 1]}, {"model": models[place]}]
            for place, name in enumerate(providers)
        }
        settings = settings_from(
            upstream=[fake.upstream for fake in providers.values()],
            cascade=json.dumps(cascades),
            audits=0,
            state=tmp_path_factory.mktemp("state"),
        )
        with in_thread(serving(settings, "")) as served:
            runs = []
            served.router.observers.append(runs.append)
            yield served, providers, runs


def converse(world, client, stream, names, models):
    """Return the last request that each provider answered, as text."""
    served, providers, runs = world
    conversation, seen = client(served, stream), {}
    for name, model in zip(names, models, strict=True):
        before = len(providers[name].answered)
        said = conversation.ask(model, extra_body={"thinkrate": {"strategy": "single"}})
        assert len(providers[name].answered) > before, providers[name].refusals[-3:]
        assert not [warning for warning in runs[-1].warnings if "earlier turns" in warning]
        seen[name] = json.dumps(providers[name].answered[-1])
    assert said == "Done: hour1, hour2, hour3"
    return seen


@pytest.mark.parametrize("first", list(PROVIDERS)[:-1])
@pytest.mark.parametrize("client", [Chat, Responses, Messages])
def test_a_tool_conversation_survives_every_move(world, client, first):
    providers = world[1]
    order = list(PROVIDERS)
    for place, second in enumerate(order[order.index(first) + 1 :]):
        names = ([first, second] if place % 4 < 2 else [second, first]) * 2
        seen = converse(world, client, place % 2, names, names)
        for name, other in ((first, second), (second, first)):
            assert providers[other].secret not in seen[name], (name, other)
            assert providers[name].secret in seen[name] or name in KEEPS_NO_REASONING, (name, other)
            assert REMINDER in seen[name] and "billing" not in seen[name] and "_tr" not in seen[name]


@pytest.mark.parametrize("last", PROVIDERS)
def test_a_client_may_leave_a_cascade_for_one_model(world, last):
    names = ["Claude", "Together", "LiteLLM", last]
    seen = converse(world, Messages, True, names, [*names[:-1], world[1][last].model])
    assert "_tr" not in seen[last]
