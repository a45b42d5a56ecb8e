"""Tries one tier of a cascade as it will be called: with its fields, and after another tier's turns."""

from collections.abc import AsyncIterator
from typing import Any

from msgspec.structs import replace

from thinkrate.estimators.records import Tier
from thinkrate.policies.episode import Episode, QueryContext
from thinkrate.policies.ledger import Limits
from thinkrate.policies.strategies.single import Single
from thinkrate.router.core import Router
from thinkrate.router.engines.client import EngineError, Json
from thinkrate.router.execution.live import LiveDriver
from thinkrate.router.execution.replies.reading import AnswerReader
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.execution.requests.body import CallOptions
from thinkrate.router.execution.sampler import Sampler
from thinkrate.router.operations.engine_check import (
    JSON_FORMAT,
    SUM,
    TOOL,
    CheckResult,
    Found,
    kept_to_schema,
    results_of,
)
from thinkrate.router.query import Query

LIMIT = 2048
"""Tokens. Claude thinks only under a limit of more than 1,024."""
ASKED = {"role": "user", "content": "What time is it? Use the tool."}
OTHERS_CALL = {"id": "functions.now:0", "type": "function", "function": {"name": "now", "arguments": "{}"}}
OTHERS_TURN = {
    "role": "assistant",
    "content": "",
    "reasoning": "I need a clock.",
    "tool_calls": [OTHERS_CALL],
}
REMINDER = {"role": "system", "content": "Answer in a few words."}


class TierCheck:
    def __init__(self, router: Router, tiers: tuple[Tier, ...], tier: Tier) -> None:
        self.router, self.tiers, self.tier = router, tiers, tier
        self._warnings: list[str] = []

    def findings(self) -> AsyncIterator[CheckResult]:
        others = {
            "Client's settings": self.settings,
            "Tool loop": self.tool_loop,
            "Another tier's turns": self.others_turns,
            "JSON schemas": self.schemas,
            "Log-probabilities": self.logprobs,
        }
        return results_of({"Chat": self.chat}, others)

    async def chat(self) -> Found:
        await self._ask(SUM)
        upstreams = ", ".join(engine.name for engine in self.router.fleet.serving(self.tier.model))
        return "yes", " ".join([f"It answers with its own fields, at {upstreams}.", *self._warnings])

    async def settings(self) -> Found:
        await self._ask(SUM, temperature=0.5, top_p=0.9, reasoning_effort="low", stop="END")
        return "yes", " ".join(self._warnings) or "It takes a temperature, an effort and a stop string."

    async def tool_loop(self) -> Found:
        reply = await self._ask([ASKED], tools=[TOOL])
        if not reply.tool_calls:
            return "unknown", "It takes tools, but called none."
        turn = reply.choice(0, logprobs=False)["message"]
        await self._go_on([ASKED, turn, *map(_result, reply.tool_calls)])
        return "yes", " ".join(self._warnings) or "It calls a tool, and takes its own turn back."

    async def others_turns(self) -> Found:
        await self._ask([ASKED], tools=[TOOL])
        await self._go_on([ASKED, OTHERS_TURN, _result(OTHERS_CALL), REMINDER])
        return "yes", "It goes on from another model's tool call, and takes a later system turn."

    async def schemas(self) -> Found:
        return kept_to_schema(await self._ask("Is 4 even?", response_format=JSON_FORMAT))

    async def logprobs(self) -> Found:
        if (await self._ask(SUM)).token_logprobs:
            return "yes", "The router can read how sure it is."
        return "no", "The router judges its replies without them."

    async def _go_on(self, turns: list[Json]) -> None:
        """A tier that takes tools, and then refuses the conversation, would break it half way."""
        try:
            await self._ask(turns, tools=[TOOL])
        except EngineError as error:
            raise EngineError(f"It takes tools, but not this conversation: {error}") from error

    async def _ask(self, turns: str | list[Json], **fields: Any) -> Reply:
        messages = [{"role": "user", "content": turns}] if isinstance(turns, str) else turns
        asked = Query.parse({"model": self.tier.model, "messages": messages} | fields)
        query, fleet = replace(asked, tiers=self.tiers).for_tier(self.tier), self.router.fleet
        engine, self._warnings = fleet.pick(query.model), []
        assert engine is not None
        reader = AnswerReader(query, self.router.comparer, self._warnings)
        options = CallOptions(1, frozenset(["logprobs"]))
        sampler = Sampler(query, fleet, engine, reader, options, warnings=self._warnings)
        limit = min(LIMIT, (engine.window(query.model) or 2 * LIMIT) // 2)
        await LiveDriver(Episode.begin(Single(), QueryContext(), Limits(sample=limit)), sampler).run()
        *_, reply = sampler.replies.values()
        if reply.error is not None:
            raise EngineError(" ".join([str(reply.error), *self._warnings]), reply.error.status)
        return reply


def _result(call: Json) -> Json:
    return {"role": "tool", "tool_call_id": call.get("id"), "content": "12:00"}
