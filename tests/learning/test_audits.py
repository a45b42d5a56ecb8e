import threading

from msgspec.structs import replace

from tests.support.learning import bandit_sum, entry_of, metric, settle, store_of
from tests.support.wire import Say, boxed, eventually, running_wire
from thinkrate.policies.strategies.first_finish import FirstFinish
from thinkrate.router.learning.bandit.rewards import AUDIT_SAMPLES

TOKENS = "thinkrate_audit_tokens_total"


def audited(served, reply):
    return entry_of(served, reply.id, lambda entry: entry.audit)


def test_an_audit_follows_the_reply_at_low_priority_and_outside_its_usage(wire, serve):
    served, held = serve(wire.url, audits=1), threading.Event()
    wire.respond = lambda body, _: boxed(7, after=held) if "priority" in body else boxed(42)
    reply = served.chat(seed=5, max_tokens=100)
    eventually(lambda: len(wire.bodies) == AUDIT_SAMPLES)
    own = reply.thinkrate["samples"]
    assert ["priority" in body for body in wire.bodies] == [False] * own + [True] * (AUDIT_SAMPLES - own)
    assert len({body["seed"] for body in wire.bodies}) == AUDIT_SAMPLES
    held.set()
    entry = audited(served, reply)
    assert reply.usage.completion_tokens == entry.episode.completion_tokens <= 20 * own
    assert reply.usage.completion_tokens + entry.audit.tokens == wire.generated == 20 * AUDIT_SAMPLES
    assert (entry.audit.agreement, len(entry.audit.samples), entry.trace().complete) == (
        0,
        AUDIT_SAMPLES,
        True,
    )
    assert metric(served.http, TOKENS) == entry.audit.tokens
    assert metric(served.http, "thinkrate_audits_total", end="finished") == 1


def test_samples_that_the_strategy_gave_up_run_to_their_ends(wire, serve):
    served, held = serve(wire.url, audits=1), threading.Event()

    def race(query, plan, choose=served.router.choose_arm):
        strategy = FirstFinish(samples=2)
        return replace(choose(query, plan), strategy=strategy)

    served.router.choose_arm = race
    wire.respond = lambda _, index: boxed(9, 500, after=held) if index == 0 else boxed(42)
    reply = served.chat()
    held.set()
    entry = audited(served, reply)
    assert sorted(sample.end for sample in entry.episode.record.samples) == ["cancelled", "finished"]
    assert sorted(sample.tokens for sample in entry.audit.samples) == [20] * 15 + [500]
    assert wire.aborted == 0


def test_audits_alone_set_the_bandit_to_work(wire, serve):
    served = serve(wire.url, audits=1)
    for _ in range(12):
        audited(served, served.chat())
    settle(store_of(served), 12)
    assert bandit_sum(store_of(served), "audited") == 12
    eventually(lambda: len(entry_of(served, served.chat().id).episode.draw.shares) > 1)


def test_the_bandit_draws_no_arm_that_the_engine_cannot_run(wire, serve):
    served = serve(wire.url, audits=1, explore=1, arms=["single", "best_of_n:samples=2,scorer=absent"])
    for _ in range(3):
        audited(served, served.chat())
    draw = eventually(lambda: len((d := entry_of(served, served.chat().id).episode.draw).shares) > 1 and d)
    assert set(draw.shares) == {"auto", "single"}


def test_audits_are_off_unless_the_engine_is_local(wire, serve):
    for options, wanted in (
        ({}, False),
        ({"local": "a-model", "audits": 0}, False),
        ({"local": "a-model"}, True),
    ):
        served, drawn = serve(wire.url, **options), []
        served.router.observers.append(lambda result, drawn=drawn: drawn.append(result))
        served.chat()
        query, plan = drawn[0].query, drawn[0].plan
        count = 0
        for _ in range(3000):
            count += served.router.choose_arm(query, replace(plan, audit=False)).audit
        assert 20 < count < 120 if wanted else count == 0


def test_some_requests_are_never_audited(wire, serve):
    served, audits = serve(wire.url, audits=1), []
    served.router.observers.append(lambda result: audits.append((result.plan.audit, result.plan.draw)))
    for options in ({"budget": 5000}, {"deadline": 60}, {"strategy": "vote"}):
        served.chat(thinkrate=options)
    served.chat("Write a poem.")
    served.chat(temperature=0)
    price = served.router.set_price
    served.router.set_price = lambda query, plan: replace(price(query, plan), pressure=0.2)
    served.chat()
    assert audits == [(False, None)] * 6


def test_audits_stay_within_their_allowance(wire, serve):
    served = serve(wire.url, audits=1, audit_tokens=700)
    ends = ("finished", "broken off", "skipped")
    spent = 0
    for number in range(1, 7):
        spent += served.chat(max_tokens=20).usage.completion_tokens
        eventually(lambda n=number: metric(served.http, "thinkrate_audits_total") == n)
        if number == 2:  # Later, what the engine makes of a cancelled sample is in neither count.
            added = wire.generated - spent
    assert [metric(served.http, "thinkrate_audits_total", end=end) for end in ends] == [2, 0, 4]
    assert added == metric(served.http, TOKENS) <= 700


def test_an_audit_whose_samples_fail_is_broken_off_and_teaches_nothing(wire, serve):
    served = serve(wire.url, audits=1)
    wire.respond = lambda body, _: Say(status=500) if "priority" in body else boxed(42)
    entry = audited(served, served.chat())
    assert (entry.audit.samples, entry.trace().complete) == ([], False)


def test_an_engine_without_priorities_gets_audits_only_while_idle(serve):
    with running_wire(owner="llamacpp") as wire:
        served, held = serve(wire.url, audits=1), threading.Event()
        wire.respond = lambda _, index: Say(after=held) if index == 0 else boxed(42, pace=0.001)
        busy = threading.Thread(target=served.chat, args=["Write a poem."])
        busy.start()
        eventually(lambda: wire.open)
        reply = served.chat()
        entry_of(served, reply.id)
        assert len(wire.bodies) == 1 + reply.thinkrate["samples"]
        held.set()
        busy.join()
        assert len(audited(served, reply).audit.samples) == AUDIT_SAMPLES
