"""Training on recordings of a cascade."""

import pytest
from msgspec.structs import replace

from tests.support.cascades import TIERS, Models
from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Record, Sample
from thinkrate.policies.cascade.summary import summarise
from thinkrate.router.offline.training.cascade import describe, fit_cascades
from thinkrate.router.replay.datasets import questions_from


def records(abilities, count, task, *, labels=False, draws=1):
    models = Models(abilities, draws=draws)
    return [
        Record(
            f"{task}-{number}",
            [
                Sample(
                    reply.tokens,
                    f"{number}00{reply.group}",
                    tier=tier.name,
                    prompt_tokens=reply.prompt_tokens,
                )
                for tier, own in zip(TIERS, models.ask().replies, strict=True)
                for reply in own
            ],
            prompt=f"What is the value of {task} number {number}?",
            answer=f"{number}000" if labels else None,
            model="main",
            tiers=list(TIERS),
            task=task,
        )
        for number in range(count)
    ]


@pytest.mark.parametrize("labels", [False, True])
def test_each_task_gets_the_trust_that_its_recordings_earn(labels):
    tasks = [((9, 9, 9), 300, "easy"), ((-4, -3, 4), 300, "hard"), ((9, 9, 9), 10, "rare")]
    trusts = fit_cascades(questions_from(r for task in tasks for r in records(*task, labels=labels)))
    summaries = {task: summarise(trust) for task, trust in trusts.items()}
    assert {task: own.trusted for task, own in summaries.items()} == {
        "easy": True,
        "hard": False,
        "rare": False,
    }
    assert (summaries["easy"].basis == "labels") is labels
    text = "\n".join(describe(trusts))
    assert "Task easy: 300 questions" in text
    assert "Too few to fit a route" in text


def test_a_question_recorded_twice_counts_once():
    own = records((9, 9, 9), 50, "easy")
    again = [replace(record, id=f"again-{record.id}") for record in own]
    assert summarise(fit_cascades(questions_from(own + again))["easy"]).questions == 50


def test_the_cheapest_tier_is_sampled_again_only_where_the_recording_has_the_samples():
    for draws, slots in ((1, [0, 1, 2]), (3, [0, 0, 1, 2])):
        trust = fit_cascades(questions_from(records((3, 4, 5), 50, "task", draws=draws)))["task"]
        assert [evidence.lineup.slots for evidence in trust.evidence.values()] == [slots]


def test_recordings_of_the_reference_alone_are_refused():
    alone = [replace(record, samples=record.samples[-1:]) for record in records((3, 4, 5), 50, "task")]
    with pytest.raises(InputError, match="cheaper tier"):
        fit_cascades(questions_from(alone))
