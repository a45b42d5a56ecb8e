"""The shape of the answer that a request asks for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, Literal

from thinkrate.estimators.answers.fields import has_answer_fields, names_answer_fields
from thinkrate.estimators.answers.instructions import states_answer
from thinkrate.estimators.answers.question import ParsedQuestion, edges, read_question
from thinkrate.estimators.records import Turns

SYSTEM_TURNS = 3
FOLLOW_UP_CHARS = 60
"""A message this short may lean on the one before it, as "Yes, go on" does."""

Kind = Literal["text", "json", "tool", "agent"]

_states_answer = lru_cache(maxsize=256)(states_answer)  # A system prompt comes again and again.


@dataclass(frozen=True)
class Shape:
    kind: Kind = "text"
    """`tool` is a forced tool call, and `agent` a turn in which the model may call what it likes."""
    turns: Turns = ()
    schema: Any = None
    """Of the JSON reply, or of the forced tool's arguments."""
    tools: Mapping[str, Any] = field(default_factory=dict)
    """The schema of each tool's arguments."""
    vote_on: tuple[str, ...] = ()
    enforced: bool = False
    """Whether the engine is told to write JSON, and is not just asked to by the prompt."""

    @cached_property
    def stated(self) -> bool:
        """Whether the request itself shows that there is a short answer to compare."""
        if self.vote_on or self.kind == "agent":
            return bool(self.vote_on)
        if self.schema:
            return has_answer_fields(self.schema)
        parts = [read_question(text) for text in (_system(self.turns), _last_user(self.turns)) if text]
        if self.kind == "json" and any(names_answer_fields(part.json_keys) for part in parts):
            return True
        return any(map(_states_answer, parts))

    @cached_property
    def question(self) -> ParsedQuestion:
        """The instructions and the question together, wherever the request put each."""
        asked = list(islice((text for role, text in reversed(self.turns) if role == "user"), 2))
        if asked and len(asked[0]) > FOLLOW_UP_CHARS:
            del asked[1:]
        return read_question("\n\n".join(filter(None, [_system(self.turns), *map(edges, reversed(asked))])))


def shape_of(body: Mapping[str, Any], turns: Turns, vote_on: Sequence[str] | None = None) -> Shape:
    """Read a chat request, given with its (role, text) turns. `vote_on` names the answer's fields."""
    chosen, choice = tuple(vote_on or ()), body.get("tool_choice") or body.get("function_call")
    tools = _tools(body) if choice != "none" else {}
    if tools:
        forced = _member(choice, "function").get("name") or _member(choice).get("name")
        if choice == "required" and len(tools) == 1:
            forced = next(iter(tools))
        if isinstance(forced, str) and forced in tools:
            return Shape("tool", turns, tools[forced], tools, chosen)
        return Shape("agent", turns, None, tools, chosen)
    form, guided = _member(body, "response_format"), _member(body, "structured_outputs")
    schema = _member(form, "json_schema").get("schema") or guided.get("json") or body.get("guided_json")
    if schema or form.get("type") in ("json_object", "json_schema"):
        return Shape("json", turns, schema if isinstance(schema, dict) else None, {}, chosen, True)
    if turns and turns[-1][0] in ("tool", "function"):
        return Shape("agent", turns, vote_on=chosen)
    if choices := guided.get("choice") or body.get("guided_choice"):
        return Shape("text", turns, {"enum": choices}, vote_on=chosen)
    asks_json = any(read_question(text).asks_json for text in (_system(turns), _last_user(turns)) if text)
    return Shape("json" if asks_json else "text", turns, vote_on=chosen)


def _member(value: Any, *path: str) -> Mapping[str, Any]:
    """The object at this path, or an empty one. The engine is the judge of a malformed request."""
    for name in path:
        value = value.get(name) if isinstance(value, Mapping) else None
    return value if isinstance(value, Mapping) else {}


def _tools(body: Mapping[str, Any]) -> dict[str, Any]:
    listed = body.get("tools") or body.get("functions")
    functions = (
        (_member(tool, "function") or _member(tool) for tool in listed) if isinstance(listed, list) else ()
    )
    return {str(function.get("name")): function.get("parameters") for function in functions}


def _system(turns: Turns) -> str:
    system = (edges(text) for role, text in turns if role in ("system", "developer"))
    return "\n".join(islice(system, SYSTEM_TURNS))


def _last_user(turns: Turns) -> str:
    return next((text for role, text in reversed(turns) if role == "user"), "")
