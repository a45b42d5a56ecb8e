"""A conversation as the raw text that the model sees.

Chat templates drop or reorder an unfinished thought, so reasoning is never continued by chat prefill.
"""

import re
from typing import Literal

from msgspec import Struct

from thinkrate.router.engines.client import Engine, EngineError, Json
from thinkrate.router.engines.probes import GREETING
from thinkrate.router.engines.providers import Provider

OPEN, CLOSE = "<think>", "</think>"
HARMONY = ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>")
TEMPLATE_FIELDS = ("model", "messages", "tools", "add_generation_prompt", "continue_final_message")
LONGEST_TOKENS = 16 << 20
"""Bytes in a list of a prompt's tokens, which is over two million of them."""
_OPENED = re.compile(r"<think>\s*\Z")


class RenderedPrompt(Struct, frozen=True):
    """A rendered prompt. Text that follows it marks thinking with <think>, whatever the model's own tags."""

    text: str
    opening: str = ""
    """The tag with which the template opens the thinking. It counts as the reply's, so `text` lacks it."""
    tokens: int = 0
    tags: tuple[str, str] | None = None

    def outward(self, text: str) -> str:
        return text if self.tags is None else text.replace(OPEN, self.tags[0]).replace(CLOSE, self.tags[1])

    def inward(self, text: str) -> str:
        return text if self.tags is None else text.replace(self.tags[0], OPEN).replace(self.tags[1], CLOSE)


async def plain_prompt(engine: Engine, model: str, key: str) -> RenderedPrompt | None:
    """A greeting of the router's own, as the engine renders it. It shows whether the engine can."""

    async def probe() -> RenderedPrompt | Literal[False]:
        try:
            return await render(engine, {"model": model, "messages": GREETING}, key)
        except EngineError as error:
            if error.status != 404 or (engine.models and not engine.listed(model)):
                raise
            return False

    if engine.provider.render is None:
        return None
    found = await engine.probes.find("prompt", model, probe)
    return found or None


async def render(engine: Engine, chat: Json, key: str = "") -> RenderedPrompt:
    """The prompt of a chat completion's body."""
    body = {field: chat[field] for field in TEMPLATE_FIELDS if chat.get(field) is not None}
    if variables := _template_variables(chat, engine.provider):
        body["chat_template_kwargs"] = variables
    tokens: list[int] = []
    if engine.provider.render == "apply-template":
        found = await engine.fetch("/apply-template", body, key=key)
    else:
        tokens = await tokenize(engine, body, key)
        added = await _added_tokens(engine, chat["model"], key) if engine.provider.adds_special_tokens else []
        own = tokens[len(added) :] if tokens[: len(added)] == added else tokens
        body = {"model": chat["model"], "tokens": own, "skip_special_tokens": False}
        found = await engine.fetch("/detokenize", body, key=key)
    text = found.get("prompt") or found.get("text")
    if not isinstance(text, str):
        raise EngineError("The engine did not render the prompt.", 404)
    if opened := _OPENED.search(text, max(0, len(text) - 32)):
        return RenderedPrompt(text[: opened.start()], opened[0], len(tokens))
    return RenderedPrompt(text, "", len(tokens), HARMONY if text.endswith("<|start|>assistant") else None)


def _template_variables(chat: Json, provider: Provider) -> Json:
    """What the chat endpoint would give the template."""
    given = chat.get("chat_template_kwargs")
    variables = {field: chat[field] for field in ("reasoning_effort", "documents") if chat.get(field)}
    if provider.effort_switches and "reasoning_effort" in variables:
        variables["enable_thinking"] = chat["reasoning_effort"] != "none"
    return variables | (given if isinstance(given, dict) else {})


async def _added_tokens(engine: Engine, model: str, key: str) -> list[int]:
    """The tokens that its tokenizer puts before any text."""

    async def probe() -> list[int]:
        body = {"model": model, "prompt": "a"}
        full, bare = [
            await tokenize(engine, body | {"add_special_tokens": add}, key) for add in (True, False)
        ]
        return full[: full.index(bare[0])] if bare and bare[0] in full else []

    return await engine.probes.find("added tokens", model, probe) or []


async def tokenize(engine: Engine, body: Json, key: str = "") -> list[int]:
    tokens = (await engine.fetch("/tokenize", body, key=key, limit=LONGEST_TOKENS)).get("tokens")
    if not isinstance(tokens, list):
        raise EngineError("The engine did not tokenize the prompt.", 404)
    return tokens
