"""`thinkrate check`, against engines that are each set up wrongly in one way."""

import asyncio
import itertools
import subprocess

import pytest
from aiohttp import web

from tests.support.commands import PROGRAMS
from tests.support.wire import Say, running_wire
from thinkrate.router.core import open_router
from thinkrate.router.engines.local import free_port
from thinkrate.router.engines.settings import EngineSettings
from thinkrate.router.operations import engine_check as check


def sound(body, index):
    if "response_format" in body:
        return Say('{"even": true}', 1)
    if body.get("ignore_eos"):
        return Say(tokens=4096, pace=0.005)
    return Say(filler=f" {body.get('seed', index)}", tokens=100, pace=0.005)


def with_load(wire, running):
    async def metrics(_):
        return web.Response(text=f"vllm:num_requests_running {running()}\nvllm:num_requests_waiting 0\n")

    wire.routes["/metrics"] = metrics


@pytest.fixture
async def examination(wire):
    wire.respond = sound
    async with open_router(EngineSettings(upstream=[wire.url])) as router:
        yield check.EngineCheck(router, router.fleet.engines[0], None)


async def test_a_sound_engine_has_no_fault(wire, examination):
    with_load(wire, lambda: wire.open)
    verdicts = {topic: verdict async for topic, verdict, _ in examination.findings()}
    lacking = {topic for topic, verdict in verdicts.items() if verdict != "yes"}
    assert {topic: verdicts[topic] for topic in lacking} == {"Reasoning": "no", "Raw continuation": "no"}


@pytest.mark.parametrize(
    ("respond", "trial", "verdict", "words"),
    [
        (lambda *_: Say(filler="same"), "variety", "fault", "Even at temperature 1"),
        (lambda b, i: Say(filler=str(b.get("temperature") and i)), "variety", "fault", "default is greedy"),
        (lambda *_: Say(None), "variety", "unknown", "no text"),
        (lambda _, index: Say(str(index)), "seeds", "no", "do not repeat"),
        (lambda *_: Say(None, reasoning="5"), "reasoning", "fault", "does not suit the model"),
        (lambda *_: Say("Easy.</think>5"), "reasoning", "fault", "--reasoning-parser"),
        (lambda *_: Say("5", reasoning="Easy."), "reasoning", "yes", "field of its own"),
        (lambda *_: Say("It is even."), "schemas", "no", "ignored it"),
        (lambda b, _: b.clear() or b.update(model="m") or Say(tokens=40), "limit", "fault", "made 40 tokens"),
    ],
)
async def test_a_wrong_set_up_is_named(wire, examination, respond, trial, verdict, words):
    wire.respond = respond
    found, detail = await getattr(examination, trial)()
    assert (found, words in detail) == (verdict, True), detail


async def test_an_engine_that_runs_one_request_at_a_time_is_a_fault(wire, examination):
    generate, turn = wire.generate, asyncio.Lock()

    async def in_turn(*arguments):
        async with turn:
            response = await generate(*arguments)
            await asyncio.sleep(0.5)
            return response

    wire.generate = in_turn
    assert (await examination.concurrency())[0] == "fault"


async def test_an_engine_with_no_running_count_is_told_apart(wire, examination):
    wire.counts = False
    assert (await examination.running_count())[0] == "no"


@pytest.mark.parametrize(("others", "verdict"), [(0, "fault"), (3, "unknown")])
async def test_a_sample_that_outlives_its_connection_is_a_fault_unless_others_hide_it(
    wire, examination, monkeypatch, others, verdict
):
    monkeypatch.setattr(check, "CANCEL_SECONDS", 0.2)
    with_load(wire, lambda: len(wire.bodies) + others)
    assert (await examination.cancelling())[0] == verdict


async def test_a_refused_feature_is_lacking_and_a_broken_one_is_a_fault(wire, examination):
    def respond(body, index):
        if "tools" in body or "logprobs" in body:
            return Say(status=400 if "tools" in body else 500, error="no parser")
        return sound(body, index)

    wire.respond = respond
    found = {topic: (verdict, detail) async for topic, verdict, detail in examination.findings()}
    assert found["Tools"] == ("no", "Refused: no parser")
    assert found["Log-probabilities"][0] == "fault"
    assert found["Cancelling"] == ("unknown", "Not tried, since it serves no load metrics.")


def test_the_command_reports_each_upstream_and_fails_on_a_fault():
    nobody = f"127.0.0.1:{free_port()}"
    with running_wire(respond=lambda *_: Say(status=400, error="No chat template [bold]\x1b[2J")) as wire:
        upstreams = itertools.chain(*(("--upstream", url) for url in (f"http://{nobody}", f"{wire.url}/v1")))
        done = subprocess.run([PROGRAMS / "thinkrate", "check", *upstreams], capture_output=True, text=True)
    assert done.returncode == 1
    assert "cannot be reached" in done.stdout
    assert "No chat template [bold]\ufffd[2J" in done.stdout
    assert f"set up wrongly: connection ({nobody}), chat (127.0.0.1:" in done.stderr
