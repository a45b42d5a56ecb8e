"""The router in front of LiteLLM's real proxy, which is in front of a fake engine.

    python -m benchmarks.overhead.gateway FOLDER

LiteLLM is installed from PyPI into FOLDER. The exit status is 1 if anything does not hold.
"""

import sys
import tempfile
import time
from pathlib import Path

from benchmarks.overhead import proxies
from benchmarks.overhead.measure import KEY
from tests.support.hosted import tool_call
from tests.support.serving import Served, serving, settings_from
from tests.support.wire import MODEL, Say, Wire, boxed, in_thread, running_wire

VOTE, SINGLE = {"strategy": "vote", "samples": 3, "wait": True}, {"strategy": "single"}
TOOLS = [{"type": "function", "function": {"name": "now", "parameters": {"type": "object"}}}]


def trials(served: Served, wire: Wire):
    """Yield what is tried, what was found, and what should be."""
    yield "Kind", served.router.fleet.engines[0].provider.kind, "litellm"
    wire.script(boxed(1, 30), boxed(2, 50), boxed(1, 70))
    reply = served.chat(thinkrate=VOTE)
    yield "A vote's answer and tokens", (reply.thinkrate["answer"], reply.usage.completion_tokens), ("1", 150)
    yield "Prompts charged", reply.thinkrate["all_prompt_tokens"], 3 * wire.prompt_tokens
    wire.script(Say(tokens=500))
    reply = served.chat(thinkrate=SINGLE, max_completion_tokens=20)
    yield "A limit", (reply.choices[0].finish_reason, reply.usage.completion_tokens), ("length", 20)
    wire.script(Say("Hello.", 1, reasoning="Hm."))
    deltas = [chunk.choices[0].delta for chunk in served.chat(thinkrate=SINGLE, stream=True) if chunk.choices]
    texts = [
        "".join(getattr(one, field, None) or "" for one in deltas)
        for field in ("reasoning_content", "content")
    ]
    yield "A stream", texts, ["Hm.", "Hello."]
    wire.script(Say(tool_calls=[tool_call("now"), tool_call("today")]))
    choice = served.chat(thinkrate=VOTE, tools=TOOLS).choices[0]
    yield "Tool calls", [call.function.name for call in choice.message.tool_calls], ["now", "today"]
    wire.script(Say(status=400, error="This model's maximum context length is 8 tokens."))
    response = served.post(thinkrate=VOTE)
    yield "A refusal", (response.status_code, "context length is 8" in response.text), (400, True)
    wire.script(boxed(1, 50, pace=0.01), *[Say(tokens=90, pace=0.02)] * 2)
    before, aborted = wire.generated, wire.aborted
    reply = served.chat(thinkrate={"strategy": "first_finish", "samples": 3})
    time.sleep(3)
    print(f"Of 2 cancelled samples, the proxy aborted {wire.aborted - aborted}.")
    yield (
        "Cancelled samples are not undercharged",
        reply.usage.completion_tokens >= wire.generated - before,
        True,
    )


def main(work: Path) -> bool:
    proxies.install(work)
    with (
        running_wire() as wire,
        proxies.proxy("litellm", work, wire.url) as gateway,
        tempfile.TemporaryDirectory() as state,
    ):
        settings = settings_from(upstream=[gateway.url], upstream_key=[KEY], state=Path(state))
        with in_thread(serving(settings, MODEL)) as served:
            found = list(trials(served, wire))
    for topic, got, wanted in found:
        print(f"{topic}: {'yes' if got == wanted else f'no: {got!r}, and not {wanted!r}'}")
    return all(got == wanted for _, got, wanted in found)


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]).resolve()))
