from random import Random

import pytest
from msgspec import Struct
from msgspec.structs import replace
from pytest import approx

from thinkrate.estimators.errors import InputError
from thinkrate.estimators.records import Record, Sample, Tier
from thinkrate.policies.calls import Spec
from thinkrate.policies.episode import Outcome, finish
from thinkrate.policies.strategies.first_finish import FirstFinish
from thinkrate.policies.strategies.race import Race
from thinkrate.policies.strategies.single import Single
from thinkrate.policies.strategies.vote import Vote
from thinkrate.router.replay import identity
from thinkrate.router.replay.bench import ACCURACY, COST, TOKENS, Bench
from thinkrate.router.replay.datasets import fingerprints, folds, permutations, questions_from
from thinkrate.router.replay.driver import Permutation, replay

THINGS = ("apples", "coins", "books", "stamps", "marbles")
PROBLEMS = [
    f"A box has {n} {THINGS[n % 5]} and {n + 3} are added. How many are in box {n}?" for n in range(30)
]


def records(prompts, model="m", answers="1123", **fields):
    samples = [Sample(10 + n, answer) for n, answer in enumerate(answers)]
    return [Record(f"{model}{n}", samples, prompt, model=model, **fields) for n, prompt in enumerate(prompts)]


@pytest.mark.parametrize(
    "form",
    [
        "{}\nPut the final answer in a box.",
        "Solve this: {}",
        "Think well, and tell me {} thank you",
        "次の問題を解いてください。{}",
    ],
)
def test_prompts_that_differ_by_an_instruction_stay_in_one_fold(form):
    questions = questions_from(records(PROBLEMS, "a") + records(map(form.format, PROBLEMS), "b"))
    assert len({question.key for question in questions}) == len(PROBLEMS)
    for kept, held in folds(questions, 5):
        assert not {q.record.id[1:] for q in kept} & {q.record.id[1:] for q in held}


def test_twins_are_found_within_one_file():
    prompts = [f"{how} {problem}" for how in ("Be brief.", "Show your work.") for problem in PROBLEMS]
    assert len({question.key for question in questions_from(records(prompts))}) == len(PROBLEMS)


def test_training_questions_are_known_again_from_a_bounded_sample(monkeypatch):
    monkeypatch.setattr(identity, "KEPT_FINGERPRINTS", 100)
    prompts = [f"What is {n} squared?" for n in range(800)]
    seen = fingerprints(questions_from(records(prompts[:400])))

    def share(some):
        return identity.share_seen((q.fingerprint for q in questions_from(records(some, "other"))), seen)

    assert len(seen) == 100
    assert (share(prompts[:50]), share(prompts[400:]), share(prompts)) == (1, 0, approx(0.5, abs=0.1))


def test_labels_that_match_no_sample_are_named(caplog):
    questions_from(records(PROBLEMS, answer="1"))
    assert not caplog.text
    questions_from(records(PROBLEMS, answer="easy"))
    assert "In 30 of the 30 labelled" in caplog.text and "the label 'easy', and the answer '1'" in caplog.text


def test_a_sample_never_votes_on_its_own_grade():
    bench = Bench(questions_from(records(["?"], answers="1234")), 4)
    assert bench.play(Vote(samples=4))[..., ACCURACY].max() == 0
    bench = Bench(questions_from(records(["?"], answers="1123")), 16)
    assert set(bench.play(Single())[0, :, ACCURACY]) == {0, 1 / 3}


def test_a_vote_of_guesses_gains_nothing_against_held_out_samples():
    rng = Random(0)
    guesses = [Record(str(n), [Sample(9, rng.choice("ABCD")) for _ in range(16)]) for n in range(300)]
    questions = questions_from(guesses)
    bench = Bench(questions, 4, orders=permutations(questions, 4, hold_out=True))
    vote = bench.play(Vote(samples=16, wait=True))
    assert vote[..., TOKENS].max() == 8 * 9
    assert vote[..., ACCURACY].mean() == approx(0.25, abs=0.04)
    assert vote[..., ACCURACY].mean() == approx(bench.race(9, 8, 0, wait=True)[..., ACCURACY].mean())


def test_a_fold_reports_tokens_in_the_unit_of_the_whole_set():
    questions = questions_from([Record(str(n), [Sample(10 * 3**n, "1")] * 4) for n in range(6)])
    benches = [Bench(held, 1) for _, held in folds(questions, 3)]
    assert sum(b.relative(b.race(5, 4, 0, wait=True))[:, TOKENS].mean() for b in benches) / 3 == approx(4)


TIERS = [Tier("small", "s", {}, 1.0, 2.0), Tier("large", "l", {}, 10.0, 20.0)]


def cascade(small="77", large="5", **fields):
    samples = [Sample(100, answer, tier="small", prompt_tokens=50) for answer in small]
    samples += [Sample(300, answer, tier="large", prompt_tokens=40) for answer in large]
    return questions_from([Record("q", samples, "?", tiers=TIERS, **fields)])


class Calls(Struct):
    """Calls these tiers in turn, and returns the last."""

    tiers: list[int]

    def run(self, episode):
        for tier in self.tiers:
            yield from finish(call := episode.start(Spec(tier=tier)))
        return Outcome(call, "the last")


def test_a_call_gets_the_next_sample_of_its_tier_at_that_tier_s_prices():
    bench = Bench(cascade("78", answer="5"), 4)
    for episode in replay(Calls([0, 1, 0]), bench.permutations):
        first, large, second = (call.answer for call in episode.ledger.calls)
        assert ({first, second}, large, episode.cost) == ({"7", "8"}, "5", approx(6900e-6))
    assert bench.play(Calls([0, 0, -1]))[0, 0, [ACCURACY, TOKENS, COST]] == approx([1, 500, 6900e-6])
    assert bench.tier(0)[0, 0, [ACCURACY, COST]] == approx([0, 250e-6])
    assert bench.race(1, 1, 0) == approx(bench.tier(1))


@pytest.mark.parametrize(
    ("fields", "end", "tokens"), [({}, "failed", 300), ({"temperature": 0}, "finished", 600)]
)
def test_past_a_tier_s_last_sample_only_a_greedy_request_gets_a_copy(fields, end, tokens):
    [episode] = replay(Calls([1, -1]), permutations(cascade(request=fields), 1))
    assert (episode.ledger.calls[1].state, episode.ledger.spent) == (end, tokens)


def test_a_cascade_with_no_label_is_graded_by_its_reference():
    bench = Bench(cascade("75"), 16)
    assert bench.tier(1)[..., ACCURACY].min() == 1
    assert set(bench.tier(0)[0, :, ACCURACY]) == {0, 1}


def test_a_tier_with_no_sample_is_barred_and_an_unknown_one_is_named():
    assert cascade(small="")[0].context.barred == {0}
    with pytest.raises(InputError, match="no sample of its last tier, 'large'"):
        cascade(large="")
    with pytest.raises(InputError, match="the tier 'huge', and its tiers are small, large"):
        questions_from([Record("q", [Sample(1, tier="huge")], tiers=TIERS)])


def test_where_cancelling_saves_nothing_a_cancelled_sample_is_billed_in_full():
    [question] = questions_from(records(["?"], answer="1"))
    bench = Bench([replace(question, context=replace(question.context, cancel_saves=False))], 3)
    assert set(bench.play(FirstFinish(samples=4))[0, :, TOKENS]) == {10 + 11 + 12 + 13}
    assert bench.play(Race(lead=1, samples=4, spare=1)) == approx(bench.race(1, 4, 1))


def test_a_misspelt_answer_votes_only_once_an_equal_one_is_written_properly():
    samples = [Sample(1, "7", misspelt=True), Sample(2, "7", misspelt=True), Sample(3, "8"), Sample(4, "07")]

    def votes(count):
        [episode] = replay(Vote(samples=count, wait=True), [Permutation(samples, [0, 0, 1, 0], range(4))])
        return sorted(episode.tally.votes.values())

    assert [votes(count) for count in (2, 3, 4)] == [[], [1], [1, 3]]


def test_a_call_is_told_what_was_recorded_of_its_reply():
    samples = [Sample(1, "7", invalid=True, cached_tokens=9), Sample(2, "7", free_text=True)]
    [episode] = replay(Vote(samples=2, wait=True), [Permutation(samples, [0, 0], range(2))])
    facts = [(call.invalid, call.free_text, call.cached_tokens) for call in episode.ledger.calls]
    assert facts == [(True, False, 9), (False, True, 0)]
