"""Outcomes written straight into a store."""

import time

from thinkrate.estimators.records import Record, Sample
from thinkrate.router.outcomes.entries import OUTCOME_FORMAT, Logged
from thinkrate.router.outcomes.store import Batch
from thinkrate.router.outcomes.totals import Sums


def episode(id, model="test-model", samples=None, tiers=None, **fields):
    samples = samples or [Sample(100, "right"), Sample(40, end="cancelled")]
    usual = {"time": time.time(), "policy": "p1", "strategy": "race", "key": "local", "chosen": 0}
    record = Record(id, samples, model=model, complete=False, tiers=tiers)
    return Logged(record=record, **usual | {"format": OUTCOME_FORMAT} | fields)


def batch_of(*episodes, audits=(), audited=(), **fields):
    """`audited` are the audits' requests, where those are not among the episodes."""
    sums = Sums()
    for logged in episodes:
        sums.add_request(logged)
    requests = {logged.record.id: logged for logged in (*episodes, *audited)}
    for audit in audits:
        if audit.id in requests:
            sums.add_audit(requests[audit.id], audit)
    return Batch(episodes, audits, sums, **fields)


def verdicts(entry):
    """A reward function that counts rewards, in the totals and in a state named `test`."""
    sums = Sums()
    sums.add_verdicts(entry)
    if entry.reward is not None:
        sums.add_state("test", {"count": 1, "reward": entry.reward})
    return sums


def learn_all(store, update_for=verdicts):
    while store.learn(update_for):
        pass
