"""A scripted language model behind vLLM's chat, completions and tokenizer endpoints. A word is a token."""

import asyncio
import json
import re
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from aiohttp import web

from tests.support.wire import Wire, in_thread, listening

ASSISTANT = "<assistant>"


def words(text):
    return re.findall(r"[^\s]+[ \n]*|\s+", text)


def token_of(word):
    return zlib.crc32(word.encode()) % 50_000


@dataclass
class Turn:
    """What the model is asked to go on from."""

    prompt: str
    body: dict
    number: int

    @property
    def begun(self):
        return self.prompt.rpartition(ASSISTANT)[2]

    @property
    def asked(self):
        return self.prompt.rpartition("<user>")[2].rpartition(ASSISTANT)[0]


@dataclass
class Writer(Wire):
    write: object = lambda turn: "\\boxed{42}"  # gives the text, or an HTTP status to fail with
    opening: str = ""  # what the chat template puts after the assistant's tag
    parser: bool = False  # whether chat replies have their thinking in `reasoning`
    plugin: bool = False
    stall: object = lambda turn: False
    turns: list = field(default_factory=list)

    def __post_init__(self):
        self.routes |= {"/tokenize": self.tokenize, "/detokenize": self.detokenize}
        self.routes |= {"/v1/completions": self.complete, "/v1/chat/completions": self.complete}

    def says(self, *texts):
        """Give these texts to the next turns, starting again after the last."""
        first = len(self.turns)
        self.write = lambda turn: texts[(turn.number - first) % len(texts)]

    def render(self, body):
        turns = "".join(f"<{message['role']}>{message['content']}" for message in body["messages"])
        return turns + (ASSISTANT + self.opening if body.get("add_generation_prompt", True) else "")

    async def tokenize(self, request):
        body = await request.json()
        tokens = map(ord, self.render(body)) if "messages" in body else [token_of(body["prompt"])]
        return web.json_response({"tokens": list(tokens)})

    async def detokenize(self, request):
        return web.json_response({"prompt": "".join(map(chr, (await request.json())["tokens"]))})

    async def complete(self, request):
        body = await request.json()
        chat, limit = "messages" in body, body.get("max_completion_tokens") or body.get("max_tokens")
        if not chat and isinstance(body["prompt"][0], int):
            message = (
                "thinkrate_thought_penalty must be a list" if self.plugin else "Token id out of vocabulary"
            )
            return web.json_response({"error": {"message": message}}, status=400)
        self.bodies.append(body)
        prompts = [self.render(body)] * body.get("n", 1) if chat else body["prompt"]
        prompts, choices, sizes = [prompts] if isinstance(prompts, str) else prompts, [], []
        for index, prompt in enumerate(prompts):
            self.turns.append(turn := Turn(prompt, body, len(self.turns)))
            if isinstance(text := self.write(turn), int):
                return web.json_response({"error": {"message": "injected"}}, status=text)
            choice, tokens = self.sample(text, body, limit or (None if chat else 16))
            choices.append((self.as_chat(choice, body) if chat else choice) | {"index": index})
            sizes.append(tokens)
        self.generated += sum(sizes)
        read = sum(len(words(prompt)) for prompt in (prompts[:1] if chat else prompts))
        whole = {"choices": choices, "usage": {"prompt_tokens": read, "completion_tokens": sum(sizes)}}
        return await self.send(request, body, whole, sizes, self.stall(turn))

    def sample(self, text, body, limit):
        """The token that ends the text counts, as in vLLM. A word with a `?` is unlikely."""
        stops = [body["stop"]] if isinstance(body.get("stop"), str) else body.get("stop") or []
        made, finish, matched = [], "length", None
        for word in [*words(text), ""][:limit]:
            made.append(word)
            matched = next((stop for stop in stops if stop in "".join(made[-8:])), None)
            if matched or not word:
                finish = "stop"
                break
        text = "".join(made).partition(matched)[0] if matched else "".join(made)
        choice = {"text": text, "finish_reason": finish, "stop_reason": matched}
        if body.get("logprobs") is not None:
            choice["logprobs"] = {"tokens": made, "token_logprobs": [-3 if "?" in w else -0.1 for w in made]}
        return choice | ({"token_ids": [0] * len(made)} if body.get("return_token_ids") else {}), len(made)

    def as_chat(self, choice, body):
        message = {"content": choice.pop("text")}
        if self.parser:
            thinking, _, content = message["content"].removeprefix("<think>").partition("</think>")
            message = {"reasoning": thinking, "content": content or None}
        if found := choice.get("logprobs"):
            pairs = zip(found["tokens"], found["token_logprobs"], strict=True)
            choice["logprobs"] = {"content": [{"token": word, "logprob": value} for word, value in pairs]}
        return choice | {"delta" if body.get("stream") else "message": message}

    async def send(self, request, body, whole, sizes, stall):
        if stall:
            whole["choices"][0]["finish_reason"] = None
        self.open += 1
        try:
            if not body.get("stream"):
                return await asyncio.Future() if stall else web.json_response(whole)
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await response.prepare(request)
            for choice, size in zip(whole["choices"], sizes, strict=True):
                event = {"choices": [choice], "usage": whole["usage"] | {"completion_tokens": size}}
                await response.write(b"data: %b\n\n" % json.dumps(event).encode())
            await (asyncio.Future() if stall else response.write_eof(b"data: [DONE]\n\n"))
            return response
        finally:
            self.open -= 1


def running_writer(**traits):
    return in_thread(listening(Writer(**traits)))


@pytest.fixture
def writer():
    with running_writer() as engine:
        yield engine


def example(name, folder, monkeypatch):
    """Make importable the example in docs/strategies.md that opens with a comment of this file name."""
    page = (Path(__file__).parents[2] / "docs" / "strategies.md").read_text()
    (folder / name).write_text(page.partition(f"```python\n# {name}")[2].partition("```")[0])
    monkeypatch.syspath_prepend(folder)


def verifying(engine, judge):
    """Serve `judge(text)` on an engine as an HTTP verifier. Return its --scorer, and its requests."""
    bodies = []

    async def verify(request):
        bodies.append(body := await request.json())
        return web.json_response({"scores": [judge(candidate["text"]) for candidate in body["candidates"]]})

    engine.routes["/verify"] = verify
    return [f"check=verifier:{engine.url}/verify#steps=true"], bodies
