"""What a reply's headers say, and the spans that the OpenTelemetry SDK sends to a collector."""

import json
import threading

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tests.operating.test_overrides import put
from tests.services.test_guarded import PAIR
from tests.support.serving import PROBLEM
from tests.support.wire import PROMPT_TOKENS, Say, eventually

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"
TURNS = [{"role": "user", "content": PROBLEM}]
APIS = {
    "/v1/chat/completions": {"messages": TURNS},
    "/v1/responses": {"input": PROBLEM},
    "/v1/messages": {"messages": TURNS, "max_tokens": 100},
}


def ask(served, path="/v1/chat/completions", headers=None, task="triage", **fields):
    body = {"model": "main", "temperature": 0, "thinkrate": {"task": task}} | APIS[path] | fields
    return served.http.post(path, json=body, headers=headers)


def test_headers_name_the_task_and_the_tier_in_every_api(serve_cascade):
    served = serve_cascade([PAIR[0] | {"name": "petit\r\n100%"}, PAIR[1]])
    put(served, "仕分け", tier="petit\r\n100%")
    for path in APIS:
        for stream in (False, True):
            replies = [ask(served, path, task=task, stream=stream) for task in ("eu/a b", "仕分け")]
            assert [
                (each.headers["x-thinkrate-task"], each.headers["x-thinkrate-tier"]) for each in replies
            ] == [
                ("eu/a b", "large"),
                ("%E4%BB%95%E5%88%86%E3%81%91", "petit%0D%0A100%25"),
            ]
    plain = served.post(model="medium")
    assert plain.headers["x-thinkrate-task"] == plain.json()["thinkrate"]["task"]
    assert "x-thinkrate-tier" not in plain.headers


def test_a_stream_that_starts_before_its_tier_is_known_names_none(wire, serve_cascade):
    served, release = serve_cascade(PAIR), threading.Event()
    put(served, tier="small")
    wire.script(Say(after=release))
    body = {"model": "main", "messages": TURNS, "stream": True, "thinkrate": {"task": "triage"}}
    with served.http.stream("POST", "/v1/chat/completions", json=body) as reply:
        release.set()
        assert reply.headers["x-thinkrate-task"] == "triage" and "x-thinkrate-tier" not in reply.headers


class Collector:
    def __init__(self, wire):
        self.data, self.spans, self.services = b"", [], set()
        wire.routes["/v1/traces"] = self._handle

    def wait(self, count):
        eventually(lambda: len(self.spans) >= count)
        return sorted(self.spans, key=lambda span: span.start_time_unix_nano)

    async def _handle(self, request):
        self.data += (data := await request.read())
        for own in ExportTraceServiceRequest.FromString(data).resource_spans:
            self.services.add(attributes(own.resource)["service.name"])
            self.spans += [span for scope in own.scope_spans for span in scope.spans]
        return web.Response(content_type="application/x-protobuf")


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


@pytest.fixture
def collector(wire, monkeypatch):
    monkeypatch.delenv("OTEL_SDK_DISABLED", raising=False)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", wire.url.removesuffix("/v1"))
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
    return Collector(wire)


def test_a_request_and_its_calls_are_spans_of_the_clients_trace_with_no_text(wire, serve_cascade, collector):
    served = serve_cascade(PAIR)
    put(served, tier="small")
    wire.respond = lambda body, _: Say(status=400, error=PROBLEM) if body["model"] == "small" else Say()
    reply = ask(served, headers={"traceparent": TRACEPARENT, "baggage": "user=1"}).json()
    request, *failed, answered = collector.wait(1 + len(wire.bodies))

    assert (request.name, request.kind, request.parent_span_id.hex()) == (
        "chat main",
        Span.SPAN_KIND_SERVER,
        PARENT,
    )
    assert attributes(request).items() >= {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.response.id", reply["id"]),
        ("thinkrate.task", "triage"),
        ("thinkrate.tier", "large"),
        ("thinkrate.cost", reply["thinkrate"]["cost"]),
    }
    assert (failed[-1].name, failed[-1].status.code) == ("chat small", Status.STATUS_CODE_ERROR)
    assert attributes(answered).items() >= {
        ("gen_ai.provider.name", "vllm"),
        ("gen_ai.request.model", "large"),
        ("gen_ai.usage.input_tokens", PROMPT_TOKENS),
        ("gen_ai.usage.output_tokens", 20),
    }
    for call in (*failed, answered):
        assert (call.trace_id.hex(), call.parent_span_id) == (TRACE, request.span_id)
        assert call.start_time_unix_nano <= call.end_time_unix_nano <= request.end_time_unix_nano
    assert {headers["traceparent"] for headers in wire.headers} == {f"00-{TRACE}-{request.span_id.hex()}-01"}
    assert not any("baggage" in headers for headers in wire.headers)
    assert b"apples" not in collector.data and b"boxed" not in collector.data
    assert collector.services == {"thinkrate"}


def test_text_is_exported_when_asked_for_and_an_unsampled_trace_is_not(serve_cascade, collector, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "router")
    served = serve_cascade(PAIR)
    ask(served, headers={"traceparent": f"00-{TRACE}-{PARENT}-00"})
    ask(served, "/v1/messages", stream=True)
    request, _ = collector.wait(2)
    asked, replied = (
        json.loads(attributes(request)[f"gen_ai.{side}.messages"]) for side in ("input", "output")
    )
    assert asked == [{"role": "user", "parts": [{"type": "text", "content": PROBLEM}]}]
    assert "boxed{42}" in replied[0]["parts"][0]["content"]
    assert request.trace_id.hex() != TRACE and collector.services == {"router"}


def test_with_no_exporter_a_sound_traceparent_is_passed_on_as_it_came(wire, serve_cascade):
    served = serve_cascade(PAIR)
    for headers in ({"traceparent": TRACEPARENT}, None, {"traceparent": "anything"}):
        ask(served, headers=headers, model="medium")
    assert [headers.get("traceparent") for headers in wire.headers] == [TRACEPARENT, None, None]
