"""Whole Redis stores, as each earlier release's own `train` and `serve` left them, open and go on learning.

A kept file has the commands that make the store again. Its traffic was a fake engine's: 60 votes, in the
second 60 requests to a trained cascade too, and feedback on half of each.
"""

import gzip
import json
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.learning import bandit_sum, policy_command, settle, store_of
from thinkrate.router.learning.versions import releases
from thinkrate.router.outcomes.entries import Feedback
from thinkrate.router.outcomes.opening import open_store
from thinkrate.router.outcomes.store import scan
from thinkrate.router.report.build import build_report
from thinkrate.router.tasks import stored

FORMATS = Path(__file__).parent.parent / "formats"
AGES = 10**9


@pytest.fixture
def restore(redis_server, tmp_path):
    def run(number):
        for line in gzip.decompress((FORMATS / f"redis-{number}.gz").read_bytes()).splitlines():
            words = (str(word).encode(errors="surrogateescape") for word in json.loads(line))
            redis_server.client.execute_command(*words)
        return {"state": tmp_path, "redis": redis_server.url}

    return run


@pytest.mark.parametrize(("number", "requests", "samples"), [(1, 60, 432), (2, 120, 457)])
def test_a_router_serves_its_version_and_learns_from_its_log(
    number, requests, samples, restore, serve, wire, capsys
):
    where = restore(number)
    with closing(open_store(**where)) as store:
        trained = releases.read(store).serving
        (file := where["state"] / "policy.json").write_bytes(releases.policy_bytes(store, trained))
    served = serve(wire.url, policy=file, keep_days=36_500, mlflow="off", **where)
    store = store_of(served)
    entries = list(scan(store))
    assert (len(entries), sum(len(entry.trace().samples) for entry in entries)) == (requests, samples)
    assert store.totals("day", by=[])[0].feedback == requests // 2

    before = bandit_sum(store, "feedback", trained)
    unrated = next(each for each in entries if each.feedback is None and not each.episode.record.tiers)
    store.rate(Feedback(unrated.id, unrated.episode.time, 1.0))
    settle(store, requests)
    assert before >= 30 and bandit_sum(store, "feedback", trained) == before + 1

    assert served.chat().thinkrate["policy"] == trained
    policy_command("learned", "--redis", where["redis"])
    assert "votes" in capsys.readouterr().out


def test_the_second_keeps_its_tasks_its_cascade_s_recordings_and_its_report(restore):
    with closing(open_store(**restore(2))) as store:
        tasks = {key.model: stored.decode(stored.read(store, key)) for key in stored.listed(store)}
        policy = releases.load(store, releases.read(store).serving)
        cascade, votes = sorted(build_report(store, AGES).rows, key=lambda row: row.model)
    assert tasks["main"].trust.latest.requests == 60 and tasks["votes"].stats.typical
    assert len(policy.cascades["other"].latest.rows) == 150
    # As that release's own report gave them.
    assert (cascade.requests, cascade.spent, cascade.rated) == (60, pytest.approx(0.000204), 30)
    assert (votes.spent, votes.checking, votes.reference_cost.value) == (1778, 997, 263)
    assert (votes.accuracy.value, votes.reference_accuracy.value) == pytest.approx((25 / 30, 0.7))
