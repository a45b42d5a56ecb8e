"""The searches over steps and thoughts, refinement, and the hybrids built on them."""

import asyncio
import itertools
import re
from collections import Counter

import openai
import pytest

from tests.support.docs import ROOT
from tests.support.wire import eventually
from tests.support.writer import running_writer, verifying

GARDEN = {
    "": ["easy\n\n", "odd?\n\n", "lost? lost?\n\n"],
    "easy\n\n": ["oh? no? \\boxed{1}"],
    "odd?\n\n": ["clear \\boxed{2}"],
    "lost? lost?\n\n": ["far \\boxed{3}"],
}
"""The likeliest first step leads to the least likely solution."""
VALUES = {"easy": 0.9, "odd?": 0.6, "lost?": 0.1, "\\boxed{1}": 0.3, "\\boxed{2}": 0.7, "\\boxed{3}": 1.0}


def grow(writer, tree):
    """Each state's next steps are given in turn."""
    seen = Counter()

    def write(turn):
        seen[turn.begun] += 1
        options = tree[turn.begun]
        return options[(seen[turn.begun] - 1) % len(options)]

    writer.write = write


@pytest.fixture
def garden(writer, serve):
    grow(writer, GARDEN)
    return serve(writer.url, scorer=verifying(writer, lambda text: VALUES[text.split()[-1]])[0])


@pytest.mark.parametrize("scorer", ["logprob", "check"])
@pytest.mark.parametrize(("width", "answer"), [(1, "1"), (2, "2")])
def test_a_wider_beam_finds_what_the_greedy_path_misses(garden, writer, scorer, width, answer):
    reply = garden.chat(thinkrate={"strategy": "beam", "samples": 6, "width": width, "scorer": scorer})
    assert (reply.thinkrate["answer"], reply.choices[0].finish_reason) == (answer, "stop")
    assert not any(turn.begun.startswith("lost") for turn in writer.turns)
    assert (len(writer.bodies), reply.usage.completion_tokens) == (2, writer.generated)


def test_a_beams_steps_keep_their_prefix_and_record_their_parent(garden, writer):
    reply = garden.chat(thinkrate={"strategy": "beam", "samples": 3, "trace": True}, logprobs=True)
    choice, trace = reply.choices[0], reply.thinkrate["trace"]
    assert choice.message.content == "odd?\n\nclear \\boxed{2}"
    assert "".join(entry.token for entry in choice.logprobs.content) == choice.message.content
    assert all(turn.prompt.startswith(writer.turns[0].prompt) for turn in writer.turns)
    assert trace["calls"][trace["chosen"]]["parent"] == 1
    assert (reply.thinkrate["returned_tokens"], reply.usage.prompt_tokens) == (4, 15)


def test_dvts_keeps_a_subtree_that_a_beam_would_prune(garden, writer):
    receipt = garden.chat(thinkrate={"strategy": "dvts", "samples": 3, "width": 3}).thinkrate
    assert (receipt["answer"], receipt["reason"]) == ("3", "best of 3 subtrees")


@pytest.mark.parametrize("strategy", ["beam", "dvts", "checked_steps"])
@pytest.mark.parametrize(
    ("cap", "fields"), [({"budget": 200}, {}), ({}, {"max_tokens": 60}), ({"steps": 2}, {})]
)
def test_a_search_that_meets_a_cap_still_answers(writer, serve, strategy, cap, fields):
    writer.write = lambda turn: (
        "5} and so on" if turn.begun.endswith("{") else f"step {turn.number} on and on\n\n" * 99
    )
    served = serve(writer.url, scorer=verifying(writer, lambda text: 1)[0])
    reply = served.chat(thinkrate={"strategy": strategy} | cap, **fields or {"max_tokens": 300})
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (
        "Final answer: \\boxed{5}",
        "stop",
    )
    assert reply.choices[0].message.reasoning.startswith("step")
    assert reply.thinkrate["returned_tokens"] <= fields.get("max_tokens", 300)
    assert writer.generated <= cap.get("budget", writer.generated)


def test_a_step_that_fails_its_check_is_written_again_and_one_that_passes_is_not(garden, writer):
    grow(writer, GARDEN | {"": ["lost? lost?\n\n", "odd?\n\n", "lost? lost?\n\n"]})
    reply = garden.chat(thinkrate={"strategy": "checked_steps", "samples": 3})
    assert reply.thinkrate["answer"] == "2"
    assert [turn.begun for turn in writer.turns] == ["", "", "", "odd?\n\n"]


def test_a_search_moves_to_another_engine_with_its_steps(writer, serve):
    with running_writer() as other:
        engines, first = (writer, other), []

        def write(turn, engine):
            first.append(engine)
            return 503 if turn.begun and engine is first[0] else "so \\boxed{2}" if turn.begun else "one\n\n"

        for engine in engines:
            engine.write = lambda turn, engine=engine: write(turn, engine)
        reply = serve(writer.url, other.url).chat(thinkrate={"strategy": "beam", "samples": 2})
    assert reply.choices[0].message.content == "one\n\nso \\boxed{2}"


async def test_a_shared_request_is_closed_when_the_client_hangs_up(garden, writer):
    writer.stall, results = lambda turn: bool(turn.begun), []
    garden.router.observers.append(results.append)
    client = openai.AsyncOpenAI(base_url=f"{garden.url}/v1", api_key="unused", max_retries=0)
    messages = [{"role": "user", "content": GAME}]
    async with client:
        asking = asyncio.create_task(
            client.chat.completions.create(model=f"{garden.model}@beam", messages=messages)
        )
        await asyncio.to_thread(eventually, lambda: len(writer.bodies) == 2 and writer.open)
        asking.cancel()
    await asyncio.to_thread(eventually, lambda: results and not writer.open)
    assert len(writer.bodies[1]["prompt"]) == 8
    assert not any(call.open for call in results[0].ledger.calls)


def test_a_deadline_returns_a_searchs_furthest_solution_as_unfinished(garden, writer):
    writer.stall = lambda turn: bool(turn.begun)
    reply = garden.chat(thinkrate={"strategy": "beam", "samples": 3, "deadline": 2})
    assert (reply.choices[0].finish_reason, reply.thinkrate["reason"]) == ("length", "deadline")
    assert reply.choices[0].message.content.startswith("easy")


@pytest.mark.parametrize(
    ("script", "answer", "revisions", "reason"),
    [
        (["\\boxed{1}", "Verdict: correct"], "1", 0, "the critique found nothing"),
        (
            ["\\boxed{1}", "No errors at first. Verdict: revise", "\\boxed{2}", "**Verdict:** Correct."],
            "2",
            1,
            "the critique found nothing",
        ),
        (["\\boxed{1}", "Verdict: incorrect", "\\boxed{1}"], "1", 0, "the revision changed nothing"),
        (["\\boxed{1}", "Wrong.", "Sorry about that."], "1", 0, "the revision gave no answer"),
        (["\\boxed{1}", 400], "1", 0, "the critique did not finish"),
        (["\\boxed{1}", "Wrong.", "\\boxed{2}", "Wrong.", "\\boxed{3}"], "3", 2, "round limit"),
    ],
)
def test_refinement_stops_for_a_reason(writer, serve, script, answer, revisions, reason):
    writer.says(*script)
    receipt = (
        serve(writer.url).chat(thinkrate={"strategy": "self_refine", "rounds": 2}, stop=["Verdict"]).thinkrate
    )
    assert (receipt["answer"], receipt["revisions"], receipt["reason"]) == (answer, revisions, reason)
    assert len(writer.turns) == len(script)
    assert all(after.prompt.startswith(writer.turns[0].prompt) for after in writer.turns)


@pytest.mark.parametrize(("votes", "answer", "calls"), [("1112", "1", 4), ("1122", "3", 7)])
def test_a_vote_is_refined_only_when_it_is_split(writer, serve, votes, answer, calls):
    writer.says(*(f"\\boxed{{{vote}}}" for vote in votes), "Wrong.", "\\boxed{3}", "Verdict: correct")
    receipt = serve(writer.url).chat(thinkrate={"strategy": "vote_refine"}).thinkrate
    assert (receipt["answer"], len(writer.turns)) == (answer, calls)


MOVES = {
    "(none yet)": ["4 + 9 = 13 (left: 10 13 13)", "13 - 9 = 4 (left: 4 4 10)", "4 * 9 = 36 (left: 10 13 36)"],
    "10 13 13": ["13 + 13 = 26 (left: 10 26)", "13 - 10 = 3 (left: 3 13)", "13 / 13 = 1 (left: 1 10)"],
    "4 4 10": ["4 + 4 = 8 (left: 8 10)", "10 - 4 = 6 (left: 4 6)", "4 * 4 = 16 (left: 10 16)"],
    "4 6": ["4 + 6 = 10 (left: 10)", "4 * 6 = 24 (left: 24)", "6 - 4 = 2 (left: 2)"],
}
HOPES = {"10 13 13": 0.9, "4 4 10": 0.6, "4 6": 1.0, "24": 1.0}
GAME = "Use 4, 9, 10 and 13 with + - * / to make 24."


def left(text):
    return (re.findall(r"left: ([\d ]+)", text) or ["(none yet)"])[-1]


@pytest.mark.parametrize(
    ("options", "requests", "backtracks"),
    [({"search": "bfs"}, 5, 0), ({"search": "dfs"}, 5, 1), ({"search": "bfs", "width": 1}, 5, 1)],
)
def test_the_game_of_24_is_won_by_pruning_and_backtracking(writer, serve, options, requests, backtracks):
    moves = {state: itertools.cycle(steps) for state, steps in MOVES.items()}
    writer.write = lambda turn: (
        "\\boxed{(13-9)*(10-4)}" if "full reply" in turn.asked else next(moves[left(turn.asked)])
    )
    served = serve(writer.url, scorer=verifying(writer, lambda text: HOPES.get(left(text), 0))[0])
    receipt = served.chat(GAME, thinkrate={"strategy": "tree_of_thoughts", "trace": True} | options).thinkrate
    assert (receipt["answer"], receipt["reason"]) == ("(13-9)*(10-4)", "reached a solution")
    assert "13 - 9 = 4 (left: 4 4 10)\n10 - 4 = 6 (left: 4 6)\n4 * 6 = 24" in writer.turns[-1].asked
    assert "10 13 36" not in {left(turn.asked) for turn in writer.turns}
    assert len(writer.bodies) == requests
    assert sum("backtracked" in text for _, text in receipt["trace"]["notes"]) == backtracks


def test_the_example_verifier_for_the_game_of_24_prunes_what_cannot_win(writer, serve, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    moves = {state: itertools.cycle(steps) for state, steps in MOVES.items()}
    moves["10 13 13"] = itertools.cycle(["13 + 13 = 24 (left: 10 24)"])
    writer.write = lambda turn: "\\boxed{24}" if "full reply" in turn.asked else next(moves[left(turn.asked)])
    served = serve(writer.url, scorer=["game=python:game24:rate"])
    receipt = served.chat(GAME, thinkrate={"strategy": "tree_of_thoughts", "scorer": "game"}).thinkrate
    assert (receipt["reason"], receipt["thoughts"]) == ("reached a solution", 3)
    assert [left(turn.asked) for turn in writer.turns[::3]] == ["(none yet)", "4 4 10", "4 6", "24"]


def test_a_tree_with_every_thought_pruned_falls_back_to_a_plain_sample(writer, serve):
    writer.write = lambda turn: (
        "0" if "<reply>" in turn.asked else "hm" if "next step" in turn.asked else "\\boxed{4}"
    )
    receipt = serve(writer.url, engine="ollama").chat(thinkrate={"strategy": "tree_of_thoughts"}).thinkrate
    assert (receipt["answer"], receipt["reason"]) == ("4", "no state led to a solution")
    assert all(len(body["messages"]) == 1 for body in writer.bodies)
