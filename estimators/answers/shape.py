"""The shape of the answer that a request asks for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, Literal

from thinkrate.estimators.answers.classes import Classes, classes_of
from thinkrate.estimators.answers.equality import canonical
from thinkrate.estimators.answers.fields import listed_values, names_answer_fields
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
    """The schema of the arguments of each tool that may be called."""
    vote_on: tuple[str, ...] = ()
    enforced: bool = False
    """Whether the engine is told to write JSON, and is not just asked to by the prompt."""
    must_call: bool = False
    """Whether `tool_choice` rules out a reply in words."""

    @property
    def choices(self) -> list[str]:
        """The texts of which the engine is told to write one."""
        return list(map(str, listed_values(self.schema))) if self.kind == "text" and self.schema else []

    @cached_property
    def classes(self) -> Classes:
        return classes_of(self.schema, self.vote_on)

    @cached_property
    def labels(self) -> frozenset[str]:
        """All that the schema or the tools list, spelt as `labels_of` gives them."""
        if self.kind == "agent":
            return frozenset(self.tools)
        return frozenset(map(canonical, self.choices)) if self.kind == "text" else self.classes.labels

    @cached_property
    def stated(self) -> bool:
        """Whether the request itself shows that there is a short answer to compare."""
        if self.vote_on or self.kind == "agent":
            return bool(self.vote_on)
        if self.schema:
            return self.classes.has_answer_fields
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
    form, guided = _member(body, "response_format"), _member(body, "structured_outputs")
    given = _member(form, "json_schema").get("schema") or guided.get("json") or body.get("guided_json")
    schema = given if isinstance(given, dict) else None
    enforced = bool(given) or form.get("type") in ("json_object", "json_schema")
    if choice != "none" and (tools := _tools(body.get("tools") or body.get("functions"))):
        allowed = _member(choice, "allowed_tools")
        names = _tools(allowed.get("tools")) or tools
        tools = {name: parameters for name, parameters in tools.items() if name in names}
        required = "required" in (choice, allowed.get("mode"))
        forced = next(iter(tools)) if required and len(tools) == 1 else _declared(choice).get("name")
        forced = forced if isinstance(forced, str) and forced in tools else None
        # A call in the older form, to one of `functions`, is not read, and so cannot be missed.
        must_call = bool((required or forced) and body.get("tools"))
        if forced:
            return Shape("tool", turns, tools[forced], {forced: tools[forced]}, chosen, must_call=must_call)
        return Shape("agent", turns, schema, tools, chosen, enforced, must_call)
    if enforced:
        return Shape("json", turns, schema, {}, chosen, True)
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


def _tools(listed: Any) -> dict[str, Any]:
    declared = map(_declared, listed) if isinstance(listed, list) else ()
    return {str(tool.get("name")): tool.get("parameters") for tool in declared}


def _declared(tool: Any) -> Mapping[str, Any]:
    return _member(tool, "function") or _member(tool, "custom") or _member(tool)


def _system(turns: Turns) -> str:
    system = (edges(text) for role, text in turns if role in ("system", "developer"))
    return "\n".join(islice(system, SYSTEM_TURNS))


def _last_user(turns: Turns) -> str:
    return next((text for role, text in reversed(turns) if role == "user"), "")
