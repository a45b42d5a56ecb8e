"""Candidates, their evidence, and when the learner may promote them."""

import re
import time
from contextlib import closing
from random import Random

import pytest
from msgspec.structs import replace

from tests.support.learning import add_version, policy_command, policy_named, rate, settle, store_of
from tests.support.outcomes import batch_of, episode, learn_all
from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Record, Sample
from thinkrate.policies.bandit.selection import Draw
from thinkrate.policies.cascade.trust import Trust
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.router.learning.bandit.estimates import estimates
from thinkrate.router.learning.bandit.updates import update_for
from thinkrate.router.learning.learner import comparison, retraining
from thinkrate.router.learning.learner.comparison import compare
from thinkrate.router.learning.learner.retraining import retrain
from thinkrate.router.learning.versions import releases
from thinkrate.router.outcomes.entries import Audit, Feedback
from thinkrate.router.outcomes.opening import open_store
from thinkrate.router.replay.datasets import questions_from


def at_price(name, price):
    policy = policy_named(name)
    return replace(policy, efforts=dict.fromkeys(policy.efforts, CostWeights(price)))


WASTEFUL, THRIFTY = at_price("wasteful", 1e-6), at_price("thrifty", 0.5)


def samples(rng, disagreement):
    return [
        Sample(rng.randrange(80, 120), f"hash#{rng.randrange(2, 99) * (rng.random() < disagreement)}")
        for _ in range(16)
    ]


def audit(store, count, question=str):
    """Audits of a model that always agrees with itself, on which deep votes are a waste."""
    rng, first = Random(0), store.counts().episodes
    logged = [episode(f"r{first + number}", time=time.time() + number * 1e-6) for number in range(count)]
    audits = [
        Audit(id=each.record.id, tokens=1500, samples=samples(rng, 0), question=question(first + number))
        for number, each in enumerate(logged)
    ]
    store.append(batch_of(*logged, audits=audits))
    learn_all(store, lambda entry: update_for(lambda _: None, entry))


@pytest.fixture
def store(tmp_path):
    with closing(open_store(tmp_path)) as store:
        releases.promote(store, add_version(store, WASTEFUL))
        yield store


@pytest.fixture
def trained(monkeypatch):
    """Skip the fitting, and note the questions that it was given."""
    given = []

    def train(questions):
        given.append({question.record.id for question in questions})
        return replace(THRIFTY, version=f"trained-{len(given)}")

    monkeypatch.setattr(retraining, "train", train)
    monkeypatch.setattr(comparison, "MARGINS", dict.fromkeys(comparison.MARGINS, 0.5))
    return given


def test_a_better_candidate_is_trained_and_promoted_where_that_is_allowed(store):
    audit(store, 660)
    assert retrain(store, 661, promote=True) == ""
    assert "and promoted it. No worse than wasteful on 220 held-out" in retrain(store, 300, promote=True)
    listed = releases.read(store)
    version = listed.find(listed.serving)
    assert (version.source, version.evidence.no_worse) == ("learner", True)
    assert all(e.spend.high < 0 and e.accuracy.low == 0 for e in version.evidence.efforts.values())
    assert releases.load(store, version.name).card.questions == 440
    assert retrain(store, 300, promote=True) == ""


def test_promotion_waits_for_the_operator_and_for_a_rollback_to_be_lifted(store, trained):
    def promoted(allowed):
        audit(store, 30)
        return "promoted" in retrain(store, 30, promote=allowed)

    assert not promoted(False)
    assert promoted(True)
    releases.rollback(store)
    assert not promoted(True)
    releases.promote(store, "trained-1", 0.1)
    assert not promoted(True)
    releases.rollback(store)
    releases.resume(store)
    assert promoted(True)
    assert releases.read(store).history == ["wasteful", "trained-5"]


def test_no_question_is_both_trained_and_judged_on(store, trained):
    audit(store, 90, question=lambda number: str(number % 45))
    retrain(store, 0, promote=True)
    assert {int(id[1:]) % 45 for id in trained[0]} == set(range(30))
    assert releases.read(store).versions[-1].evidence.questions == 15

    later = releases.Version("later", "learner", trained_until=time.time() + 1)
    releases.add(store, policy_named("later"), later)
    releases.promote(store, "later")
    with pytest.raises(InputError, match="holds 0 new audited questions"):
        retrain(store, 0, promote=True)


def test_a_candidate_that_is_less_accurate_or_dearer_is_found_out():
    rng = Random(0)
    questions = questions_from(Record(str(number), samples(rng, 0.4)) for number in range(220))
    modest = at_price("modest", 0.01)
    cheaper, dearer = compare(THRIFTY, modest, questions), compare(modest, THRIFTY, questions)
    assert (cheaper.no_worse, dearer.no_worse, compare(modest, modest, questions).no_worse) == (
        False,
        False,
        True,
    )
    assert ("it loses" in cheaper.verdict, "may spend" in cheaper.verdict) == (True, False)
    assert ("it loses" in dearer.verdict, "may spend" in dearer.verdict) == (False, True)
    few = compare(modest, modest, questions[:100])
    assert not few.no_worse and few.verdict.endswith(": at effort high a loss of 1% is not ruled out.")


def test_estimates_from_the_log_find_each_arm_s_value_or_refuse(store, tmp_path, capsys):
    with pytest.raises(InputError, match="holds no request"):
        policy_command("estimate", "--state", tmp_path)
    rng, shares = Random(1), {"auto": 0.7, "single": 0.29, "vote:samples=8": 0.01}
    worth, spend = {"auto": 0.9, "single": 0.6, "vote:samples=8": 0.9}, {"auto": 300, "single": 100}
    arms = rng.choices(list(shares), list(shares.values()), k=600) + ["auto"] * 100
    logged = [
        episode(
            str(number),
            samples=[Sample(spend.get(arm, 800) + rng.randrange(-20, 21))],
            policy="wasteful",
            draw=Draw(arm, shares if number < 600 else {"auto": 1}, CostWeights(0.01), rng.random()),
        )
        for number, arm in enumerate(arms)
    ]
    store.append(batch_of(*logged))
    for each in logged[::2]:
        store.rate(Feedback(each.record.id, each.time, float(rng.random() < worth[each.draw.arm])))
    (model,) = estimates(store, "wasteful", 1000)
    assert (model.requests, model.rated) == (700, 350)
    for arm in model.arms[:2]:
        assert arm.reward.estimate.doubly_robust.low < worth[arm.arm] < arm.reward.estimate.doubly_robust.high
        assert arm.tokens.estimate.self_normalised.value == pytest.approx(spend[arm.arm], abs=4)
    assert "an estimate needs 50" in model.arms[2].reward.refusal
    policy_command("estimate", "--state", tmp_path)
    assert re.search(r"vote:samples=8 +86% +reward +0\.\d+ +refused", capsys.readouterr().out)


def test_a_retrained_candidate_keeps_the_serving_version_s_cascades(store, trained):
    cascade = replace(WASTEFUL, version="cascade", cascades={"tickets": Trust()})
    releases.promote(store, add_version(store, cascade))
    audit(store, 30)
    retrain(store, 0, promote=False)
    assert releases.load(store, "trained-1").cascades == cascade.cascades


def test_the_command_shows_learned_against_frozen(wire, serve, tmp_path, capsys):
    served = serve(wire.url, state=tmp_path)
    for _ in range(3):
        rate(served, served.chat(thinkrate={"task": "crates"}).id, reward=1)
    settle(store_of(served), 3)
    policy_command("learned", "--state", tmp_path)
    assert re.search(
        r"test-model +local +crates +3 +0 +\+0% +\+0\.0 +\+0\.0 ± 0\.0 +auto", capsys.readouterr().out
    )
