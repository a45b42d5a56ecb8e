import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thinkrate.estimators.comparable import THRESHOLD, comparable, probability, read_weights
from thinkrate.estimators.errors import InputError
from training import comparable as training

PROBLEM = "Eight workers pave a road in 15 days. How many days would 10 workers need?"
SOLVED = [("user", PROBLEM), ("assistant", "8 * 15 / 10 = 12. The answer is 12.")]
POEM = [("user", "Write a poem about 8 workers."), ("assistant", "Eight backs bend in the sun...")]
REPORT = "The depot shipped 410 crates in June, 12% more than in May, and 3 of its 9 vans were repaired. "
RULES = "You work for Fernhill Books. Be kind to customers. Never share account details. Keep it brief. "


def votes(*turns):
    return comparable([("user", turn) if isinstance(turn, str) else turn for turn in turns]) >= THRESHOLD


def test_everyday_prompts_take_one_sample():
    prompts = training.read_prompts("held_out/everyday")
    assert sum(not votes(prompt) for prompt in prompts) >= 0.95 * len(prompts)


def test_problems_are_comparable():
    prompts = training.read_prompts("held_out/comparable")
    assert sum(map(votes, prompts)) >= 0.9 * len(prompts)


def test_held_out_prompts_are_not_trained_on():
    def texts(*names):
        return {prompt.lower() for name in names for prompt in training.read_prompts(name)}

    assert not texts("held_out/everyday", "held_out/comparable") & texts("open", "comparable", "follow_up")


@pytest.mark.parametrize(
    "follow_up", ["and with 12 workers?", "Are you quite sure?", "what if it took 20 days?"]
)
def test_a_follow_up_is_of_the_kind_that_it_follows(follow_up):
    assert votes(*SOLVED, follow_up)
    assert votes(*SOLVED, "are you sure?", ("assistant", "Yes."), follow_up)
    assert not votes(*POEM, follow_up)


@pytest.mark.parametrize(
    "text", ["thanks!", "write a poem about it", "Explain why that is so.", "Plan my week."]
)
def test_a_new_request_after_a_problem_stands_alone(text):
    assert not votes(*SOLVED, text)


def test_a_problem_counts_after_chat_examples_or_before_a_prefill():
    assert votes(*POEM, PROBLEM)
    assert votes(*SOLVED * 5, "A crate holds 24 jars. How many jars are in 17 crates?")
    assert votes(PROBLEM, ("assistant", "Let me think."))


def test_a_tool_result_is_an_agent_turn():
    assert not votes(PROBLEM, ("assistant", ""), ("tool", "12"))


@pytest.mark.parametrize("role", ["system", "developer"])
def test_a_system_prompt_counts_only_where_it_sets_the_task(role):
    assert votes((role, RULES * 200), PROBLEM)
    assert not votes((role, RULES * 200), "hello")
    assert not votes((role, "Translate each message into Dutch."), PROBLEM)
    assert not votes((role, RULES * 200 + "Extract the quantities as JSON."), PROBLEM)


def test_a_system_prompt_that_asks_for_answers_tips_a_terse_problem_but_not_a_greeting():
    system = ("system", "Solve the problem and put the final answer in a box.")
    assert comparable([system, ("user", "gcd of 12, 18")]) > comparable([("user", "gcd of 12, 18")])
    assert not votes(system, "hello")


@pytest.mark.parametrize("copies", [1, 5000])
def test_the_instruction_decides_at_either_end_of_a_document(copies):
    document = REPORT * copies
    assert not votes(f"Summarize this report.\n\n{document}")
    assert not votes(f"{document}\n\nRewrite this for a newsletter.")
    assert not votes(f"Extract the figures as JSON.\n\n{document}")
    assert votes(f"{document}\n\nHow many vans were not repaired?")
    assert votes(f"How many vans were not repaired?\n\n{document}")


def test_a_problem_that_is_only_quoted_is_not_comparable():
    assert not votes(f"Translate into Polish: {PROBLEM}")


def test_the_middle_of_a_long_message_is_not_read():
    scores = {comparable([("user", REPORT * 9 + middle + REPORT * 9)]) for middle in ("", PROBLEM * 9999)}
    assert len(scores) == 1


@pytest.mark.parametrize(
    "turns", [[], [""], [" \n"], ["?"], [("system", "Be brief.")], [("assistant", "Hi")]]
)
def test_nothing_asked_is_not_comparable(turns):
    assert not votes(*turns)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["system", "user", "assistant", "tool", "other"]), st.text())))
def test_any_conversation_gets_a_probability(turns):
    assert 0 <= comparable(turns) <= 1


def test_format_1_opens():
    weights = read_weights((Path(__file__).parents[1] / "formats/comparable-1.json").read_bytes())
    assert probability(weights, [("user", "sum"), ("user", "again")]) > 0.99
    assert probability(weights, [("system", "translate this"), ("user", "sum")]) < 0.01


def test_a_newer_format_is_refused_by_name():
    with pytest.raises(InputError, match="format 2"):
        read_weights(b'{"format": 2}')


def test_scoring_imports_no_numerical_library():
    code = (
        "import sys; from thinkrate.estimators.comparable import comparable; comparable([('user', 'hi')]);"
        "print(sorted({'sklearn', 'scipy', 'numpy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_training_writes_usable_weights_and_reads_no_other_benchmark(tmp_path):
    with pytest.raises(SystemExit, match="aime"):
        training.main(tmp_path, out=tmp_path / "weights.json")
    for name in ("aime", "math500"):
        record = json.dumps({"prompt": "Find $x$ if $2x = 6$."})
        (tmp_path / f"{name}.model.jsonl.gz").write_bytes(gzip.compress(record.encode()))
    for name in ("gsm8k", "gpqa"):
        (tmp_path / f"{name}.model.jsonl.gz").write_text("not gzip")
    training.main(tmp_path, out=tmp_path / "weights.json")
    weights = read_weights((tmp_path / "weights.json").read_bytes())
    assert probability(weights, [("user", "Tell me a story.")]) < THRESHOLD < probability(weights, SOLVED[:1])


@pytest.mark.parametrize("assent", ["Yes", "ok", "sure, go ahead", "👍", "Ja, bitte", "好的", "yep do it"])
def test_a_bare_assent_is_routed_as_the_question_was(assent):
    for request in (PROBLEM, "Write a poem about 8 workers."):
        offered = [("user", request), ("assistant", "I can do that. Shall I start?"), ("user", assent)]
        assert comparable(offered) == comparable(offered[:1])


def test_a_word_after_the_answer_is_no_assent():
    assert not votes(PROBLEM, ("assistant", "It takes 12 days. Anything else?"), "cool")
    assert not votes(PROBLEM, ("assistant", "Twelve. Anything else?"), "thanks!")


@pytest.mark.parametrize("question", ["How many crates were shipped in May?", "Why were the vans repaired?"])
def test_context_counts_the_same_in_the_system_message_and_in_the_users(question):
    together = comparable([("user", f"{REPORT}\n\n{question}")])
    assert comparable([("system", REPORT), ("user", question)]) == together
