"""best_of_n and its kin, with each kind of scorer."""

import asyncio
import sys

import pytest
from aiohttp import web

from tests.support.serving import PROBLEM
from tests.support.wire import Say, boxed, running_wire
from tests.support.writer import running_writer, verifying
from thinkrate.estimators.errors import InputError
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.execution.scorers.judge import rating
from thinkrate.router.execution.scorers.registry import open_scorers
from thinkrate.router.settings import RoutingSettings

REPLIES = ("a \\boxed{1}", "b b \\boxed{1}", "c c c \\boxed{2}", "d \\boxed{1}")
SCORES = dict(zip("abcd", (0.3, 0.5, 0.9, 0.2), strict=True))
POEM = "Write a poem about the sea."


def best(samples=4, **more):
    return {"strategy": "best_of_n", "samples": samples} | more


def by_letter(messages, text, partial):
    assert (messages[0]["content"], partial) == (PROBLEM, False)
    return SCORES[text[0]]


async def later_by_letter(messages, text, partial):
    return by_letter(messages, text, partial)


def exits_on_c(messages, text, partial):
    return sys.exit(1) if text[0] == "c" else SCORES[text[0]]


def judged(writer, verdict):
    """The writer gives REPLIES, and as a judge gives `verdict(reply)`."""
    writer.write = lambda turn: (
        verdict(turn.asked.partition("<reply>\n")[2]) if "<reply>" in turn.asked else REPLIES[turn.number % 4]
    )


def test_the_highest_score_beats_the_majority_and_the_weighted_vote_adds_scores_up(writer, serve):
    scorer, asked = verifying(writer, lambda text: SCORES[text[0]])
    served = serve(writer.url, scorer=scorer)
    writer.says(*REPLIES)
    reply = served.chat(thinkrate=best(trace=True))
    assert reply.choices[0].message.content == REPLIES[2]
    assert reply.thinkrate.items() >= {"scorer": "check", "score": 0.9, "samples": 4}.items()
    assert (len(writer.bodies), len(asked)) == (1, 1)
    calls = reply.thinkrate["trace"]["calls"]
    assert [(call["tokens"], call["score"]) for call in calls[:4]] == [(3, 0.3), (4, 0.5), (5, 0.9), (3, 0.2)]
    assert [(call["role"], call["parent"]) for call in calls[4:]] == [("score", index) for index in range(4)]
    assert reply.usage.completion_tokens == writer.generated
    assert served.chat(thinkrate=best(strategy="weighted_vote")).choices[0].message.content == REPLIES[1]


def test_a_tie_in_score_goes_to_the_commoner_answer(writer, serve):
    writer.says("\\boxed{1}", "\\boxed{2}", "so \\boxed{2}")
    served = serve(writer.url, scorer=verifying(writer, lambda _: True)[0])
    assert served.chat(thinkrate=best(3)).thinkrate["answer"] == "2"


def test_with_no_scorer_the_mean_logprob_chooses_and_the_caller_sees_no_logprobs(writer, serve):
    writer.says("so? \\boxed{1}", "it is plain to see that this is \\boxed{2}", "hm? hm? \\boxed{1}")
    reply = serve(writer.url).chat(thinkrate=best(3))
    assert (reply.thinkrate["answer"], reply.thinkrate["scorer"]) == ("2", "logprob")
    assert reply.choices[0].logprobs is None


def test_an_engine_with_no_logprobs_judges_itself(writer, serve):
    judged(writer, lambda text: "9" if text[0] == "c" else "2")
    receipt = serve(writer.url, engine="hosted").chat(thinkrate=best()).thinkrate
    assert (receipt["answer"], receipt["scorer"]) == ("2", "judge")
    assert not any("temperature" in body or "n" in body for body in writer.bodies)


def test_an_engine_that_ignores_n_still_gives_every_sample(served, wire):
    wire.script(boxed(1), boxed(2), boxed(3), boxed(4))
    wire.takes_n = False
    for _ in range(2):
        assert served.chat(thinkrate=best()).usage.completion_tokens == 80
    assert wire.requests == 8


def test_plain_and_streamed_totals_are_equal_with_the_judge_included(writer, serve):
    judged(writer, lambda text: "Score: 9" if text[0] == "c" else "Score: 2")
    served = serve(writer.url)
    plain = served.chat(thinkrate=best(scorer="judge"), stop=["9"])
    assert plain.usage.completion_tokens == writer.generated == 15 + 4 * 3
    *chunks, last = served.chat(
        thinkrate=best(scorer="judge"), stream=True, stream_options={"include_usage": True}
    )
    assert last.usage == plain.usage
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == REPLIES[2]
    assert plain.thinkrate["answer"] == "2"


@pytest.mark.parametrize(("length", "least"), [(50, 8), (150, 5), (400, 2), (940, 1)])
def test_a_budget_covers_the_samples_and_their_judge(writer, serve, length, least):
    writer.write = lambda turn: (
        "7" if "<reply>" in turn.asked else "so " * length + f"\\boxed{{{turn.number}}}"
    )
    reply = serve(writer.url).chat(thinkrate=best(8, scorer="judge", budget=1000))
    assert reply.usage.completion_tokens == writer.generated <= 1000
    assert (reply.choices[0].finish_reason, reply.thinkrate.get("forced")) == ("stop", None)
    assert reply.thinkrate["samples"] >= least
    assert reply.thinkrate.get("score") == (0.7 if least > 1 else None)


def test_a_judge_on_another_engine_gets_its_own_key_and_model(writer, serve):
    writer.says(*REPLIES)
    with running_wire() as other:
        other.respond = lambda body, _: Say("8" if "<reply>\nb" in body["messages"][0]["content"] else "1", 1)
        scorer = [f"big=judge:{other.url}/v1#model=large&tokens=5"]
        served = serve(writer.url, scorer=scorer, scorer_key=["big=secret"])
        assert served.chat(thinkrate=best()).choices[0].message.content == REPLIES[1]
    assert {(body["model"], body["max_tokens"]) for body in other.bodies} == {("large", 5)}
    assert other.headers[0]["Authorization"] == "Bearer secret"


@pytest.mark.parametrize(
    ("text", "finish", "score"),
    [
        ("7", "stop", 0.7),
        ("**10**", "stop", 1.0),
        ("0\n\nBecause 3 + 4", "length", 0.0),
        ("<think>rating 2?</think> 6.5", "stop", 0.65),
        ("3 + 4 is 7, so my score is 9.", "stop", 0.9),
        ("It has 2 slips: 4/10", "stop", 0.4),
        ("6 rows of 7 apples make 42", "stop", None),
        ("42", "stop", None),
        ("I must give a score from 0 to 10", "stop", None),
        ("Perhaps a score of 3, but", "length", None),
    ],
)
def test_a_judges_working_is_not_its_rating(text, finish, score):
    reply = Reply()
    reply.add({"choices": [{"message": {"content": text}, "finish_reason": finish}]})
    assert rating(reply) == score


@pytest.mark.parametrize(
    ("function", "chosen"), [("by_letter", 2), ("later_by_letter", 2), ("exits_on_c", 1)]
)
def test_a_python_verifier(writer, serve, function, chosen):
    writer.says(*REPLIES)
    reply = serve(writer.url, scorer=[f"mine=python:{__name__}:{function}"]).chat(thinkrate=best())
    assert reply.choices[0].message.content == REPLIES[chosen]
    assert reply.thinkrate["unscored"] == len(reply.thinkrate.get("warnings", ())) == (chosen == 1)


def test_a_process_reward_model_gets_one_marker_a_step_and_a_reply_scores_as_its_worst(writer, serve):
    inputs = []

    async def pooling(request):
        inputs.extend((body := await request.json())["input"])
        assert body["task"] == "token_classify"
        rows = [
            [[0, 0.1 if "slip" in step else 0.8] for step in text.split("<extra_0>")[:-1]] for text in inputs
        ]
        return web.json_response({"data": [{"index": i, "data": data} for i, data in enumerate(rows)][::-1]})

    writer.says("slip\n\nso \\boxed{1}", "fine<extra_0>\n\n\n\nso \\boxed{2}")
    with running_writer(routes={"/pooling": pooling}) as model:
        receipt = serve(writer.url, scorer=[f"p=prm:{model.url}"]).chat(thinkrate=best(2)).thinkrate
    assert (receipt["answer"], receipt["score"]) == ("2", 0.8)
    assert inputs[1] == f"<user>{PROBLEM}<assistant>fine <extra_0>so \\boxed{{2}}<extra_0>"


@pytest.mark.parametrize("path", ["/classify", "/pooling"])
def test_an_outcome_reward_model_and_a_reply_too_long_for_it(writer, serve, path):
    async def classify(request):
        letters = [text.partition("<assistant>")[2][0] for text in (await request.json())["input"]]
        if "c" in letters:
            return web.json_response({"error": {"message": "Too long"}}, status=400)
        scores = [SCORES[letter] for letter in letters]
        items = [{"probs": [1 - s, s]} if path == "/classify" else {"data": [[1 - s], [s]]} for s in scores]
        return web.json_response({"data": [item | {"index": i} for i, item in enumerate(items)]})

    writer.says(*REPLIES)
    with running_writer(routes={path: classify}) as model:
        receipt = serve(writer.url, scorer=[f"o=orm:{model.url}"]).chat(thinkrate=best()).thinkrate
    assert (receipt["score"], receipt["unscored"]) == (0.5, 1)
    assert "Too long" in receipt["warnings"][0]


@pytest.mark.parametrize(
    "respond",
    [
        lambda: web.Response(status=500),
        lambda: web.Response(text="<html>"),
        lambda: web.json_response({"scores": [1]}),
        lambda: web.json_response({"scores": ["1", None, {}, [1]]}),
        None,
    ],
)
def test_when_the_scorer_fails_the_vote_decides_and_the_receipt_says_so(writer, serve, respond):
    async def verify(request):
        return respond() if respond else await asyncio.Future()

    writer.routes["/verify"] = verify
    writer.says(*REPLIES)
    scorer = [f"check=verifier:{writer.url}/verify#timeout={60 if respond else 0.1}"]
    receipt = serve(writer.url, scorer=scorer).chat(thinkrate=best()).thinkrate
    assert (receipt["answer"], receipt["reason"]) == ("1", "no scores (the scorer failed), so a vote")
    (warning,) = receipt["warnings"]
    assert "'check' failed" in warning
    assert writer.url not in warning


def test_auto_buys_samples_of_prose_only_while_their_scores_are_poor(writer, serve):
    scorer, _ = verifying(writer, lambda text: float(text.split()[0]))
    served = serve(writer.url, scorer=scorer, auto_scorer="check")
    writer.says("1.0 waves")
    assert served.chat(POEM).thinkrate["samples"] == 1
    writer.says("0.2 waves", "0.4 waves", "1.0 tides", "0.3 waves")
    reply = served.chat(POEM)
    assert (reply.choices[0].message.content, reply.thinkrate["samples"]) == ("1.0 tides", 3)
    assert serve(writer.url, scorer=scorer).chat(POEM).thinkrate["reason"] == "no comparable answer"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scorer": ["http://127.0.0.1:1"]}, "NAME=KIND:TARGET"),
        ({"scorer": ["a=prm:127.0.0.1:1"]}, "needs a URL"),
        ({"scorer": ["logprob=python:math:exp"]}, "taken"),
        ({"scorer": ["a=python:math:exp", "a=python:math:log"]}, "taken"),
        ({"scorer": ["a=python:no_such_module:f"]}, "Cannot load"),
        ({"scorer": ["a=python:math:pi"]}, "must name a function"),
        ({"scorer": ["a=orm:http://127.0.0.1:1#timeot=3"]}, "timeot"),
        ({"scorer_key": ["secret"]}, "NAME=KEY"),
        ({"auto_scorer": "b"}, "Choose from: judge"),
    ],
)
async def test_a_mistake_in_the_operators_scorers_is_named(options, message):
    with pytest.raises(InputError, match=message) as raised:
        async with open_scorers(RoutingSettings(**options)):
            pass
    assert "secret" not in str(raised.value)
