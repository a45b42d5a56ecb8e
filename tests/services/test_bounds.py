"""What one client can make the router hold: memory, a connection, and time while it drains."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import serve_command
from tests.support.wire import MODEL, Say, eventually
from thinkrate.services.api.json_size import JsonSize

CHAT = "/v1/chat/completions"
KEYS = {"api_key": ["ann:a", "bob:b"], "admin_key": ["root:r"]}
TEXT = st.text('\\"[]{},a\u00e9', max_size=6)
JSON = st.recursive(TEXT | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner))


def body(prompt="Hello", **fields):
    single = {"thinkrate": {"strategy": "single"}}
    return {"model": MODEL, "messages": [{"role": "user", "content": prompt}]} | single | fields


def post(served, key, **fields):
    return served.http.post(CHAT, json=body(**fields), headers={"x-api-key": key})


@given(JSON, st.integers(1, 9))
def test_json_is_measured_alike_wherever_it_is_cut(value, step):
    def values(node):
        inner = list(node.values()) if isinstance(node, dict) else node if isinstance(node, list) else None
        return 0 if inner is None else max(1, len(inner)) + sum(map(values, inner))

    data, size = json.dumps(value).encode(), JsonSize()
    for start in range(0, len(data), step):
        size.add(data[start : start + step])
    assert size.values == values(value)


@pytest.mark.parametrize(
    ("junk", "cause"),
    [
        ({"junk": [[]] * 50_000}, "50,000 objects and arrays"),
        ({"junk": [0] * 500_000}, "500,000 values"),
        ({str(number): 0 for number in range(300)}, "256 fields"),
    ],
    ids=range(3),
)
def test_a_body_that_would_swell_is_refused_by_its_limit(served, junk, cause):
    assert cause in served.post(**junk).json()["error"]["message"]


def test_brackets_in_a_prompt_are_only_text(served):
    assert served.http.post(CHAT, json=body('\\"[[],' * 300_000)).is_success


def test_one_keys_large_bodies_are_refused_and_anothers_are_not(serve, wire):
    served, finish = serve(wire.url, **KEYS, key_memory=1), threading.Event()
    wire.respond = lambda _, index: Say(after=None if index else finish)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(post, served, "a", prompt="a" * 2**20)
        eventually(lambda: wire.open)
        refused, other = (post(served, key, prompt="a" * 2**20) for key in "ab")
        finish.set()
    assert (refused.status_code, other.status_code, first.result().status_code) == (429, 200, 200)
    assert "1 MiB of memory" in refused.text
    assert post(served, "a", prompt="a" * 2**20).is_success


def test_a_client_that_stops_reading_is_dropped_and_its_call_is_closed(serve, wire):
    served, ended = serve(wire.url, send_timeout=0.5), []
    served.router.observers.append(ended.append)
    wire.script(Say(tokens=10**6, filler="a" * 2000))
    data = json.dumps(body(stream=True))
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.connect(("127.0.0.1", int(served.url.rpartition(":")[2])))
        client.sendall(f"POST {CHAT} HTTP/1.1\r\nContent-Length: {len(data)}\r\n\r\n{data}".encode())
        assert eventually(lambda: ended)[0].abandoned
        eventually(lambda: wire.aborted == 1)


@pytest.mark.parametrize(
    ("sent", "timeout"),
    [
        (b"POST /v1/messages HTTP/1.1\r\nAccept:", 0.1),
        (b"POST /v1/messages HTTP/1.1\r\nContent-Length: 900\r\n\r\n{", 0.1),
        (b"GET /healthz HTTP/1.1\r\nAccept: " + b"a" * 2**20, 600),
    ],
    ids=["stalls in its head", "stalls in its body", "has no end of head"],
)
def test_a_request_that_never_ends_is_dropped(serve, wire, sent, timeout):
    port = int(serve(wire.url, send_timeout=timeout).url.rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port), timeout=30) as client:
        client.sendall(sent)
        reply = client.recv(1000)
    assert b"larger than 1 MiB" in reply if len(sent) > 2**20 else reply == b""


def test_a_slow_answer_is_not_taken_for_a_stalled_client(serve, wire):
    wire.script(Say(pace=0.04))
    assert serve(wire.url, send_timeout=0.3).post(thinkrate={"strategy": "single"}).is_success


def test_only_an_admin_reads_engines_addresses(serve, wire):
    served, address = serve(wire.url, **KEYS), wire.url.removeprefix("http://")
    client, admin = (served.http.get("/metrics", headers={"x-api-key": key}).text for key in "ar")
    assert address in admin and address not in client
    assert 'thinkrate_engine_up{engine="engine-1"} 1.0' in client


def test_a_request_that_outlasts_the_drain_gets_an_error_in_its_apis_shape(wire, tmp_path):
    wire.script(Say(filler="a", stall_at=5))
    options = "--upstream", wire.url, "--drain-delay", "0", "--drain-timeout", "1"
    with serve_command(tmp_path, *options) as (process, url), ThreadPoolExecutor(4) as pool:
        asked = [
            pool.submit(httpx2.post, url + path, json=body(stream=stream, max_tokens=50), timeout=60)
            for stream in (False, True)
            for path in (CHAT, "/v1/messages")
        ]
        eventually(lambda: wire.open == 4)
        process.terminate()
        chat, message, *streams = (one.result() for one in asked)
        assert process.wait(60) == 0
    assert (chat.status_code, chat.json()["error"]["code"]) == (503, "draining")
    assert (message.status_code, message.json()["error"]["type"]) == (503, "overloaded_error")
    for stream, plain in zip(streams, (chat, message), strict=True):
        assert json.loads(stream.text.rpartition("data: ")[2]) == plain.json()
