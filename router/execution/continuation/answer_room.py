"""Getting an answer out of a chat sample that meets its cap, with tokens that were kept back from it."""

from thinkrate.policies.calls import Continue
from thinkrate.router.engines.client import Engine, EngineError, Json
from thinkrate.router.engines.endpoint import COMPLETIONS
from thinkrate.router.execution.continuation.continued import Continued, closing
from thinkrate.router.execution.continuation.rendering import CLOSE, OPEN, RenderedPrompt
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.query import Query

STREAM_FIELDS = ("stream", "stream_options", "stream_interval", "n")


def written(reply: Reply, prompt: RenderedPrompt) -> str:
    """A reply as raw text, with the tags back that the template or a reasoning parser has taken."""
    if isinstance(reply, Continued):
        return reply.full_text
    content = prompt.inward(reply.text())
    if reply.reasoning:
        return (prompt.opening or OPEN) + reply.reasoning + (CLOSE + content if content else "")
    return content if content.lstrip().startswith(OPEN) else prompt.opening + content


async def use_room(
    query: Query, engine: Engine, prompt: RenderedPrompt, chat: Json, reply: Reply, room: int
) -> Json | None:
    """Add up to `room` tokens to a reply that was cut. Return the choice that was added, if any was.

    Thinking is closed, and a comparable answer is asked for. Other text just carries on.
    """
    text = written(reply, prompt)
    rest = Continued(query, engine.provider, prompt, text, Continue())
    ending, cue = closing(text, query, insist=False)
    if ending or cue:
        rest.close(ending, cue)
    unstreamed = {field: value for field, value in chat.items() if field not in STREAM_FIELDS}
    try:
        body = rest.body(unstreamed, room, logprobs=False)
        rest.add(await engine.fetch(COMPLETIONS, body, key=query.caller.name, batch=query.batch))
    except EngineError as error:
        if not error.refused:  # It may have made them all.
            reply.tokens, reply.counted = reply.tokens + room, False
        return None
    rest.settle()
    reply.resent_tokens += rest.usage.get("prompt_tokens", 0)
    parsed = reply.reasoning and not reply.text()
    more = rest.full_text[len(text) + (len(ending) if parsed else 0) :]
    choice = {
        "delta": {"content": more},
        "finish_reason": rest.finish_reason,
        "logprobs": rest.logprobs or None,
    }
    reply.add({"choices": [choice], "usage": reply.usage | {"completion_tokens": reply.tokens + rest.tokens}})
    reply.forced = bool(ending or cue) and rest.finish_reason == "stop"
    return choice
