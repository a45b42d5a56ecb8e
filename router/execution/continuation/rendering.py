"""A conversation as the raw text that the model sees.

Chat templates drop or reorder an unfinished thought, so reasoning is never steered by chat prefill.
"""

import re

from msgspec import Struct

from thinkrate.router.engines.client import Engine, EngineError, Json

OPEN, CLOSE = "<think>", "</think>"
HARMONY = ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>")
TEMPLATE_FIELDS = ("model", "messages", "tools", "add_generation_prompt", "continue_final_message")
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


async def render(engine: Engine, chat: Json) -> RenderedPrompt:
    """The prompt of a chat completion's body."""
    body = {field: chat[field] for field in TEMPLATE_FIELDS if chat.get(field) is not None}
    effort = {"reasoning_effort": chat["reasoning_effort"]} if chat.get("reasoning_effort") else {}
    given = chat.get("chat_template_kwargs")
    if variables := effort | (given if isinstance(given, dict) else {}):
        body["chat_template_kwargs"] = variables
    tokens: list[int] = []
    if engine.provider.render == "apply-template":
        found = await engine.fetch("/apply-template", body)
    else:
        tokens = await tokenize(engine, body)
        body = {"model": chat["model"], "tokens": tokens, "skip_special_tokens": False}
        found = await engine.fetch("/detokenize", body)
    text = found.get("prompt") or found.get("text")
    if not isinstance(text, str):
        raise EngineError("The engine did not render the prompt.", 404)
    if opened := _OPENED.search(text, max(0, len(text) - 32)):
        return RenderedPrompt(text[: opened.start()], opened[0], len(tokens))
    return RenderedPrompt(text, "", len(tokens), HARMONY if text.endswith("<|start|>assistant") else None)


async def tokenize(engine: Engine, body: Json) -> list[int]:
    tokens = (await engine.fetch("/tokenize", body)).get("tokens")
    if not isinstance(tokens, list):
        raise EngineError("The engine did not tokenize the prompt.", 404)
    return tokens
