"""Recognises the template that a request was made from. Only hashes are kept."""

import hashlib
import re
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import msgspec

from thinkrate.router.query import Query
from thinkrate.router.tasks.slots import with_slot

FREQUENT = 8
"""Distinct prompts that must share a template before it is a task of its own."""
SLOT_VALUES = 5
"""Recurring values that make a slot. Fewer may be as many templates, such as one for each language."""
EXAMPLE_TURNS = 16
MAX_CANDIDATES = 8192
SYSTEM_CHARS = 4000
LEAST_FIXED, MOST_FIXED = 16, 128
"""The length of a prompt's opening or closing part."""
_BREAK = re.compile(r"[\n:：]|[.?!] |[。？！]")
_LINE_BREAK = re.compile(r"[\n:：]")
_SENTENCE_END = re.compile(r"\n|[.?!] |[。？！]")
_DIGITS = re.compile(r"\d+")


class _Candidate(NamedTuple):
    name: str
    prompt: int
    """What must differ between the requests that make it frequent."""
    examples: str = ""
    """Or else the turns before the last, after which the questions must differ."""


class Templates:
    """One API key's templates that are not yet frequent, each with the prompts that it was seen with."""

    def __init__(self, frequent: int = FREQUENT) -> None:
        self._frequent = frequent
        self._prompts: dict[str, tuple[int, ...]] = {}

    def recognise(
        self, query: Query, known: Callable[[str], bool], ruled: Collection[str]
    ) -> tuple[str, bool]:
        """The fingerprint of the most specific frequent template, or else of the setting, and which it is."""
        parts = _Parts.of(query)
        # An operator's rule keeps its traffic, even once a more specific template has become frequent.
        if name := _ruled(parts, query, ruled):
            return name, True
        general = self._without_slots(parts, query)
        if general is not parts and (name := _ruled(general, query, ruled)):
            return name, True
        for name, prompt, examples in general.candidates(query):
            if known(name) or self._count(name, prompt) >= self._frequent:
                return name, True
            if examples and self._count(name + examples, query.question) >= self._frequent:
                return name, True
        return general.setting, False

    def _without_slots(self, parts: "_Parts", query: Query) -> "_Parts":
        """A part that looks like a value, and keeps coming back as one of many, is none of the template."""
        line = _first_line(parts.system)
        if masked := with_slot(line):
            system = masked + parts.system[len(line) :]
            if self._varies(_fingerprint(parts.frame, system), line, query.question):
                parts = parts.with_system(system)
        masked = with_slot(parts.tail)
        if masked and self._varies(_fingerprint(parts.setting, "tail", masked), parts.tail, parts.asked):
            parts = parts._replace(tail="", around_slot=masked)
        masked = with_slot(parts.head, ends_line=parts.head_ends_line)
        if masked and self._varies(_fingerprint(parts.setting, "head", masked), parts.head, parts.asked):
            parts = parts._replace(head="", around_slot=masked)
        return parts

    def _varies(self, slot: str, value: str, prompt: int) -> bool:
        """Only values that recur are counted, since any text may stand once where a template has a slot."""
        if (
            len(self._prompts.get(slot, ())) < SLOT_VALUES
            and self._count(_fingerprint(slot, value), prompt) < 2
        ):
            return False
        return self._count(slot, hash(value)) >= SLOT_VALUES

    def _count(self, name: str, prompt: int) -> int:
        seen = self._prompts.pop(name, ())
        if prompt not in seen and len(seen) < self._frequent:
            seen = (*seen, prompt)
        self._prompts[name] = seen
        if len(self._prompts) > MAX_CANDIDATES:
            del self._prompts[next(iter(self._prompts))]
        return len(seen)


class _Parts(NamedTuple):
    """What may be fixed in a request."""

    frame: str
    """The fingerprint of its model, tools and schema."""
    has_form: bool
    system: str
    setting: str
    """The fingerprint of its frame and its system prompt."""
    head: str
    head_ends_line: bool
    tail: str
    """The ends of its first user message."""
    asked: int
    """A hash of that message, which is the same in each turn of a conversation."""
    around_slot: str = ""
    """What stands around a value that was taken out of an end."""

    @classmethod
    def of(cls, query: Query) -> "_Parts":
        request, turns = query.request, query.turns
        system = next((text for role, text in turns if role in ("system", "developer")), "")
        place = next((place for place, (role, _) in enumerate(turns) if role == "user"), 0)
        asked = turns[place][1] if turns[place][0] == "user" else ""
        tools = [(tool.get("function") or tool) for tool in request.tools or ()]
        names = [tool.get("name") if isinstance(tool, dict) else None for tool in tools]
        form = [names, request.tool_choice, request.response_format] if names or query.wants_json else None
        frame = _fingerprint(query.model, msgspec.json.encode(form).decode())
        found = _LINE_BREAK.search(asked, LEAST_FIXED, SYSTEM_CHARS)
        ends_line = found is not None and found[0] == "\n" and found.start() <= MOST_FIXED
        ends = _opening(asked, _LINE_BREAK), ends_line, _closing(asked)
        # A first message that is also the last may differ from another in its image alone.
        has_parts = place == len(turns) - 1 and isinstance(request.messages[place].content, list)
        message = query.question if has_parts else hash(asked)
        return cls(frame, bool(form), "", "", *ends, message).with_system(system[:SYSTEM_CHARS])

    def with_system(self, system: str) -> "_Parts":
        return self._replace(system=system, setting=_fingerprint(self.frame, _DIGITS.sub("0", system)))

    def candidates(self, query: Query) -> Iterator[_Candidate]:
        """The most specific first."""
        setting, head, tail = self.setting, self.head, self.tail
        examples = _examples(query)
        for part in dict.fromkeys([(head, tail), ("", tail), (head, "")]):
            if any(part):
                yield _Candidate(_fingerprint(setting, *part), self.asked, examples)
        if self.system or self.has_form:
            yield _Candidate(setting, query.question)
        # A system prompt may carry retrieved text, or the user's name, after its fixed opening.
        if opening := _opening(self.system, _BREAK):
            yield _Candidate(_fingerprint(self.frame, "system", opening), query.question)
        if self.around_slot:
            yield _Candidate(_fingerprint(setting, "slot", self.around_slot), self.asked)


def _ruled(parts: _Parts, query: Query, ruled: Collection[str]) -> str | None:
    names = [*(candidate.name for candidate in parts.candidates(query)), parts.setting] if ruled else []
    return next((name for name in names if name in ruled), None)


def _examples(query: Query) -> str:
    """Few-shot turns come again unchanged before each question, which a conversation's turns never do."""
    turns = query.turns
    before = turns[-EXAMPLE_TURNS - 1 : -1]
    if turns[-1][0] != "user" or all(role != "user" for role, _ in before):
        return ""
    return str(hash((len(turns), *(text[:MOST_FIXED] for _, text in before))))


def _first_line(system: str) -> str:
    found = _SENTENCE_END.search(system, 0, MOST_FIXED + 1)
    return system[: found.start()] if found else system if len(system) <= MOST_FIXED else ""


def _opening(text: str, ends: re.Pattern[str]) -> str:
    """Up to the first break, since a template's slot comes after one."""
    found = ends.search(text, LEAST_FIXED, SYSTEM_CHARS)
    return "" if found is None else _DIGITS.sub("0", text[: min(found.start(), MOST_FIXED)])


def _closing(text: str) -> str:
    start = text.rfind("\n", max(0, len(text) - SYSTEM_CHARS), max(0, len(text) - LEAST_FIXED))
    return "" if start < 0 else _DIGITS.sub("0", text[max(start, len(text) - MOST_FIXED) :])


def _fingerprint(*parts: str) -> str:
    return hashlib.blake2b("\0".join(parts).encode(errors="replace"), digest_size=6).hexdigest()
