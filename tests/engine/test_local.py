"""`serve --local`, on transformers: the engine of users who have no vLLM."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial

import openai
import psutil
import pytest

from tests.support.commands import PROGRAMS, serve_command
from tests.support.engines import SMALL_MODEL
from tests.support.wire import eventually
from thinkrate.estimators.errors import InputError
from thinkrate.router.engines.local import local_engine

pytestmark = pytest.mark.engine

ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}
STORY = [{"role": "user", "content": "Write a long story about a lighthouse."}]


def gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Also checks, at the end, that Ctrl-C leaves no engine behind."""
    folder = tmp_path_factory.mktemp("local")
    with (
        serve_command(folder, "--local", SMALL_MODEL, "--audits", "0", env=ONE_THREAD) as (router, url),
        openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0) as client,
    ):
        assert client.models.list().data[0].id == SMALL_MODEL
        yield client
        started = psutil.Process(router.pid).children(recursive=True)
        assert started
        router.send_signal(signal.SIGINT)
        router.wait(60)
        eventually(lambda: all(map(gone, started)))


@pytest.fixture
def chat(client):
    return partial(client.chat.completions.create, model=SMALL_MODEL, messages=STORY)


@pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
def test_a_completion_is_sampled_as_it_asks_and_leaves_later_requests_free(client):
    """It is the engine's first request, whose settings the stock server keeps for all."""
    complete = partial(client.completions.create, model=SMALL_MODEL, prompt="Once upon a", max_tokens=6)
    greedy = complete(temperature=0).choices[0].text
    assert "".join(chunk.choices[0].text for chunk in complete(temperature=0, stream=True)) == greedy
    assert len({complete(temperature=2).choices[0].text for _ in range(3)}) > 1
    with pytest.raises(openai.BadRequestError, match="n needs vLLM"):
        complete(n=2)


def test_the_sdk_gets_an_answer_and_a_receipt_plain_and_streamed(chat):
    plain = chat(temperature=0, max_completion_tokens=10)
    assert plain.usage.completion_tokens == plain.thinkrate["total_tokens"] == 10
    assert plain.choices[0].finish_reason == "length"
    chunks = list(chat(temperature=0, max_completion_tokens=10, stream=True))
    text = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
    assert text.strip()
    assert text == plain.choices[0].message.content
    assert chunks[-1].thinkrate["total_tokens"] == 10


def test_samples_differ_even_after_a_greedy_request(chat):
    chat(temperature=0, max_tokens=1)
    assert len({choice.message.content for choice in chat(n=6, temperature=1.5, max_tokens=12).choices}) > 2


def test_a_stop_string_ends_the_answer(chat):
    whole = chat(temperature=0, max_tokens=16).choices[0].message.content
    stop = whole[18:28]
    choice = chat(temperature=0, max_tokens=200, stop=stop).choices[0]
    assert (choice.message.content, choice.finish_reason) == (whole.partition(stop)[0], "stop")


def test_what_the_engine_cannot_do_is_refused(chat):
    with pytest.raises(openai.BadRequestError, match="response_format needs vLLM"):
        chat(response_format={"type": "json_object"})


def test_a_client_cannot_make_it_load_another_model(chat, tmp_path):
    with pytest.raises(openai.BadRequestError, match=SMALL_MODEL):
        chat(model=str(tmp_path))


def test_a_killed_router_leaves_no_engine(tmp_path):
    command = [PROGRAMS / "thinkrate", "serve", "--local", SMALL_MODEL]
    with subprocess.Popen(command, cwd=tmp_path, env=ONE_THREAD) as router:
        try:
            eventually(psutil.Process(router.pid).children)
            started = psutil.Process(router.pid).children(recursive=True)
        finally:
            router.kill()
    eventually(lambda: all(map(gone, started)))


async def test_a_model_that_cannot_be_loaded_is_reported_with_its_cause(tmp_path):
    (tmp_path / "config.json").write_text("not JSON")
    shown = []
    with pytest.raises(InputError, match=r"Could not load .*config\.json.*full log: .*engine\.log"):
        async with local_engine(str(tmp_path), tmp_path / "engine.log", shown.append):
            pass
    assert shown[0].startswith(f"Loading {tmp_path}")


async def test_a_missing_extra_is_named_with_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"pip install 'thinkrate\[local\]'"):
        async with local_engine(SMALL_MODEL, tmp_path / "engine.log", print):
            pass
