"""`--match` on one model is audited, and gets the whole vote while its early stops lose."""

import asyncio
import itertools
import json
from contextlib import asynccontextmanager
from random import Random
from statistics import fmean

import pytest
from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from tests.operating.test_alerts import Hook
from tests.support.learning import entry_of, store_of
from tests.support.simulated import Memory, SimulatedEngine, open_site, simulate
from tests.support.wire import boxed, eventually
from thinkrate.policies.guard.losses import MARGINS
from thinkrate.policies.guard.votes import VoteWatch, loss_of
from thinkrate.router.learning.feedback.allowance import AuditAllowance
from thinkrate.router.learning.feedback.audits import VoteAudits
from thinkrate.router.learning.metrics import LearningMetrics
from thinkrate.router.report.build import build_report
from thinkrate.router.report.task import report_tasks
from thinkrate.router.tasks.registry import TaskKey

SEEDS, RIGHT, WRONG = 200, "42", "7"


class Voting:
    """A router on the simulated clock, with the guard's audits and no allowance for any others."""

    def __init__(self, site):
        self.site, self.router = site, site.replicas[0].router
        meters = LearningMetrics(CollectorRegistry())
        self.audits = VoteAudits(
            0.0, AuditAllowance(0, Memory({})), self.router.audits, meters.audits, guard=True
        )
        self.router.choose_arm = self.audits.draw
        self.router.observers.append(lambda run: run.audited and self.audits.start(run, None, None))
        self.audit_tokens = []
        self.router.audits.observers.append(lambda _, audit: self.audit_tokens.append(audit.tokens))
        self.seed(0)

    def seed(self, seed):
        self.audits._random.seed(seed)
        self.router.planner.random.seed(seed)
        self.random, self.task = Random(seed), f"task-{seed}"

    def healthy(self):
        """A third of the questions are hard."""
        right = self.random.choice((1.0, 0.95, 0.5))
        return [RIGHT if self.random.random() < right else self.random.choice("789") for _ in range(40)]

    def hasty(self, share=0.5):
        """On this share of the questions, the first three samples agree on a wrong answer."""
        return [WRONG] * 3 + [RIGHT] * 37 if self.random.random() < share else self.healthy()

    async def ask(self, answers, size=8):
        options = {"match": f"vote:{size}", "task": self.task}
        served = await self.site.ask([(answer, 100) for answer in answers], options)
        await asyncio.sleep(0.5)
        return served

    @property
    def changes(self):
        events = self.router.tasks.find(TaskKey("local", "simulated", self.task)).state.trust.events
        return [event.change for event in events]

    async def until(self, changes, answers, most):
        """How many requests it takes."""
        for count in range(1, most + 1):
            await self.ask(answers())
            if self.changes == changes:
                return count
        return most + 1


@asynccontextmanager
async def voting():
    async with open_site(SimulatedEngine(1000)) as site:
        yield Voting(site)


def test_early_stops_that_get_half_wrong_are_soon_withdrawn():
    async def main():
        counts = []
        async with voting() as world:
            for seed in range(SEEDS):
                world.seed(seed)
                counts.append(await world.until(["withdrawn"], world.hasty, 3000))
        return sorted(counts)

    counts = simulate(main())
    assert counts[int(0.95 * SEEDS)] <= 300 and counts[-1] <= 3000


def test_a_task_gets_the_whole_vote_until_its_early_stops_are_sound_again():
    async def main():
        async with voting() as world:
            # Its first samples never differ, so it falls to one sample, which is an early stop too.
            while (await world.ask([RIGHT])).samples > 1:
                pass
            assert await world.until(["withdrawn"], lambda: world.hasty(1), 2000) <= 2000
            served = [await world.ask(world.hasty(1)) for _ in range(100)]
            assert {(each.answer, each.samples) for each in served} == {(RIGHT, 8)}
            assert (await world.ask([RIGHT], size=6)).samples < 6
            assert 100 < await world.until(["withdrawn", "trusted"], world.healthy, 600) <= 600
            assert (await world.ask([RIGHT])).samples < 8

    simulate(main())


@pytest.mark.parametrize("size", [8, 40])
def test_healthy_traffic_keeps_its_early_stops_and_pays_little_for_audits(size):
    async def main():
        async with voting() as world:
            chances = []
            world.router.observers.append(lambda run: chances.append(run.audit_chance))
            served = [await world.ask(world.healthy(), size) for _ in range(2000)]
            assert (world.changes, len(world.audit_tokens) > 3) == ([], True)
            # So few audits vary too much to be summed: take their usual chance, which is seldom raised.
            usual = min(chances)
            assert 0 < usual * fmean(world.audit_tokens) < 0.02 * fmean(each.tokens for each in served)
            assert chances.count(usual) > 0.95 * len(chances)

    simulate(main())


def _verdicts(leads, *, withdrawn, count):
    """For each seed, whether that many audits with such leads in a vote of 8 change the verdict."""
    for seed in range(SEEDS):
        watch = VoteWatch(withdrawn)
        for lead in Random(seed).choices(list(leads), leads.values(), k=count):
            watch.add(loss_of(lead, 8), MARGINS["medium"])
            if watch.withdrawn != withdrawn:
                break
        yield watch.withdrawn != withdrawn


def test_close_votes_that_go_the_other_way_are_no_loss():
    assert not any(_verdicts({4: 88, 0: 5, -1: 6, -2: 1}, withdrawn=False, count=200))


def test_early_stops_that_lose_the_margin_seldom_regain_trust():
    assert sum(_verdicts({4: 97, -4: 3}, withdrawn=True, count=300)) <= 0.1 * SEEDS


def test_early_stops_that_lose_a_tenth_are_withdrawn():
    assert sum(_verdicts({4: 90, -4: 10}, withdrawn=False, count=300)) >= 0.95 * SEEDS


@pytest.mark.parametrize(("options", "chance"), [({}, 0.025), ({"audits": 0.1}, 0.1), ({"audits": 0}, None)])
def test_a_matched_vote_may_be_audited_unless_the_operator_says_never(wire, serve, options, chance):
    served = serve(wire.url, match="vote:8", **options)
    assert entry_of(served, served.chat().id).episode.audit_chance == chance
    limited = entry_of(served, served.chat(thinkrate={"budget": 5000, "deadline": 60}).id)
    assert limited.episode.audit_chance == (chance and 0.025)


def test_a_server_withdraws_early_stops_and_tells_of_it(wire, serve, tmp_path):
    hook, state, seen = Hook(wire), tmp_path / "state", {}
    served, numbers = serve(wire.url, match="vote:8", alert_url=hook.url, state=state), itertools.count()

    def hasty(body, _):
        place = next(seen.setdefault(json.dumps(body["messages"]), itertools.count()))
        return boxed(WRONG if place < 3 else RIGHT)

    def ask(router):
        return router.chat(f"What is {next(numbers)} times 7?", thinkrate={"task": "sums"})

    def audit_all(query, plan, draw=served.router.choose_arm):
        return replace(plan := draw(query, plan), audit=plan.audit_chance is not None)

    wire.respond, served.router.choose_arm = hasty, audit_all
    first = ask(served)
    audit = entry_of(served, first.id, lambda entry: entry.audit).audit
    assert (audit.changed, audit.tokens + first.usage.completion_tokens) == (True, 8 * 20)
    eventually(lambda: ask(served).thinkrate["reason"] == "early stops are withdrawn")
    (post,) = eventually(lambda: hook.posts)
    assert (post["event"], post["incident"], post["task"]) == ("withdrawn", True, "sums")
    (row,) = eventually(lambda: [row for row in build_report(store_of(served), 3600).rows if row.incidents])
    assert "vote of 8" in row.incidents[0].text and "gets the whole vote" in row.advice
    (task,) = report_tasks(store_of(served), [TaskKey(row.key, row.model, row.task)], 3600).tasks
    assert task.route.startswith("Requests get the whole vote of 8")

    reply = ask(serve(wire.url, match="vote:8", state=state))
    assert (reply.thinkrate["samples"], RIGHT in reply.choices[0].message.content) == (8, True)
    served.http.post("/admin/tasks/sums/reset")
    assert ask(served).thinkrate["samples"] < 8
