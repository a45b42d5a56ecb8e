import json
from collections import Counter
from pathlib import Path
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.traffic import POLICY
from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Record, Sample
from thinkrate.policies.auto.recorded_arms import RecordedArm
from thinkrate.policies.bandit import state as evidence
from thinkrate.policies.bandit.arms import DEFAULT_ARMS, Arm, arms_from
from thinkrate.policies.bandit.recorded import Favoured
from thinkrate.policies.bandit.selection import EXPLORE, EXPLORE_COST, Bandit, Draw
from thinkrate.policies.cost_weights import CostWeights
from thinkrate.router.learning.bandit.rewards import ServedRequest, feedback_update, request_update

ARMS = arms_from([*DEFAULT_ARMS, "single", "vote:samples=8"])
WEIGHTS = CostWeights(0.01)


class Reflect:
    """Stands for a strategy that needs more than plain samples."""


def served(arm, count, reward=None, tokens=2, weights=WEIGHTS, typical=1000):
    """The update of `count` like requests, whose first sample was cancelled."""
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


def shares(state, model="m", weights=WEIGHTS, arms=ARMS, samples=None, explore=EXPLORE):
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


def test_rewards_overrule_the_prior_for_their_own_key_and_task_alone():
    task = evidence.context_of("org/a|b", "ann", "dates")
    state = state_of(VOTE_WINS, model=task)
    assert favourite(state, task) == "vote:samples=8"
    for other in (("org/a", "ann", "dates"), ("org/a|b", "bob", "dates"), ("org/a|b", "ann", "sums")):
        assert shares(state, evidence.context_of(*other)) == {"auto": 1.0}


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
    assert bandit.choose("m", 0.1, WEIGHTS, Random(0), barred=barred).shares == {"auto": 1.0}


def test_exploring_an_arm_that_is_sure_to_lose_costs_next_to_nothing():
    state = state_of([served("auto", 20_000, 0.9), served("single", 20_000, 0.7, tokens=1)])
    assert 0 < shares(state, arms=arms_from(["single"]))["single"] * 0.2 < 2 * EXPLORE_COST


def test_a_recorded_arm_runs_where_recordings_favour_it_until_feedback_disagrees():
    arm = RecordedArm(name="reflect", options={}, tokens=2, leads=None, error=0)
    recorded = Favoured(arm, 0.05)

    def share(*updates):
        draw = Bandit(POLICY, ARMS, state_of(updates)).choose_recorded("m", 0.1, WEIGHTS, Random(0), recorded)
        return draw.shares[recorded.name]

    assert share() == 1
    assert share(served(recorded.name, 2000, 0.6), served("auto", 2000, 0.95)) > 0.9
    assert share(served(recorded.name, 2000, 0.6), served(recorded.rival, 200, 0.8)) < 0.1


def test_draws_follow_the_logged_probabilities():
    bandit, rng = Bandit(POLICY, ARMS, state_of([served("auto", 100, 0.8)])), Random(0)
    draws = [bandit.choose("m", 0.1, WEIGHTS, rng) for _ in range(20_000)]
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
    assert Bandit(POLICY, ARMS, state).report("m", WEIGHTS) != before.report("m", WEIGHTS)
    state.subtract(added)
    after, expected = (bandit.report("m", WEIGHTS).arms for bandit in (Bandit(POLICY, ARMS, state), before))
    assert [arm.utility for arm in after] == pytest.approx([arm.utility for arm in expected])


def test_an_epoch_waits_for_rare_feedback():
    def next_epoch(*updates):
        return evidence.epoch(evidence.histories(state_of(updates))["m"])

    assert next_epoch(served("auto", 100, 1.0)) == 0
    assert next_epoch(served("auto", 2000), served("auto", 5, 1.0)) == 0
    assert next_epoch(served("auto", 2000), served("auto", 200, 1.0)) == 1
    assert next_epoch(served("auto", evidence.LONGEST_EPOCH)) == 1


def test_old_epochs_expire_and_stop_counting():
    quiet = [[served("auto", 500, 0.6)]] * evidence.EPOCHS
    state = state_of(VOTE_WINS, *quiet) + state_of(VOTE_WINS, model="idle")
    assert set(evidence.expired(state)) == set(state_of(VOTE_WINS))
    assert (favourite(state), favourite(state, "idle")) == ("auto", "vote:samples=8")


def test_one_key_s_many_tasks_are_bounded_and_evict_no_other_key_s():
    state = state_of([served("auto", 1, 1.0)], model=evidence.context_of("m", "bob", "rare"))
    for number in range(evidence.CONTEXTS + 1):
        state.update(
            state_of([served("auto", number + 5, 1.0)], model=evidence.context_of("m", "ann", str(number)))
        )
    for key in evidence.expired(state):
        del state[key]
    kept = [evidence.context_parts(context)[1:] for context in Bandit(POLICY, ARMS, state).contexts]
    assert (kept[0], kept[-1]) == (("ann", str(evidence.CONTEXTS)), ("bob", "rare"))
    assert len(kept) == evidence.CONTEXTS // 2 + 1


@pytest.mark.parametrize("number", [1, 2])
def test_the_stored_formats_open_and_a_newer_one_is_refused_by_name(number):
    state = json.loads((Path(__file__).parents[1] / "formats" / f"bandit-{number}.json").read_text())
    report = Bandit(POLICY, ARMS, state).report(evidence.context_of("m", "local", "crates"), WEIGHTS)
    assert (report.requests, report.rewards) == (40_000, 40_000)
    assert max(report.arms, key=lambda arm: arm.share).arm == "vote:samples=8"
    assert report.learned.utility > 0.2
    with pytest.raises(InputError, match="format '3'"):
        Bandit(POLICY, ARMS, {"3" + key[1:]: value for key, value in state.items()})
