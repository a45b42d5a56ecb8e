"""Route queries in the caller's own process."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

from msgspec import Struct

from thinkrate.estimators.answers.thinking import split_thinking
from thinkrate.estimators.errors import InputError
from thinkrate.policies.policy import Policy
from thinkrate.router.core import Router, open_router
from thinkrate.router.offline.recording.patience import served_model
from thinkrate.router.query import Query, Request
from thinkrate.router.receipt import receipt_of
from thinkrate.router.settings import RoutingSettings
from thinkrate.services.python.arguments import (
    Cascades,
    File,
    Upstream,
    engines_of,
    keywords,
    path_of,
    routing_of,
)
from thinkrate.services.python.blocking import wait

Conversation = str | Sequence[Mapping[str, Any]]


class Answer(Struct, frozen=True):
    text: str
    """The chosen sample's reply, without its thinking."""
    answer: str | None
    """The final answer, as extracted from it."""
    message: dict[str, Any]
    receipt: dict[str, Any]


class Client:
    def __init__(self, router: Router, model: str | None) -> None:
        self._router, self._model = router, served_model(router, model, router.settings.cascades)

    async def ask(
        self, prompt: Conversation, *, fields: Mapping[str, Any] | None = None, **options: Any
    ) -> Answer:
        """`options` are a request's `thinkrate` object, and `fields` the rest, such as `temperature`."""
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        body = {"model": self._model, "messages": messages, **(fields or {}), "thinkrate": options}
        try:
            run = await self._router.route(Query.parse(body))
        except InputError as error:
            name = (error.field or "").removeprefix("thinkrate.")
            if name in options and name in Request.__struct_fields__:
                raise InputError(f"`{name}` is a field of the request: pass it in `fields`.", name) from None
            raise
        reply = run.chosen[0]
        return Answer(
            split_thinking(reply.text())[1], reply.answer, run.choices()[0]["message"], receipt_of(run)
        )


@keywords(RoutingSettings)
@asynccontextmanager
async def connect(
    upstream: Upstream, *, model: str | None = None, policy: Policy | File | None = None, **routing: Any
) -> AsyncIterator[Client]:
    """Run strategies in this process. `routing` are the fields of `RoutingSettings`, such as `cascade`."""
    folder = None if policy is None or isinstance(policy, Policy) else path_of(policy, "policy")
    async with open_router(engines_of(upstream), routing_of(policy=folder, **routing)) as router:
        if isinstance(policy, Policy):
            router.policy = policy
        yield Client(router, model)


def ask(
    prompt: Conversation,
    upstream: Upstream,
    *,
    model: str | None = None,
    policy: Policy | File | None = None,
    cascade: Cascades | None = None,
    tiers: str | Sequence[str] = (),
    **options: Any,
) -> Answer:
    """Connect, ask one question with the options of `Client.ask`, and disconnect."""

    async def run() -> Answer:
        async with connect(upstream, model=model, policy=policy, cascade=cascade, tiers=tiers) as client:
            return await client.ask(prompt, **options)

    return wait(run())
