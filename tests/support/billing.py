"""A provider that caches prompts and keeps its own bill, and a router whose calls a test chooses."""

import json
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from thinkrate.estimators.records import Tier
from thinkrate.policies.calls import Call, Spec
from thinkrate.policies.episode import Outcome, finish

SMALL = Tier("small", "small", {}, 1, 5, 0.1)
LARGE = Tier("large", "large", {}, 3, 15, 0.3)
TABLES = [
    {"model": t.model, "prompt-price": t.prompt_price, "completion-price": t.completion_price}
    | {"cached-price": t.cached_price}
    for t in (SMALL, LARGE)
]


@dataclass
class Provider:
    """A caching model reads, at a tenth of the price, the longest run of messages that it was sent before."""

    caching: tuple = ("small", "large")
    shortest: int = 1024
    seen: set = field(default_factory=set)

    def usage(self, model, messages, completion=20, account="routed"):
        starts = [json.dumps(messages[: count + 1]) for count in range(len(messages))]
        known = [len(start) // 4 for start in starts[:-1] if (account, model, start) in self.seen]
        self.seen.update((account, model, start) for start in starts)
        cached = max((each for each in known if each >= self.shortest and model in self.caching), default=0)
        counts = {"prompt_tokens": len(starts[-1]) // 4, "completion_tokens": completion}
        return counts | {"prompt_tokens_details": {"cached_tokens": cached}}

    def unrouted(self, messages, completion=20):
        return price(LARGE, self.usage("large", messages, completion, "unrouted"))


def price(tier, usage):
    cached = usage["prompt_tokens_details"]["cached_tokens"]
    prompt = tier.prompt_price * (usage["prompt_tokens"] - 0.9 * cached)
    return (prompt + tier.completion_price * usage["completion_tokens"]) / 1e6


def conversation(rng, system, turns=6):
    """The messages of each request of an agent that calls a tool at every turn."""
    messages = [{"role": "system", "content": system}, {"role": "user", "content": words(rng, 60)}]
    for turn in range(turns):
        yield messages
        function = {"name": "look_up", "arguments": json.dumps({"order": rng.random()})}
        call = {"id": f"call_{turn}", "type": "function", "function": function}
        result = {"role": "tool", "tool_call_id": call["id"], "content": words(rng, 300)}
        messages = [*messages, {"role": "assistant", "tool_calls": [call]}, result]


def words(rng, count):
    return " ".join(rng.choices(("order", "parcel", "refund", "late", "address", "invoice", "box"), k=count))


class InTurn(Struct):
    """One call to each of these tiers. The reply is the last one's."""

    tiers: list

    def run(self, episode):
        for tier in self.tiers:
            yield from finish(call := episode.start(Spec(tier=tier)))
        return Outcome(call, "as the test says")


def follow(served, tiers):
    """Have each request call the tiers that `tiers()` then gives."""
    served.router.choose_arm = lambda _, plan: replace(plan, strategy=InTurn(tiers()))


def finished(tier, tokens=20, answer="42", index=0):
    return Call(Spec(tier=tier), None, 0, "finished", False, index, tokens=tokens, answer=answer)
