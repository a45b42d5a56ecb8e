"""One template is one task, whatever values it holds, and the fingerprints of ordinary ones never change."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thinkrate.router.query import Query
from thinkrate.router.tasks.registry import Tasks

WORDS = [
    "order",
    "parcel",
    "refund",
    "late",
    "address",
    "invoice",
    "card",
    "login",
    "delivery",
    "colour",
    "size",
    "broken",
    "help",
    "store",
]
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("look_up", "refund")]
SYSTEM = "Sort this message from a customer."


def words(rng, count=12):
    return " ".join(rng.choices(WORDS, k=count))


def query(*turns, system=None, **fields):
    """Turns are the user's and the assistant's by turns, unless they name their role."""
    messages = [{"role": "system", "content": system}] * (system is not None)
    for place, turn in enumerate(turns):
        role, text = turn if isinstance(turn, tuple) else (("user", "assistant")[place % 2], turn)
        messages.append({"role": role, "content": text})
    return Query.parse({"model": "m", "messages": messages} | fields)


def served(queries, tasks=None, ruled=()):
    tasks, names = tasks or Tasks(), []
    for one in queries:
        one.task = tasks.recognise(one, ruled=ruled)[0]
        tasks.of(one)
        names.append(one.task)
    return names


def names_of(rng, count=40):
    pairs = rng.sample([(a, b) for a in WORDS for b in WORDS], count)
    return [rng.choice([f"{a} {b} Ltd", f"{a} & {b} Inc.", a]).title() for a, b in pairs]


VARYING = {
    "after a label": lambda name, text: query(f"Document:\n{name}\nInvoice 12\n{text}", system=SYSTEM),
    "alone": lambda name, text: query(f"{name}\nInvoice number 12\n{text}", system=SYSTEM),
    "in lower case": lambda name, text: query(f"Customer account: {name.lower()}\n{text}", system=SYSTEM),
    "in a sentence": lambda name, text: query(f"Read this invoice from {name}:\n{text}"),
    "before a closing": lambda name, text: query(f"{name}\nInvoice number 12\n{text}\nReply with its total."),
    "in Japanese": lambda name, text: query(
        f"次の請求書を読んでください。取引先：{name}社\n{text}", system=SYSTEM
    ),
    "at the end": lambda name, text: query(f"{text}\nSent on behalf of {name}", system=SYSTEM),
    "in the system prompt": lambda name, text: query(text, system=f"You work for {name}\n{SYSTEM}"),
}


@pytest.mark.parametrize("skewed", [False, True])
@pytest.mark.parametrize("form", VARYING)
def test_a_template_is_one_task_whatever_name_it_holds(form, skewed):
    rng = random.Random(0)
    names = names_of(rng)
    drawn = rng.choices(names, [1 / rank if skewed else 1 for rank in range(1, 41)], k=500)
    (task,) = set(served(VARYING[form](name, words(rng)) for name in drawn)[150:])
    assert not task.startswith("other")


def test_a_rule_for_one_names_fingerprint_keeps_its_traffic():
    rng, make = random.Random(0), VARYING["after a label"]
    own = served(make("Heron Freight Ltd", words(rng)) for _ in range(10))[-1]
    names = [*rng.choices(names_of(rng), k=200), "Heron Freight Ltd"]
    tasks = served((make(name, words(rng)) for name in names), ruled={own})
    assert tasks[-1] == own != tasks[-2]


INSTRUCTIONS = [
    "Summarise this text",
    "Extract every company name",
    "Classify the sentiment of this review",
    "List the dates in it",
    "Correct the spelling",
    "Translate into German",
    "Translate into French",
    "Name the language used",
]


@pytest.mark.parametrize(
    "layout", ["{}:\n{}", "{}\n{}", "Instruction:\n{}.\n{}", "{}: {}\nReply in brief, please."]
)
def test_many_templates_under_one_system_prompt_stay_apart(layout):
    rng = random.Random(0)
    asked = [layout.format(instruction, words(rng)) for _ in range(30) for instruction in INSTRUCTIONS]
    tasks = served(query(text, system="You are a helpful assistant.") for text in asked)
    assert len(set(tasks[-80:])) == len(INSTRUCTIONS)


SHOTS = ("Classify this review: it broke at once", "bad", "Classify this review: I love it", "good")
RELEASED = [
    (lambda text: query(f"Classify the sentiment of this review: {text}"), "abcbb77fdc5f"),
    (lambda text: query(f"{text}\n\nAntworte nur mit ja oder nein."), "c747cce9c8cb"),
    (
        lambda text: query(f"Read this note from Heron Freight:\n{text}\nReply with its total."),
        "ab4f1e77d441",
    ),
    (lambda text: query(text, system="You work for Heron Freight. Route its tickets."), "be9b86e679e9"),
    (
        lambda text: query("What does it say?", system=f"Answer from the passage below.\n{text}"),
        "51cdaa86c0f1",
    ),
    (lambda text: query(f"Find the order for this message: {text}", tools=TOOLS), "5e93b64e0d32"),
    (lambda text: query(*SHOTS, text, system=SYSTEM), "d9594b08b215"),
    (
        lambda text: query(f"Document:\n{text.title()[:40]}\nInvoice 12\n{text}", system=SYSTEM),
        "187ab67a3839",
    ),
]


@pytest.mark.parametrize(("make", "fingerprint"), RELEASED)
def test_fingerprints_that_are_stored_and_named_in_rules_stay(make, fingerprint):
    rng = random.Random(0)
    assert served(make(words(rng)) for _ in range(40))[-1] == fingerprint


def test_a_template_whose_examples_are_picked_for_each_question_is_one_task():
    rng = random.Random(0)
    pool = [(f"Review of the {words(rng, 4)}:\n{words(rng)}", "good") for _ in range(20)]
    shots = ([turn for pair in rng.sample(pool, 3) for turn in pair] for _ in range(500))
    assert len(set(served(query(*own, words(rng), system=SYSTEM) for own in shots)[20:])) == 1


@pytest.mark.parametrize("canned", [False, True])
@pytest.mark.parametrize("step", ["tool", "user"])
def test_an_agents_conversations_are_one_task(step, canned):
    rng = random.Random(0)
    openings = [f"{words(rng, 5)}:\n{words(rng)}" for _ in range(3 if canned else 30)]

    def conversations():
        for _ in range(30):
            turns = [rng.choice(openings)]
            for _ in range(12):
                yield query(*turns, system=SYSTEM, tools=TOOLS)
                turns += [("assistant", "" if step == "tool" else words(rng)), (step, words(rng))]

    assert len(set(served(conversations())[12:])) == 1


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text('Aa :\n."@&1名', max_size=40), min_size=1, max_size=4), st.none() | st.text())
def test_any_conversation_has_a_task(turns, system):
    assert served([query(*turns, system=system)]) == ["other"]
