"""Engines that neither count tokens nor explain their refusals."""

from tests.support.wire import MODEL, Say, running_wire

VOTE = {"strategy": "vote", "samples": 2, "wait": True}


def test_streaming_fields_that_are_refused_unnamed_are_dropped(serve):
    def respond(body, _):
        return Say(status=400, error="Bad request") if "stream_interval" in body or "oops" in body else Say()

    with running_wire(owner="somebody", respond=respond) as wire:
        served = serve(wire.url)
        assert served.post(thinkrate=VOTE, oops=1).status_code == 400
        assert served.chat(thinkrate=VOTE).thinkrate["votes"] == 2
        assert not served.router.fleet.engines[0].provider_for(MODEL).coarse_chunks


def test_a_budget_holds_where_the_limit_is_ignored_and_only_chunks_can_be_counted(serve):
    def respond(body, _):
        del body["max_tokens"]
        return Say(tokens=900, stall_at=150)

    with running_wire(owner="somebody", counts=False, respond=respond) as wire:
        reply = serve(wire.url).chat(thinkrate={"strategy": "single", "budget": 100})
    assert reply.choices[0].finish_reason == "length"
    assert reply.usage.completion_tokens <= 101
