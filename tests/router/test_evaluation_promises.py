"""What `evaluate` and `train` say is what a router would do."""

import shlex
from random import Random
from statistics import fmean

import pytest
from pytest import approx

from tests.support import cascades
from tests.support.traces import TIERS, made_up_cascade, made_up_traces, thinkrate, write_lines
from tests.support.wire import Say
from thinkrate.services.cli.main import app
from thinkrate.services.python import InputError, evaluate, load_evaluation

MEDIUM = {"efforts": ["medium"], "repeats": 4}
SCREEN = 24


def asking(prompt, traces):
    return [trace | {"prompt": prompt.format(n, 7 * n + 3)} for n, trace in enumerate(traces)]


def auto(found):
    [point] = found.slices[0].points("auto")
    return point


def run(capsys, *arguments):
    app(list(map(str, arguments)))
    return capsys.readouterr().out


def test_a_request_that_the_router_takes_one_sample_for_is_promised_no_gain():
    tools = [{"type": "function", "function": {"name": name}} for name in ("search", "refund")]
    turns = [
        t | {"request": {"tools": tools}} for t in asking("Help me with orders {} and {}.", made_up_traces())
    ]
    found = evaluate(turns, **MEDIUM)
    assert (auto(found).samples, auto(found).gain.value) == (1, 0)
    assert found.slices[0].gated == {"tool turn": 1}
    assert "takes one sample on 100%" in found.warnings[0]

    found = evaluate(turns, vote_on="tools", **MEDIUM)
    assert auto(found).gain.value > 0.03 and not found.warnings
    assert "--vote-on tools" in auto(found).options


def test_a_greedy_request_gets_one_sample():
    found = evaluate([trace | {"sampling": {"temperature": 0}} for trace in made_up_traces()], **MEDIUM)
    assert (auto(found).samples, found.slices[0].gated) == (1, {"temperature: 0": 1})


def test_a_task_learns_that_its_samples_never_differ():
    same = [{"id": n, "answer": 1, "samples": [{"answer": 1, "tokens": 50}] * 8} for n in range(200)]
    found = evaluate(same, efforts="high", repeats=4)
    assert auto(found).samples < 1.5
    assert found.slices[0].gated["the task's samples never differ"] > 0.7


def test_a_task_s_rules_are_replayed():
    traces = [trace | {"task": "tickets"} for trace in made_up_traces()]
    assert auto(evaluate(traces, task={"tickets": {"comparable": False}}, **MEDIUM)).samples == 1


def test_a_task_with_a_check_is_replayed_without_it():
    models = cascades.Models((9, 9))
    traces = cascades.recorded([models.ask() for _ in range(20)], cascades.PAIR)
    ruled, plain = (evaluate(traces, task={cascades.TASK: own}, **MEDIUM) for own in ({"check": "sql"}, {}))
    assert auto(ruled).samples == auto(plain).samples


def test_of_equal_answers_the_one_in_the_right_format_is_returned():
    proper = {"answer": "05", "tokens": 30, "correct": True}
    sloppy = {"answer": "5", "tokens": 30, "correct": False, "malformed": True}
    traces = [{"id": n, "samples": [proper, sloppy]} for n in range(10)]
    point = auto(evaluate(traces, efforts="high", repeats=2))
    assert (point.samples, point.accuracy.value) == (2, 1)


@pytest.mark.parametrize(
    "body",
    [
        {
            "messages": [
                {
                    "role": "user",
                    "content": "Is 'I want my money back' billing or account? Reply with the label only.",
                }
            ]
        },
        {"messages": [{"role": "user", "content": "Write a poem about the sea."}]},
        {"messages": [{"role": "user", "content": "What is 6 * 7?"}], "top_k": 1},
    ],
)
def test_evaluate_takes_one_sample_exactly_where_a_real_router_does(body, wire, serve):
    wire.script(Say("billing"))
    served = serve(wire.url, mlflow="off").post(**body, thinkrate={"effort": "high"}).json()["thinkrate"]
    request = {field: value for field, value in body.items() if field != "messages"}
    asked, samples = body["messages"][0]["content"], [{"answer": "billing", "tokens": 1}] * 8
    traces = [{"id": n, "prompt": f"({n}) {asked}", "request": request, "samples": samples} for n in range(5)]
    found = evaluate(traces, efforts="high", repeats=1)
    assert (auto(found).samples == 1) == (served["samples"] == 1)


def test_a_hosted_engine_bills_cancelled_samples_and_every_prompt():
    sums = asking("What is {} + {}? " + "Take care. " * 40, made_up_traces())
    prices = {
        "prompt_price": 2.0,
        "completion_price": 8.0,
        "efforts": ["low", "medium", "high"],
        "repeats": 4,
    }
    own, hosted = (evaluate(sums, engine=engine, **prices) for engine in ("vllm", "hosted"))

    def tokens(found, strategy, setting):
        return next(p.tokens.value for p in found.slices[0].points(strategy) if p.setting == setting)

    whole = tokens(own, "vote", "samples 4")
    assert tokens(own, "first_finish", "samples 4") < whole == tokens(hosted, "first_finish", "samples 4")
    assert tokens(hosted, "auto", "effort low") <= tokens(hosted, "auto", "effort medium")
    prompt = fmean(len(trace["prompt"]) // 4 for trace in sums)
    vote = next(p for p in hosted.slices[0].points("vote") if p.setting == "samples 4")
    assert (hosted.currency, vote.cost.value) == ("USD", approx((4 * prompt * 2 + whole * 8) / 1e6))


@pytest.mark.parametrize("target", [600, 900, 1300])
def test_mean_tokens_scores_a_setting_that_spends_them(target):
    found = evaluate(made_up_traces(60, samples=24), mean_tokens=target, repeats=24)
    assert auto(found).tokens.value == approx(target, rel=0.05)
    assert auto(found).options.startswith(f"--mean-tokens {target} ")


def test_mean_tokens_that_cannot_be_met_are_said_not_to_be():
    found = evaluate(made_up_traces(), mean_tokens=20, repeats=2)
    assert "the nearest that the router comes is" in found.warnings[0]


def test_a_match_is_as_accurate_as_its_vote_for_fewer_tokens():
    found = evaluate(made_up_traces(100, samples=16), matches="vote:8", repeats=8)
    vote = next(p for p in found.slices[0].points("vote") if p.setting == "samples 8")
    assert auto(found).accuracy.value == approx(vote.accuracy.value, abs=0.015)
    assert auto(found).tokens.value < vote.tokens.value
    assert "only 12 samples" in evaluate(made_up_traces(), matches="vote:40", repeats=1).warnings[0]


def test_with_no_labels_nothing_is_called_accuracy_and_guesses_gain_nothing(tmp_path, capsys):
    rng = Random(0)
    guesses = [
        {"id": n, "samples": [{"answer": rng.choice("ABCD"), "tokens": 9} for _ in range(16)]}
        for n in range(150)
    ]
    path = write_lines(tmp_path / "quiz.jsonl", guesses)
    printed = run(capsys, "evaluate", path, "--repeats", 4, "--details", "--json", tmp_path / "e.json")
    assert "accura" not in printed.lower() and "pass@" not in printed
    found = load_evaluation(tmp_path / "e.json")
    assert max(abs(p.gain.value) for curve in found.slices[0].curves for p in curve.points) < 0.06
    assert not any("accuracy" in name for name in found.metrics())


def test_one_label_in_many_is_not_called_accuracy(tmp_path, capsys):
    traces = [trace | {"answer": None} for trace in made_up_traces(24, samples=8)]
    traces[0]["answer"] = 1
    path = write_lines(tmp_path / "sums.jsonl", traces)
    trained = run(
        capsys, "train", path, "--out", tmp_path / "p", "--state", tmp_path / "s", "--mlflow", "off"
    )
    for printed in (trained, run(capsys, "evaluate", path, "--repeats", 2)):
        assert (
            "accura" not in printed.lower()
            and "Agreement" in printed
            and "23 questions have no right" in printed
        )


def test_labels_that_match_no_sample_are_doubted():
    found = evaluate([trace | {"answer": "hard"} for trace in made_up_traces()], **MEDIUM)
    assert "no sample matches the label" in found.warnings[0] and "'hard'" in found.warnings[0]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, traces = tmp_path_factory.mktemp("trained"), made_up_traces(30, samples=16)
    write_lines(folder / "sums.jsonl", asking("What is {} + {}?", traces))
    done = thinkrate("train", "sums.jsonl", "--out", "policy", "--mlflow", "off", folder=folder)
    assert done.returncode == 0, done.stderr
    return folder, done.stdout


def test_a_renamed_copy_of_the_training_file_is_known_by_its_content(trained):
    folder, _ = trained
    copy = folder / "held-out.jsonl"
    copy.write_text((folder / "sums.jsonl").read_text().replace('"q', '"other-'))
    assert "trained on 100%" in evaluate(copy, folder / "policy", **MEDIUM).warnings[0]
    (folder / "new").mkdir()
    namesake = write_lines(folder / "new" / "sums.jsonl", asking("What is {} * {}?", made_up_traces()))
    assert not evaluate(namesake, folder / "policy", **MEDIUM).warnings


def test_train_and_evaluate_count_the_same_vote_alike(trained):
    folder, printed = trained
    row = next(line for line in printed.splitlines() if line.startswith("vote of 16"))
    vote = evaluate(folder / "sums.jsonl", **MEDIUM).slices[0].points("vote")[-1]
    assert int(row.split()[-1].replace(",", "")) == approx(vote.tokens.value, abs=2)


def test_both_commands_print_one_screen_that_ends_with_what_to_serve(trained, capsys, monkeypatch):
    folder, printed = trained
    monkeypatch.chdir(folder)
    evaluated = run(capsys, "evaluate", "sums.jsonl", "--policy", "policy", "--repeats", 2, "--mlflow", "off")
    for lines in (printed.splitlines(), evaluated.splitlines()):
        words = shlex.split(lines[-1].replace("URL", "http://127.0.0.1:8000"))
        assert len(lines) <= SCREEN and lines[-2].startswith("Use ")
        assert words[:2] == ["thinkrate", "serve"] and "policy" in words
        assert app.parse_known_args(words[1:])[2] == []


def test_a_cascade_stands_beside_each_tier_alone_and_an_idle_tier_is_named(tmp_path, capsys):
    tiers = [TIERS[0], {"name": "poor", "model": "p", "prompt_price": 2, "completion_price": 8}, TIERS[1]]
    traces = made_up_cascade(400, tiers, rights=(0.97, 0.2, 0.97), samples=(3, 1, 1))
    path = write_lines(tmp_path / "sums.jsonl", traces)
    printed = run(
        capsys,
        "evaluate",
        path,
        "--folds",
        2,
        "--repeats",
        1,
        "--effort",
        "medium",
        "--json",
        tmp_path / "e.json",
    )
    found = load_evaluation(tmp_path / "e.json")
    part = found.slices[0]
    alone = {point.setting: (point.accuracy.value, point.cost.value) for point in part.points("tier")}
    assert alone["poor"] == (approx(0.2, abs=0.05), approx(1720e-6, rel=0.02))
    assert alone["large"] == approx((part.points("single")[0].accuracy.value, 2150e-6), rel=0.02)
    assert [(tier.name, tier.earns) for tier in part.tiers] == [
        ("small", True),
        ("poor", False),
        ("large", None),
    ]
    assert found.metrics()["medium_cost"] < 0.5 * alone["large"][1]
    assert (
        "poor alone" in printed
        and "poor earns nothing here" in printed
        and len(printed.splitlines()) <= SCREEN
    )


def test_an_untrained_cascade_is_the_mean_of_routers_that_differ_by_luck():
    tiers = [TIERS[0] | {"completion_price": 3}, TIERS[1]]
    found = evaluate(made_up_cascade(60, tiers), efforts="medium", repeats=2)
    assert len({own.cost for own in found.routers}) > 8
    assert fmean(own.cost for own in found.routers) == approx(found.metrics()["medium_cost"])


def test_a_cascade_is_priced_as_it_is_configured_now():
    tables = [
        {"model": "s", "name": "small", "completion-price": 1},
        {"model": "l", "name": "large", "completion-price": 100},
    ]
    [single] = evaluate(made_up_cascade(10), cascade={"main": tables}, **MEDIUM).slices[0].points("single")
    assert single.cost.value == approx(single.tokens.value * 100e-6)
    with pytest.raises(InputError, match="recorded with other tiers"):
        evaluate(made_up_cascade(10), cascade={"main": tables[::-1]})


def test_what_does_not_apply_to_a_cascade_is_refused():
    with pytest.raises(InputError, match="set by its effort alone"):
        evaluate(made_up_cascade(10), matches="vote:8")
    with pytest.raises(InputError, match="one cascade at a time"):
        evaluate(made_up_cascade(10) + made_up_traces(10))
