"""Reading what a served router has learned, and policies to serve."""

import re

import msgspec
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.wire import eventually
from thinkrate.router.files.policies import load_policy
from thinkrate.router.learning.bandit.updates import state_name
from thinkrate.router.learning.versions import releases
from thinkrate.services.cli.main import app


@pytest.fixture(autouse=True, scope="session")
def user_settings(tmp_path_factory):
    """A router with no API keys keeps its hash key here, and not among the developer's own files."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(folder := tmp_path_factory.mktemp("user-settings")))
        yield folder


def report_of(served):
    """What the serving version's bandit has learned of its best known task, if anything."""
    learning = served.app.state.learning
    reports = learning.task_reports(learning.bandit.policy.efforts["medium"])
    return reports[0].report if reports else None


def metric(http, name, **labels):
    samples = (
        s for family in text_string_to_metric_families(http.get("/metrics").text) for s in family.samples
    )
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def rate(served, id, headers=None, **fields):
    return served.http.post("/v1/feedback", json={"id": id, **fields}, headers=headers)


def store_of(served):
    return served.app.state.learning.shared.store


def entry_of(served, id, having=lambda entry: True):
    """A request's entry, once it is logged and as wanted."""
    return eventually(lambda: (entry := store_of(served).entry(id)) and having(entry) and entry)


def settle(store, requests):
    eventually(lambda: (counts := store.counts()).episodes == requests and not counts.unlearned)


def bandit_sum(store, name, version=None):
    """One of the sums in a version's bandit state, over all tasks, arms and epochs."""
    state = store.state(state_name(version or releases.read(store).serving))
    return sum(amount for key, amount in state.items() if re.search(rf"\|{name}\|", key))


def policy_named(name):
    """The shipped policy as another version."""
    return msgspec.structs.replace(load_policy(None), version=name)


def add_version(store, policy):
    releases.add(store, policy, releases.Version(policy.version, "train"))
    return policy.version


def policy_command(*arguments):
    app(["policy", *map(str, arguments)], exit_on_error=False)
