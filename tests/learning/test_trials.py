"""A candidate's live traffic beside the serving version's."""

import json
import time
from contextlib import closing

import pytest

from tests.support.learning import add_version, policy_command, policy_named
from tests.support.outcomes import batch_of, episode, learn_all
from thinkrate.estimators.records import Sample
from thinkrate.router.learning.versions import releases
from thinkrate.router.learning.versions.trials import trial_results
from thinkrate.router.outcomes.entries import Audit, Feedback
from thinkrate.router.outcomes.opening import open_store


@pytest.fixture
def store(tmp_path):
    with closing(open_store(tmp_path)) as store:
        releases.promote(store, add_version(store, policy_named("old")))
        releases.promote(store, add_version(store, policy_named("new")), 0.5)
        yield store


def log(store, policy, count, cost=0.01, tokens=100, right=None, **fields):
    first, fields = store.counts().episodes, {"policy": policy, "cost": cost, "unit": "money"} | fields
    logged = [episode(f"r{first + n}", samples=[Sample(tokens)], **fields) for n in range(count)]
    store.append(batch_of(*logged))
    for number, each in enumerate(logged if right is not None else ()):
        store.rate(Feedback(each.record.id, each.time, float(number < right * count)))
    learn_all(store)
    return logged


def test_a_cascade_s_trial_is_compared_in_cost_and_not_in_tokens(store, tmp_path, capsys):
    log(store, "old", 5, cost=9, time=time.time() - 600)
    log(store, "old", 10, cost=0.01, tokens=100)
    audited, *_ = log(store, "new", 10, cost=0.003, tokens=300)
    store.append(batch_of(audits=[Audit(id=audited.record.id, tokens=1, cost=0.01)], audited=[audited]))
    policy_command("list", "--state", tmp_path, "--mlflow", "off")
    assert "4.000 / 10.000" in capsys.readouterr().out
    policy_command("list", "--json", "--state", tmp_path, "--mlflow", "off")
    listed = json.loads(capsys.readouterr().out)
    assert (listed["candidate"], listed["trial"][0]["no_worse"]) == ("new", None)
    assert trial_results(store, releases.rollback(store)) == []


@pytest.mark.parametrize(
    ("count", "right", "verdict"), [(40, 0.95, None), (100, 0.6, False), (700, 0.95, True)]
)
def test_the_guard_says_whether_it_is_no_worse(store, count, right, verdict):
    log(store, "old", count, right=0.95)
    log(store, "new", count, right=right)
    [result] = trial_results(store, releases.read(store))
    assert result.no_worse is verdict
