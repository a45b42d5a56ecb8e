"""What holds for every strategy: defaults, refusals, the cap, and users' own."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.wire import eventually
from tests.support.writer import example, verifying
from thinkrate.policies import catalog
from thinkrate.policies.calls import Continue, PluginCheck, Score
from thinkrate.policies.capabilities import Capabilities, ScorerInfo
from thinkrate.policies.catalog import STRATEGIES, strategy_from
from thinkrate.policies.episode import Episode, QueryContext
from thinkrate.policies.ledger import Limits
from thinkrate.policies.strategies.until_good import UntilGood

NAMES = list(STRATEGIES)
TOOLS = [{"type": "function", "function": {"name": "f"}}]


def plausible(turn):
    if "<reply>" in turn.asked:
        return "7"
    whole = "Six sevens.\n\nSo it is \\boxed{42}"
    return "42}" if turn.begun.endswith("{") else whole.removeprefix(turn.begun)


def test_each_runs_by_its_name_alone_plain_and_streamed(writer, serve):
    writer.write, served = plausible, serve(writer.url)
    for name in NAMES:
        plain = served.chat(thinkrate={"strategy": name})
        *chunks, last = served.chat(model=f"{served.model}@{name}", stream=True)
        content = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        assert content == plain.choices[0].message.content, name
        for receipt in (plain.thinkrate, last.thinkrate):
            assert (receipt["strategy"], receipt["answer"], receipt.get("warnings")) == (name, "42", None)
        assert plain.usage.prompt_tokens > 0
        both = served.chat(thinkrate={"strategy": name, "samples": 2}, n=2).choices
        assert [choice.message.content for choice in both] == [content] * 2, name


def nested(depth):
    return {"strategy": "race", "samples": 1} | ({"of": nested(depth - 1)} if depth > 1 else {})


@pytest.mark.parametrize(
    ("engine", "cases"),
    [
        (
            "vllm",
            [
                ({"strategy": "beam", "width": 0}, {}, "width"),
                ({"strategy": "best_of_n", "scorer": "http://127.0.0.1:1"}, {}, "logprob, judge"),
                ({"strategy": "budget_forcing", "min_thinking": 9, "max_thinking": 8}, {}, "min_thinking"),
                ({"strategy": "thought_penalty", "strength": 101}, {}, "strength"),
                ({"strategy": "thought_penalty", "words": [" "]}, {}, "words"),
                ({"strategy": "tree_of_thoughts", "search": "a*"}, {}, "search"),
                ({"strategy": "beam"}, {"tools": TOOLS}, "`tools`"),
                (
                    {"strategy": "budget_forcing"},
                    {"response_format": {"type": "json_object"}},
                    "response_format",
                ),
                (nested(4), {}, "nested at most 3"),
                ({"strategy": "vote", "samples": 64, "of": {"strategy": "vote", "samples": 64}}, {}, "4,096"),
                ({"strategy": "vote", "samples": 64}, {"n": 64}, "4,096"),
                ({"strategy": "beam"}, {}, "continue it as raw text"),  # This one has no /tokenize.
            ],
        ),
        (
            "hosted",
            [
                ({"strategy": "vote", "of": "budget_forcing"}, {}, "continue it as raw text"),
                ({"strategy": "best_of_n", "scorer": "logprob"}, {}, "gives logprobs"),
                ({"strategy": "reasoning", "thinking": False}, {}, "chat_template_kwargs"),
            ],
        ),
        ("llamacpp", [({"strategy": "beam"}, {}, "which stop string")]),
    ],
)
def test_what_cannot_run_is_a_400_that_names_the_cause(wire, serve, engine, cases):
    served = serve(wire.url, engine=engine)
    for options, fields, cause in cases:
        response = served.post(thinkrate=options, **fields)
        assert response.status_code == 400, options
        assert cause in response.json()["error"]["message"]
        assert response.json()["error"]["param"].startswith("thinkrate")
    assert not wire.bodies


def test_the_documented_plugin_gets_the_ledger_and_the_receipt(writer, serve, tmp_path, monkeypatch):
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1")
    (info / "entry_points.txt").write_text("[thinkrate.strategies]\nshortest = my_strategies:Shortest")
    example("my_strategies.py", tmp_path, monkeypatch)
    monkeypatch.setattr(catalog, "STRATEGIES", dict(STRATEGIES))
    catalog.install_plugins.cache_clear()
    writer.says("a b c \\boxed{1}", "\\boxed{2}", "a \\boxed{1}")
    served = serve(writer.url)
    receipt = served.chat(thinkrate={"strategy": "shortest", "samples": 3}).thinkrate
    assert (receipt["strategy"], receipt["answer"], receipt["total_tokens"]) == ("shortest", "2", 10)
    assert served.chat(thinkrate={"strategy": "shortest", "budget": 7}).usage.completion_tokens <= 7


def end_at_random(episode, call, chance, failures):
    """Play the engine for one call: any length, any way of ending, any score."""
    task, wanted = call.spec.task, chance.choice([1, 3, 20, 150, 900])
    call.tokens = wanted if call.limit is None else min(wanted, call.limit)
    if chance.random() < failures:
        return episode.settle(call, "failed")
    end = "finished" if call.tokens == wanted or call.limit == 0 else "cut"
    call.text, call.logprob = (
        chance.choice(["a", "b", "<think>c", "Verdict: correct", "Answer: d"]),
        -chance.random(),
    )
    if isinstance(task, Score | PluginCheck):
        call.score = chance.choice([None, 0, chance.random(), 1])
    elif isinstance(task, Continue) and task.stop and end == "finished" and chance.random() < 0.7:
        call.stop = task.stop[0]
    elif end == "finished" and not call.spec.aside:
        call.group = chance.choice([None, 0, 1, 2])
    return episode.settle(call, end)


@pytest.mark.parametrize("name", [*NAMES, "auto with a scorer"])
@settings(max_examples=60)
@given(
    seed=st.integers(0, 2**32),
    budget=st.none() | st.integers(1, 40) | st.integers(1, 3000),
    sample=st.none() | st.integers(1, 1000),
    failures=st.sampled_from([0, 0.1, 0.9]),
    inside=st.sampled_from([None, None, "race", "best_of_n", "self_refine"]),
    deadline=st.none() | st.integers(0, 30),
)
def test_the_cap_holds_the_ledger_balances_and_no_call_is_left_open(
    name, seed, budget, sample, failures, inside, deadline
):
    chance, options = random.Random(seed), {"strategy": name}
    if name not in STRATEGIES:
        strategy = UntilGood(chance.choice(["judge", "free"]), 0.01, 8)
    else:
        if "scorer" in STRATEGIES[name].__struct_fields__:
            options["scorer"] = chance.choice(["logprob", "judge", "free"])
        strategy = strategy_from({"strategy": inside, "of": options, "samples": 3} if inside else options)
    context = QueryContext(capabilities=Capabilities(scorers={"free": ScorerInfo()}))
    episode = Episode.begin(strategy, context, Limits(budget=budget, sample=sample, samples=64), noted=True)
    ledger, steps = episode.ledger, 0
    while episode.advance() or episode.outcome is None:
        running = [call for call in ledger.calls if call.open]
        if budget is not None:  # Even if every open call used its whole grant.
            assert ledger.spent + sum(call.limit for call in running) <= budget
        if (steps := steps + 1) == deadline:
            episode.stop("deadline")
        else:
            end_at_random(episode, chance.choice(running), chance, failures)
    assert ledger.spent == sum(call.tokens for call in ledger.calls) <= (budget or ledger.spent)
    assert not ledger.waiting and not any(call.open for call in ledger.calls)
    assert all(call.limit != 0 or call.spec.max_tokens == 0 for call in ledger.calls)
    assert all(call.length <= (sample or call.length) for call in ledger.calls)
    chosen = episode.outcome.call
    assert chosen is None or (chosen in ledger.calls and chosen.state != "failed" and not chosen.spec.aside)
    assert chosen is not None or failures or deadline


def test_the_engines_own_count_agrees_under_random_budgets_lengths_and_failures(writer, serve):
    chance, results = random.Random(5), []
    served = serve(writer.url, scorer=verifying(writer, lambda _: chance.choice([None, 0.1, 0.9]))[0])
    served.router.observers.append(results.append)

    def write(turn):
        if question not in turn.prompt:  # Cancelled on its way here, by the last request.
            return 500
        if chance.random() < failures:
            return chance.choice([400, 500])
        pieces = ["so ", "so ", "so ", "then\n\n", "Alternatively ", "</think>", "\\boxed{1} ", "2} "]
        return (
            "7" if "<reply>" in turn.asked else "".join(chance.choices(pieces, k=chance.choice([2, 30, 400])))
        )

    writer.write = write
    for number, name in enumerate(["auto", *NAMES] * 4):
        question = f"What is {number} squared?"
        messages = [{"role": "user", "content": question}]
        budget, failures, before = chance.randint(1, 600), chance.choice([0, 0, 0.2]), writer.generated
        limit = chance.choice([{}, {"max_tokens": chance.randint(1, 200)}])
        response = served.post(messages=messages, thinkrate={"strategy": name, "budget": budget}, **limit)
        eventually(lambda: not writer.open)
        ledger = results[-1].ledger
        assert response.status_code == 200 or (failures and response.status_code in (400, 502)), (
            name,
            budget,
            limit,
        )
        assert max(writer.generated - before, ledger.spent) <= budget
        assert not any(call.open for call in ledger.calls)
        if not failures and not any(call.state == "cancelled" for call in ledger.calls):
            assert response.json()["usage"]["completion_tokens"] == writer.generated - before, name
    assert all(body.get("max_tokens", 1) >= 1 for body in writer.bodies)
