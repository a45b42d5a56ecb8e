"""A fake engine with a fixed number of slots, which counts each key's tokens as vLLM would.

    python -m benchmarks.counting_engine PORT SLOTS

A request's `user` names its key. Its `script` gives the answers and lengths of its samples, which follow
from the seed. `/counts` returns the tokens so far.
"""

import asyncio
import json
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager

from aiohttp import web

from tests.support.engines import answers_ok
from tests.support.wire import MODEL, eventually
from thinkrate.router.engines.local import free_port

PACE = 0.005
"""Seconds a token."""
LONGEST_BODY = 2**20
"""Past this a prompt is read and refused, as one past the window would be."""


class Engine:
    def __init__(self, slots):
        self.slots, self.counts, self.open = asyncio.Semaphore(slots), Counter(), 0

    async def handle(self, request):
        if request.path == "/v1/models":
            return web.json_response({"data": [{"id": MODEL, "owned_by": "vllm", "max_model_len": 32768}]})
        if request.path == "/counts":
            return web.json_response({"open": self.open, "tokens": self.counts})
        if not request.path.endswith("/completions"):
            return web.Response(status=404)
        if request.content_length > LONGEST_BODY:
            while await request.content.readany():
                pass
            return refusal("This model's maximum context length is 32768 tokens.")
        body = await request.json()
        if body.get("top_logprobs", 0) > 20:
            return refusal("Requested sample logprobs of 50, which is greater than max allowed: 20")
        self.open += 1
        try:
            return await self.generate(request, body)
        finally:
            self.open -= 1

    async def generate(self, request, body):
        script, key = body.get("script", {}), body.get("user", "router")
        answers, lengths = script.get("answers", ["1"]), script.get("lengths", [8])
        turn, chat = body.get("seed", 0), "messages" in body
        length = lengths[turn % len(lengths)]
        total = min(length, body.get("max_tokens") or length)
        prompt = len(str(body.get("messages") or body["prompt"])) // 4
        self.counts[key] += prompt

        def event(start, done):
            text = "x" * script.get("width", 4) * (done - start)
            text += f" \\boxed{{{answers[turn % len(answers)]}}}" * (done == length)
            finish = None if done < total else "stop" if total == length else "length"
            field = "delta" if body.get("stream") else "message"
            choice = {field: {"content": text}} if chat else {"text": text}
            choice |= {"index": 0, "finish_reason": finish}
            counted = finish or body.get("stream_options", {}).get("continuous_usage_stats")
            usage = {"usage": {"prompt_tokens": prompt, "completion_tokens": done}} if counted else {}
            return {"choices": [choice]} | usage

        await self.slots.acquire()
        began = time.monotonic()
        # The slot is held for as long as the tokens take, whether or not they are read.
        making = asyncio.create_task(asyncio.sleep(total * PACE))
        making.add_done_callback(lambda _: self.made(key, total, began))
        try:
            if not body.get("stream"):
                await making
                return web.json_response(event(0, total))
            response, done = web.StreamResponse(headers={"Content-Type": "text/event-stream"}), 0
            await response.prepare(request)
            while done < total:
                start, done = done, min(total, done + max(8, body.get("stream_interval", 1)) if done else 1)
                await asyncio.sleep(began + done * PACE - time.monotonic())
                await response.write(b"data: %b\n\n" % json.dumps(event(start, done)).encode())
            await making
            return response
        except ConnectionError:
            return web.Response(status=499)
        finally:
            making.cancel()

    def made(self, key, total, began):
        self.counts[key] += min(total, int((time.monotonic() - began) / PACE) + 1)
        self.slots.release()


def refusal(message):
    return web.json_response({"error": {"message": message, "code": 400}}, status=400)


@contextmanager
def counting_engine(slots):
    """Run it as a process of its own, and yield its URL."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    with subprocess.Popen([sys.executable, "-m", __name__, str(port), str(slots)]) as process:
        try:
            eventually(lambda: answers_ok(f"{url}/v1/models"))
            yield url
        finally:
            process.kill()


if __name__ == "__main__":
    app = web.Application(client_max_size=LONGEST_BODY + 1)
    app.router.add_route("*", "/{path:.*}", Engine(int(sys.argv[2])).handle)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, handler_cancellation=True)
