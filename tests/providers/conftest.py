import json
from contextlib import ExitStack

import pytest

from tests.support.wire import in_thread, listening


@pytest.fixture
def start():
    """`start(fake)` puts a provider on a socket."""
    with ExitStack() as stack:
        yield lambda fake: stack.enter_context(in_thread(listening(fake)))


@pytest.fixture
def mixed(serve, start):
    """`mixed(cheap, reference)` is the cascade `main`, whose cheap tier answers where the other fails."""

    def cascade(*fakes, **last_tier):
        tiers = [{"model": fake.model} for fake in fakes]
        tiers[-1] |= last_tier
        upstreams = [start(fake).upstream for fake in fakes]
        return serve(
            *upstreams, model="main", cascade=json.dumps({"main": tiers}), fallback="any", judge="off"
        )

    return cascade
