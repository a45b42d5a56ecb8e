"""Outcome and process reward models, on vLLM's pooling API."""

import re
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from thinkrate.policies.calls import Score
from thinkrate.router.engines.client import EngineError
from thinkrate.router.engines.payload import Joined
from thinkrate.router.execution.continuation.rendering import render
from thinkrate.router.execution.scorers.remote import RemoteModel
from thinkrate.router.query import Query

MARKER = "<extra_0>"
TEMPLATES = 256
_SLOT = re.compile(r"THINKRATE(\d+)SLOT")


class RewardRow(Struct):
    index: int
    probs: list[float] = []
    data: list[list[float] | float] = []


class Pooled(Struct):
    data: list[RewardRow]


class RewardModel:
    """With a `marker` to end each step it scores the steps; otherwise, the whole reply."""

    def __init__(self, remote: RemoteModel, marker: str | None) -> None:
        self.remote, self.marker = remote, marker
        self._classifies = marker is None
        self._templates: dict[tuple[str, ...], list[str]] = {}

    async def scores(self, query: Query, tasks: Sequence[Score]) -> list[float]:
        """A reply scores as its worst step, and an unfinished one as its last."""
        roles, texts = zip(*query.turns, strict=True)
        template = await self._template((*roles, "assistant"))
        asked = [self._unmarked(text) for text in texts]
        replies = [self._marked(task.text) for task in tasks]
        items = await self._pool([_filled(template, [*asked, reply]) for reply in replies])
        scores = []
        for task, reply, item in zip(tasks, replies, items, strict=True):
            rows = [row[-1] if isinstance(row, list) else row for row in item.data if row != []] or item.probs
            if not rows or (self.marker and len(rows) != reply.count(self.marker)):
                raise EngineError(
                    f"The model gave {len(rows)} scores, not one a step. Check its step marker."
                )
            scores.append(min(rows) if self.marker and not task.partial else rows[-1])
        return scores

    async def _pool(self, texts: list[Joined]) -> list[RewardRow]:
        engine, classifies = self.remote.engine, self._classifies
        body = {"model": await self.remote.model(), "input": texts, "add_special_tokens": False}
        try:
            found = await (
                engine.fetch("/classify", body)
                if classifies
                else engine.fetch("/pooling", body | {"task": "token_classify"})
            )
            items = sorted(msgspec.convert(found, Pooled).data, key=lambda item: item.index)
        except msgspec.ValidationError as error:
            raise EngineError(f"The response is not a pooling model's: {error}") from error
        except EngineError as error:
            if not classifies or error.status != 404:
                raise
            self._classifies = False  # Some outcome models score every token, and the last one counts.
            return await self._pool(texts)
        if len(items) != len(texts):
            raise EngineError(f"The model scored {len(items)} of {len(texts)} replies.")
        return items

    async def _template(self, roles: tuple[str, ...]) -> list[str]:
        """Its chat template, as text between turns' numbers, so that one request can score many replies."""
        if (template := self._templates.get(roles)) is None:
            messages = [{"role": role, "content": f"THINKRATE{turn}SLOT"} for turn, role in enumerate(roles)]
            body = {"model": await self.remote.model(), "messages": messages, "add_generation_prompt": False}
            template = _SLOT.split((await render(self.remote.engine, body)).text)
            if str(len(roles) - 1) not in template[1::2]:
                raise EngineError("The model's chat template leaves the reply out.")
            if len(self._templates) >= TEMPLATES:
                self._templates.clear()
            self._templates[roles] = template
        return template

    def _unmarked(self, text: str) -> str:
        return (text.replace(self.marker, " ") if self.marker else text).strip()

    def _marked(self, text: str) -> str:
        text = self._unmarked(text)
        if self.marker is None:
            return text
        return self.marker.join(step for step in text.split("\n\n") if step.strip()) + self.marker


def _filled(template: list[str], turns: list[str]) -> Joined:
    return Joined(*(turns[int(part)] if place % 2 else part for place, part in enumerate(template)))
