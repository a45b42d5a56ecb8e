"""Several steps of a search, or several scores, in one request, which saves the router CPU."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import accumulate

from thinkrate.policies.calls import Call, Continue, Score
from thinkrate.router.engines.client import EngineError, Json
from thinkrate.router.engines.endpoint import CHAT
from thinkrate.router.execution.requests.engine_requests import EngineRequest


def alike(calls: Sequence[Call]) -> list[list[Call]]:
    """Group calls that differ at most in the text that they continue or score."""
    groups: defaultdict[Hashable, list[Call]] = defaultdict(list)
    for call in calls:
        spec = call.spec
        task: Hashable = spec.task
        if isinstance(task, Score):
            task = task.scorer
        elif isinstance(task, Continue) and not task.close:
            task = task.stop
        groups[call.owner, task, call.limit, spec.logprobs, spec.penalty, id(spec.params)].append(call)
    return list(groups.values())


def batch_body(requests: Sequence[EngineRequest]) -> Json | None:
    """One body for them all, if there can be one."""
    body = requests[0].body | {"return_token_ids": True}
    if (
        any(outgoing.body["max_tokens"] != body["max_tokens"] for outgoing in requests)
        or not body["max_tokens"]
    ):
        return None
    return body | {"prompt": [outgoing.body["prompt"] for outgoing in requests]}


def share_out(response: Json, requests: Sequence[EngineRequest]) -> int:
    """Give each call's reply its choice, and its part of the usage. Return how many got one."""
    try:
        choices = sorted(response.pop("choices"), key=lambda choice: choice["index"])[: len(requests)]
        usage = response.pop("usage", None) or {}
        sizes = [
            len(choice.pop("token_ids", None) or str(choice.get("message") or choice["text"]))
            for choice in choices
        ]
        total, whole = usage.get("completion_tokens", 0), max(1, sum(sizes))
        marks = [0, *(total * size // whole for size in accumulate(sizes))]
        prompt = usage.get("prompt_tokens", 0) // (1 if requests[0].path == CHAT else len(choices))
        prompts = [len(choice.pop("prompt_token_ids", None) or ()) or prompt for choice in choices]
    except (ArithmeticError, AttributeError, LookupError, TypeError) as error:
        raise EngineError("The engine's response is not a completion.") from error
    response.pop("prompt_token_ids", None)
    for place, (choice, outgoing) in enumerate(zip(choices, requests, strict=False)):
        own = {
            "prompt_tokens": prompts[place],
            "completion_tokens": marks[place + 1] - marks[place],
            "total_tokens": None,
        }
        outgoing.reply.add(response | {"choices": [choice], "usage": (usage if place == 0 else {}) | own})
    return len(choices)
