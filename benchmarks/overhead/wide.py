"""The router's CPU per request for every endpoint and strategy, on small and large inputs.

    python -m benchmarks.overhead.wide FOLDER [--only TEXT] [--serve "--tiers test-model=effort --shadow 1"]

The fake engine answers at once, so reads coalesce and figures are lower than those of the paced benchmark.
The rows of cascades come last, from routers of their own. `--only cascade` runs just those.
"""

import argparse
import sys
from pathlib import Path

import httpx2

from benchmarks.overhead import cascades, measure, proxies
from tests.support.serving import PROBLEM
from tests.support.wire import MODEL
from thinkrate.policies.catalog import STRATEGIES
from thinkrate.router.engines.local import free_port

CHAT = "/v1/chat/completions"
SCORED = ("best_of_n", "weighted_vote", "beam", "dvts", "until_good", "checked_steps")


def padded(tokens: int) -> str:
    return " ".join(f"Item {number} costs ${number % 97}." for number in range(tokens // 8)) + PROBLEM


def cases() -> dict[str, tuple[str, dict]]:
    found = {}
    for name in ("auto", *STRATEGIES):
        options = {"strategy": name} | ({"scorer": "fake"} if name in SCORED else {})
        for size, prompt in (("small", PROBLEM), ("100,000-token prompt", padded(100_000))):
            messages = [{"role": "user", "content": prompt}]
            found[f"{name}, {size}"] = CHAT, measure.request({"thinkrate": options, "messages": messages})
    for tokens in (3_000, 30_000):
        for name in ("auto", "vote", "single"):
            fields = {"tokens": tokens, "thinkrate": {"strategy": name}}
            found[f"{name}, {tokens:,}-token samples"] = CHAT, measure.request(fields)
        found[f"single, streamed, {tokens:,} tokens"] = CHAT, measure.request(fields | {"stream": True})
    for samples in (8, 64):
        options = {"strategy": "vote", "samples": samples}
        found[f"vote of {samples}"] = CHAT, measure.request({"thinkrate": options})
    for count in (200, 2_000):
        turns = [{"role": ("user", "assistant")[turn % 2], "content": PROBLEM} for turn in range(count + 1)]
        found[f"auto, {count:,} turns"] = CHAT, measure.request({"messages": turns})
    for size, prompt in (("small", PROBLEM), ("100,000-token prompt", padded(100_000))):
        found[f"responses, {size}"] = "/v1/responses", {"model": MODEL, "input": prompt}
        found[f"responses, streamed, {size}"] = (
            "/v1/responses",
            {"model": MODEL, "input": prompt, "stream": True},
        )
        found[f"completions, {size}"] = "/v1/completions", {"model": MODEL, "prompt": prompt}
        asked = measure.request({"max_tokens": 4096, "messages": [{"role": "user", "content": prompt}]})
        found[f"messages, {size}"] = "/v1/messages", asked
        found[f"messages, streamed, {size}"] = "/v1/messages", asked | {"stream": True}
        for name, options in (("match", {"match": "vote:8"}), ("min_confidence", {"min_confidence": 0.95})):
            found[f"{name}, {size}"] = CHAT, asked | {"thinkrate": options}
    for count in (10, 100):
        schema = {"type": "object", "properties": {f"field_{n}": {"type": "string"} for n in range(count)}}
        form = {"type": "json_schema", "json_schema": {"name": "result", "schema": schema}}
        tools = [{"type": "function", "function": {"name": "result", "parameters": schema}}]
        for name, fields in (("JSON", {"response_format": form}), ("tool", {"tools": tools})):
            forced = {"tool_choice": "required"} if name == "tool" else {}
            found[f"auto, {name}, {count} fields"] = (
                CHAT,
                measure.request(fields | forced | {"fields": count}),
            )
    return found


def milliseconds(client: httpx2.Client, pid: int, path: str, body: dict | None) -> str:
    method = "GET" if body is None else "POST"
    if not (first := client.request(method, path, json=body)).is_success:
        return first.text[:150]
    cpu = measure.repeated_ms(pid, lambda: client.request(method, path, json=body).raise_for_status())
    return f"{cpu:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="run the cases whose names hold this")
    parser.add_argument("--serve", default="", help="more options for the router")
    options, port = parser.parse_args(), free_port()
    fake = [sys.executable, "-m", "benchmarks.overhead.engine", str(port), "0"]
    options.folder.mkdir(exist_ok=True)
    with (
        proxies.started(fake, port, options.folder / "engine.log") as engine,
        proxies.proxy("thinkrate", options.folder, engine.url, *options.serve.split()) as router,
        httpx2.Client(base_url=router.url, timeout=120) as client,
    ):
        issued = client.post(CHAT, json=measure.request({})).json()["id"]
        others = {path: (path, None) for path in ("/v1/models", "/healthz", "/metrics", "/dashboard")}
        others["feedback"] = "/v1/feedback", {"id": issued, "reward": 1}
        print("| Request | CPU ms |\n|---|---|")
        for name, (path, body) in (cases() | others).items():
            if options.only in name:
                print(f"| {name} | {milliseconds(client, router.pid, path, body)} |", flush=True)
                httpx2.get(f"{engine.url}/stats")
        for name, cpu in cascades.rows(options.folder, engine.url, options.only):
            print(f"| {name} | {cpu:.1f} |", flush=True)


if __name__ == "__main__":
    main()
