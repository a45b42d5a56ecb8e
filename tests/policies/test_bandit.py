import json
from collections import Counter
from pathlib import Path
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.traffic import POLICY
from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Record, Sample
from thinkrate.policies.bandit import state as evidence
from thinkrate.policies.bandit.arms import Arm, arms_from
from thinkrate.policies.bandit.selection import EXPLORE, Bandit, Draw
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.router.learning.rewards import ServedRequest, feedback_update, request_update

ARMS = arms_from()
KNOB = CostWeights(0.01)


class Reflect:
    """Stands for a strategy that needs more than plain samples."""


def served(arm, count, reward=None, tokens=2, weights=KNOB, typical=1000):
    """The lesson of `count` like requests, whose first sample was cancelled."""
    record = Record(
        "r", [Sample(typical * 2 // 3, end="cancelled"), Sample(typical, "a", start=1)], complete=False
    )
    played = ServedRequest(
        record, Draw(arm, {arm: 1.0}, weights, 0.1), "a", int(tokens * typical), typical, typical
    )
    update = request_update(played) | ({} if reward is None else feedback_update(played, reward))
    return {key: value * count for key, value in update.items()}


def state_of(*epochs, model="m"):
    state = Counter()
    for epoch, updates in enumerate(epochs):
        for update in updates:
            state.update(evidence.increments(model, epoch, update))
    return state


def shares(state, model="m", weights=KNOB, arms=ARMS, samples=None, explore=EXPLORE):
    return Bandit(POLICY, arms, state, explore).choose(model, 0.1, weights, Random(0), samples).shares


def favourite(*arguments, **options):
    found = shares(*arguments, **options)
    return max(found, key=found.get)


VOTE_WINS = [served("auto", 20_000, 0.6), served("vote:samples=8", 20_000, 0.9, tokens=7)]


@pytest.mark.parametrize(
    "state", [{}, state_of([served("auto", 50_000)]), state_of([served("auto", 1, 0.0)])]
)
def test_without_evidence_it_plays_auto(state):
    assert shares(state) == {"auto": 1.0}


def test_rewards_overrule_the_prior_for_their_own_model_alone():
    state = state_of(VOTE_WINS, model="org/a|b")
    assert favourite(state, "org/a|b") == "vote:samples=8"
    assert shares(state, "org/a") == {"auto": 1.0}


def test_the_same_evidence_is_weighed_at_the_price_of_the_moment():
    state = state_of([served("auto", 10**7, 0.8), served("vote:samples=8", 10**7, 0.85, tokens=7)])
    arms = arms_from(["vote:samples=8"])
    assert favourite(state, weights=CostWeights(0.0095), arms=arms) == "vote:samples=8"
    assert favourite(state, weights=CostWeights(0.013), arms=arms) == "auto"


def test_an_arm_that_cannot_be_replayed_is_explored_and_then_adopted():
    arms = (*ARMS, Arm("reflect", fixed=Reflect()))
    assert 0 < shares(state_of([served("auto", 500, 0.7)]), arms=arms, samples=40)["reflect"] <= EXPLORE
    state = state_of([served("auto", 5000, 0.7), served("reflect", 500, 0.85, tokens=3)])
    assert favourite(state, arms=arms) == "reflect"


def test_an_arm_gets_no_credit_for_easier_traffic():
    hard = [served("auto", 9000, 0.6), served("single", 1000, 0.55, tokens=1)]
    easy = [served("auto", 1000, 0.9), served("single", 9000, 0.85, tokens=1)]
    assert favourite(state_of(hard, easy), arms=arms_from(["single"])) == "auto"


def test_a_cap_on_samples_rules_out_arms_that_could_break_it():
    assert "vote:samples=8" not in shares(state_of(VOTE_WINS), samples=7)
    assert favourite(state_of(VOTE_WINS), samples=8) == "vote:samples=8"


def test_a_barred_arm_is_never_drawn():
    bandit = Bandit(POLICY, ARMS, state_of(VOTE_WINS))
    barred = frozenset(bandit.arms)
    assert bandit.choose("m", 0.1, KNOB, Random(0), barred=barred).shares == {"auto": 1.0}


def spend(state, arms, weights):
    report = Bandit(POLICY, arms, state).report("m", weights)
    return sum(arm.share * arm.tokens for arm in report.arms), report.arms[1].share


def test_exploring_does_not_take_the_mean_request_past_the_ceiling():
    def explored(tokens):
        state = state_of([served("auto", 5000, 0.8, tokens)])
        return spend(state, (ARMS[0], Arm("reflect", fixed=Reflect())), CostWeights(0.01, ceiling=3))

    assert explored(2.0)[1] > 0.01
    assert explored(2.99)[0] < 3.001
    assert explored(3.5)[1] == 0


def test_a_better_arm_does_not_take_it_past_the_ceiling_either():
    arms = arms_from(["vote:samples=8"])
    assert spend(state_of(VOTE_WINS), arms, KNOB)[0] > 6
    assert spend(state_of(VOTE_WINS), arms, CostWeights(0.01, ceiling=3))[0] <= 3


def test_a_rebuilt_snapshot_has_the_choices_in_use_ready(monkeypatch):
    state, weights = state_of(VOTE_WINS), CostWeights(0.0123)
    first = Bandit(POLICY, ARMS, state)
    expected = first.choose("m", 0.1, weights, Random(0), 40)
    later = first.updated(state).updated(state)
    monkeypatch.delattr("thinkrate.policies.bandit.selection.Beliefs")
    assert later.choose("m", 0.1, weights, Random(0), 40) == expected
    assert later.choose("m", 0.1, CostWeights(0.0124), Random(0), 30).shares == expected.shares


def test_draws_follow_the_logged_probabilities():
    bandit, rng = Bandit(POLICY, ARMS, state_of([served("auto", 100, 0.8)])), Random(0)
    draws = [bandit.choose("m", 0.1, KNOB, rng) for _ in range(20_000)]
    counts = Counter(draw.arm for draw in draws)
    assert len(counts) > 1
    assert {arm: count / len(draws) for arm, count in counts.items()} == pytest.approx(
        draws[0].shares, abs=0.006
    )


UPDATES = st.builds(
    served,
    st.sampled_from([arm.name for arm in ARMS] + ["retired"]),
    st.sampled_from([-3, 1, 40, 10**6]),
    st.none() | st.floats(0, 1),
    st.floats(0, 500),
)


@settings(max_examples=60)
@given(
    st.lists(st.lists(UPDATES, max_size=4), max_size=4), st.floats(0, 1), st.sampled_from([0, 1e-9, 0.01, 5])
)
def test_whatever_the_state_shares_are_probabilities_within_the_bound(epochs, explore, price):
    found = shares(state_of(*epochs), weights=CostWeights(price), explore=explore)
    assert sum(found.values()) == pytest.approx(1)
    assert min(found.values()) > 0
    assert max(found.values()) >= 1 - explore - 1e-9


def test_feedback_taken_back_leaves_no_trace():
    state = state_of([served("auto", 100, 0.8)])
    before = Bandit(POLICY, ARMS, state)
    added = before.increments("m", served("single", 300, 1.0))
    state.update(added)
    assert Bandit(POLICY, ARMS, state).report("m", KNOB) != before.report("m", KNOB)
    state.subtract(added)
    after, expected = (bandit.report("m", KNOB).arms for bandit in (Bandit(POLICY, ARMS, state), before))
    assert [arm.utility for arm in after] == pytest.approx([arm.utility for arm in expected])


def test_an_epoch_waits_for_rare_feedback():
    def next_epoch(*updates):
        return evidence.epoch(evidence.histories(state_of(updates))["m"])

    assert next_epoch(served("auto", 100, 1.0)) == 0
    assert next_epoch(served("auto", 2000), served("auto", 5, 1.0)) == 0
    assert next_epoch(served("auto", 2000), served("auto", 50, 1.0)) == 1
    assert next_epoch(served("auto", evidence.LONGEST_EPOCH)) == 1


def test_old_epochs_expire_and_stop_counting():
    quiet = [[served("auto", 500, 0.6)]] * evidence.EPOCHS
    state = state_of(VOTE_WINS, *quiet) + state_of(VOTE_WINS, model="idle")
    assert set(evidence.expired(state)) == set(state_of(VOTE_WINS))
    assert (favourite(state), favourite(state, "idle")) == ("auto", "vote:samples=8")


def test_a_change_in_traffic_is_measured_and_what_came_before_is_dropped():
    def report(*later):
        return Bandit(POLICY, ARMS, state_of(*[[served("auto", 500, 0.8)]] * 4, later)).report("m", KNOB)

    steady, changed = report(served("auto", 500, 0.8)), report(served("auto", 500, 0.8, typical=3000))
    new_arm = report(served("auto", 50, 0.8), served("vote:samples=8", 450, 0.8, tokens=7))
    assert max(steady.drift, new_arm.drift) < 1 < 5 < changed.drift
    assert changed.rewards < 600 < 2000 < steady.rewards


def test_the_stored_format_opens_and_a_newer_one_is_refused_by_name():
    state = json.loads((Path(__file__).parents[1] / "formats" / "bandit-1.json").read_text())
    report = Bandit(POLICY, ARMS, state).report("m", KNOB)
    assert (report.requests, report.rewards) == (40_000, 40_000)
    assert max(report.arms, key=lambda arm: arm.share).arm == "vote:samples=8"
    with pytest.raises(InputError, match="format '2'"):
        Bandit(POLICY, ARMS, {"2" + key[1:]: value for key, value in state.items()})


def test_a_policy_with_no_curve_still_gives_a_prior():
    bare = replace(POLICY, card=replace(POLICY.card, curve=[]))
    assert Bandit(bare, ARMS, state_of(VOTE_WINS)).choose("m", 0.1, KNOB, Random(0)).arm == "vote:samples=8"
