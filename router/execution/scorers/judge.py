"""A language model that rates a reply from 0 to 10."""

import re

from msgspec import Struct

from thinkrate.estimators.answers.thinking import split_thinking
from thinkrate.policies.calls import Score
from thinkrate.router.engines.client import Json
from thinkrate.router.engines.payload import Joined
from thinkrate.router.engines.providers import Provider
from thinkrate.router.execution.replies.reply import Reply
from thinkrate.router.execution.scorers.remote import RemoteModel
from thinkrate.router.query import Query

WHOLE = "How correct and complete is the reply?"
PARTIAL = "The reply is unfinished. How likely is it to lead to a correct answer?"
SCALE = "Rate it from 0 (surely wrong) to 10 (surely right). Write only the number."

_NUMBER = r"(\d{1,3}(?:\.\d{1,3})?)(?!\d)"
_BARE = re.compile(rf"\W{{0,4}}{_NUMBER}\**\.?[ \t]*(?:\n|\Z)")
_STATED = re.compile(
    rf"\b(?:score|rating|rate it|rate this)\b[^\d\n]{{0,24}}{_NUMBER}(?! to )"
    rf"|(?<![\d.]){_NUMBER} ?(?:/|out of) ?10\b",
    re.IGNORECASE,
)


class Judge(Struct, frozen=True):
    remote: RemoteModel | None = None
    """Where it runs. None is the query's own model."""


def conversation_text(query: Query) -> str:
    return "\n\n".join(f"{role}: {text}" for role, text in query.turns)


def judge_body(conversation: str, task: Score, model: str, provider: Provider) -> Json:
    """The reply comes last, so that the engine's cache holds the conversation for every candidate."""
    question = f"{PARTIAL if task.partial else WHOLE} {SCALE}"
    prompt = Joined(
        "<conversation>\n", conversation, f"\n</conversation>\n\n<reply>\n{task.text}\n</reply>\n\n{question}"
    )
    return {"model": model, "messages": [{"role": "user", "content": prompt}]} | judge_fields(provider)


def judge_fields(provider: Provider) -> Json:
    """A judge is greedy and does not think, except on hosted models, which may refuse either."""
    if not provider.thinking_switch:
        return {}
    return {"temperature": 0, "chat_template_kwargs": {"enable_thinking": False, "thinking": False}}


def rating(reply: Reply) -> float | None:
    """From 0 to 1. A number in the judge's working is never taken for its rating."""
    text = split_thinking(reply.text())[1]
    found = _BARE.match(text)
    if found is None and reply.finish_reason == "stop":
        *_, found = None, *_STATED.finditer(text)
    value = found and float(found[found.lastindex or 1])
    return None if value is None or value > 10 else value / 10
