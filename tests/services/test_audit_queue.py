"""Audits of a task join its evidence in the order drawn, and must not block each other while they wait."""

import threading

from tests.services.test_guarded import World
from tests.support.wire import eventually
from thinkrate.router.audits import queue


def test_audits_that_wait_for_a_slow_one_hold_up_no_other_task(wire, serve_cascade, monkeypatch):
    monkeypatch.setattr(queue, "RUNNING", 2)
    world, held = World(wire, serve_cascade).start(), threading.Event()

    def slow_at_first(say, body):
        say.after = held if body["messages"][-1]["content"].startswith("0 ") else None
        return say

    def rows():
        return {key.name: len(task.state.trust.latest.rows) for key, task in list(world.served.router.tasks)}

    world.cheap = slow_at_first
    try:
        for task in ("slow", "slow", "slow", "quick"):
            world.ask(thinkrate={"task": task})
        eventually(lambda: rows() == {"slow": 0, "quick": 1})
    finally:
        held.set()
    eventually(lambda: rows() == {"slow": 3, "quick": 1})
