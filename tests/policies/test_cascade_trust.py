"""How a task earns trust in its cheap tiers, and loses it. The drills run here on a simulated clock."""

from random import Random
from statistics import fmean

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from tests.support.cascades import (
    FLAT,
    PAIR,
    TIERS,
    Asked,
    Models,
    Reply,
    Service,
    fixed,
    labelled,
    recorded,
    shipped,
    trusting,
)
from thinkrate.estimators.records import Tier
from thinkrate.estimators.tiers.rows import Row, RowCall, packed
from thinkrate.policies.cascade import audits, evidence
from thinkrate.policies.cascade.migration import OldTrust, upgraded
from thinkrate.policies.cascade.news import Concluded, Reset
from thinkrate.policies.cascade.summary import summarise
from thinkrate.router.offline.training.cascade import fit_cascades
from thinkrate.router.replay.datasets import questions_from
from thinkrate.router.tasks import stored

GOOD, POOR = (4.5, 5, 5.5), (-1, 0, 4)
REFERENCE_COST = TIERS[-1].cost(50, 100)
KINDS = ["billing", "shipping", "account", "product"]


def serve(service, models, count, **options):
    return [service.serve(models.ask(), **options) for _ in range(count)]


def cost(served):
    return fmean(each.cost for each in served) / REFERENCE_COST


def from_reference(served):
    return fmean(each.tier == len(each.episode.context.tiers) - 1 for each in served)


def wrong(served):
    return sum(not each.reply.right for each in served)


def changes(service):
    return [(event.change, event.tiers) for event in service.events]


class Tickets:
    def __init__(self, wrong=0.0, seed=0, **more):
        self.wrong, self.random, self.more = wrong, Random(seed), more

    def ask(self):
        right, other = self.random.sample(KINDS, 2)
        return labelled(other if self.random.random() < self.wrong else right, right, **self.more)


class Flags:
    def __init__(self, rate, recall, seed=0):
        self.rate, self.recall, self.random = rate, recall, Random(seed)

    def ask(self):
        if self.random.random() >= self.rate:
            return labelled("ok", "ok")
        return labelled("threat" if self.random.random() < self.recall else "ok", "threat")


def trusted_service(**options):
    service = Service(PAIR, **options)
    serve(service, Tickets(), 300)
    assert changes(service) == [("trusted", ["tiny"])]
    return service


@pytest.mark.parametrize(
    "tiers",
    [TIERS, (Tier("a", "a", {}, 1, 4), Tier("b", "b", {}, 2, 7), TIERS[2]), [Tier(n, n) for n in "abc"]],
    ids=["cheap", "dear", "unpriced"],
)
@pytest.mark.parametrize("greedy", [True, False])
def test_with_no_evidence_the_reference_serves_for_at_most_a_quarter_more(tiers, greedy):
    served = []
    for seed in range(12):
        served += serve(Service(tiers, seed, greedy=greedy), Models(POOR, seed, draws=2), 39)
    assert from_reference(served) == 1
    assert 1 < fmean(each.cost for each in served) / tiers[-1].cost(50, 100) < 1.27


@pytest.mark.parametrize("trusted", [True, False], ids=["trust", "no trust"])
def test_another_replicas_review_of_fewer_rows_changes_nothing(trusted):
    cheap, dear = trusted_service(), Service(PAIR)
    serve(dear, Tickets(wrong=0.5), 300)
    service, other = (cheap, dear) if trusted else (dear, cheap)
    own, told = service.task.state.trust.latest, changes(service)
    ((origin, last),) = own.reviews.items()
    earlier = replace(other.task.state.trust.latest.reviews[origin], changes=last.changes - 1)
    service.task.learn(
        Concluded(time=0, key=own.lineup.key, origin=origin, reviewed=earlier, before=None, withdrawals=0)
    )
    assert (service.summary().trusted, changes(service)) == (trusted, told)


@pytest.mark.parametrize(
    ("judged", "trusted", "rows"), [(True, False, 40), (True, True, 200), (False, False, 200)]
)
def test_a_judged_task_that_waits_for_trust_is_reviewed_after_fewer_new_rows(judged, trusted, rows):
    own = trusted_service().task.state.trust.latest
    ((origin, last),) = own.reviews.items()
    standing = replace(last.standing, judged=judged, rows=2000)
    for kind in () if trusted else standing.options["medium"].choice.kinds:
        standing = standing.without(kind)
    own.reviews[origin], own.changes = replace(last, standing=standing), last.changes + rows - 1
    assert not own.due(origin, None)
    own.changes += 1
    assert own.due(origin, None)


def test_traffic_moves_down_to_tiers_that_match_and_keeps_its_accuracy():
    service, models = Service(), Models(GOOD)
    serve(service, models, 1200)
    asked = [models.ask() for _ in range(2000)]
    served = [service.serve(each) for each in asked]
    assert cost(served) < 0.3
    assert fmean(s.reply.right - a.replies[-1][0].right for s, a in zip(served, asked, strict=True)) > -0.018
    assert cost(served) == pytest.approx(service.summary().cost.value + 0.04, abs=0.05)


def test_tiers_that_always_agree_are_soon_trusted_and_then_only_watched():
    served = serve(Service(PAIR), Models((20, 20)), 700)
    assert from_reference(served[170:]) == 0
    assert 5 < sum(each.audited for each in served[200:]) < 15


def test_poor_tiers_are_given_up_and_then_cost_next_to_nothing():
    service, models = Service(), Models((-4, -3, 4), shared=0.9)
    serve(service, models, 1500)
    assert from_reference(served := serve(service, models, 1000)) == 1
    assert 1 < cost(served) < 1.01
    assert service.summary().idle == ["tiny", "small"]


def test_the_allowance_of_repeated_questions_goes_to_the_new_ones():
    dear = (replace(TIERS[2], name="dear", model="dear"), TIERS[2])
    service, models = Service(dear), Models((9, 9))
    repeated = models.ask()
    while not service.serve(repeated).audited:
        pass
    served = [service.serve(models.ask() if turn % 3 == 0 else repeated) for turn in range(150)]
    assert 1.15 < cost(served) < 1.27


def test_a_question_that_is_asked_again_is_not_fresh_evidence():
    service, models = Service(), Models((9, 9, 9))
    few = [models.ask() for _ in range(45)]
    served = [service.serve(each) for each in few * 20]
    assert (from_reference(served), len(service.task.state.trust.latest.rows)) == (1, 45)
    assert sum(each.audited for each in served) < 55


def test_two_copies_of_one_model_are_not_trusted_for_agreeing():
    service, models = Service(), Models((3.5, 5))
    for asked in (models.ask() for _ in range(1000)):
        service.serve(Asked(asked.key, [asked.replies[0], *asked.replies]))
    assert (service.summary().trusted, service.summary().basis) == (False, "agreement with the reference")


def test_a_tier_that_misses_a_rare_answer_is_not_trusted():
    served = serve(service := Service(PAIR), Flags(0.01, 0.3), 4000)
    assert (wrong(served), cost(served) < 1.05) == (0, True)
    assert "rare answers" in service.summary().obstacle


def test_one_that_misses_none_is():
    served = serve(Service(PAIR), Flags(0.02, 1), 3000)
    assert cost(served[2000:]) < 0.1


def test_one_answer_so_far_shows_nothing_until_a_thousand_requests_have_had_no_other():
    served = serve(Service(PAIR), Flags(0, 1), 1100)
    assert (from_reference(served[:1000]), from_reference(served[1001:])) == (1, 0)


def test_nor_does_an_answer_that_the_schema_lists_and_that_has_not_come_up():
    schema = {"type": "object", "properties": {"label": {"enum": [*KINDS, "fraud"]}}}
    fields = {"response_format": {"type": "json_schema", "json_schema": {"name": "result", "schema": schema}}}
    service, tickets = Service(PAIR), Tickets()
    served = []
    for asked in (tickets.ask() for _ in range(1100)):
        for (reply,) in asked.replies:
            reply.label = f'{{"label": "{reply.label}"}}'
        served.append(service.serve(asked, fields=fields))
    assert (from_reference(served[:1000]), from_reference(served[1050:])) == (1, 0)


def test_a_common_answer_that_is_shown_to_lose_goes_to_the_reference():
    """A fifth of one answer in twelve is under 2 points in all, and the tier then always gives `other`."""
    service, random = Service(PAIR), Random(0)

    def ask():
        right = random.choices(["urgent", "other", *KINDS], [1, 1, 2.5, 2.5, 2.5, 2.5])[0]
        return labelled("other" if right == "urgent" and random.random() < 0.25 else right, right)

    served = [service.serve(ask()) for _ in range(3000)][1500:]
    assert (wrong(served), from_reference(served) < 0.3) == (0, True)


@pytest.mark.parametrize("limit", [{}, {"deadline": 60}, {"budget": 5000}])
def test_a_tier_that_goes_bad_is_withdrawn_whatever_the_requests_limits(limit):
    service = trusted_service()
    assert from_reference(serve(service, Tickets(0.5), 600, **limit)[400:]) == 1
    assert changes(service) == [("trusted", ["tiny"]), ("withdrawn", ["tiny"])]


def test_it_stays_out_when_a_policy_that_trusts_it_is_promoted():
    service = Service(PAIR, policy=trusting(Models((20, 20)), PAIR))
    serve(service, Tickets(0.5), 500)
    service.planner.policy = trusting(Models((21, 21)), PAIR)
    assert from_reference(serve(service, Tickets(0.5), 300)) == 1


@pytest.mark.parametrize(("recorded", "audited"), [(600, 80), (2500, 80), (600, 30)])
def test_a_rollback_does_not_bring_back_trust_that_a_review_took_away(recorded, audited):
    """No alarm has gone off, and the earlier version's recording would outweigh the task's own rows."""
    earlier, later = (trusting(Models((20, 20)), PAIR, count) for count in (recorded, 200))
    service, random = Service(PAIR, policy=earlier), Random(0)
    assert from_reference(serve(service, Tickets(), 50)) == 0
    service.planner.policy = later
    serve(service, Tickets(), 50)
    evidence = service.task.state.trust.latest
    (kind,) = evidence.ages
    for question in range(audited):
        differs = question < 20
        cheap, other = (RowCall(100, 50, labels=(random.getrandbits(30),)) for _ in range(2))
        calls = [cheap, other if differs else cheap]
        evidence.add(Row(question, "ab" if differs else "aa", calls, packed(FLAT), kind))
    serve(service, Tickets(), 1)
    assert (changes(service)[-1], evidence.withdrawals) == (("withdrawn", ["tiny"]), 0)
    service.planner.policy = earlier
    assert from_reference(serve(service, Tickets(), 20)) == 1


def test_one_that_comes_right_earns_its_trust_again():
    service = trusted_service()
    serve(service, Tickets(0.5), 400)
    service.task.learn(Reset(0))
    assert from_reference(serve(service, Tickets(), 400)[300:]) == 0
    assert [change for change, _ in changes(service)] == ["trusted", "withdrawn", "reset", "trusted"]


SYSTEM = [{"role": "system", "content": "Sort this message from a customer."}]
PICTURE = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}]}
NEW_KINDS = {
    "images": {"before": [*SYSTEM, PICTURE]},
    "template": {"before": [{"role": "system", "content": "Say which team is liable for this."}]},
    "script": {"before": SYSTEM, "prompt": "Где мой заказ, который я жду уже вторую неделю?"},
    "length": {"before": SYSTEM, "prompt": "Where is my order? " * 1000},
}


@pytest.mark.parametrize("kind", NEW_KINDS)
@pytest.mark.parametrize("errors", [0, 0.4])
def test_a_new_kind_of_input_must_earn_its_own_trust_and_unseats_no_other(kind, errors):
    service, old, new = Service(PAIR), Tickets(before=SYSTEM), Tickets(errors, **NEW_KINDS[kind])
    serve(service, old, 300)
    olds, news = zip(*((service.serve(old.ask()), service.serve(new.ask())) for _ in range(500)), strict=True)
    assert (from_reference(olds), from_reference(news[:100]), wrong(news)) == (0, 1, 0)
    assert from_reference(news[-50:]) == bool(errors)


def test_a_kind_of_input_that_goes_bad_is_withdrawn_alone():
    service, good, turning = Service(PAIR), Tickets(before=SYSTEM), Tickets(**NEW_KINDS["script"])

    def mixed(count):
        return [service.serve((turning if number % 4 == 0 else good).ask()) for number in range(count)]

    assert from_reference(mixed(500)[-100:]) == 0
    turning.wrong = 0.6
    served = mixed(2000)[-400:]
    assert (from_reference(served[::4]), from_reference(served[1::4])) == (1, 0)
    assert [event.kind for event in service.events if event.incident] == [
        next(kind for kind in service.task.state.trust.latest.distrusted if "cyrillic" in kind)
    ]


@pytest.mark.parametrize(("slips", "trusted"), [(0, True), (0.015, False)])
def test_the_margin_is_for_the_whole_conversation(slips, trusted):
    """One wrong step in 67 is well within the margin for a request, and spoils one conversation in 12."""
    service, tickets, served = Service(PAIR), Tickets(slips), []
    for conversation in range(250):
        turns = [{"role": "user", "content": f"{conversation} Help me."}]
        for _ in range(6):
            turns = [*turns, {"role": "assistant", "content": "Go on."}]
            served.append(service.serve(replace(tickets.ask(), before=turns)))
    assert from_reference(served[-120:]) == (not trusted)


@pytest.mark.parametrize("cached", [0, 4900])
def test_a_cheap_tier_serves_an_agent_only_if_it_is_cheaper_after_the_cache(cached):
    """The reference's long prompts are cached, at a tenth of their price."""
    tiers = [Tier("small", "small", {}, 1, 5, 0.1), Tier("large", "large", {}, 3, 15, 0.3)]
    service, tickets, served = Service(tiers), Tickets(), []
    for number in range(900):
        asked = tickets.ask()
        for (reply,), own in zip(asked.replies, (cached, 4900), strict=True):
            reply.prompt_tokens, reply.cached_tokens = 5000, own
        served.append(service.serve(asked, session=str(number // 4)))
    assert from_reference(served[-50:]) == (not cached)


def test_a_named_session_is_a_conversation_though_its_requests_repeat_nothing():
    service, tickets = Service(PAIR), Tickets()
    served = [service.serve(tickets.ask(), session=str(number // 4)) for number in range(800)]
    assert (from_reference(served[:500]), from_reference(served[-50:])) == (1, 0)


def test_worked_examples_make_no_conversation():
    examples = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "account"}] * 3
    assert from_reference(serve(Service(PAIR), Tickets(before=examples), 250)[200:]) == 0


def test_labels_that_show_lost_recall_withdraw_trust():
    service, flags = Service(PAIR, feedback=1), Flags(0.02, 1)
    assert from_reference(serve(service, flags, 2500)[-200:]) == 0
    flags.recall = 0.4
    assert from_reference(serve(service, flags, 1200, audit=False)[-200:]) == 1
    assert "Feedback" in service.events[-1].cause


def test_ratings_that_fall_withdraw_it_with_no_audit():
    service = trusted_service(feedback=0.5)
    assert from_reference(serve(service, Tickets(0.5), 300, audit=False)[200:]) == 1


def test_steady_traffic_keeps_its_trust_in_bounded_space(monkeypatch):
    monkeypatch.setattr(audits, "audit_rate", lambda *_, **__: 0.8)
    monkeypatch.setattr(evidence, "MAX_ROWS", 1000)
    models = Models(GOOD)
    service = Service(policy=trusting(models), feedback=0.2)
    serve(service, models, 2000)
    assert (service.summary().trusted, service.summary().questions) == (True, 1000)
    assert not any(event.incident for event in service.events)
    assert len(msgspec.json.encode(service.task.state)) < 350_000


def test_evidence_is_of_its_models_and_outlives_a_change_of_price():
    policy = trusting(models := Models(GOOD))
    cheaper = [replace(tier, name=tier.name.upper(), prompt_price=tier.prompt_price / 2) for tier in TIERS]
    assert from_reference(serve(Service(cheaper, policy=policy), models, 50)) < 0.3
    other = [replace(TIERS[0], fields={"reasoning_effort": "low"}), *TIERS[1:]]
    assert from_reference(serve(Service(other, policy=policy), models, 30)) == 1


def test_replicas_with_different_tiers_each_keep_their_evidence():
    service = trusted_service()
    service.planner.cascades.tiers = {"main": (TIERS[1], TIERS[2])}
    assert from_reference(serve(service, Tickets(), 50)) == 1
    service.planner.cascades.tiers = {"main": PAIR}
    assert from_reference(serve(service, Tickets(), 50)) == 0


def test_a_tier_that_is_always_barred_does_not_keep_the_others_from_earning_trust():
    served = serve(Service(), Models((0, 9, 9)), 600, barred=[0])
    assert not any(0 in each.tiers for each in served)
    assert from_reference(served[-100:]) < 0.2


def test_a_stored_task_goes_on_as_the_original_does():
    service, copy, models = Service(feedback=0.3), Service(feedback=0.3), Models(GOOD)
    for asked in (models.ask() for _ in range(300)):
        service.serve(asked)
        copy.serve(asked)
    copy.task.state = stored.decode(msgspec.json.encode(copy.task.state))
    for asked in (models.ask() for _ in range(300)):
        ours, theirs = copy.serve(asked), service.serve(asked)
        assert (ours.tiers, ours.audited) == (theirs.tiers, theirs.audited)
    assert copy.summary().cost == service.summary().cost


@pytest.mark.parametrize("errors", [0, 0.3])
def test_what_the_release_trusted_passes_the_guard_before_it_serves(errors):
    rows = [[number, "aa", [100, 100], [50, 50], [0.0] * 8] for number in range(1500)]
    old = msgspec.convert(
        {"tiers": msgspec.to_builtins(PAIR), "evidence": [{"slots": [0, 1], "rows": rows}]}, OldTrust
    )
    policy = replace(shipped(), version="old", cascades={"task": upgraded(old)})
    served = serve(Service(PAIR, policy=policy), Tickets(errors), 500)
    assert (from_reference(served[:70]), from_reference(served[300:])) == (1, bool(errors))


def test_efforts_trade_accuracy_for_cost():
    models = Models((1.5, 2.7, 3), shared=0.2)
    service, asked = (
        Service(policy=trusting(models, labels=True, count=1500)),
        [models.ask() for _ in range(2000)],
    )
    results = []
    for effort in ("low", "medium", "high"):
        served = [service.serve(each, effort=effort, audit=False) for each in asked]
        results.append((cost(served), fmean(each.reply.right for each in served)))
    assert results == sorted(results)
    assert results[0][0] < results[2][0] / 2
    assert results[0][1] < results[2][1] > fmean(each.replies[-1][0].right for each in asked) - 0.005


def test_labels_show_what_agreement_cannot():
    """Two tiers often differ, and are as accurate as each other."""
    models = Models((3, 3), spread=1.5)
    without, with_labels = (trusting(models, PAIR, 1500, labels).cascades["task"] for labels in (False, True))
    assert (summarise(without).cost.value > 0.8, summarise(with_labels).route) == (True, "tiny")


def outspoken(random, spoilt=0.0):
    """Equally accurate tiers, which differ on a third of questions and in many ways, as efforts do."""
    asked = fixed(
        *random.choices([(0, 0, 0), (1, 0, 0), (1, 2, 3), (0, 0, 1), (0, 1, 0)], [10, 2, 2, 1, 1])[0]
    )
    for [reply] in asked.replies:
        reply.abstains = not reply.right and random.random() < 0.3
    if random.random() < spoilt:
        asked.replies[1][0] = Reply(9, False)
    return asked


@pytest.mark.parametrize(("spoilt", "trusted"), [(0, True), (0.2, False)])
def test_labels_go_on_vouching_for_the_differences_that_they_saw_and_for_no_more(spoilt, trusted):
    kept = []
    for seed in range(10):
        random = Random(seed)
        records = recorded([outspoken(random) for _ in range(600)], labels=True)
        [trained] = fit_cascades(questions_from(records))["task"].evidence.values()
        later = recorded([outspoken(random, spoilt) for _ in range(1200)])
        [live] = fit_cascades(questions_from(later))["task"].evidence.values()
        review = replace(live.review("1", trained), before=trained.standing(evidence.LIVE, None))
        if (before := review.before.options["medium"].choice) is not None and before.cost.value < 0.2:
            after = review.run().options["medium"].choice
            kept.append(after is not None and after.cost.value < 0.2)
    assert len(kept) >= 5 and kept.count(not trusted) <= 1


def test_feedback_corrects_the_estimate_of_shared_mistakes():
    """Whenever the cheap tiers outvote the reference they are wrong, which agreement alone cannot tell."""
    kinds = (
        [(0, 0, 0)] * 80 + [(1, 1, 0)] * 5 + [(1, 0, 0), (0, 1, 0)] * 6 + [(1, 2, 0), (0, 0, 0), (2, 1, 0)]
    )
    service = Service(feedback=1)
    served = [service.serve(fixed(*kinds[number * 37 % 100])) for number in range(800)]
    assert (from_reference(served[-200:]), service.summary().basis) == (1, "labels")


@pytest.mark.parametrize(("labels", "basis"), [(True, "labels"), (False, "agreement")])
def test_confidence_is_calibrated(labels, basis):
    models = Models((1.5, 2.3, 3), shared=0.5)
    service = Service(policy=trusting(models, labels=labels, count=1500))
    served = [each for each in serve(service, models, 2500, audit=False) if each.tier < 2]
    stated = np.array([each.episode.outcome.confidence.value for each in served])
    assert {each.episode.outcome.confidence.basis for each in served} == {basis}
    assert abs(stated.mean() - fmean(each.reply.right for each in served)) < 0.04
