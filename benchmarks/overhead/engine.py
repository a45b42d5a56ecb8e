"""The fake engine: `python -m benchmarks.overhead.engine PORT SECONDS_A_TOKEN`.

Samples are 224 to 288 tokens of prose, and three in four end in the same boxed answer. A search gets the
same in eight steps of 32 tokens, and `/verify` scores candidates at random.
"""

import asyncio
import json
import random
import sys

from aiohttp import web

from tests.support.wire import Say, Wire

WORDS = (" then", " each", " row", " holds", " seven", " more.", " So", " we", " count", " again,")
STEPS, STEP_TOKENS, STEP_END = 8, 32, "\n\n"
DIMENSIONS = 384


def embedding(text: str) -> list[float]:
    """Near those of the texts that open with the same word."""
    centre, noise = random.Random(text.split()[0]), random.Random(text)
    return [round(centre.uniform(-1, 1) + noise.uniform(-0.5, 0.5), 6) for _ in range(DIMENSIONS)]


class Engine:
    def __init__(self, pace: float) -> None:
        self.pace, self.chance, self.requests = pace, random.Random(0), 0
        self.wire = Wire(respond=lambda body, _: self.respond(body))

    def respond(self, body: dict) -> Say:
        """A request's `prose` asks for no answer, and `fields` for JSON with so many, of which a few vary."""
        if body.get("prose"):
            return Say(". How can I help?", body.get("tokens", 256), self.pace, filler=WORDS)
        if labels := body.get("labels"):
            return self.label(body["messages"][-1]["content"], labels, body.get("errs", 0))
        if not (count := body.get("fields")):
            return self.sample(body.get("tokens"))
        values = {f"field_{n}": f"value {n + (self.chance.random() < 0.5 / count)}" for n in range(count)}
        text = json.dumps({"reasoning": "".join(WORDS) * 10} | values)
        if not body.get("tools"):
            return Say(text, 256, self.pace, filler="")
        call = {"id": "call_0", "type": "function", "function": {"name": "result", "arguments": text}}
        return Say(None, 16, self.pace, tool_calls=[call])

    def label(self, question: str, labels: int, errs: float) -> Say:
        """The question opens with its label, and a tier gives another one with the chance `errs`."""
        wrong = self.chance.random() < errs
        label = f"topic_{self.chance.randrange(labels)}" if wrong else question.split()[0]
        return Say(json.dumps({"label": label}), 8, self.pace, filler="")

    def sample(self, tokens: int | None = None) -> Say:
        answer = 42 if self.chance.random() < 0.75 else self.chance.randrange(43, 100)
        tokens = tokens or self.chance.randint(224, 288)
        return Say(f". The answer is \\boxed{{{answer}}}", tokens, self.pace, filler=WORDS)

    def step(self, before: str) -> Say:
        last = before.count(STEP_END) >= STEPS - 1
        return self.sample(STEP_TOKENS) if last else Say("", STEP_TOKENS, self.pace)

    async def whole(self, says: list[Say], chat: bool) -> dict:
        await asyncio.sleep(self.pace * max(say.tokens for say in says))
        choices = []
        for index, say in enumerate(says):
            text = "".join(self.chance.choices(WORDS, k=say.tokens)) + say.text
            said = {"message": {"role": "assistant", "content": text}} if chat else {"text": text}
            ending = {"finish_reason": "stop", "stop_reason": None if say.text else STEP_END}
            choices.append({"index": index} | said | ending)
        return {"choices": choices, "usage": self.wire.usage(sum(say.tokens for say in says))}

    async def answer(self, path: str, body: dict) -> dict | None:
        """What the wire of the tests does not know."""
        if path == "/stats":
            self.wire.bodies.clear()
            self.wire.headers.clear()
            return {"requests": self.requests}
        if path == "/tokenize":
            return {"tokens": list(range(16))}
        if path == "/detokenize":
            return {"prompt": "A question."}
        if path == "/pass":
            return {"scores": [1.0] * len(body["candidates"])}
        if path == "/v1/embeddings":
            return {"data": [{"index": n, "embedding": embedding(t)} for n, t in enumerate(body["input"])]}
        if path == "/verify":
            return {"scores": [self.chance.random() for _ in body["candidates"]]}
        if path == "/v1/completions":
            prompts = [body["prompt"]] if isinstance(body["prompt"], str) else body["prompt"]
            return await self.whole([self.step(prompt) for prompt in prompts], chat=False)
        if body.get("stop"):
            return await self.whole([self.step(body["messages"][-1]["content"])], chat=True)
        if body.get("n") and not body.get("stream"):
            return await self.whole([self.sample() for _ in range(body["n"])], chat=True)
        return None

    async def handle(self, request: web.Request) -> web.StreamResponse:
        self.requests += request.method == "POST"
        reply = await self.answer(request.path, await request.json() if request.can_read_body else {})
        return await self.wire.handle(request) if reply is None else web.json_response(reply)


if __name__ == "__main__":
    app = web.Application(client_max_size=2**26)
    app.router.add_route("*", "/{path:.*}", Engine(float(sys.argv[2])).handle)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), backlog=4096, handler_cancellation=True)
