"""What a reply's logprobs and its thinking say, beside its answer."""

from thinkrate.estimators.answers.thinking import split_thinking
from thinkrate.router.engines.client import Json
from thinkrate.router.execution.continuation.continued import Continued
from thinkrate.router.execution.replies.reply import Reply

LEEWAY = (1.5, 32)
"""Thinking is measured by its share of the text, so it has overrun only past this multiple and margin."""


def has_logprobs(reply: Reply) -> bool:
    return reply.logprob is not None if isinstance(reply, Continued) else bool(reply.token_logprobs)


def logprob_sum(reply: Reply) -> float | None:
    """Over all its tokens. Some engines give none for the thinking, which then counts as the rest does."""
    if isinstance(reply, Continued):
        return reply.logprob
    values = reply.token_logprobs
    return sum(values) * reply.tokens / len(values) if values else None


def overthought(reply: Reply, body: Json) -> bool:
    """Whether the engine let the thinking run past the request's `thinking_token_budget`."""
    budget = body.get("thinking_token_budget")
    if not isinstance(budget, int) or budget < 0:
        return False
    thinking, visible = map(len, split_thinking(reply.full_text))
    return reply.tokens * thinking / max(1, thinking + visible) > budget * LEEWAY[0] + LEEWAY[1]
